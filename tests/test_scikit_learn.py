from contextlib import nullcontext

import pytest
from sklearn.utils import estimator_checks as checks

from quadpca import Codec, MixturePCA, Monitor, ProbabilisticPCA, QuadraticPCA

ESTIMATORS = [
    QuadraticPCA(),
    QuadraticPCA(scale=True, alpha=1.0),
    ProbabilisticPCA(),
    ProbabilisticPCA(2, noise="diagonal"),
    MixturePCA(),
    Codec(),
]


def up_to_partial_fit(estimator, check):
    """Two checks end by starting a model with `partial_fit`, which `QuadraticPCA` refuses."""
    starters = (
        checks.check_n_features_in_after_fitting,
        checks.check_dataframe_column_names_consistency,
    )
    if isinstance(estimator, QuadraticPCA) and getattr(check, "func", check) in starters:
        return pytest.raises(AttributeError, match="cannot start one")
    return nullcontext()


@checks.parametrize_with_checks([*ESTIMATORS, Monitor()])
def test_estimator_checks(estimator, check):
    with up_to_partial_fit(estimator, check):
        check(estimator)


@pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")
@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(
    "check",
    [
        checks.check_dataframe_column_names_consistency,
        checks.check_get_feature_names_out_error,
        checks.check_global_output_transform_pandas,
        checks.check_set_output_transform,
        checks.check_set_output_transform_pandas,
        checks.check_transformer_get_feature_names_out,
        checks.check_transformer_get_feature_names_out_pandas,
    ],
)
def test_names_and_output_checks(estimator, check):
    with up_to_partial_fit(estimator, check):
        check(type(estimator).__name__, estimator)
