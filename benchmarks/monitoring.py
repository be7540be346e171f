"""Fault detection on real and simulated plants, with process-improve as a reference."""

from functools import partial

import numpy as np
import pandas as pd
from process_improve.multivariate import PCA, MCUVScaler
from scipy.signal import lfilter

from benchmarks import datasets, histories, plants
from benchmarks.interfaces import SHAPES, curved
from benchmarks.measure import Table, best_time
from benchmarks.speed import fit_pipeline
from quadpca import Monitor

# Russell, Chiang and Braatz (2000), faults 1 to 21, in thousandths.
PUBLISHED = {
    "T²": "8 20 998 956 775 11 85 34 994 666 794 29 60 158 988 834 259 113 996 701 736",
    "SPE": "3 14 991 38 746 0 0 24 981 659 356 25 45 0 973 755 108 101 873 550 570",
}
DETECTABLE = [fault - 1 for fault in range(1, 22) if fault not in (3, 9, 15)]
ONSET = 160


def missed(statistic, normal, faults):
    """Each fault's missed-detection rate, with the threshold at the tenth-highest normal value."""
    threshold = np.sort(statistic(normal))[-10]
    return np.array([np.mean(statistic(X)[ONSET:] <= threshold) for X in faults])


def tennessee_eastman(folder):
    train, normal = np.loadtxt(folder / "d00.dat").T, np.loadtxt(folder / "d00_te.dat")
    faults = [np.loadtxt(folder / f"d{fault:02}_te.dat") for fault in range(1, 22)]
    pca = Monitor(11, scale=True, residual="linear").fit(train)
    table = Table(
        "Tennessee Eastman: the published PCA table",
        "statistic",
        "faults within 0.03",
        "mean missed",
    )
    for name, statistic in (("T²", pca.t2), ("SPE", pca.spe)):
        ours = missed(statistic, normal, faults)
        close = np.abs(ours - np.array(PUBLISHED[name].split(), float) / 1000) <= 0.03
        table.add(name, f"{close.sum()} of 21", ours[DETECTABLE].mean())

    table = Table(
        "Tennessee Eastman: 18 detectable faults",
        *("settings", "missed, at the published threshold", "missed", "false alarms"),
    )
    for settings in (
        {},
        {"detect_stuck": False},
        {"smoothing": 0.5},
        {"lags": 2},
        {"limits": "held-out"},
        {"limits": "held-out", "n_components": "all"},
    ):
        monitor = Monitor(**settings).fit(train)
        table.add(
            plants.spelled(settings),
            f"{missed(monitor.excess, normal, faults)[DETECTABLE].mean():.1%}",
            f"{np.mean([monitor.predict(faults[i])[ONSET:] > 0 for i in DETECTABLE]):.1%}",
            f"{histories.alarms(monitor, normal):.1%}",
        )
    return train, normal


def false_alarms():
    def process(n, seed):
        shape, rng = np.random.default_rng(0), np.random.default_rng(seed)
        shocks = rng.standard_normal((n + 200, 24))
        slow = lfilter([0.19**0.5], [1, -0.9], shocks, axis=0)[200:]
        factors = np.hstack([slow[:, :4], 0.3 * slow[:, :2] ** 2])
        return factors @ shape.standard_normal((6, 20)) + 0.3 * slow[:, 4:]

    minilm, fashion = datasets.wordnet_minilm(), datasets.fashion_mnist()
    table = Table(
        "Alarms on fresh familiar rows at a 1% setting",
        "data",
        "training rows",
        "settings",
        "alarms",
    )
    for name, train, fresh, settings in (
        (minilm.name, minilm.train[:20_000], minilm.base, {"n_components": 32}),
        (minilm.name, minilm.train[:2000], minilm.base, {"n_components": 16}),
        (fashion.name, fashion.train[:20_000], fashion.base, {"n_components": 16}),
        ("simulated process", process(5000, 1), process(100_000, 2), {"n_components": 4}),
        (
            "simulated process",
            process(5000, 1),
            process(100_000, 2),
            {"n_components": 8, "lags": 1, "smoothing": 0.5},
        ),
    ):
        rate = np.mean(Monitor(**settings).fit(train).predict(fresh) < 0)
        table.add(
            name,
            f"{len(train):,}",
            plants.spelled(settings),
            f"{rate:.2%}",
        )


def beside_process_improve(train, normal):
    def ours(train, fresh):
        # Each textbook limit gets half the rate.
        monitor = Monitor(11, scale=True, false_alarm_rate=0.02, limits="box").fit(train)
        return *monitor.statistics(fresh), monitor.t2_limit_, monitor.spe_limit_

    def theirs(train, fresh):
        scaler = MCUVScaler().fit(pd.DataFrame(train))
        model = PCA(11).fit(scaler.transform(pd.DataFrame(train)))
        found = model.diagnose(scaler.transform(pd.DataFrame(fresh)))
        t2 = np.asarray(found.hotellings_t2).reshape(len(fresh), -1)[:, -1]
        # Its SPE is a distance, not a squared one.
        return (
            t2,
            np.asarray(found.spe) ** 2,
            model.hotellings_t2_limit(0.99),
            model.spe_limit(0.99) ** 2,
        )

    table = Table(
        "Fit, T², SPE and textbook limits beside process-improve",
        *(
            "rows fitted, scored",
            "largest relative difference",
            "quadpca ms",
            "process-improve ms",
            "ratio",
        ),
    )
    large = datasets.wordnet_minilm().train[:20_000].astype(float)[:, :100]
    for pair in ((train, normal), np.split(large, 2)):
        gap = max(
            np.max(np.abs(a / b - 1)) for a, b in zip(ours(*pair), theirs(*pair), strict=True)
        )
        times = [1e3 * best_time(side, *pair) for side in (ours, theirs)]
        table.add(f"{len(pair[0]):,}, {len(pair[1]):,}", f"{gap:.0e}", *times, times[1] / times[0])


def live():
    table = Table(
        "One row of 50 columns through a stream, in µs",
        *("monitor", "array", "dict", "Series", "array with a gap"),
    )
    rows = pd.DataFrame(histories.plant(3000, 1, d=50, memory=0.9, bend=0)).add_prefix("tag ")
    bent = pd.DataFrame(histories.plant(3000, 1, d=50, bend=1), columns=rows.columns)
    shift = 10 * np.random.default_rng(1).standard_normal(50)
    for name, history, settings in (
        ("plain", rows, {}),
        ("T² and SPE", rows, histories.T2_AND_SPE),
        ("lags=2, smoothing=0.8", rows, {"lags": 2, "smoothing": 0.8}),
        ("with the quadratic", bent, {"n_components": 4, "residual": "quadratic"}),
        ("three modes", pd.concat([rows, rows + shift, rows - shift]), {}),
    ):
        stream = Monitor(**settings).fit(history).stream()
        row = history.iloc[0]
        stream.update(history[:2])

        def update_often(row, stream=stream):
            for _ in range(250):
                stream.update(row)

        kinds = row.to_numpy(), row.to_dict(), row, np.append(row[1:], np.nan)
        table.add(name, *(1e6 / 250 * best_time(update_often, kind, budget=0.3) for kind in kinds))


def fit_times():
    table = Table(
        "Fit, in ms",
        *(
            "rows × columns",
            "q",
            "default",
            "T² and SPE, one mode, every row",
            "scikit-learn pipeline",
        ),
    )
    for d, q, _, n, _ in SHAPES:
        X = curved(n, d, q)
        plain = Monitor(q, **histories.PLAIN, **histories.T2_AND_SPE)
        fits = Monitor(q).fit, plain.fit, partial(fit_pipeline, q=q)
        times = (1e3 * best_time(fit, X, budget=0.5) for fit in fits)
        table.add(f"{n:,} × {d:,}", q, *times)


def run(data):
    histories.run(data)
    if data:
        plants.run(data)
        beside_process_improve(*tennessee_eastman(data / "tennessee-eastman"))
    false_alarms()
    live()
    fit_times()
