"""A fitted quadratic model as a layer of a network. It runs `Manifold`'s own code on tensors."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from quadpca._data.devices import full_precision, with_arrays
from quadpca._data.types import Array
from quadpca._linalg.calibration import Calibration
from quadpca._linalg.columns import Columns
from quadpca.quadratic.autoencoder import Autoencoder
from quadpca.quadratic.manifold import Manifold


class QuadraticModule(torch.nn.Module):
    """The result of `QuadraticPCA.to_torch`. It has the model's methods, guards included.

    They act on the last dimension of a tensor of any shape, and give results of its type. They
    work in float32 or wider, also under `autocast`. The model's arrays are buffers, so they follow
    `.to()` and are in `state_dict()`. Gradients flow to the input. NaN is not filled: it spreads
    to its own row. Calling the module gives `inverse_transform(transform(X))`.
    """

    def __init__(self, model: Autoencoder) -> None:
        super().__init__()
        if model.manifold.preprocessing:
            raise ValueError(
                "A torch module cannot apply `snv` or `savgol`. Fit a model without them on "
                "model.preprocess(X), and convert that one."
            )
        dtype = model.manifold.subspace.components.dtype

        def register(path: str, array: Array) -> Array:
            values = np.array(array, dtype if array.dtype.kind == "f" else None)
            self.register_buffer(_buffer_name(path), torch.from_numpy(values))
            return np.empty(0)

        # The skeleton is the model with its arrays emptied, and each call puts the buffers back in.
        # The held-out rows play no part in these methods, so they get no buffers.
        no_rows: Any = None
        manifold = replace(model.manifold, calibration=Calibration(no_rows, no_rows, no_rows))
        self._skeleton = with_arrays(replace(model, manifold=manifold), register)
        register("/score_units", model.score_units)
        self.n_components = manifold.subspace.q
        self.n_features = len(model.columns.restore(manifold.subspace.mean))

    def forward(self, X: Any) -> Any:
        return self.inverse_transform(self.transform(X))

    def transform(self, X: Any) -> Any:
        """Return the scores (…, q) of rows (…, d)."""

        def scores(manifold: Manifold, columns: Columns, units: Any, X: Any) -> tuple[Any]:
            return (manifold.subspace.scores(columns.narrow(X)) / units,)

        return self._by_rows(scores, X, self.n_features)[0]

    def inverse_transform(self, T: Any) -> Any:
        """Rebuild rows (…, d) from their scores (…, q) alone, with the guard's gain."""
        return self._decode(T, None)

    def encode(self, X: Any) -> tuple[Any, Any]:
        """Return the scores (…, q) and each row's own gain (…), which has no gradient."""

        def encode(manifold: Manifold, columns: Columns, units: Any, X: Any) -> tuple[Any, Any]:
            T, gains, _ = manifold.encode_block(columns.narrow(X))
            return T / units, gains

        T, gains = self._by_rows(encode, X, self.n_features)
        return T, gains

    def decode(self, T: Any, g: Any) -> Any:
        """Return μ + P t + g·r(t), where g has the shape (…) or is one number."""
        gains = torch.as_tensor(g, dtype=torch.float64 if T.dtype == torch.float64 else None)
        return self._decode(T, gains.to(T.device).expand(T.shape[:-1]).reshape(-1))

    def extra_repr(self) -> str:
        return f"n_features={self.n_features}, n_components={self.n_components}"

    def _decode(self, T: Any, gains: Any) -> Any:
        def decode(manifold: Manifold, columns: Columns, units: Any, T: Any) -> tuple[Any]:
            T = T * units
            if gains is None:
                g, R = manifold.guarded_residuals(T)
            else:  # an overflow in a row of gain 0 would make the gradients NaN
                g, R = gains, manifold.predicted_residuals(torch.where(gains[:, None] != 0, T, 0))
            return (columns.restore(manifold.decode_block(T, g, R)),)

        return self._by_rows(decode, T, self.n_components)[0]

    def _by_rows(self, step: Callable[..., tuple[Any, ...]], X: Any, width: int) -> list[Any]:
        """Run `step` on X as a matrix of rows. Give its results the shape and type of X."""
        if not torch.is_tensor(X) or not X.is_floating_point() or X.shape[-1:] != (width,):
            raise ValueError(
                f"This takes a floating-point tensor whose last dimension is {width}, but was "
                f"given a {type(X).__name__} of shape {tuple(np.shape(X))} "
                f"and type {getattr(X, 'dtype', None)}."
            )
        dtype = torch.promote_types(
            torch.promote_types(X.dtype, self.score_units.dtype), torch.float32
        )

        def buffer(path: str, _: object = None) -> Any:
            tensor = getattr(self, _buffer_name(path))
            return tensor.to(dtype) if tensor.is_floating_point() else tensor

        model = with_arrays(self._skeleton, buffer)
        with full_precision(None if X.is_meta else X.device.type):
            rows = X.reshape(-1, width).to(dtype)
            results = step(model.manifold, model.columns, buffer("/score_units"), rows)
        return [part.reshape(X.shape[:-1] + part.shape[1:]).to(X.dtype) for part in results]


def _buffer_name(path: str) -> str:
    return path.removeprefix("/manifold")[1:].replace("/", "_")
