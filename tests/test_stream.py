import copy
import pickle
from itertools import cycle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

from massest import StreamingMassDetector
from massest.stream._kernels import _add_raw_scores
from tests.conventions import check_names_and_output, round_trip_pickle
from tests.naive.mass import compute_window_log_mass, encode_window_path

X = np.random.default_rng(0).normal(size=(3000, 3))


def make_detector(**parameters):
    return StreamingMassDetector(**{"window_size": 250, "random_state": 0} | parameters)


def get_splits(model):
    """Return the (features, multipliers, offsets) of each tree of each window."""
    trees = model._windows.trees
    return np.stack([trees["features"], trees["multipliers"], trees["offsets"]], axis=2).tolist()


def make_read_only(array):
    return np.broadcast_to(array, array.shape)


def make_drifting_frame():
    frame = pd.DataFrame(X[:1500], columns=list("xyz")).mask(X[1500:] > 2)
    frame.loc[700:, "x"] += 1e4
    categories = np.where(X[1500:, 0] > 0, "a", "b").astype(object)
    categories[:300] = None
    categories[900::3] = "late"
    return frame.assign(kind=categories)


@parametrize_with_checks([StreamingMassDetector()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_column_names():
    check_names_and_output(make_detector())


@pytest.mark.parametrize(("size", "level"), [(2, 16), (9, 16), (70, 15), (70, 3), (300, 1)])
def test_raw_scores_match_the_reference_implementation(size, level):
    rng = np.random.default_rng(0)
    # Every window spans 0 to 1 evenly, so that no row is surprising and every scale is known.
    grid = np.linspace(0, 1, min(size, 101)).round(5)
    windows = rng.permuted(np.tile(np.resize(grid, size)[:, None], (3, 1, 2)), axis=1)
    model = make_detector(n_estimators=3, window_size=size, level=level).fit(np.vstack(windows))
    rows = rng.random((20, 2))
    expected = []
    for window, trees in zip(windows[1:], get_splits(model), strict=True):
        for splits in trees:
            window_paths, new_values = (
                [encode_window_path(row, splits) for row in subset] for subset in (window, rows)
            )
            mass = np.array(
                [
                    compute_window_log_mass(path, window_paths, level)
                    for path in window_paths + new_values
                ]
            )
            expected.append(mass[size:] - mass[:size].mean())
    state = model._windows
    arguments = state.state[0], state.window_stats, state.quantized_rows, state.trees
    raw_scores = np.zeros(len(rows))
    _add_raw_scores(rows.T.copy(), 0, np.zeros(2), False, *arguments, raw_scores)
    assert_allclose(raw_scores, np.mean(expected, axis=0), atol=0.02)
    assert_array_equal([model.score_samples([row])[0] for row in rows], model.score_samples(rows))


def test_splits_on_one_feature_bisect_a_work_space_that_contains_the_data():
    for splits in get_splits(make_detector().fit(X[:, :1]))[0]:
        paths = [encode_window_path([value], splits) for value in np.linspace(0, 1, 65)]
        (step,) = set(np.diff(paths))
        assert 2**16 / 3 < 64 * step < 2**16


@pytest.mark.parametrize("stream", [X[:1500], make_drifting_frame()], ids=["array", "frame"])
def test_scores_are_invariant_to_batching_and_pickling(stream):
    expected = make_detector().score_and_learn(stream)
    model = make_detector()
    scores = []
    start = 0
    for stop in (1, 2, 3, 100, 249, 250, 251, 777, 778, 1500):
        scores.extend(model.score_and_learn(stream[start:stop]))
        model = round_trip_pickle(model)
        start = stop
    assert_array_equal(scores, expected)
    assert model.fit(stream[:1010]).score_samples(stream[1010:1011]) == expected[1010]


@pytest.mark.parametrize(
    "drift",
    [lambda X: X + 1e6, lambda X: X * 1e-5, lambda X: X * 1e3, lambda X: X + np.array([3, 0, 0])],
)
def test_recovery_within_three_windows(drift):
    after = X[1100:].copy()
    is_planted = np.arange(1900) % 100 == 0
    after[is_planted, 1] = 7
    model = make_detector().fit(X[:1100])
    scores = model.score_and_learn(drift(after))[750:]
    assert roc_auc_score(is_planted[750:], -scores) > 0.99
    assert abs(np.median(scores)) < 0.5


def test_old_windows_are_discarded():
    model = make_detector().fit(X).partial_fit(X[:750] + 50)
    old, new_values = model.score_samples([[0, 0, 0], [50, 50, 50]])
    assert old < new_values - 10


def test_new_category_is_anomalous_until_it_is_frequent():
    scores = make_detector().score_and_learn(make_drifting_frame().assign(x=0))
    assert scores[900] < -5 < scores[1251::3].mean()


@pytest.mark.parametrize("stream", [X, make_drifting_frame()], ids=["array", "frame"])
def test_rejected_batch_leaves_state_unchanged(stream):
    model = make_detector().fit(stream[:260])
    before = pickle.dumps(model)
    bad = pd.concat([pd.DataFrame(stream)] * 20)
    bad.iloc[-1, 0] = np.inf
    with pytest.raises(ValueError, match="infinity"):
        model.score_and_learn(bad)
    assert pickle.dumps(model) == before


def test_single_rows_of_any_type_score_as_the_batch():
    stream = (100 * X[:600]).round()
    expected = make_detector().score_and_learn(stream)
    model = make_detector()
    converters = cycle(
        [np.array, np.float32, np.int16, np.ndarray.tolist, csr_array, make_read_only]
    )
    scores = [model.score_and_learn(next(converters)(row[None]))[0] for row in stream]
    assert_array_equal(scores, expected)
    assert_array_equal(make_detector().score_and_learn(np.asfortranarray(stream)), expected)
    for bad, cause in [([[0, np.inf, 0]], "Column 1"), ([[0.0]], "features"), (X[0], "2D")]:
        with pytest.raises(ValueError, match=cause):
            model.score_and_learn(np.array(bad))
    assert model.n_samples_seen_ == 600


def test_copy_does_not_share_state():
    model = make_detector().fit(X)
    duplicate = copy.copy(model)
    expected = model.score_samples(X)
    model.partial_fit(X + 5)
    assert_array_equal(duplicate.score_samples(X), expected)


@pytest.mark.parametrize(
    "change",
    [
        lambda X: X + 1.7e9,
        lambda X: X * 1e-200,
        lambda X: X * 1e307,
        lambda X: X * [1e9, 1, 1e-9],
    ],
)
def test_scores_are_invariant_to_shift_and_scale(change):
    expected = make_detector().score_and_learn(X)
    assert_allclose(make_detector().score_and_learn(change(X))[9:], expected[9:], atol=0.15)


@pytest.mark.parametrize("corruption", ["sentinels", "many sentinels", "duplicates", "missing"])
def test_outliers_are_detected_in_corrupted_data(corruption):
    stream = X.copy()
    rows = np.arange(len(X))
    if corruption == "duplicates":
        stream[rows % 10 < 3] = 0.5
    elif corruption == "missing":
        stream[rows % 3 == 1, 1:] = stream[rows % 7 == 1] = np.nan
    else:
        stream[rows % (10 if "many" in corruption else 200) == 1, 0] = 1e12
    is_planted = rows % 300 == 0
    stream[is_planted, 0] = 6
    scores = make_detector().score_and_learn(stream)
    is_evaluated = (rows > 250) & ~(stream[:, 0] > 7)
    assert roc_auc_score(is_planted[is_evaluated], -scores[is_evaluated]) > 0.99
    assert (scores[250:][stream[250:, 0] > 7] < -10).all()


def test_missing_value_is_imputed_from_other_features():
    line = np.column_stack([X[:, 0], X[:, 0] + 0.01 * X[:, 1]])
    line[::20, 1] = np.nan  # Otherwise a missing value is itself an anomaly.
    imputed, on_line, off_line = (
        make_detector().fit(line).score_samples([[1, np.nan], [1, 1], [1, 0]])
    )
    assert abs(imputed - on_line) < 0.3 and off_line < imputed - 1


def test_score_decreases_with_distance_and_with_a_change_in_a_constant():
    model = make_detector().fit(X * [1, 1, 0])
    scores = model.score_samples([[distance, 0, 0] for distance in (0, 3, 6, 100, 1e9, 1e100)])
    assert (np.diff(scores) < 0).all()
    assert model.score_samples([[0, 0, 1e-3]]) < scores[3]


def test_a_burst_is_flagged_until_it_fills_both_windows():
    scores = make_detector().fit(X).score_and_learn(20 + 0.01 * X[:750]).reshape(3, 250)
    assert scores[:2].max() < make_detector().fit(X).offset_ < np.quantile(scores[2], 0.05)


def test_an_unseen_category_is_rarer_than_a_rare_one():
    categories = np.where(np.arange(1000) % 100 == 7, "rare", np.where(X[:1000, 1] > 0, "a", "b"))
    model = make_detector().fit(pd.DataFrame({"x": X[:1000, 0], "kind": categories}))
    a, b, rare, unseen = model.score_samples(pd.DataFrame({"x": 0, "kind": [*"ab", "rare", "?"]}))
    assert unseen < rare - 1 < min(a, b) - 2


def test_label_free_score_prefers_more_trees():
    X = np.random.default_rng(0).normal(size=(4000, 4)).cumsum(axis=1)
    frame = pd.DataFrame(X).add_prefix("x").assign(kind=np.where(X[:, 0] > 0, "a", "b"))
    search = GridSearchCV(StreamingMassDetector(random_state=0), {"n_estimators": [1, 50]}, cv=2)
    few, many = search.fit(frame).cv_results_["mean_test_score"]
    assert 0.5 < few < many


def test_frequent_sentinel_does_not_mask_an_outlier():
    X = np.random.default_rng(0).normal(size=(6000, 3))
    X[np.random.default_rng(1).random(6000) < 0.1, 0] = -999
    scores = StreamingMassDetector(random_state=0).fit(X).score_samples([[8, 0, 0], [2, 0, 0]])
    assert scores[0] < scores[1] - 5


def test_fit_rejects_a_dask_collection():
    with pytest.raises(TypeError, match="in memory"):
        StreamingMassDetector().fit(da.ones((10, 2)))


def test_many_categories_are_accepted_in_small_batches():
    shops = pd.DataFrame({"shop": np.random.default_rng(0).integers(500, size=2000).astype(str)})
    shops = "no. " + shops
    model = StreamingMassDetector(random_state=0)
    scores = [model.score_and_learn(shops[start : start + 50]) for start in range(0, 2000, 50)]
    assert_array_equal(
        np.hstack(scores), StreamingMassDetector(random_state=0).score_and_learn(shops)
    )
