"""The quadratic decoder beside a one-hidden-layer network of equal bytes on the same scores.

Times are CPU seconds on one thread. The quadratic's include finding the axes; the network is given
its scores for nothing, and in the short runs the best of several learning rates.
"""

import time
from itertools import count

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from benchmarks import datasets
from benchmarks.measure import Table, errors
from quadpca import QuadraticPCA

COMPONENTS = 32
BATCH = 256
RATES = (0.003, 0.01, 0.03)
VALIDATION_ROWS = 2000


class Problem:
    """Whitened scores, and PCA's residuals at unit variance."""

    def __init__(self, model, train):
        self.model = model
        self.unit = (model.held_out_pca_error_ / train.shape[1]) ** 0.5
        Z, E = self.pairs(train)
        self.train = Z[VALIDATION_ROWS:], E[VALIDATION_ROWS:]
        self.validation = Z[:VALIDATION_ROWS], E[:VALIDATION_ROWS]
        q, d = model.components_.shape
        weights = (model.model_bytes_ - model.components_.nbytes) // 4
        self.hidden = (weights - d) // (q + 1 + d)

    def pairs(self, X):
        T = self.model.transform(X)
        Z = T / np.sqrt(self.model.explained_variance_)
        E = (X - self.model.decode(T, 0)) / self.unit
        return torch.tensor(Z, dtype=torch.float32), torch.tensor(E, dtype=torch.float32)

    def start(self, rate):
        torch.manual_seed(0)
        q, d = self.model.components_.shape
        layers = torch.nn.Linear(q, self.hidden), torch.nn.GELU(), torch.nn.Linear(self.hidden, d)
        network = torch.nn.Sequential(*layers)
        return network, torch.optim.AdamW(network.parameters(), rate, fused=True)

    def epoch(self):
        return torch.randperm(len(self.train[0])).split(BATCH)

    def step(self, network, optimiser, batch):
        Z, E = self.train
        optimiser.zero_grad()
        torch.nn.functional.mse_loss(network(Z[batch]), E[batch]).backward()
        optimiser.step()


@torch.no_grad()
def ratio(network, Z, E):
    return float((E - network(Z)).square().sum() / E.square().sum())


def train_for(problem, seconds, rate):
    """The rate rises for a tenth of the time, and then falls to nothing."""
    network, optimiser = problem.start(rate)
    start = time.process_time()
    for batch in (batch for _ in count() for batch in problem.epoch()):
        done = (time.process_time() - start) / seconds
        if done >= 1:
            return network
        optimiser.param_groups[0]["lr"] = rate * min(done / 0.1, (1 - done) / 0.9)
        problem.step(network, optimiser, batch)


def converge(problem, seconds, rate):
    """Double the time until that gains under 0.002 of PCA's error on the validation rows."""
    best = np.inf, None, None
    while True:
        seconds *= 2
        network = train_for(problem, seconds, rate)
        found = ratio(network, *problem.validation), network, seconds
        if found[0] > best[0] - 0.002:
            return min(best, found, key=lambda run: run[0])[1:]
        best = found


def compare(dataset, q):
    start = time.process_time()
    model = QuadraticPCA(q).fit(dataset.train)
    seconds = time.process_time() - start
    X = dataset.base[:8000]
    T = model.transform(X)
    ours = errors(X, model.inverse_transform(T)).sum() / errors(X, model.decode(T, 0)).sum()

    problem = Problem(model, dataset.train)
    test = problem.pairs(X)

    def best_rate(seconds):
        networks = {rate: train_for(problem, seconds, rate) for rate in RATES}
        return min(networks.items(), key=lambda item: ratio(item[1], *problem.validation))

    _, equal = best_rate(seconds)
    rate, longer = best_rate(3 * seconds)
    converged, needed = converge(problem, 3 * seconds, rate)
    mirrored = problem.pairs((2 * model.mean_ - X).astype(X.dtype))
    return (
        *(model.model_bytes_ / 1e6, seconds, ours),
        *(ratio(network, *test) for network in (equal, longer, converged)),
        *(needed, ratio(converged, *mirrored)),
    )


def run(data):
    torch.set_num_threads(1)
    table = Table(
        "Held-out error ÷ PCA's, from the scores alone",
        *("data", "q", "model MB", "fit s", "quadratic", "network, equal time", "3 times the time"),
        *("converged", "its fit s", "converged, on mirrored rows"),
    )
    dataset = datasets.wordnet_minilm()
    with threadpool_limits(1):
        table.add(dataset.name, COMPONENTS, *compare(dataset, COMPONENTS))
