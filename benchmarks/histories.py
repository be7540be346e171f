"""A default Monitor on histories as they come: broken sensors, gross rows, curves and modes."""

import numpy as np
from scipy.signal import lfilter
from sklearn import datasets as bundled

from benchmarks.measure import Table
from quadpca import Monitor

PLAIN = {"n_modes": 1, "robust": False}
T2_AND_SPE = {"limits": "held-out"}


def plant(n, seed, d=20, memory=0.0, bend=0.3, tails=None):
    """Sensors driven by four factors and two of their squares. The plant ignores `seed`."""
    shape, rng = np.random.default_rng(0), np.random.default_rng(seed)
    shocks = rng.standard_normal((n + 200, 4 + d))
    if tails == "rows":
        shocks /= np.sqrt(rng.chisquare(3, (n + 200, 1)) / 3)
    elif tails == "cells":
        shocks = rng.standard_t(3, shocks.shape)
    slow = lfilter([(1 - memory**2) ** 0.5], [1, -memory], shocks, axis=0)[200:]
    factors = np.hstack([slow[:, :4], bend * slow[:, :2] ** 2])
    return factors @ shape.standard_normal((6, d)) + 0.3 * slow[:, 4:]


def pump(n, seed):
    """Eight sensors in their own units, which follow speed and valve by the affinity laws."""
    rng = np.random.default_rng(seed)
    speed, valve = rng.uniform(0.6, 1, (2, n))
    flow = speed * valve
    head = speed**2 * (1.3 - 0.5 * valve**2)
    power = flow * head + 0.2 * speed**3
    clean = [3000 * speed, 100 * valve, 120 * flow, 6 * head, 40 * power, 400 - 8 * power]
    clean = np.column_stack([*clean, 45 + 30 * power, 0.03 * speed**2])
    return clean + 0.03 * clean.std(axis=0) * rng.standard_normal(clean.shape)


def manifold(n, d=12):
    """Three factors, with a smaller product of two of them in each of the other directions."""
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((n, 3))
    bends = np.einsum("ni,nj,ijk->nk", factors, factors, rng.standard_normal((3, 3, d - 3))) / 9
    axes = np.linalg.qr(rng.standard_normal((d, d)))[0]
    return np.hstack([4 * factors, bends]) @ axes + 0.05 * rng.standard_normal((n, d))


def tables(data):
    """Each data set's training rows, and fresh familiar rows."""

    def parted(X):
        X = np.random.default_rng(0).permutation(X)
        return np.split(X, [len(X) * 2 // 3])

    found = {}
    if data:
        folder = data / "tennessee-eastman"
        runs = np.loadtxt(folder / "d00.dat").T, np.loadtxt(folder / "d00_te.dat")
        found["Tennessee Eastman"] = runs
        found["Tecator"] = parted(
            np.loadtxt(data / "tecator.csv", delimiter=",", skiprows=1)[:, :100]
        )
    for name in ("wine", "breast_cancer", "diabetes", "digits"):
        found[name.replace("_", " ")] = parted(getattr(bundled, f"load_{name}")().data)
    return found | {
        "simulated pump": (pump(1500, 1), pump(5000, 2)),
        "simulated plant": (plant(3000, 1, memory=0.9), plant(5000, 2, memory=0.9)),
    }


def alarms(monitor, X):
    return np.mean(monitor.predict(X) < 0)


def with_faults(X, sizes):
    """Rows that each have one sensor moved by its size, up or down; and which sensor."""
    sensors = np.resize(np.flatnonzero(sizes), max(len(X), 20 * X.shape[1]))
    faulty = np.resize(X, (len(sensors), X.shape[1]))
    signs = np.random.default_rng(0).choice([-1, 1], len(sensors))
    faulty[np.arange(len(sensors)), sensors] += signs * sizes[sensors]
    return faulty, sensors


def broken_sensors(sets):
    table = Table(
        "One sensor is wrong: rows that raise an alarm and blame it",
        *("data", "off by 9999", "by 30σ", "by 10σ", "by 5σ"),
    )
    for name, (train, fresh) in sets.items():
        monitor, spread = Monitor().fit(train), train.std(axis=0)
        shares = []
        for sizes in (np.full(len(spread), 9999), 30 * spread, 10 * spread, 5 * spread):
            faulty, sensors = with_faults(fresh, sizes)
            blamed = monitor.contributions(faulty).argmax(axis=1) == sensors
            shares.append(f"{np.mean(blamed & (monitor.predict(faulty) < 0)):.1%}")
        table.add(name, *shares)


def spoiled(train):
    """For each kind of damage to 5% of the rows: the history, and the numbers of those rows."""
    (n, d), rng, spread = train.shape, np.random.default_rng(0), train.std(axis=0)
    count, live = n // 20, np.flatnonzero(spread)
    scattered, run = rng.choice(n, count, replace=False), n // 3 + np.arange(count)
    sensors = rng.choice(live, count)
    spikes = 10 ** rng.uniform(1.3, 3, count) * rng.choice([-1, 1], count) * spread[sensors]
    sensor = live[len(live) // 2]
    for rows, columns, values in (
        (scattered, sensor, 9999),
        (run, sensor, train[:, sensor].mean() + 20 * spread[sensor]),
        (run, sensor, train[run[0], sensor]),
        (scattered, sensors, train[scattered, sensors] + spikes),
        (run, slice(None), train[run] + 10 * spread * rng.standard_normal((count, d))),
    ):
        history = train.copy()
        history[rows, columns] = values
        yield history, rows


def gross_rows(sets):
    table = Table(
        "5% of the training rows are gross: detection of 6σ faults, over five kinds of damage",
        *("data", "clean history", "gross rows, mean", "worst", "with robust=False"),
        *("gross rows set aside", "others set aside", "modes added"),
    )
    for name, (train, fresh) in sets.items():
        faulty, _ = with_faults(fresh, 6 * train.std(axis=0))
        clean, found = Monitor().fit(train), []
        for history, rows in spoiled(train):
            monitor, naive = Monitor().fit(history), Monitor(robust=False).fit(history)
            caught = np.isin(rows, monitor.set_aside_).sum()
            others = len(monitor.set_aside_) - caught
            shares = alarms(monitor, faulty), alarms(naive, faulty), caught / len(rows)
            found.append((*shares, others, monitor.n_modes_ - clean.n_modes_))
        least, most = np.min(found, axis=0)[:3], np.max(found, axis=0)[3:]
        table.add(
            name,
            *(
                f"{share:.1%}"
                for share in (alarms(clean, faulty), np.mean(found, axis=0)[0], *least)
            ),
            *map(int, most),
        )


def curves(sets):
    table = Table(
        "The median sensor's smallest fault, in σ",
        *("data", "default", 'residual="linear"', "noise_floor=0", "T² and SPE"),
    )
    histories = {name: train for name, (train, _) in sets.items()}
    for name, train in (histories | {"simulated manifold": manifold(3000)}).items():
        spread = train.std(axis=0)
        monitors = (
            Monitor(**settings).fit(train)
            for settings in ({}, {"residual": "linear"}, {"noise_floor": 0}, T2_AND_SPE)
        )
        faults = (each.smallest_faults_[spread > 0] / spread[spread > 0] for each in monitors)
        table.add(name, *(f"{np.median(each):.2f}" for each in faults))


def campaigns(data):
    """For each history, the training rows and fresh rows of each of its modes."""
    shifts = 3 * np.random.default_rng(1).standard_normal((3, 20))

    def simulated(*modes, memory=0.0):
        def rows(n, seed, shift, spread):
            return plant(n, seed, memory=memory, bend=0) * spread + shift

        return [
            (rows(n, seed, *mode), rows(3000, seed + 10, *mode))
            for seed, (n, *mode) in enumerate(modes)
        ]

    yield "two, one twice as spread", simulated((1500, 0, 1), (1500, 2 * shifts[0], 2))
    yield "two, 90% and 10%", simulated((2700, 0, 1), (300, shifts[0], 1))
    yield "three, slow sensors", simulated(*((2000, shift, 1) for shift in shifts), memory=0.9)
    yield "four loads on a line", simulated(*((750, k * shifts[0], 1) for k in range(4)))
    if data:
        # The controllers settle at new operating points after the steps of faults 1 and 2.
        runs = [np.loadtxt(data / f"tennessee-eastman/d0{fault}_te.dat") for fault in range(3)]
        settled = [runs[0], runs[1][500:], runs[2][500:]]
        yield "Tennessee Eastman, three set-ups", [np.split(X, [len(X) * 3 // 4]) for X in settled]


def modes(data):
    table = Table(
        "Several modes: default / one mode",
        *("modes", "found", "rows in the right one", "6σ faults", "with a monitor for each"),
        *("rows midway", "false alarms"),
    )
    for name, parts in campaigns(data):
        train, fresh = (np.vstack(side) for side in zip(*parts, strict=True))
        faults = [with_faults(new, 6 * old.std(axis=0))[0] for old, new in parts]
        separate = [
            Monitor().fit(old).predict(X) < 0 for (old, _), X in zip(parts, faults, strict=True)
        ]
        (first, new), (second, _) = parts[:2]
        midway = new + (second.mean(axis=0) - first.mean(axis=0)) / 2
        ours, single = Monitor().fit(train), Monitor(n_modes=1).fit(train)
        right = sum(np.bincount(ours.modes(new)).max() for _, new in parts) / len(fresh)
        both = [
            f"{alarms(ours, X):.1%} / {alarms(single, X):.1%}"
            for X in (np.vstack(faults), midway, fresh)
        ]
        each = f"{np.concatenate(separate).mean():.1%}"
        table.add(name, ours.n_modes_, f"{right:.1%}", both[0], each, *both[1:])


def single_modes():
    table = Table(
        "One mode, 3,000 rows, ten histories each",
        *("simulated plant", "false alarms", "rows set aside", "most modes"),
    )
    for name, settings in {
        "Gaussian": {"bend": 0},
        "curved": {"bend": 1},
        "Student's t₃ rows": {"bend": 0, "tails": "rows"},
        "Student's t₃ cells": {"bend": 0, "tails": "cells"},
        "memory of 10 rows": {"memory": 0.9},
        "memory of 100 rows": {"memory": 0.99},
    }.items():
        fresh = plant(50_000, 99, **settings)
        monitors = [Monitor().fit(plant(3000, seed, **settings)) for seed in range(10)]
        table.add(
            name,
            f"{np.mean([alarms(monitor, fresh) for monitor in monitors]):.2%}",
            f"{np.mean([len(monitor.set_aside_) for monitor in monitors]) / 3000:.2%}",
            max(monitor.n_modes_ for monitor in monitors),
        )


def false_alarms(sets):
    table = Table(
        "Real tables: alarms on fresh rows at a 1% setting",
        *("data", "fresh rows", "default", "T² and SPE"),
    )
    for name, (train, fresh) in sets.items():
        if name.startswith("simulated"):
            continue
        splits = [(train, fresh)]
        if name != "Tennessee Eastman":  # every row takes a turn, since there are few
            X = np.vstack([train, fresh])
            splits = [(np.delete(X, np.s_[fold::5], axis=0), X[fold::5]) for fold in range(5)]
        rates = [
            np.mean([alarms(Monitor(**settings).fit(old), new) for old, new in splits])
            for settings in ({}, T2_AND_SPE)
        ]
        table.add(name, sum(len(new) for _, new in splits), *(f"{rate:.1%}" for rate in rates))


def run(data):
    sets = tables(data)
    broken_sensors(sets)
    gross_rows(sets)
    curves(sets)
    modes(data)
    single_modes()
    false_alarms(sets)
