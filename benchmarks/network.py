"""The decoders beside a one-hidden-layer network of equal bytes, given ten times our fit time.

Times are CPU seconds on one thread. Ours include finding the axes. The network is given its scores
and the choice of its learning rate for nothing.
"""

import time
from itertools import count

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from benchmarks import datasets
from benchmarks.measure import Table, errors
from quadpca import QuadraticPCA

BATCH = 256
RATES = (0.001, 0.003, 0.01, 0.03, 0.1)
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


def tuned(problem, seconds):
    """Trained for so long, at the rate that does best in a tenth of that time."""
    networks = {rate: train_for(problem, seconds / 10, rate) for rate in RATES}
    rate = min(networks, key=lambda rate: ratio(networks[rate], *problem.validation))
    return train_for(problem, seconds, rate), rate


def compare(dataset, q, n_landmarks):
    start = time.process_time()
    model = QuadraticPCA(q, n_landmarks=n_landmarks).fit(dataset.train)
    seconds = time.process_time() - start
    X = dataset.base[:8000]
    T = model.transform(X)
    ours = errors(X, model.inverse_transform(T)).sum() / errors(X, model.decode(T, 0)).sum()

    problem = Problem(model, dataset.train)
    network, rate = tuned(problem, 10 * seconds)
    mirrored = (2 * model.mean_ - X).astype(X.dtype)
    theirs = (ratio(network, *problem.pairs(rows)) for rows in (X, mirrored))
    return (
        model.n_landmarks_,
        model.model_bytes_ / 1e6,
        seconds,
        ours,
        problem.hidden,
        rate,
        *theirs,
    )


def run(data):
    torch.set_num_threads(1)
    table = Table(
        "Held-out error ÷ PCA's, from the scores alone",
        *("data", "q", "landmarks", "model MB", "fit s", "ours"),
        *("hidden units", "rate", "network", "on mirrored rows"),
    )
    cases = (datasets.fashion_mnist, 16), (datasets.wordnet_minilm, 32), (datasets.distilgpt2, 16)
    with threadpool_limits(1):
        for load, q in cases:
            dataset = load()
            for n_landmarks in (0, "auto"):
                table.add(dataset.name, q, *compare(dataset, q, n_landmarks))
