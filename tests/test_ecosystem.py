import pickle

import joblib
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from quadpca import Monitor, ProbabilisticPCA, QuadraticPCA
from tests.data import codec, curved, embeddings

X = curved(300)


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("estimator", [QuadraticPCA, ProbabilisticPCA])
def test_frames_in_and_out(library, estimator):
    frame = library.DataFrame({f"c{j}": column for j, column in enumerate(X.T)})
    model = estimator(3).set_output(transform=library.__name__).fit(frame)
    back, plain = model.inverse_transform(model.transform(frame)), estimator(3).fit(X)
    assert isinstance(back, library.DataFrame)
    assert list(back.columns) == list(frame.columns)
    assert_allclose(back.to_numpy(), plain.inverse_transform(plain.transform(X)), atol=1e-9)


def test_a_grid_search_over_a_pipeline_in_workers():
    pipeline = make_pipeline(QuadraticPCA(), Ridge())
    search = GridSearchCV(pipeline, {"quadraticpca__n_components": [1, 3]}, cv=2, n_jobs=2)
    assert search.fit(X, X.sum(axis=1)).best_params_ == {"quadraticpca__n_components": 3}


def test_fitted_models_travel_to_workers():
    rows = embeddings(400)
    calls = [QuadraticPCA(8).fit(rows).reconstruct, Monitor(8).fit(rows).spe, codec().encode]
    found = joblib.Parallel(2)(
        joblib.delayed(pickle.loads(pickle.dumps(call)))(rows) for call in calls
    )
    for call, result in zip(calls, found, strict=True):
        assert_allclose(result, call(rows), atol=1e-6)
