"""A mixture of probabilistic PCAs, and inference in it. One Gaussian is a mixture too."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Self

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._format.schema import Key
from quadpca.gaussian.distribution import Cells, Gaussian, Posterior


@dataclass(frozen=True)
class Inference:
    """What the observed cells of each row of a block imply."""

    posteriors: list[Posterior]  # of z, were the row from each Gaussian
    responsibilities: Array  # (n, K): the probability that it is
    log_likelihoods: Array  # (n,)


@dataclass(frozen=True)
class Mixture:
    """p(x) = Σ shareₖ · gaussianₖ(x). The K Gaussians have the same q."""

    shares: Annotated[Array, Key("shares")]
    gaussians: Annotated[tuple[Gaussian, ...], Key("gaussians")]

    @classmethod
    def of(cls, gaussian: Gaussian) -> Self:
        return cls(np.ones(1), (gaussian,))

    def __len__(self) -> int:
        return len(self.gaussians)

    @property
    def q(self) -> int:
        return self.gaussians[0].q

    @property
    def block_rows(self) -> int:
        return max(self.gaussians[0].block_rows // len(self), 256)  # fewer, and Python dominates

    def only(self, kept: Array) -> Self:
        """The Gaussians with these numbers, in this order."""
        shares = self.shares[kept]
        return type(self)(shares / shares.sum(), tuple(self.gaussians[k] for k in kept))

    def leading(self, q: int) -> Self:
        """Each Gaussian along its first q principal axes."""
        return type(self)(self.shares, tuple(gaussian.leading(q) for gaussian in self.gaussians))

    def over(self, rows: Rows, method: Callable[[Self, Array], Array]) -> Array:
        """What a method that takes a block gives for all these rows."""
        return np.concatenate(list(rows.map(partial(method, self), self.block_rows)))

    def infer(self, cells: Cells) -> Inference:
        posteriors = [gaussian.posterior(cells) for gaussian in self.gaussians]
        if len(self) == 1:
            likelihoods = posteriors[0].log_likelihoods
            return Inference(posteriors, np.ones((len(likelihoods), 1)), likelihoods)
        joint = np.array([each.log_likelihoods for each in posteriors])
        joint += np.log(self.shares)[:, None]
        highest = joint.max(axis=0)
        odds = np.exp(joint - highest)
        total = odds.sum(axis=0)
        return Inference(posteriors, (odds / total).T, highest + np.log(total))

    def log_likelihoods(self, X: Array) -> Array:
        return self.infer(Cells.of(X)).log_likelihoods

    def responsibilities(self, X: Array) -> Array:
        return self.infer(Cells.of(X)).responsibilities

    def labels(self, X: Array) -> Array:
        """The number of each row's likeliest Gaussian."""
        if len(self) == 1:
            return np.zeros(len(X), np.intp)
        return self.responsibilities(X).argmax(axis=1)

    def by_label(
        self, answer: Callable[[Gaussian, Array], Array], X: Array, labels: Array
    ) -> Array:
        """`answer(gaussian, its rows)` for each Gaussian, put back in the rows' order."""
        if len(self) == 1:
            return answer(self.gaussians[0], X)
        parts = [answer(self.gaussians[k], X[labels == k]) for k in np.unique(labels)]
        return np.concatenate(parts)[np.argsort(np.argsort(labels, kind="stable"))]

    def impute(self, X: Array) -> Array:
        """X with each gap at its mean given the rest of its row."""
        return np.where(np.isnan(X), self._cell_means(self.infer(Cells.of(X))), X)

    def deviations(self, X: Array) -> Array:
        """Each gap's standard deviation, which includes the doubt between Gaussians; else 0."""
        inference = self.infer(Cells.of(X))
        means = self._cell_means(inference)

        def squared_errors(gaussian: Gaussian, posterior: Posterior) -> Array:
            bias = gaussian.cell_means(posterior) - means
            return gaussian.cell_variances(posterior) + bias**2

        return np.where(np.isnan(X), np.sqrt(self._average(squared_errors, inference)), 0)

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        # Choosing among one would use up draws, and so change what a seed gives.
        labels = rng.choice(len(self), n, p=self.shares) if len(self) > 1 else np.zeros(n, int)
        return self.by_label(lambda gaussian, rows: gaussian.sample(len(rows), rng), labels, labels)

    def _cell_means(self, inference: Inference) -> Array:
        return self._average(Gaussian.cell_means, inference)

    def _average(
        self, value: Callable[[Gaussian, Posterior], Array], inference: Inference
    ) -> Array:
        values = map(value, self.gaussians, inference.posteriors)
        weights = inference.responsibilities.T[:, :, None]
        return sum(map(np.multiply, weights, values), np.zeros(1))
