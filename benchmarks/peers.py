"""Other quantisers behind one interface, each set up as its own documentation advises.

Unit vectors are compared by L2 in FAISS, which suits its quantisers better than the inner product.
"""

import faiss
import numpy as np
import rabitqlib
import turbovec


class Faiss:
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
        if self.recipe.startswith("RQ"):
            self.core.rq.max_beam_size = 1
        # With two values to a part, FAISS's default would train without BLAS, many times slower.
        usual, faiss.cvar.distance_compute_blas_threshold = (
            faiss.cvar.distance_compute_blas_threshold,
            20,
        )
        self.index.train(X - self.mean)
        faiss.cvar.distance_compute_blas_threshold = usual
        self.model_bytes = len(faiss.serialize_index(self.index))
        self.n_bytes = self.core.code_size
        return self

    def share_rotation(self, trained):
        """Take another's OPQ rotation, which takes a minute and suits any lists."""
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


class _Projected:
    """For quantisers with a fixed number of bits a value: PCA first, to make them fit."""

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
    def __init__(self, width, bits, clusters=1024):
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
    def __init__(self, width, bits):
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
