"""The report: one HTML file that needs nothing else and runs no script."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from quadpca._data.extras import require
from quadpca._data.inputs import as_rows, column_names
from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._linalg.folds import hold_out
from quadpca._linalg.runs import is_time_series, time_runs
from quadpca.quadratic.estimator import QuadraticPCA
from quadpca.quadratic.validation import cross_validate
from quadpca.report import curve_plots, markup, plots
from quadpca.report.curves import ErrorCurve, error_curve, row_errors
from quadpca.report.drift import check
from quadpca.report.monitored import MonitoredModel
from quadpca.report.screen import Screen
from quadpca.report.verdict import judge, on_landmarks, plural

# Every count of components is fitted, and for Q² several times over, so both go by a sample.
_SAMPLE_VALUES = 2**25
_MOST_ROWS = 100_000
_VALIDATED_ROWS = 3000
_OTHER_ROWS = 20_000
_MOST_LANDMARKS = 512  # a second or two; `quadpca fit --landmarks auto` may take more
_LEAST_ROWS = 10
_HELD_OUT_SHARE = 0.2


@dataclass(frozen=True)
class Report:
    html: str
    verdict: str
    worthwhile: bool
    components: int
    outliers: int
    notices: list[str]
    landmarks: str


@dataclass(frozen=True)
class Sample:
    """Some rows of the data, in memory."""

    numbers: Array
    values: Array
    groups: Array | None

    def __getitem__(self, which: Array) -> "Sample":
        groups = None if self.groups is None else self.groups[which]
        if groups is not None and len(set(groups)) < 2:
            groups = None
        return Sample(self.numbers[which], self.values[which], groups)


def build_report(
    X: Any,
    title: str,
    *,
    other: Any = None,
    components: Sequence[int] | None = None,
    groups: Array | None = None,
    labels: Array | None = None,
    label_name: str = "",
    evaluation: Any = None,
    **settings: Any,
) -> Report:
    """`other` is a second data set to try the model on, and `settings` go to `QuadraticPCA`.

    Without `scale`, the columns are scaled if a `Monitor` would scale them.
    """
    require("matplotlib", "report")
    rows = replace(as_rows(X), allow_nan=True)
    if rows.n < _LEAST_ROWS:
        raise ValueError(f"X has {rows.n} rows, and a report needs {_LEAST_ROWS}. Give more.")
    numbers = rows.sample_numbers(_sample_size(rows, _MOST_ROWS))
    sample = Sample(numbers, rows.take(numbers), None if groups is None else groups[numbers])
    others = None
    if other is not None:
        other_rows = replace(as_rows(other, rows.d), allow_nan=True)
        others = other_rows.sample(_sample_size(other_rows, _OTHER_ROWS))

    screen = Screen.of(X, rows, numbers, sample.groups, settings)
    settings["scale"] = screen.monitor.scale_ is not None  # one rule for the whole page
    clean = sample[~np.isin(numbers, list(screen.set_aside))]
    if clean.groups is None:
        clean = replace(clean, groups=_runs(clean.values))
    train, test = _split(clean)
    curve = error_curve(train.values, test.values, components, train.groups, **settings)
    verdict = judge(curve)
    model, names = verdict.model, column_names(X)
    count = min(len(train.numbers) // 2, _MOST_LANDMARKS)
    richer = error_curve(
        train.values,
        test.values,
        [model.n_components_],
        train.groups,
        n_landmarks=count,
        **settings,
    )
    landmarks = on_landmarks(curve, model, richer)
    notices = _notices(model, names, screen)

    shown = None if labels is None else labels[clean.numbers]
    parts = [
        markup.opening(title, verdict.text),
        *map(markup.notice, notices),
        markup.section(
            "The data",
            _preparation(rows, replace(sample, groups=clean.groups), MonitoredModel.of(model)),
        ),
        *_on_components(curve, train, test),
        markup.section("Landmarks", landmarks),
        _on_q2(clean, curve.components, settings),
        *_on_bytes(evaluation),
        markup.section(
            "Scores",
            "The ellipse would hold 95% of Gaussian scores. A bend in the cloud is what the "
            "quadratic can use.",
            plots.scores(_with_three_scores(curve, model), clean.values, shown, label_name),
        ),
        markup.section(
            "Loadings",
            "Each column's weight in those scores.",
            plots.loadings(_with_three_scores(curve, model), columns=names),
        ),
        markup.section(
            "The worst reconstructions",
            f"Of the held-out rows, with {plural(model.n_components_, 'component')}.",
            plots.worst_rows(model, test.values, 3, list(map(screen.name, test.numbers)), names),
        ),
        *screen.sections(others),
        *_on_other_data(model, test.values, others),
    ]
    facts = verdict.text, verdict.worthwhile, model.n_components_, len(screen.outliers), notices
    return Report("\n".join(parts), *facts, landmarks)


def _sample_size(rows: Rows, most: int) -> int:
    return min(max(_SAMPLE_VALUES // rows.d, 500), most)


def _runs(X: Array) -> Array | None:
    """Groups for a time series, in which single rows would be given away by their neighbours."""
    means, spreads = np.nanmean(X, axis=0), np.nanstd(X, axis=0)
    standardised = np.nan_to_num((X - means) / np.where(spreads > 0, spreads, 1))
    rows = Rows(QuadraticPCA("auto", alpha=np.inf, whiten=True).fit_transform(standardised))
    return time_runs(rows) if is_time_series(rows, Rows.read, Rows.read) else None


def _split(sample: Sample) -> tuple[Sample, Sample]:
    held_out = hold_out(Rows(sample.values, allow_nan=True), _HELD_OUT_SHARE, sample.groups)
    if not held_out.any():
        raise ValueError("Every row is the same or in one group, so none can be held out.")
    return sample[~held_out], sample[held_out]


def _with_three_scores(curve: ErrorCurve, model: QuadraticPCA) -> QuadraticPCA:
    """A model whose leading axes are the same, and which has three to draw if any has."""
    return model if model.n_components_ >= 3 else curve.models[-1]


def _notices(model: QuadraticPCA, names: list[str] | None, screen: Screen) -> list[str]:
    notices = []
    if dominant := MonitoredModel.of(model).dominant_column(names):
        notices.append(f"{dominant} If the columns have different units, use --scale.")
    if screen.set_aside:
        notices.append(
            f"Left out of the fits: {plural(len(screen.set_aside), 'row')}, listed under Outliers "
            "with the reason. Correct or remove such rows before fitting a model."
        )
    return notices


def _preparation(rows: Rows, sample: Sample, monitored: MonitoredModel) -> str:
    """The data's size, and each step between the file and the model."""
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


def _on_components(curve: ErrorCurve, train: Sample, test: Sample) -> list[str]:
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


def _on_q2(sample: Sample, counts: Array, settings: dict[str, Any]) -> str:
    few = sample[Rows(sample.values).sample_numbers(_VALIDATED_ROWS)]
    try:
        validation = cross_validate(few.values, counts.tolist(), groups=few.groups, **settings)
    except ValueError as error:  # the folds are too small for these counts
        return markup.section("Q²", f"Not measured. {error}")
    text = (
        "Q² is the share of the variance of hidden cells, in held-out rows, that the rest of their "
        "row predicts. Unlike R², it stops rising when components stop helping: here at "
        f"{validation.best_linear} for PCA, and at {validation.best_quadratic} for the quadratic."
    )
    return markup.section("Q²", text, curve_plots.q2_against_components(validation))


def _on_bytes(evaluation: Any) -> list[str]:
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
    if MonitoredModel.of(model).manifold.decoder is None:
        return [markup.section("On the other data", text)]
    lines = []
    for name, X in (("held-out rows", test), ("other data", others)):
        errors = row_errors(model, X)
        decoders = errors.unguarded, errors.scores_only, errors.guarded
        lines.append((name, *(f"{each.sum() / (errors.pca.sum() or 1):.3g}" for each in decoders)))
    return [
        markup.section("On the other data", text, plots.guard_comparison(model, others)),
        markup.table(("error ÷ PCA's", "unguarded", "scores only", "guarded"), lines),
    ]
