"""Keep short vectors in Qdrant, and rerank its candidates with the quadratic decoder."""

import numpy as np
from qdrant_client import QdrantClient, models
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits

from quadpca import QuadraticPCA

queries, corpus = np.split(np.random.default_rng(0).permutation(load_digits().data), [100])
model = QuadraticPCA(n_components=8).fit(corpus)
scores, gains = model.encode(corpus)

client = QdrantClient(":memory:")
client.create_collection("digits", models.VectorParams(size=8, distance=models.Distance.EUCLID))
payloads = [{"gain": gain} for gain in gains.tolist()]
client.upload_collection("digits", scores, payloads, ids=range(len(corpus)))

found = {"short vectors alone": 0, "reranked": 0}
for query, short in zip(queries, model.transform(queries), strict=True):
    hits = client.query_points("digits", short, limit=50, with_vectors=True).points
    ids = np.array([hit.id for hit in hits])
    rebuilt = model.decode([hit.vector for hit in hits], [hit.payload["gain"] for hit in hits])
    truth = cdist([query], corpus)[0].argsort()[:10]
    found["short vectors alone"] += np.isin(ids[:10], truth).sum()
    found["reranked"] += np.isin(ids[cdist([query], rebuilt)[0].argsort()[:10]], truth).sum()

for method, count in found.items():
    print(f"recall@10, {method}: {count / 1000:.3f}")
