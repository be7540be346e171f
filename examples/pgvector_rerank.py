"""Keep codes in PostgreSQL, and rerank with them the short list that pgvector finds.

python examples/pgvector_rerank.py ADDRESS VECTORS QUERIES    (a postgresql:// URI, and two files)

A row holds a bit for each value, which pgvector indexes, and a code of two bits for each value.
The vectors themselves are not stored. The table is temporary, so only the extension stays behind.
"""

import sys

import numpy as np
import psycopg
from scipy.spatial.distance import cdist

from quadpca import Codec, read_vectors

K = 10
SHORT_LIST = 200

address, vectors_path, queries_path = sys.argv[1:]
X = np.asarray(read_vectors(vectors_path))
queries = np.asarray(read_vectors(queries_path))
d = X.shape[1]
mean = X.mean(axis=0)
codec = Codec(n_bytes=d // 4, metric="cosine").fit(X)  # codec.save(path) keeps it for later


def bits(vector):
    """Which values are above their column's mean, as PostgreSQL writes a bit string."""
    return "".join(np.where(vector > mean, "1", "0"))


def store(database):
    database.execute("CREATE EXTENSION IF NOT EXISTS vector")
    database.execute(f"CREATE TEMPORARY TABLE items (id bigint, bits bit({d}), code bytea)")
    with database.cursor().copy("COPY items FROM STDIN") as copy:
        for row, code in enumerate(codec.encode(X)):
            copy.write_row((row, bits(X[row]), code.tobytes()))
    database.execute("CREATE INDEX ON items USING hnsw (bits bit_hamming_ops)")
    database.execute(f"SET hnsw.ef_search = {SHORT_LIST}")  # HNSW returns no more rows than this


def search(database, query):
    """The ids of the short list: in the database's order, and in the order of their codes."""
    rows = database.execute(
        "SELECT id, code FROM items ORDER BY bits <~> %s::varbit LIMIT %s",
        (bits(query), SHORT_LIST),
    ).fetchall()
    ids = np.array([row_id for row_id, _ in rows])
    codes = np.array([np.frombuffer(code, np.uint8) for _, code in rows])
    return ids, ids[np.argsort(-codec.similarities(query, codes))]


with psycopg.connect(address) as database:
    store(database)
    alone, reranked = zip(*(search(database, query) for query in queries), strict=True)

truth = cdist(queries, X, "cosine").argsort(axis=1)[:, :K]
for method, answers in (("bits alone", alone), ("reranked by codes", reranked)):
    recall = np.mean([np.isin(best, ids[:K]) for best, ids in zip(truth, answers, strict=True)])
    print(f"recall@{K}, {method}: {recall:.3f}")
