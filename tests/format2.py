"""What is asked of the files in fixtures/format2. Their `expected.npz` holds 0.2.0's answers."""

import numpy as np

from quadpca import load

QUADRATIC = ("dense", "factored", "gaps", "spectra", "greedy", "automatic")
GAUSSIAN = ("probabilistic", "probabilistic_gaps", "mixture")
MONITORS = ("modes", "relations", "curved", "lagged", "textbook", "borrowed")
CODECS = ("cosine", "dot", "l2")
INDEXES = ("codes", "originals", "exact")


class Letters:
    """Embeds a text as the counts of its letters."""

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]

    def embed_query(self, text):
        return [text.count(letter) + 0.5 for letter in "abcdefghijklmnop"]


def quadratic(name, X):
    model = load(f"{name}.model")
    T, gains = model.encode(X)
    return {
        "scores": T,
        "guarded": model.inverse_transform(np.vstack([T, -T, 3 * T])),
        "decoded": model.decode(T, gains),
    }


def gaussian(name, X):
    model = load(f"{name}.model")
    return {"likelihoods": model.score_samples(X), "filled": model.impute(X)}


def monitor(name, X):
    model = load(f"{name}.monitor")
    return {
        "statistics": model.statistics(X),
        "limits": [model.t2_limit_, model.spe_limit_],
        "verdicts": model.predict(X),
        "scores": model.score_samples(X),
        "modes": model.modes(X),
        "contributions": model.contributions(X),
        "set_aside": model.set_aside_,
    }


def codec(name, _):
    return {"decoded": load(f"{name}.codec").decode(np.load(f"{name}.codes.npy"))}


def index(name, queries):
    with load(f"{name}.index") as opened:
        scores, found = opened.search(queries, k=3, effort=1)
        ids = np.sort(opened.ids)
        rows = opened.get(ids)
    return {"ids": ids.astype(str), "rows": rows, "found": found.astype(str), "scores": scores}


QUESTIONS = [
    (ask, name)
    for ask, names in {
        quadratic: QUADRATIC,
        gaussian: GAUSSIAN,
        monitor: MONITORS,
        codec: CODECS,
        index: INDEXES,
    }.items()
    for name in names
]
