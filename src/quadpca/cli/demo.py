"""`quadpca demo`: the quadratic's gain and its guards, on data that comes with scikit-learn."""

from quadpca.cli._shared import Answer, command, table

_COMPONENTS = 12
_LANDMARKS = 256  # few enough for the demo to stay quick


@command("demo")
def run() -> Answer:
    """Show the gain and the guards on scikit-learn's digits. Needs no download."""
    import numpy as np
    from sklearn.datasets import load_digits

    from quadpca import QuadraticPCA
    from quadpca.report.monitored import MonitoredModel

    rng = np.random.default_rng(0)
    train, test = np.split(rng.permutation(load_digits().data), [1400])
    monitored = MonitoredModel(QuadraticPCA(_COMPONENTS).fit(train))
    batches = {
        "held-out digits": test,
        "5 times brighter": 5 * test,
        "upside down": test.reshape(-1, 8, 8)[:, ::-1].reshape(-1, 64),
        "inverted": 16 - test,
        "noise": rng.uniform(0, 16, test.shape),
    }
    results = []
    for name, X in batches.items():
        errors = monitored.manifold.errors(monitored.windows(X))
        pca = errors.pca
        results.append(
            {
                "rows": name,
                "pca_error": float(pca.sum() / errors.mean.sum()),
                "unguarded": float(errors.unguarded.sum() / pca.sum()),
                "scores_only": float(errors.scores_only.sum() / pca.sum()),
                "guarded": float(errors.guarded.sum() / pca.sum()),
                "worst_guarded_row": float((errors.guarded / pca).max()),
            }
        )
    with_landmarks = QuadraticPCA(_COMPONENTS, n_landmarks=_LANDMARKS).fit(train)
    monitored = MonitoredModel(with_landmarks)
    errors = monitored.manifold.errors(monitored.windows(test))
    ratio = float(errors.scores_only.sum() / errors.pca.sum())
    landmarks = {"count": with_landmarks.n_landmarks_, "scores_only": ratio}
    header = ["rows", "PCA's error", "unguarded", "scores only", "guarded", "worst guarded row"]
    text = (
        f"Fitted {_COMPONENTS} components to {len(train):,} handwritten digits of 64 pixels.\n"
        "PCA's error is a share of the variance. Later columns are multiples of it.\n\n"
        f"{table(header, (list(result.values()) for result in results))}\n\n"
        "unguarded    decode(T, 1): the plain quadratic, which invents detail on unfamiliar rows\n"
        "scores only  inverse_transform(T): PCA wherever the scores are unlike those of digits\n"
        "guarded      decode(*encode(X)): one more byte a row, and no row is worse than PCA\n\n"
        f"With n_landmarks={_LANDMARKS}, held-out digits have {ratio:.2f} from the scores only."
    )
    return Answer({"components": _COMPONENTS, "results": results, "landmarks": landmarks}, text)
