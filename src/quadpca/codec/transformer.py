"""What scikit-learn asks of a transformer, without importing it.

Its base classes take a second to import, which every command that searches would have to wait for.
"""

import inspect
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Self

from quadpca._data.inputs import Input
from quadpca._data.types import Array

if TYPE_CHECKING:
    from sklearn.utils import Tags


class Transformer(ABC):
    @abstractmethod
    def fit(self, X: Input, y: object = None) -> Self: ...

    @abstractmethod
    def transform(self, X: Input) -> Array: ...

    def fit_transform(self, X: Input, y: object = None, **options: Any) -> Array:
        """`fit`, and then `transform` of the same rows."""
        return self.fit(X, y, **options).transform(X)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, by name."""
        return {name: vars(self)[name] for name in inspect.signature(type(self)).parameters}

    def set_params(self, **parameters: Any) -> Self:
        """Change some of the constructor's arguments. They take effect at the next fit."""
        known = self.get_params()
        if unknown := parameters.keys() - known.keys():
            raise ValueError(
                f"{type(self).__name__} has no parameter {min(unknown)!r}. "
                f"Give one of {', '.join(known)}."
            )
        vars(self).update(parameters)
        return self

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.get_params().items())
        return f"{type(self).__name__}({arguments})"

    def __sklearn_tags__(self) -> "Tags":
        from sklearn.utils import Tags, TargetTags, TransformerTags

        return Tags(None, TargetTags(required=False), TransformerTags(preserves_dtype=[]))
