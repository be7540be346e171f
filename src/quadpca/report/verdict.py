"""Whether the quadratic is worth having, in numbers and in words."""

from dataclasses import dataclass

import numpy as np

from quadpca._data.types import Array
from quadpca.quadratic.estimator import QuadraticPCA
from quadpca.report.curves import EXACT, ErrorCurve

# A smaller gain than either of these is not worth a larger model.
_LEAST_SAVING = 0.05  # of PCA's error
_LEAST_STRETCH = 1.15  # in the components that PCA would need to match it
_NEARLY_BEST = 0.95  # of the largest saving: the fewest components that reach it are shown
_ENOUGH = 0.1  # of the variance left over, as with the default count of components


@dataclass(frozen=True)
class Verdict:
    worthwhile: bool
    text: str
    model: QuadraticPCA  # the one to show


def judge(curve: ErrorCurve) -> Verdict:
    pca, counts = curve.pca_held_out, curve.components
    savings = np.where(pca > EXACT, 1 - curve.quadratic_held_out / np.maximum(pca, EXACT), 0)
    matching = _count_for(curve.quadratic_held_out, counts, pca)
    helps = (savings >= _LEAST_SAVING) & (matching >= _LEAST_STRETCH * counts)
    if not helps.any():
        return _against(curve, savings.max())
    best = int(np.argmax(helps & (savings >= _NEARLY_BEST * savings[helps].max())))
    rival = _about(int(np.ceil(matching[best])), counts)
    text = (
        f"The quadratic is worth it here with {plural(counts[best], 'component')}: on "
        f"held-out rows its error is {savings[best]:.0%} below PCA's. PCA needs {rival} to match "
        f"it. The model takes {curve.models[best].model_bytes_ / 1e3:,.0f} kB."
    )
    return Verdict(True, text, curve.models[best])


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * int(count != 1)


def _against(curve: ErrorCurve, saving: float) -> Verdict:
    pca, counts = curve.pca_held_out, curve.components
    enough = int(np.argmax((pca <= _ENOUGH) | (counts == counts[-1])))
    cause = f"at no size does it lower PCA's held-out error by {_LEAST_SAVING:.0%}"
    if saving >= _LEAST_SAVING:
        cause = f"it saves up to {saving:.0%}, but so would a slightly larger PCA"
    kept = f"{plural(counts[enough], 'component')} keeps {1 - pca[enough]:.1%} of the variance"
    text = f"The quadratic is not worth it here: {cause}. PCA with {kept}."
    return Verdict(False, text, curve.models[enough])


def _count_for(wanted: Array, counts: Array, errors: Array) -> Array:
    """The components that would give the `wanted` errors, along a curve of log error."""
    levels, wanted = -np.log(errors + 1e-300), -np.log(wanted + 1e-300)
    slope = (levels[-1] - levels[-2]) / (counts[-1] - counts[-2]) if len(counts) > 1 else 0
    beyond = np.maximum(wanted - levels[-1], 0) / max(slope, 1e-9)
    return np.interp(wanted, np.maximum.accumulate(levels), counts) + beyond


def _about(count: int, tried: Array) -> str:
    return f"about {count}" if count <= tried[-1] else f"more than {tried[-1]}"


def on_landmarks(curve: ErrorCurve, plain: QuadraticPCA, with_landmarks: ErrorCurve) -> str:
    """What landmarks add to one of the curve's models, beside what more components would."""
    model, place = with_landmarks.models[0], curve.models.index(plain)
    q, error = plain.n_components_, with_landmarks.quadratic_held_out[0]
    before, pca = curve.quadratic_held_out[place], curve.pca_held_out[place]
    opening = f"With {plural(q, 'component')},"
    if not model.n_landmarks_ or pca <= EXACT or error > (1 - _LEAST_SAVING) * before:
        return f"{opening} landmarks take less than {_LEAST_SAVING:.0%} off the held-out error."
    needed = int(np.ceil(_count_for(error, curve.components, curve.quadratic_held_out)))
    return (
        f"{opening} {plural(model.n_landmarks_, 'landmark')} take the held-out error from "
        f"{before / pca:.2g} of PCA's to {error / pca:.2g}, and the model from "
        f"{plain.model_bytes_ / 1e3:,.0f} to {model.model_bytes_ / 1e3:,.0f} kB. "
        f"The quadratic alone needs {_about(needed, curve.components)} components to match that."
    )
