"""Whether the quadratic is worth having, in numbers and in words."""

from dataclasses import dataclass

import numpy as np

from quadpca._data.types import Array
from quadpca.quadratic.estimator import QuadraticPCA
from quadpca.quadratic.validation import ErrorCurve
from quadpca.report.canvas import EXACT, plural

# The quadratic is worth its larger model if it saves this share of PCA's error, and PCA would need
# this many times the components to match it.
_LEAST_SAVING = 0.05
_LEAST_COMPONENT_RATIO = 1.15
_NEARLY_BEST = 0.95  # the page shows the fewest components with this share of the largest saving
_ENOUGH_KEPT = 0.9  # or without a saving, the fewest that keep this share of the variance


@dataclass(frozen=True)
class Verdict:
    worthwhile: bool
    text: str
    model: QuadraticPCA  # the one that the rest of the page shows


def judge(curve: ErrorCurve) -> Verdict:
    """Say whether the quadratic clearly helps held-out rows at any number of components."""
    pca, counts = curve.pca_held_out, curve.components
    savings = np.where(pca > EXACT, 1 - curve.quadratic_held_out / np.maximum(pca, EXACT), 0)
    pca_needs = _components_needed(curve.quadratic_held_out, counts, pca)
    helps = (savings >= _LEAST_SAVING) & (pca_needs >= _LEAST_COMPONENT_RATIO * counts)
    if not helps.any():
        return _not_worthwhile(curve, savings.max())
    best = int(np.argmax(helps & (savings >= _NEARLY_BEST * savings[helps].max())))
    text = (
        f"The quadratic is worth it here with {plural(counts[best], 'component')}: on "
        f"held-out rows its error is {savings[best]:.0%} below PCA's. PCA needs "
        f"{_about(pca_needs[best], counts)} to match it. "
        f"The model takes {curve.models[best].model_bytes_ / 1e3:,.0f} kB."
    )
    return Verdict(True, text, curve.models[best])


def on_landmarks(curve: ErrorCurve, plain: QuadraticPCA, with_landmarks: ErrorCurve) -> str:
    """Say what landmarks add to `plain`, one of the curve's models, and what would do as much."""
    model, place = with_landmarks.models[0], curve.models.index(plain)
    error = with_landmarks.quadratic_held_out[0]
    before, pca = curve.quadratic_held_out[place], curve.pca_held_out[place]
    opening = f"With {plural(plain.n_components_, 'component')},"
    if not model.n_landmarks_ or pca <= EXACT or error > (1 - _LEAST_SAVING) * before:
        return f"{opening} landmarks take less than {_LEAST_SAVING:.0%} off the held-out error."
    needed = float(_components_needed(error, curve.components, curve.quadratic_held_out))
    return (
        f"{opening} {plural(model.n_landmarks_, 'landmark')} take the held-out error from "
        f"{before / pca:.2g} of PCA's to {error / pca:.2g}, and the model from "
        f"{plain.model_bytes_ / 1e3:,.0f} to {model.model_bytes_ / 1e3:,.0f} kB. "
        f"The quadratic alone needs {_about(needed, curve.components)} components to match that."
    )


def _not_worthwhile(curve: ErrorCurve, largest_saving: float) -> Verdict:
    kept, counts = 1 - curve.pca_held_out, curve.components
    shown = int(np.argmax((kept >= _ENOUGH_KEPT) | (counts == counts[-1])))
    cause = f"at no size does it lower PCA's held-out error by {_LEAST_SAVING:.0%}"
    if largest_saving >= _LEAST_SAVING:
        cause = f"it saves up to {largest_saving:.0%}, but so would a slightly larger PCA"
    text = (
        f"The quadratic is not worth it here: {cause}. "
        f"PCA with {plural(counts[shown], 'component')} keeps {kept[shown]:.1%} of the variance."
    )
    return Verdict(False, text, curve.models[shown])


def _components_needed(wanted: Array, counts: Array, errors: Array) -> Array:
    """The components that a decoder needs for the `wanted` errors, if `counts` give it `errors`.

    The logarithm of the error is interpolated, and beyond the last count it is extended in a line.
    """
    tiny = np.finfo(float).tiny
    levels, wanted = -np.log(errors + tiny), -np.log(wanted + tiny)
    slope = (levels[-1] - levels[-2]) / (counts[-1] - counts[-2]) if len(counts) > 1 else 0
    beyond = np.maximum(wanted - levels[-1], 0) / max(slope, 1e-9)
    return np.interp(wanted, np.maximum.accumulate(levels), counts) + beyond


def _about(count: float, tried: Array) -> str:
    return f"about {np.ceil(count):.0f}" if count <= tried[-1] else f"more than {tried[-1]}"
