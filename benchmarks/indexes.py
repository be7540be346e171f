"""Search indexes behind one interface: quadpca's, and its peers'.

Each has a dial, a whole number that buys recall with time, and may have depths of reranking, in
multiples of k. They take long to build, so they are cached by data, recipe and version.
"""

import re
import shutil
import zlib
from importlib.metadata import version
from pathlib import Path

import faiss
import lorann
import numpy as np
import rabitqlib
import scann

import quadpca
from benchmarks import peers
from benchmarks.datasets import CACHE
from benchmarks.measure import instructions
from quadpca import Codec, Index

THREADS = faiss.omp_get_max_threads()
_TRAINING_ROWS = 200_000
_DEPTHS = (1.5, 2, 3, 4, 6, 10, 16)


def sample(X):
    return X[:_TRAINING_ROWS]  # the corpora are shuffled


def threads_for(Q):
    return THREADS if len(Q) > 1 else 1


def crc_of(folder):
    """Of one of quadpca's own folders of source."""
    sources = sorted((Path(quadpca.__file__).parent / folder).glob("*.py"))
    return zlib.crc32(b"".join(path.read_bytes() for path in sources))


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


class Contestant:
    """`mapped` is the bytes of originals that it reads from disk, and need not hold in memory."""

    depths = (None,)
    least = 1
    mapped = 0

    def open(self, corpus):
        """Build it unless it is in the cache. Sets `memory`, in bytes."""
        key = f"{corpus.name} {self.name} {self.version()}"
        self.folder = CACHE / "indexes" / re.sub(r"\W+", "-", key)
        if not self.folder.exists():
            draft = self.folder.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            self.build(draft, corpus)
            draft.rename(self.folder)
        self.memory = bytes_in(self.folder)
        self.load(self.folder, corpus)
        return self

    def version(self):
        return version(self.library)

    def search_version(self):
        """What else its recalls depend on."""
        return ""


class Quadpca(Contestant):
    """`for_corpus` fits the model that `quadpca compress --keep-originals` would."""

    def __init__(self, n_bytes, reranked, for_corpus=False):
        self.n_bytes, self.reranked, self.for_corpus = n_bytes, reranked, for_corpus
        self.name = f"quadpca, {n_bytes} bytes" + ", by compress" * for_corpus

    def version(self):
        return crc_of("codec")

    def search_version(self):
        return f"{self.reranked}-{instructions()}-{crc_of('index/scan')}-{crc_of('_simd')}"

    def build(self, folder, corpus):
        codec = Codec(self.n_bytes, metric=corpus.metric)
        if self.for_corpus:  # the index fits its own, just as the command does
            with Index.create(None, codec, keep_originals=True) as index:
                index.add(corpus.rows)
                codec = index.codec
        else:
            codec.fit(corpus.rows)
        Index.create(folder, codec).add(corpus.rows)

    def load(self, folder, corpus):
        self.index = Index.open(folder)
        self.most = self.index.codec.n_clusters_
        self.originals = corpus.mapped if self.reranked else False
        self.mapped = self.reranked * corpus.rows.nbytes

    def search(self, Q, k, dial, depth):
        effort = dial and min(dial / self.most, 1)
        return self.index.search(Q, k, effort=effort, originals=self.originals)[1]


class FaissLists(Contestant):
    library = "faiss-cpu"

    def __init__(self, recipe, reranked=False):
        self.recipe, self.reranked = recipe, reranked
        self.name = f"FAISS {recipe}"
        self.most = int(re.search(r"IVF(\d+)", recipe)[1])
        if recipe.endswith("fsr"):  # with 1,024 probes, FAISS 1.16 crashes on a batch this large
            self.most = 512
        if reranked:
            self.depths = _DEPTHS

    def build(self, folder, corpus):
        peer = peers.Faiss(corpus.rows.shape[1], self.recipe)
        if self.recipe.startswith("OPQ"):
            peer.share_rotation(corpus.rotation(self.recipe.split(",")[0]))
        peer.fit(sample(corpus.rows)).add(corpus.rows)
        faiss.write_index(peer.index, str(folder / "index"))
        np.save(folder / "mean.npy", peer.mean)

    def load(self, folder, corpus):
        self.mean = np.load(folder / "mean.npy")
        self.index = self.base = faiss.read_index(str(folder / "index"))
        self.lists = faiss.extract_index_ivf(self.base)
        if self.reranked:
            self.flat = faiss.IndexFlatL2(self.base.d)
            self.flat.add(corpus.rows - self.mean)
            self.index = faiss.IndexRefine(self.base, self.flat)
            self.memory += corpus.rows.nbytes

    def prepare(self, Q):
        """Centring is left out of its time, since it could be folded into the index."""
        return Q - self.mean

    def search(self, Q, k, dial, depth):
        self.lists.nprobe = dial
        if depth:
            self.index.k_factor = depth
        return self.index.search(Q, k)[1]


class Scann(Contestant):
    library = "scann"
    depths = _DEPTHS

    def __init__(self, leaves, block, soar=False):
        self.most, self.block, self.soar = leaves, block, soar
        self.name = f"ScaNN, {leaves} leaves, blocks of {block}" + ", SOAR" * soar

    def build(self, folder, corpus):
        cosine = corpus.metric == "cosine"
        measure = "dot_product" if cosine else "squared_l2"
        tree = {"spherical": cosine, "quantize_centroids": True}
        tree |= {"soar_lambda": 1.5, "overretrieve_factor": 2} if self.soar else {}
        builder = scann.scann_ops_pybind.builder(corpus.rows, 10, measure)
        builder.tree(self.most, 10, training_sample_size=_TRAINING_ROWS, **tree)
        builder.score_ah(self.block, 0.2 if cosine else float("nan")).reorder(100)
        builder.build().serialize(str(folder), relative_path=True)

    def load(self, folder, corpus):
        self.index = scann.scann_ops_pybind.load_searcher(str(folder))
        self.index.set_num_threads(THREADS)

    def search(self, Q, k, dial, depth):
        if len(Q) == 1:
            return self.index.search(Q[0], k, int(depth * k), dial)[0]
        return self.index.search_batched_parallel(Q, k, int(depth * k), dial)[0]


class SymphonyQG(Contestant):
    library = "rabitqlib"
    name = "SymphonyQG"
    least, most = 10, 2000

    def build(self, folder, corpus):
        index = rabitqlib.SymqgIndex(corpus.rows.shape[1], seed=0)
        index.add(corpus.rows, num_threads=THREADS)
        index.save(str(folder / "index"))

    def load(self, folder, corpus):
        self.index = rabitqlib.SymqgIndex.load(str(folder / "index"))

    def search(self, Q, k, dial, depth):
        return self.index.search(Q, k, dial * k // 10, num_threads=threads_for(Q))[0]


class Lorann(Contestant):
    library = "lorann"
    depths = (2, 3, 5, 8, 12, 20, 40)

    def __init__(self, clusters, width=None):
        self.most, self.width = clusters, width
        self.name = f"LoRANN, {clusters} clusters" + f", {width} values" * bool(width)

    def build(self, folder, corpus):
        distance = lorann.IP if corpus.metric == "cosine" else lorann.L2
        index = lorann.LorannIndex(corpus.rows, self.most, self.width, distance=distance)
        index.build(n_threads=THREADS)
        index.save(str(folder / "index"))

    def load(self, folder, corpus):
        self.index = lorann.LorannIndex.load(str(folder / "index"))

    def search(self, Q, k, dial, depth):
        return self.index.search(Q, k, dial, depth * k, n_threads=threads_for(Q))


class Turbovec(Contestant):
    """It has no lists, and builds in a moment. Without ids, it may have more bytes of code."""

    library = "turbovec"
    most = 1

    def __init__(self, width):
        self.name, self.peer = f"turbovec, {width} × 2 bits", peers.Turbovec(width, 2)

    def build(self, folder, corpus):
        pass

    def load(self, folder, corpus):
        self.peer.fit(corpus.rows).add(corpus.rows)
        self.memory = self.peer.model_bytes + self.peer.n_bytes * len(corpus.rows)

    def search(self, Q, k, dial, depth):
        return self.peer.search(Q)
