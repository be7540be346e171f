"""Draw docs/guard.png: what the quadratic adds, and what the guards prevent."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks import datasets
from benchmarks.guard import decoders
from quadpca import QuadraticPCA

PATH = Path(__file__).parents[1] / "docs/guard.png"
PCA, OURS, WARNING, ROWS = "#6b7280", "#0b6bcb", "#c2410c", "#111827"


def arch(rng, along):
    """Rows on a hump that levels off on both sides."""
    points = np.column_stack([along, np.cos(np.clip(along, -1.7, 1.7))])
    return points + rng.normal(0, 0.06, points.shape)


def draw_curve(axes):
    rng = np.random.default_rng(0)
    train = arch(rng, rng.uniform(-1.7, 1.7, 250))
    strange = arch(rng, rng.uniform(2.4, 3.8, 25) * rng.choice([-1, 1], 25))
    model = QuadraticPCA(1).fit(train)
    T = np.linspace(-4, 4, 1600)[:, None]
    axes.scatter(*train.T, s=7, color=ROWS, alpha=0.35, linewidths=0, label="training rows")
    axes.scatter(*strange.T, s=16, color=ROWS, marker="x", linewidths=0.8, label="unfamiliar rows")
    axes.plot(*model.decode(T, 0).T, color=PCA, linewidth=1.2, label="PCA")
    axes.plot(*model.decode(T, 1).T, "--", color=WARNING, label="quadratic, unguarded")
    axes.plot(*model.inverse_transform(T).T, color=OURS, linewidth=2, label="quadratic, guarded")
    axes.set(xticks=[], yticks=[], ylim=(-3, 1.3), xlabel="column 1", ylabel="column 2")
    axes.set_title("Two columns, rebuilt from one score", loc="left")
    axes.legend(loc="lower center", frameon=False)


def draw_errors(axes):
    dataset = datasets.wordnet_minilm()
    model = QuadraticPCA(48).fit(dataset.train)
    X = dataset.base[:10_000]
    batches = {"familiar rows": X, "mirrored": 2 * model.mean_ - X, "3 times longer": 3 * X}
    totals = np.array([np.sum(decoders(model, rows), axis=1) for rows in batches.values()])
    bars = (
        ("unguarded", WARNING),
        ("guarded, from the scores alone", OURS),
        ("guarded, with one more byte a row", "#7db7e8"),
    )
    places = np.arange(len(batches))
    for i, (label, colour) in enumerate(bars):
        ratios = totals[:, i + 1] / totals[:, 0]
        drawn = axes.bar(places + 0.28 * (i - 1), ratios, 0.26, color=colour, label=label)
        axes.bar_label(drawn, fmt="%.2f", padding=1)
    axes.axhline(1, color=PCA, linewidth=1.2, zorder=0, label="PCA")
    axes.set(xticks=places, xticklabels=batches, ylim=(0, 3.3), ylabel="squared error ÷ PCA's")
    axes.set_title("Sentence embeddings: 384 columns, from 48 scores", loc="left")
    axes.legend(loc="upper left", frameon=False)


def run(data):
    figure = Figure((10.5, 4), dpi=110, layout="constrained")
    for axes, draw in zip(figure.subplots(1, 2), (draw_curve, draw_errors), strict=True):
        draw(axes)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(PATH)
