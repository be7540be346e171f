"""distilgpt2's perplexity with its activations, or its keys and values, rebuilt from scores."""

from benchmarks.measure import Table
from examples import language_model as lm
from quadpca import QuadraticPCA

TEST, TRAIN = 24, 320  # contexts of 128 tokens


def round_trip(layer):
    return lambda values: layer.decode(*layer.encode(values))


def run(data):
    model, tokens = lm.load()
    test, train = tokens[:TEST], tokens[TEST : TEST + TRAIN]
    table = Table(
        f"Perplexity; the whole model has {lm.perplexity(model, test):.1f}",
        *("what is rebuilt", "q", "landmarks", "models' MB", "PCA", "scores only", "with gains"),
    )
    cases = {lm.activations: [(32, 0), (32, "auto"), (64, 0)], lm.keys_and_values: [(64, 0)]}
    for choose, sizes in cases.items():
        places = choose(model)
        recorded = lm.record(model, train, places)
        for q, count in sizes:
            fits = [QuadraticPCA(q, n_landmarks=count).fit(X) for X in recorded]
            layers = [fit.to_torch() for fit in fits]
            ways = map(lm.by_pca, layers), layers, map(round_trip, layers)
            table.add(
                *(choose.__name__.replace("_", " "), q, fits[0].n_landmarks_),
                sum(fit.model_bytes_ for fit in fits) / 1e6,
                *(lm.perplexity(model, test, places, changes) for changes in ways),
            )
