"""The benchmark data sets, built once from public sources and cached."""

import csv
import gzip
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

CACHE = Path(os.environ.get("QUADPCA_BENCHMARK_CACHE", Path.home() / ".cache/quadpca-benchmarks"))
WORDNET = Path("/usr/share/wordnet")  # Debian: wordnet-base
FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian: dataset-fashion-mnist
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
E5 = "intfloat/e5-base-v2"
N_QUERIES = 2000


@dataclass(frozen=True)
class Dataset:
    """Rows to fit on, rows to measure on, and queries into the latter."""

    name: str
    train: np.ndarray
    base: np.ndarray
    queries: np.ndarray
    metric: str
    relevant: np.ndarray | None = None  # for each query, its one relevant row of `base`


def wordnet_minilm() -> Dataset:
    return _wordnet("WordNet/MiniLM", MINILM, n_train=60_000, n_base=57_659)


def wordnet_e5() -> Dataset:
    """A wider, anisotropic model, on a part of the corpus since it is slow to run."""
    return _wordnet(
        "WordNet/e5-base", E5, n_train=30_000, n_base=15_000, prefixes=("passage: ", "query: ")
    )


def fashion_mnist() -> Dataset:
    train, test = (_idx_images(FASHION / f"{x}-images-idx3-ubyte.gz") for x in ("train", "t10k"))
    return Dataset("Fashion-MNIST", train, test[N_QUERIES:], test[:N_QUERIES], "l2")


def banking77_minilm(data: Path) -> np.ndarray:
    """Customer questions (PolyAI, CC BY 4.0): unfamiliar to a model fitted on WordNet."""
    with open(data / "banking77/train.csv", newline="", encoding="utf-8") as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    return _cached("banking77-minilm", lambda: _embed(MINILM, texts))


def _wordnet(
    name: str, model: str, n_train: int, n_base: int, prefixes: tuple[str, str] = ("", "")
) -> Dataset:
    documents, examples = _synsets()
    asked = [(text, row) for row in range(n_base) for text in examples[row]]
    picks = np.random.default_rng(1).choice(len(asked), N_QUERIES, replace=False)
    queries, relevant = zip(*(asked[i] for i in picks), strict=True)

    def embed(part, prefix, texts):
        key = f"wordnet-{model.split('/')[1]}-{part}"
        return _cached(key, lambda: _embed(model, [prefix + text for text in texts]))

    return Dataset(
        name,
        embed("train", prefixes[0], documents[-n_train:]),
        embed("base", prefixes[0], documents[:n_base]),
        embed("queries", prefixes[1], queries),
        "cosine",
        np.array(relevant),
    )


@cache
def _synsets() -> tuple[list[str], list[list[str]]]:
    """One shuffled "lemmas: definition" per synset, and its examples of four words or more."""
    documents, examples = [], []
    for part in ("noun", "verb", "adj", "adv"):
        for line in (WORDNET / f"data.{part}").read_text(encoding="utf-8").splitlines():
            if line.startswith(" "):  # the licence
                continue
            head, gloss = line.split(" | ", 1)
            fields = head.split()
            words = fields[4 : 4 + 2 * int(fields[3], 16) : 2]
            lemmas = ", ".join(re.sub(r"\(\w+\)$", "", word).replace("_", " ") for word in words)
            definition = gloss.split('"')[0].strip("; ")
            documents.append(f"{lemmas}: {definition}")
            examples.append([s for s in re.findall(r'"([^"]+)"', gloss) if len(s.split()) >= 4])
    order = np.random.default_rng(0).permutation(len(documents))
    return [documents[i] for i in order], [examples[i] for i in order]


def _embed(model_name: str, texts: list[str]) -> np.ndarray:
    """Mean-pooled embeddings of unit norm."""
    import torch
    from tqdm import tqdm
    from transformers import AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model_name)
    model = AutoModel.from_pretrained(model_name).eval()
    by_length = np.argsort([len(ids) for ids in tokenizer(texts)["input_ids"]])  # least padding
    out = np.empty((len(texts), model.config.hidden_size), np.float32)
    for rows in tqdm(np.array_split(by_length, len(texts) // 64), desc=model_name, mininterval=10):
        batch = tokenizer([texts[i] for i in rows], padding=True, return_tensors="pt")
        with torch.inference_mode():
            tokens = model(**batch).last_hidden_state * batch["attention_mask"][..., None]
        out[rows] = torch.nn.functional.normalize(tokens.sum(1), dim=1).numpy()
    return out


def _idx_images(path: Path) -> np.ndarray:
    pixels = np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=16)
    return pixels.reshape(-1, 784).astype(np.float32) / 255


def _cached(key: str, build: Callable[[], np.ndarray]) -> np.ndarray:
    path = CACHE / f"{key}.npy"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        np.save(path, build())
    return np.load(path)
