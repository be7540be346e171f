"""A mixture of probabilistic PCAs, and inference in it. One Gaussian is a mixture too."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Self

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._format.schema import Key
from quadpca.gaussian.distribution import Gaussian, MaskedBlock, Posterior

NEGLIGIBLE_SHARE = 1e-12  # for speed, EM's sums skip rows with less responsibility than this


@dataclass(frozen=True)
class Inference:
    """What a mixture infers about each row of a block from the row's observed cells."""

    posteriors: list[Posterior]  # of z, under each Gaussian
    responsibilities: Array  # (n, K): the probability that the row came from each Gaussian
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
        """How many rows to work on at once. In smaller blocks, Python's overhead dominates."""
        return max(self.gaussians[0].block_rows // len(self), 256)

    def only(self, kept: Array) -> Self:
        """The mixture of the Gaussians with these numbers, in this order."""
        shares = self.shares[kept]
        return type(self)(shares / shares.sum(), tuple(self.gaussians[k] for k in kept))

    def leading(self, q: int) -> Self:
        """The mixture in which each Gaussian keeps its first q principal axes."""
        return type(self)(self.shares, tuple(gaussian.leading(q) for gaussian in self.gaussians))

    def over(self, rows: Rows, method: Callable[[Self, Array], Array]) -> Array:
        """Apply one of this class's methods to each block of `rows`, and join the results."""
        return np.concatenate(list(rows.map(partial(method, self), self.block_rows)))

    def infer(self, cells: MaskedBlock) -> Inference:
        posteriors = [gaussian.posterior(cells) for gaussian in self.gaussians]
        if len(self) == 1:
            likelihoods = posteriors[0].log_likelihoods
            return Inference(posteriors, np.ones((len(likelihoods), 1)), likelihoods)
        joint = np.array([each.log_likelihoods for each in posteriors])
        responsibilities, log_likelihoods = normalised(joint + np.log(self.shares)[:, None])
        return Inference(posteriors, responsibilities.T, log_likelihoods)

    def log_likelihoods(self, X: Array) -> Array:
        return self.infer(MaskedBlock.of(X)).log_likelihoods

    def responsibilities(self, X: Array) -> Array:
        return self.infer(MaskedBlock.of(X)).responsibilities

    def labels(self, X: Array) -> Array:
        """The number of each row's likeliest Gaussian."""
        if len(self) == 1:
            return np.zeros(len(X), np.intp)
        return self.responsibilities(X).argmax(axis=1)

    def by_label(
        self, answer: Callable[[Gaussian, Array], Array], X: Array, labels: Array
    ) -> Array:
        """`answer(gaussian, the rows with its label)` for each Gaussian, in the rows' order."""
        if len(self) == 1:
            return answer(self.gaussians[0], X)
        parts = [answer(self.gaussians[k], X[labels == k]) for k in np.unique(labels)]
        return np.concatenate(parts)[np.argsort(np.argsort(labels, kind="stable"))]

    def impute(self, X: Array) -> Array:
        """X with each gap at its mean given the rest of its row."""
        means = self._average(Gaussian.cell_means, self.infer(MaskedBlock.of(X)))
        return np.where(np.isnan(X), means, X)

    def impute_with_deviations(self, X: Array) -> tuple[Array, Array]:
        """The same, and each fill's standard deviation, with 0 for an observed cell.

        A deviation includes the disagreement among the Gaussians' fills.
        """
        inference = self.infer(MaskedBlock.of(X))
        means = self._average(Gaussian.cell_means, inference)

        def squared_errors(gaussian: Gaussian, posterior: Posterior) -> Array:
            bias = gaussian.cell_means(posterior) - means
            return gaussian.cell_variances(posterior) + bias**2

        gaps, deviations = np.isnan(X), np.sqrt(self._average(squared_errors, inference))
        return np.where(gaps, means, X), np.where(gaps, deviations, 0)

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        # A mixture of one draws no labels, so that a seed gives the same rows as its Gaussian.
        labels = rng.choice(len(self), n, p=self.shares) if len(self) > 1 else np.zeros(n, int)
        return self.by_label(lambda gaussian, rows: gaussian.sample(len(rows), rng), labels, labels)

    def _average(
        self, value: Callable[[Gaussian, Posterior], Array], inference: Inference
    ) -> Array:
        """The Gaussians' values for each cell, weighted by their responsibilities for its row."""
        values = map(value, self.gaussians, inference.posteriors)
        weights = inference.responsibilities.T[:, :, None]
        return sum(map(np.multiply, weights, values), np.zeros(1))


def normalised(joint: Array) -> tuple[Array, Array]:
    """The responsibilities and the rows' log-likelihoods, from (K, n) of ln(share · density)."""
    highest = joint.max(axis=0)
    odds = np.exp(joint - highest)
    total = odds.sum(axis=0)
    return odds / total, highest + np.log(total)
