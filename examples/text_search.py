"""Text to a compressed index and back to hits.

python examples/text_search.py DOCUMENTS.txt "a question"    (one document to a line, 100 or more)
"""

import sys
import tempfile
from pathlib import Path

from sentence_transformers import SentenceTransformer

from quadpca import Codec, Index

documents = Path(sys.argv[1]).read_text(encoding="utf-8").splitlines()
embedder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
vectors = embedder.encode(documents)  # 1,536 bytes each

with tempfile.TemporaryDirectory() as folder:
    index = Index.create(folder, Codec(n_bytes=48).fit(vectors))
    index.add(vectors)
    scores, ids = index.search(embedder.encode(sys.argv[2]), k=3)

for score, row in zip(scores, ids, strict=True):
    print(f"{score:.2f}  {documents[row]}")
