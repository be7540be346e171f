"""The monitor on real plants: fitted on their earlier rows, and tested on the later ones."""

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from benchmarks.measure import Table
from quadpca import Monitor

SKAB_HISTORY = 400  # rows of each file
SKAB_SETTING = {"drift": 10, "smoothing": 0.9, "lags": 2}


def spelled(settings):
    return ", ".join(f"`{name}={value!r}`" for name, value in settings.items()) or "default"


def ours(**settings):
    """A function from a history to a function that says which rows raise an alarm."""

    def fit(history):
        monitor = Monitor(**settings).fit(history)
        return lambda X: monitor.predict(X) < 0

    return fit


def plain_pca(history):
    """Autoscaled PCA with 90% of the variance, and T² and SPE at their training quantiles."""
    scaler = StandardScaler().fit(history)
    pca = PCA(0.9).fit(scaler.transform(history))

    def statistics(X):
        Z = scaler.transform(X)
        T = pca.transform(Z)
        misses = Z - pca.inverse_transform(T)
        return np.column_stack([T**2 @ (1 / pca.explained_variance_), np.sum(misses**2, axis=1)])

    limits = np.quantile(statistics(history), 0.995, axis=0)
    return lambda X: np.any(statistics(X) > limits, axis=1)


def series(data):
    """Each plant's history and later rows: the splits that chose the defaults, and further ones."""
    pump = pd.read_csv(data / "skab/anomaly-free/anomaly-free.csv", sep=";").iloc[:, 1:].to_numpy()
    turbine = pd.read_csv(data / "gas-turbine.csv").to_numpy()
    air = pd.read_csv(data / "air-quality.csv", sep=";", decimal=",").iloc[:, 2:15]
    air = air.mask(air == -200).drop(columns="NMHC(GT)").dropna().to_numpy()
    folder = data / "tennessee-eastman"
    runs = np.loadtxt(folder / "d00.dat").T, np.loadtxt(folder / "d00_te.dat")
    main = {f"pump, cut at {cut:,}": np.split(pump, [cut]) for cut in (4000, 5500, 7000)} | {
        "turbine, 2011 then 2012": np.split(turbine, [7411]),
        "air, cut at 4,000": np.split(air, [4000]),
        "Tennessee Eastman": runs,
    }
    further = {
        "pump, 2,000 rows and the next 2,000": np.split(pump[:4000], [2000]),
        "pump, backwards, cut at 5,000": np.split(pump[::-1], [5000]),
        "turbine, the halves of 2011": np.split(turbine[:7411], [3700]),
        "turbine, backwards": np.split(turbine[::-1], [len(turbine) - 7411]),
        "air, cut at 3,000": np.split(air, [3000]),
        "air, cut at 5,000": np.split(air, [5000]),
        "air, backwards, cut at 4,000": np.split(air[::-1], [4000]),
    }
    return main, further


def later_rows(fit, history, later):
    """False alarms, and the share of ±6σ faults caught in the sensor where that is least."""
    alarms = fit(history)
    signs = np.random.default_rng(0).choice([-6, 6], (len(later), 1))
    caught = min(alarms(later + signs * step).mean() for step in np.diag(history.std(axis=0)))
    return f"{alarms(later).mean():.1%}, {caught:.2f}"


def skab(data):
    """Fit on the start of each file, and pool the verdicts on the other rows."""
    paths = [path for kind in ("valve1", "valve2", "other") for path in data.glob(f"skab/{kind}/*")]
    files = [pd.read_csv(path, sep=";", index_col=0) for path in paths]
    faulty = np.concatenate([file["anomaly"][SKAB_HISTORY:] > 0 for file in files])
    readings = [np.split(file.iloc[:, :8].to_numpy(), [SKAB_HISTORY]) for file in files]
    table = Table("SKAB", "monitor", "F1", "false alarms", "missed")
    others = [*(SKAB_SETTING | {"drift": drift} for drift in (1, 5, 15))]
    for settings in ({}, SKAB_SETTING, *others):
        alarms = np.concatenate([ours(**settings)(history)(later) for history, later in readings])
        f1 = 2 * np.sum(alarms & faulty) / (alarms.sum() + faulty.sum())
        rates = alarms[~faulty].mean(), 1 - alarms[faulty].mean()
        table.add(spelled(settings), f1, *(f"{rate:.1%}" for rate in rates))


def run(data):
    main, further = series(data)
    table = Table(
        "Real plants: false alarms, and the worst sensor's 6σ faults caught",
        *("data", "default", "T² and SPE", "plain PCA"),
    )
    for name, split in (main | further).items():
        fits = ours(), ours(limits="held-out"), plain_pca
        table.add(name, *(later_rows(fit, *split) for fit in fits))

    table = Table("The same around the defaults", "settings", *main)
    floors = [{"noise_floor": floor} for floor in (0, 0.1, 0.2)]
    for settings in (*floors, *({"drift": drift} for drift in (0, 0.7, 1.4))):
        table.add(
            spelled(settings), *(later_rows(ours(**settings), *split) for split in main.values())
        )
    skab(data)
