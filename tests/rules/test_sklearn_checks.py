"""scikit-learn's estimator checks, as far as their random numeric tables are valid input."""

import numpy as np
import pytest
from sklearn.utils import estimator_checks as checks

from massest.rules import (
    MeasureClustering,
    MeasurePropertyClassifier,
    MeasureRankingTransformer,
    RuleFeatures,
    RuleMiner,
)

ESTIMATORS = [MeasureClustering, MeasurePropertyClassifier, MeasureRankingTransformer, RuleMiner]


@checks.parametrize_with_checks([MeasureClustering(2), RuleFeatures()])
def test_general_estimators_pass_all_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("cls", [MeasureClustering, RuleFeatures])
def test_column_names_are_checked(cls):
    checks.check_dataframe_column_names_consistency(cls.__name__, cls())


@pytest.mark.parametrize("cls", ESTIMATORS)
@pytest.mark.parametrize(
    "check",
    [
        checks.check_estimator_cloneable,
        checks.check_estimator_repr,
        checks.check_no_attributes_set_in_init,
        checks.check_parameters_default_constructible,
        checks.check_get_params_invariance,
        checks.check_set_params,
        checks.check_mixin_order,
        checks.check_valid_tag_types,
    ],
)
def test_estimators_pass_data_free_checks(cls, check):
    check(cls.__name__, cls())


class AnyWidthRanker(MeasureRankingTransformer):
    """A ranking transformer that adapts a table of any width to four columns of counts."""

    def _read_counts(self, X):
        X = np.asarray(X)
        return super()._read_counts(X[:, np.arange(4) % X.shape[1]])


@pytest.mark.parametrize("parameters", [{"consensus": True}, {"output": "score"}])
@pytest.mark.parametrize(
    "check",
    [
        checks.check_dict_unchanged,
        checks.check_dont_overwrite_parameters,
        checks.check_estimators_dtypes,
        checks.check_estimators_fit_returns_self,
        checks.check_estimators_nan_inf,
        checks.check_estimators_overwrite_params,
        checks.check_estimators_pickle,
        checks.check_fit_check_is_fitted,
        checks.check_fit_idempotent,
        checks.check_fit_non_negative,
        checks.check_fit_score_takes_y,
        checks.check_get_feature_names_out_error,
        checks.check_methods_sample_order_invariance,
        checks.check_methods_subset_invariance,
        checks.check_pipeline_consistency,
        checks.check_readonly_memmap_input,
        checks.check_set_output_transform,
        checks.check_set_output_transform_pandas,
        checks.check_set_output_transform_polars,
        checks.check_global_output_transform_pandas,
        checks.check_transformer_preserve_dtypes,
        checks.check_transformers_unfitted,
    ],
)
def test_ranking_transformer_passes_checks(check, parameters):
    check("MeasureRankingTransformer", AnyWidthRanker(["support", "laplace"], **parameters))


@pytest.mark.parametrize(
    "check",
    [
        checks.check_dict_unchanged,
        checks.check_dont_overwrite_parameters,
        checks.check_estimators_fit_returns_self,
        checks.check_estimators_overwrite_params,
        checks.check_fit_check_is_fitted,
        checks.check_fit_non_negative,
        checks.check_fit_score_takes_y,
        checks.check_get_feature_names_out_error,
        checks.check_readonly_memmap_input,
        checks.check_transformers_unfitted,
    ],
)
def test_miner_passes_checks(check):
    check("RuleMiner", RuleMiner())
