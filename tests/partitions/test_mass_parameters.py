"""Every parameter of the mass estimators has an effect, and fitted partitions store no rows."""

from dataclasses import fields

import numpy as np
import pytest

from massest import MassEstimator, MassSpaceTransformer
from massest._partitions._registry import PARTITION_BUILDERS
from massest._partitions._subsamples import Subsamples
from tests.conventions import assert_parameters_have_effect

X = np.random.default_rng(0).normal(size=(400, 3))


@pytest.mark.parametrize("partition", PARTITION_BUILDERS)
@pytest.mark.parametrize("estimator_class", [MassEstimator, MassSpaceTransformer])
def test_each_parameter_has_an_effect_or_is_rejected(estimator_class, partition):
    alternatives = {"n_estimators": 7, "max_samples": 32, "level": 2, "average": "log"}
    estimator = estimator_class(partition, n_estimators=20, max_samples=64, random_state=0)
    assert_parameters_have_effect(estimator, alternatives, lambda model: model.fit_transform(X))


@pytest.mark.parametrize("partition", PARTITION_BUILDERS)
def test_discount_lowers_the_log_mass_of_out_of_range_rows(partition):
    model = MassSpaceTransformer(partition, n_estimators=20, average="log", random_state=0)
    undiscounted = model.fit(X).transform([[100, 0, 0]])
    discounted = model.set_params(discount=True).fit(X).transform([[100, 0, 0]])
    assert np.all(discounted < undiscounted)


@pytest.mark.parametrize("partition", ["hypercube", "hyperplane"])
@pytest.mark.parametrize("estimator_class", [MassEstimator, MassSpaceTransformer])
def test_unused_level_is_rejected_before_data_is_read(estimator_class, partition):
    with pytest.raises(ValueError, match=f'level=3 has no effect with partition="{partition}"'):
        estimator_class(partition, level=3).fit("not a table")


@pytest.mark.parametrize("partition", ["hypercube", "hyperplane"])
def test_partition_builder_rejects_unused_level(partition):
    subsamples = Subsamples(X.T.astype(np.float32), np.ones(3), 2, 16, np.random.default_rng(0))
    with pytest.raises(ValueError, match=f'level=3 has no effect with partition="{partition}"'):
        PARTITION_BUILDERS[partition](subsamples, 3)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("partition", PARTITION_BUILDERS)
def test_only_hypercubes_store_training_rows(partition, seed):
    rng = np.random.default_rng(seed)
    X_transposed = rng.normal(size=(6, 300)).astype(np.float32)
    fitted, _ = PARTITION_BUILDERS[partition](
        Subsamples(X_transposed, np.ones(6), 30, 64, rng), None
    )
    arrays = [np.asarray(getattr(fitted, field.name)) for field in fields(fitted)]
    stored_values = np.hstack([array.ravel() for array in arrays if array.dtype.kind == "f"])
    is_row_stored = np.isin(X_transposed, stored_values).all(axis=0)
    assert is_row_stored.any() == (partition == "hypercube")
