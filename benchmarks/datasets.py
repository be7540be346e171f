"""The benchmark data sets, built once from public sources and cached."""

import csv
import gzip
import hashlib
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from quadpca._linalg.neighbours import exact_neighbours

CACHE = Path(os.environ.get("QUADPCA_BENCHMARK_CACHE", Path.home() / ".cache/quadpca-benchmarks"))
WORDNET = Path("/usr/share/wordnet")  # Debian: wordnet-base
FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian: dataset-fashion-mnist
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
E5 = "intfloat/e5-base-v2"
N_QUERIES = 2000

# Debian: mate-backgrounds, plasma-workspace-wallpapers, gnome-backgrounds and ukui-wallpapers.
# These patterns match each detailed picture in one size only.
PICTURES = Path("/usr/share")
SIFT_QUERY_PICTURES = ("backgrounds/mate/nature/*.jpg",)
SIFT_PICTURES = (
    "wallpapers/*/contents/images/2560x1600.jpg",
    "wallpapers/MilkyWay/contents/images/5120x2880.png",
    "wallpapers/Patak/contents/images/5120x2880.png",
    "wallpapers/SafeLanding/contents/images/5120x2880.jpg",
    "wallpapers/Volna/contents/images/5120x2880.jpg",
    "backgrounds/*.jpg",
    "backgrounds/gnome/licorice-l.webp",
    "backgrounds/gnome/pixels-l.webp",
    "backgrounds/gnome/wood-l.webp",
)
SIFT_PAINTING = "backgrounds/mate/abstract/Elephants_5640x3172.jpg"


@dataclass(frozen=True)
class Dataset:
    """Rows to fit on, rows to measure on, and queries into the latter."""

    name: str
    train: np.ndarray
    base: np.ndarray
    queries: np.ndarray
    metric: str
    relevant: np.ndarray | None = None  # for each query, its one relevant row of `base`

    @cached_property
    def neighbours(self) -> np.ndarray:
        """Each query's ten nearest rows of `base`."""
        return exact_neighbours(self.base, self.queries, self.metric, 10)

    @cached_property
    def digest(self) -> str:
        return digest(self.train, self.base, self.queries)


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


def distilgpt2() -> Dataset:
    """What the third block passes on, for each token of Python's manual."""

    def record() -> np.ndarray:
        from examples import language_model as lm

        model, tokens = lm.load()
        return lm.record(model, tokens[:400], lm.activations(model))[0].numpy()

    test, train = np.split(cached("distilgpt2", record), [64 * 128])
    return Dataset("distilgpt2", train, test, test[:N_QUERIES], "l2")


def bert_tokens() -> np.ndarray:
    """BERT's table of token embeddings, without its first thousand, which are mostly unused."""

    def table() -> np.ndarray:
        from transformers import AutoModel

        model = AutoModel.from_pretrained("google-bert/bert-base-uncased")
        return model.get_input_embeddings().weight.detach().numpy()[1000:]

    return cached("bert-tokens", table)


def sift() -> Dataset:
    X, queries = sift_million()
    return Dataset("SIFT", X[:60_000].copy(), X[60_000:120_000].copy(), queries, "l2")


def sift_million() -> tuple[np.ndarray, np.ndarray]:
    """A million shuffled SIFT descriptors, and queries from pictures that give none of them."""
    rng = np.random.default_rng

    def rows() -> np.ndarray:
        found = _descriptors(SIFT_PICTURES)
        # The painting alone has 670,000, so it gives only what the other pictures leave.
        rest = rng(0).choice(_descriptors([SIFT_PAINTING]), 1_000_000 - len(found), replace=False)
        return rng(1).permutation(np.vstack([found, rest]))

    def queries() -> np.ndarray:
        return rng(2).choice(_descriptors(SIFT_QUERY_PICTURES), N_QUERIES, replace=False)

    return (
        cached("sift-rows", rows).astype(np.float32),
        cached("sift-queries", queries).astype(np.float32),
    )


def wordnet_definitions(together: int = 1) -> list[str]:
    """As texts, each of so many definitions."""
    documents, _ = _synsets()
    return [" ".join(documents[i : i + together]) for i in range(0, len(documents), together)]


def banking77_minilm(data: Path) -> np.ndarray:
    """Customer questions (PolyAI, CC BY 4.0): unfamiliar to a model fitted on WordNet."""
    with open(data / "banking77/train.csv", newline="", encoding="utf-8") as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    return cached("banking77-minilm", lambda: _embed(MINILM, texts))


def _wordnet(
    name: str, model: str, n_train: int, n_base: int, prefixes: tuple[str, str] = ("", "")
) -> Dataset:
    documents, examples = _synsets()
    asked = [(text, row) for row in range(n_base) for text in examples[row]]
    picks = np.random.default_rng(1).choice(len(asked), N_QUERIES, replace=False)
    queries, relevant = zip(*(asked[i] for i in picks), strict=True)

    def embed(part, prefix, texts):
        key = f"wordnet-{model.split('/')[1]}-{part}"
        return cached(key, lambda: _embed(model, [prefix + text for text in texts]))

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
    """Mean-pooled embeddings of unit norm. The large model multiplies in bfloat16, for speed."""
    import torch
    from tqdm import tqdm
    from transformers import AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model_name)
    model = AutoModel.from_pretrained(model_name).eval()
    by_length = np.argsort([len(ids) for ids in tokenizer(texts)["input_ids"]])  # least padding
    out = np.empty((len(texts), model.config.hidden_size), np.float32)
    for rows in tqdm(np.array_split(by_length, len(texts) // 64), desc=model_name, mininterval=10):
        batch = tokenizer([texts[i] for i in rows], padding=True, return_tensors="pt")
        with torch.inference_mode(), torch.autocast("cpu", enabled=model_name == E5):
            tokens = model(**batch).last_hidden_state * batch["attention_mask"][..., None]
        out[rows] = torch.nn.functional.normalize(tokens.sum(1), dim=1).numpy()
    return out


def _descriptors(patterns: Sequence[str]) -> np.ndarray:
    """The distinct SIFT descriptors of the pictures that match."""
    found = []
    for pattern in patterns:
        paths = sorted(PICTURES.glob(pattern))
        if not paths:
            raise FileNotFoundError(f"{PICTURES / pattern} is missing. See docs/benchmarks.")
        found.extend(map(_describe, paths))
    return np.unique(np.vstack(found), axis=0)


def _describe(picture: Path) -> np.ndarray:
    import cv2

    grey = cv2.imread(str(picture), cv2.IMREAD_GRAYSCALE)
    _, descriptors = cv2.SIFT_create(contrastThreshold=0.01).detectAndCompute(grey, None)
    return descriptors.astype(np.uint8)  # they are whole numbers up to 255


def _idx_images(path: Path) -> np.ndarray:
    pixels = np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=16)
    return pixels.reshape(-1, 784).astype(np.float32) / 255


def digest(*arrays: np.ndarray) -> str:
    """A short name for the arrays' contents, for the keys of what is computed from them."""
    state = hashlib.sha256()
    for array in arrays:
        state.update(np.ascontiguousarray(array))
    return state.hexdigest()[:12]


def cached(key: str, build: Callable[[], np.ndarray]) -> np.ndarray:
    path = CACHE / f"{key}.npy"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        np.save(path, build())
    return np.load(path)
