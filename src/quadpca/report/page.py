"""The report: one HTML file that needs nothing else and runs no script."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from quadpca._data.extras import require
from quadpca._data.inputs import as_rows, column_names
from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._linalg.folds import hold_out
from quadpca._linalg.runs import is_time_series, time_runs
from quadpca.quadratic.estimator import QuadraticPCA
from quadpca.quadratic.validation import ErrorCurve, error_curve, validate_curve
from quadpca.report import curve_plots, markup, model_plots
from quadpca.report.canvas import plural
from quadpca.report.drift import check
from quadpca.report.monitored import MonitoredModel
from quadpca.report.screen import OutlierScreen
from quadpca.report.verdict import judge, on_landmarks

if TYPE_CHECKING:
    from quadpca.report.evaluation import Evaluation

# A dozen models are fitted, so of large data they get a sample, with this many values and rows.
_MOST_VALUES = 2**25
_MOST_ROWS = 100_000
_MOST_OTHER_ROWS = 20_000  # of a second data set, which is only measured
_MOST_LANDMARKS = 512  # these take a second or two to fit
_LEAST_ROWS = 10  # so that two can be held out
_HELD_OUT_SHARE = 0.2


@dataclass(frozen=True)
class Report:
    """The page, and those of its findings that the command prints."""

    html: str
    verdict: str
    worthwhile: bool
    components: int  # of the model that the page shows
    outliers: int
    notices: list[str]
    landmarks: str  # a sentence on what they would add


@dataclass(frozen=True)
class RowSubset:
    """Some rows of the data in memory, with their positions in it and their group labels."""

    numbers: Array
    values: Array
    groups: Array | None

    def __getitem__(self, mask: Array) -> "RowSubset":
        groups = None if self.groups is None else self.groups[mask]
        if groups is not None and len(set(groups)) < 2:  # one group leaves nothing to hold out
            groups = None
        return RowSubset(self.numbers[mask], self.values[mask], groups)


def build_report(
    X: Any,
    title: str,
    *,
    other: Any = None,
    components: Sequence[int] | None = None,
    groups: Array | None = None,
    labels: Array | None = None,
    label_name: str = "",
    evaluation: "Evaluation | None" = None,
    **settings: Any,
) -> Report:
    """Analyse X, and write the page.

    `other` is a second data set to try the model on. `labels` colour the scores. `settings` go to
    `QuadraticPCA`, and without `scale` the columns are scaled if a `Monitor` would scale them.
    """
    require("matplotlib", "report")
    rows = replace(as_rows(X), allow_nan=True)
    if rows.n < _LEAST_ROWS:
        raise ValueError(f"X has {rows.n} rows, and a report needs {_LEAST_ROWS}. Give more.")

    # 1. Draw the rows to work on.
    numbers = rows.sample_numbers(_sample_size(rows, _MOST_ROWS))
    sample = RowSubset(numbers, rows.take(numbers), None if groups is None else groups[numbers])
    others = None
    if other is not None:
        other_rows = replace(as_rows(other, rows.d), allow_nan=True)
        others = other_rows.sample(_sample_size(other_rows, _MOST_OTHER_ROWS))

    # 2. Find the outliers, and leave the gross ones out of everything that follows.
    screen = OutlierScreen(X, rows, numbers, sample.groups, settings)
    settings["scale"] = screen.monitor.scale_ is not None  # one rule for the whole page
    clean = sample[~np.isin(numbers, list(screen.set_aside))]

    # 3. Fit a model at each count, choose one to show, and try landmarks on it.
    if clean.groups is None:
        clean = replace(clean, groups=_runs(clean.values))
    train, test = _split(clean)
    curve = error_curve(train.values, test.values, components, train.groups, **settings)
    verdict = judge(curve)
    model, names = verdict.model, column_names(X)
    n_landmarks = min(len(train.numbers) // 2, _MOST_LANDMARKS)
    with_landmarks = error_curve(
        train.values,
        test.values,
        [model.n_components_],
        train.groups,
        n_landmarks=n_landmarks,
        **settings,
    )
    landmarks = on_landmarks(curve, model, with_landmarks)
    notices = _notices(model, names, screen)

    # 4. Write the sections.
    shown = None if labels is None else labels[clean.numbers]
    # Every model has the same leading axes, and the plots need three of them.
    to_plot = model if model.n_components_ >= 3 else curve.models[-1]
    parts = [
        markup.opening(title, verdict.text),
        *map(markup.notice, notices),
        markup.section(
            "The data",
            _preparation(rows, replace(sample, groups=clean.groups), MonitoredModel(model)),
        ),
        *_on_components(curve, train, test),
        markup.section("Landmarks", landmarks),
        _on_q2(curve, test),
        *_on_bytes(evaluation),
        markup.section(
            "Scores",
            "The ellipse would hold 95% of Gaussian scores. A bend in the cloud is what the "
            "quadratic can use.",
            model_plots.scores(to_plot, clean.values, shown, label_name),
        ),
        markup.section(
            "Loadings",
            "Each column's weight in those scores.",
            model_plots.loadings(to_plot, columns=names),
        ),
        markup.section(
            "The worst reconstructions",
            f"Of the held-out rows, with {plural(model.n_components_, 'component')}.",
            model_plots.worst_rows(
                model, test.values, 3, list(map(screen.name, test.numbers)), names
            ),
        ),
        *screen.sections(others),
        *_on_other_data(model, test.values, others),
    ]
    return Report(
        html="\n".join(parts),
        verdict=verdict.text,
        worthwhile=verdict.worthwhile,
        components=model.n_components_,
        outliers=len(screen.outliers),
        notices=notices,
        landmarks=landmarks,
    )


def _sample_size(rows: Rows, most: int) -> int:
    return min(max(_MOST_VALUES // rows.d, 500), most)


def _runs(X: Array) -> Array | None:
    """Group labels that cut a time series into runs, or None if the rows are not a series.

    A single held-out row of a series would have near copies among the training rows.
    """
    means, spreads = np.nanmean(X, axis=0), np.nanstd(X, axis=0)
    standardised = np.nan_to_num((X - means) / np.where(spreads > 0, spreads, 1))
    rows = Rows(QuadraticPCA("auto", alpha=np.inf, whiten=True).fit_transform(standardised))
    return time_runs(rows) if is_time_series(rows, Rows.read, Rows.read) else None


def _split(sample: RowSubset) -> tuple[RowSubset, RowSubset]:
    held_out = hold_out(Rows(sample.values, allow_nan=True), _HELD_OUT_SHARE, sample.groups)
    if not held_out.any():
        raise ValueError("Every row is the same or in one group, so none can be held out.")
    return sample[~held_out], sample[held_out]


def _notices(model: QuadraticPCA, names: list[str] | None, screen: OutlierScreen) -> list[str]:
    notices = []
    if dominant := MonitoredModel(model).dominant_column(names):
        notices.append(f"{dominant} If the columns have different units, use --scale.")
    if screen.set_aside:
        notices.append(
            f"Left out of the fits: {plural(len(screen.set_aside), 'row')}, listed under Outliers "
            "with the reason. Correct or remove such rows before fitting a model."
        )
    return notices


def _preparation(rows: Rows, sample: RowSubset, monitored: MonitoredModel) -> str:
    """Say how large the data is, and what is done to it before the fit."""
    steps = []
    if monitored.detector.preprocessing.snv:
        steps.append("SNV gives each row mean 0 and deviation 1")
    if monitored.detector.preprocessing.savgol:
        window, order, derivative = monitored.detector.preprocessing.savgol
        steps.append(
            f"a Savitzky–Golay filter (window {window}, order {order}, derivative {derivative}) "
            "runs along each row"
        )
    scaled = (
        "not scaled" if monitored.manifold.subspace.scale is None else "scaled to unit variance"
    )
    steps.append(f"each column is centred, and {scaled}")
    text = f"{rows.n:,} rows of {plural(rows.d, 'column')}. Preprocessing: {'; then '.join(steps)}."
    if len(sample.numbers) < rows.n:
        text += f" Models are fitted on {len(sample.numbers):,} rows from all over the data."
    if missing := np.isnan(sample.values).mean():
        text += f" {100 * missing:.2g}% of cells are gaps, which count in no error."
    together = "Identical rows" if sample.groups is None else "The rows of a group or time block"
    return f"{text} {together} are held out together."


def _on_components(curve: ErrorCurve, train: RowSubset, test: RowSubset) -> list[str]:
    text = (
        f"Fitted on {len(train.numbers):,} rows, and measured on {len(test.numbers):,} others. "
        "The quadratic has only PCA's scores to work from."
    )
    lines = []
    for model, pca, ours in zip(
        curve.models, curve.pca_held_out, curve.quadratic_held_out, strict=True
    ):
        errors = f"{pca:.3g}", f"{ours:.3g}", f"{ours / (pca or 1):.2f}"
        lines.append((model.n_components_, *errors, f"{model.model_bytes_ / 1e3:,.0f} kB"))
    header = "components", "PCA's error", "quadratic's error", "ratio", "model size"
    figure = curve_plots.error_against_components(curve)
    return [markup.section("Error against components", text, figure), markup.table(header, lines)]


def _on_q2(curve: ErrorCurve, test: RowSubset) -> str:
    validation = validate_curve(curve, test.values)
    text = (
        "Q² is the share of the variance of hidden cells, in held-out rows, that the rest of their "
        "row predicts. Unlike R², it stops rising when components stop helping: here at "
        f"{validation.best_linear} for PCA, and at {validation.best_quadratic} for the quadratic."
    )
    return markup.section("Q²", text, curve_plots.q2_against_components(validation))


def _on_bytes(evaluation: "Evaluation | None") -> list[str]:
    if evaluation is None:
        return []
    text = "Fixed-size codes, beside other ways to store a vector in few bytes."
    figure = curve_plots.error_against_bytes(evaluation)
    return [markup.section("Error against bytes", text, figure)]


def _on_other_data(model: QuadraticPCA, test: Array, others: Array | None) -> list[str]:
    if others is None:
        return []
    reasons = check(model, others).reasons
    text = f"Refit for it: {'; '.join(reasons)}." if reasons else "It is familiar to the model."
    monitored = MonitoredModel(model)
    if monitored.manifold.decoder is None:
        return [markup.section("On the other data", text)]
    lines = []
    for name, X in (("held-out rows", test), ("other data", others)):
        errors = monitored.manifold.errors(monitored.windows(X))
        decoders = errors.unguarded, errors.scores_only, errors.guarded
        lines.append((name, *(f"{each.sum() / (errors.pca.sum() or 1):.3g}" for each in decoders)))
    return [
        markup.section("On the other data", text, model_plots.guard_comparison(model, others)),
        markup.table(("error ÷ PCA's", "unguarded", "scores only", "guarded"), lines),
    ]
