"""The report: one HTML file that needs nothing else and runs no script."""

import base64
import io
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from html import escape
from typing import Any

import numpy as np

from quadpca._data.extras import require
from quadpca._data.inputs import as_rows, column_names, row_labels
from quadpca._data.types import Array
from quadpca.report import plots
from quadpca.report.curves import ErrorCurve, error_curve, row_errors
from quadpca.report.drift import check
from quadpca.report.sampling import split_in_two

_SAMPLE_VALUES = 2**25
_LEAST_ROWS = 10
_LEAST_SAVING = 0.05  # of PCA's error
_LEAST_STRETCH = 1.15  # in the components that PCA would need to match it
_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1f2937; max-width: 52rem; margin: 2rem auto;
       padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem } h2 { font-size: 1.15rem; margin-top: 2.2rem } img { width: 100% }
#verdict { background: #eef5fc; border-left: 4px solid #0b6bcb; padding: .8rem 1rem }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { text-align: right; padding: .2rem .6rem; border-bottom: 1px solid #e5e7eb }
th:first-child, td:first-child { text-align: left }
</style>
"""


@dataclass(frozen=True)
class Report:
    html: str
    verdict: str
    worthwhile: bool
    components: int


def build_report(
    X: Any,
    title: str,
    *,
    other: Any = None,
    components: Sequence[int] | None = None,
    groups: Array | None = None,
    evaluation: Any = None,
    **settings: Any,
) -> Report:
    """`other` is a second data set to try the model on, and `settings` go to `QuadraticPCA`."""
    require("matplotlib", "report")
    numbers, data = _sample(X, None)
    if len(data) < _LEAST_ROWS:
        raise ValueError(f"X has {len(data)} rows, and a report needs {_LEAST_ROWS}. Give more.")
    groups = None if groups is None else groups[numbers]
    held_out = split_in_two(data, 0.2, groups=groups)
    if not held_out.any():
        raise ValueError("Every row is the same or in one group, so none can be held out.")
    train, test, names, ids = data[~held_out], data[held_out], column_names(X), row_labels(X)
    labels = [f"row {n}" if ids is None else ids[n] for n in numbers[held_out]]
    groups = None if groups is None or len(set(groups[~held_out])) < 2 else groups[~held_out]
    curve = error_curve(train, test, components, groups, **settings)
    best, worthwhile, verdict = _verdict(curve)
    model = curve.models[best]
    others = None if other is None else _sample(other, data.shape[1])[1][:20_000]
    about = f"With {model.n_components_} components, on the held-out rows."

    parts = [
        f"{_HEAD}<title>{escape(title)}</title><h1>{escape(title)}</h1>",
        f'<p id="verdict">{escape(verdict)}</p>',
        _section(
            "Error against components",
            f"Fitted on {len(train):,} rows of {data.shape[1]:,} columns, and measured on "
            f"{len(test):,} others. The quadratic has only PCA's scores to work from.",
            plots.error_against_components(curve),
        ),
        _table(
            ("components", "PCA's error", "quadratic's error", "ratio", "model size"),
            (
                (
                    q,
                    f"{pca:.3g}",
                    f"{ours:.3g}",
                    f"{ours / (pca or 1):.2f}",
                    f"{m.model_bytes_ / 1e3:,.0f} kB",
                )
                for q, pca, ours, m in zip(
                    curve.components,
                    curve.pca_held_out,
                    curve.quadratic_held_out,
                    curve.models,
                    strict=True,
                )
            ),
        ),
    ]
    if evaluation is not None:
        text = "Fixed-size codes on held-out rows, beside PCA and truncation at 8 bits a value."
        parts.append(_section("Error against bytes", text, plots.error_against_bytes(evaluation)))
    parts += [
        _section(
            "Scores",
            "A bend in the cloud is what the quadratic can use.",
            plots.scores(model, data),
        ),
        _section("Loadings", "The leading axes.", plots.loadings(model, columns=names)),
        _section(
            "T² against SPE",
            f"{about} To the right, a row's scores are unusual; above, it does not fit.",
            plots.control_chart(model, test, others),
        ),
        _section(
            "The worst rows", about, plots.worst_rows(model, test, labels=labels, columns=names)
        ),
    ]
    if others is not None:
        parts += _on_other_data(model, test, others)
    return Report("\n".join(parts), verdict, worthwhile, model.n_components_)


def _verdict(curve: ErrorCurve) -> tuple[int, bool, str]:
    """Which model to show, whether its quadratic is worth having, and that in words."""
    pca, ours, counts = curve.pca_held_out, curve.quadratic_held_out, curve.components
    savings = np.where(pca > 1e-12, 1 - ours / np.maximum(pca, 1e-12), 0)
    helps = (savings >= _LEAST_SAVING) & (_matching_counts(curve) >= _LEAST_STRETCH * counts)
    if not helps.any():
        enough = int(np.argmax((pca <= 0.1) | (counts == counts[-1])))
        cause = f"at no size does it lower PCA's held-out error by {_LEAST_SAVING:.0%}"
        if savings.max() >= _LEAST_SAVING:
            cause = f"it saves up to {savings.max():.0%}, but so would a slightly larger PCA"
        kept = f"{_components(counts[enough])} keeps {1 - pca[enough]:.1%} of the variance"
        return enough, False, f"The quadratic is not worth it here: {cause}. PCA with {kept}."
    best = int(np.argmax(helps & (savings >= 0.95 * savings[helps].max())))
    matching = int(np.ceil(_matching_counts(curve)[best]))
    rival = f"about {matching}" if matching <= counts[-1] else f"more than {counts[-1]}"
    return (
        best,
        True,
        (
            f"The quadratic is worth it here, most of all with {_components(counts[best])}: on "
            f"held-out rows its error is {savings[best]:.0%} below PCA's. "
            f"PCA needs {rival} to match "
            f"it. The model takes {curve.models[best].model_bytes_ / 1e3:,.0f} kB."
        ),
    )


def _matching_counts(curve: ErrorCurve) -> Array:
    """The components with which PCA would match each quadratic, along its curve of log error."""
    levels, counts = -np.log(curve.pca_held_out + 1e-300), curve.components
    wanted = -np.log(curve.quadratic_held_out + 1e-300)
    slope = (levels[-1] - levels[-2]) / (counts[-1] - counts[-2]) if len(counts) > 1 else 0
    beyond = np.maximum(wanted - levels[-1], 0) / max(slope, 1e-9)
    return np.interp(wanted, levels, counts) + beyond


def _components(count: int) -> str:
    return f"{count} component" + "s" * int(count != 1)


def _on_other_data(model: Any, test: Array, others: Array) -> list[str]:
    drift = check(model, others)
    text = (
        "It is familiar to the model."
        if drift.familiar
        else f"Refit for it: {'; '.join(drift.reasons)}."
    )
    decoders = ("unguarded", "scores only", "guarded")
    rows = []
    for name, X in (("held-out rows", test), ("other data", others)):
        errors = row_errors(model, X)
        rows.append(
            (name, *(f"{errors[d].sum() / (errors['PCA'].sum() or 1):.3g}" for d in decoders))
        )
    return [
        _section("On the other data", text, plots.guard_comparison(model, others)),
        _table(("error ÷ PCA's", *decoders), rows),
    ]


def _sample(X: Any, width: int | None) -> tuple[Array, Array]:
    """Row numbers from all over X, and those rows."""
    rows = replace(as_rows(X, width), allow_nan=True)
    count = min(rows.n, max(_SAMPLE_VALUES // rows.d, 500), 100_000)
    numbers = np.sort(np.random.default_rng(0).choice(rows.n, count, replace=False))
    return numbers, rows.take(numbers)


def _section(heading: str, text: str, figure: Any) -> str:
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a label in another script
        figure.savefig(image, format="png", dpi=150)
    source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
    heading = escape(heading)
    return f'<h2>{heading}</h2><p>{escape(text)}</p><img alt="{heading}" src="{source}">'


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(str(cell))}</{tag}>' for cell in cells)}</tr>"

    return f"<table>{line('th', header)}{''.join(line('td', row) for row in rows)}</table>"
