"""Other quantisers behind one interface, each set up as its own documentation advises.

Unit vectors are compared by L2 in FAISS, which suits its quantisers better than the inner product.
"""

from contextlib import contextmanager
from importlib.metadata import version

import faiss
import numpy as np
import rabitqlib
import turbovec

from benchmarks.datasets import cached, digest


@contextmanager
def _training_with_blas():
    """With few values to a part, FAISS's default would train without BLAS, many times slower."""
    usual = faiss.cvar.distance_compute_blas_threshold
    faiss.cvar.distance_compute_blas_threshold = 20
    yield
    faiss.cvar.distance_compute_blas_threshold = usual


class Faiss:
    library = "faiss-cpu"

    def __init__(self, d, recipe):
        self.recipe, self.index = recipe, faiss.index_factory(d, recipe)
        self.core = self.index
        if isinstance(self.index, faiss.IndexPreTransform):
            self.core = faiss.downcast_index(self.index.index)

    def fit(self, X):
        # OPQ has no offset of its own, and does better on centred rows.
        self.mean = X.mean(axis=0)
        if self.recipe.startswith("OPQ") and "x4fs" in self.recipe:
            rotation = faiss.downcast_VectorTransform(self.index.chain.at(0))
            self._pq = rotation.pq = faiss.ProductQuantizer(rotation.d_out, rotation.M, 4)
        if hasattr(self.core, "do_polysemous_training"):
            self.core.do_polysemous_training = False  # slow, and of no use without its filter
        with _training_with_blas():
            self.index.train(X - self.mean)
        self.model_bytes = len(faiss.serialize_index(self.index))
        self.n_bytes = self.core.code_size
        return self

    def share_rotation(self, trained):
        """Copy a trained peer's OPQ rotation, which takes a minute to fit and suits any lists."""
        mine, theirs = (
            faiss.downcast_VectorTransform(p.index.chain.at(0)) for p in (self, trained)
        )
        faiss.copy_array_to_vector(faiss.vector_to_array(theirs.A), mine.A)
        mine.is_trained = True

    def add(self, X):
        self.index.add(X - self.mean)

    def search(self, Q, probes=None):
        if probes:
            self.core.nprobe = probes
        return self.index.search(Q - self.mean, 10)[1]

    def encode(self, X):
        return self.index.sa_encode(X - self.mean)

    def round_trip(self, X):
        return self.index.sa_decode(self.encode(X)) + self.mean


class Residual(Faiss):
    """FAISS's residual quantiser, encoding with a beam of any width.

    It trains one codebook after another, with FAISS's default beam of 5 unless told otherwise. So
    the first codebooks of a longer one are those of a shorter, and one training serves every size.
    """

    def __init__(self, d, n_bytes, beam, longest, training_beam=5):
        super().__init__(d, f"RQ{n_bytes}x8")
        self.beam = beam
        self.longest = longest
        self.training_beam = training_beam
        self.recipe += f", trained at beam {training_beam}, encoded at beam {beam}"

    def fit(self, X):
        self.mean = X.mean(axis=0)
        key = f"rq{self.longest}-beam{self.training_beam}-{digest(X)}-{version(self.library)}"
        codebooks = cached(key, lambda: self._train(X - self.mean))
        return self.adopt(codebooks[: self.core.code_size])

    def adopt(self, codebooks):
        quantiser = self.core.rq
        faiss.copy_array_to_vector(codebooks.ravel(), quantiser.codebooks)
        quantiser.is_trained = self.index.is_trained = True
        quantiser.max_beam_size = self.beam
        if self.beam > 1:  # the same search, by tables of the codebooks' products: much quicker
            quantiser.use_beam_LUT = 1
            quantiser.compute_codebook_tables()
            quantiser.max_mem_distances = 2**28
        self.n_bytes = self.core.code_size
        self.model_bytes = codebooks.nbytes
        return self

    def _train(self, X):
        quantiser = faiss.ResidualQuantizer(X.shape[1], self.longest, 8)
        quantiser.max_beam_size = self.training_beam
        quantiser.train_type |= quantiser.Skip_codebook_tables
        with _training_with_blas():
            quantiser.train(X)
        return faiss.vector_to_array(quantiser.codebooks).reshape(self.longest, 256, -1)


class _Projected:
    """A quantiser with a fixed number of bits a value, after a PCA that makes it fit a size."""

    def _fit_projection(self, X, centre):
        self.mean = X.mean(axis=0) * centre
        self.axes, self.model_bytes = None, 0
        if self.width < X.shape[1]:
            centred = X - self.mean
            self.axes = np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, : self.width].copy()
            self.model_bytes = self.axes.nbytes

    def _project(self, X):
        return X - self.mean if self.axes is None else (X - self.mean) @ self.axes


class Rabitq(_Projected):
    library = "rabitqlib"

    def __init__(self, width, bits, clusters=1024):
        self.recipe = f"{width} × {bits} bits, {clusters} clusters"
        self.width, self.clusters = width, clusters
        self.n_bytes = -(-width // 64) * 8 * bits + (12 if bits == 1 else 20)
        self.index = rabitqlib.IvfIndex(width, clusters, nbits=bits, seed=0)

    def fit(self, X):
        self._fit_projection(X, centre=True)
        self.index.train(self._project(X))
        self.model_bytes += 4 * self.width * self.clusters
        return self

    def add(self, X):
        self.index.add(self._project(X))

    def search(self, Q, probes=None):
        threads = faiss.omp_get_max_threads() if len(Q) > 1 else 1
        probes = probes or self.clusters
        return self.index.search(self._project(Q), k=10, nprobe=probes, num_threads=threads)[0]


class Turbovec(_Projected):
    library = "turbovec"

    def __init__(self, width, bits):
        self.recipe = f"{width} × {bits} bits"
        self.width, self.n_bytes = width, width * bits // 8 + 4
        self.index = turbovec.TurboQuantIndex(dim=width, bit_width=bits)

    def fit(self, X):
        self._fit_projection(X, centre=False)  # it has only the inner product
        self.index.calibrate(self._project(X[:: len(X) // 4096]))
        return self

    def add(self, X):
        self.index.add(self._project(X))
        self.index.prepare()

    def search(self, Q, probes=None):
        return self.index.search(self._project(Q), k=10)[1]


def opq_width(d, parts, most):
    """The largest multiple of `parts` up to d and `most`."""
    return min(d, most) // parts * parts
