"""The state of a stream: the models of its last full windows, and the rows of the next one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from massest._utils._memory import require_memory
from massest._utils._serialization import stored
from massest.stream._calibration import CALIBRATOR_DTYPE, create_calibrator
from massest.stream._kernels import N_WINDOWS, STATE_DTYPE, process_rows
from massest.stream._quantization import MAX_QUANTIZED_VALUE, WINDOW_STATS_DTYPE, FeatureType
from massest.stream._relations import MIN_FIT_ROWS, RelationTests
from massest.stream._trees import BLOCK_SIZE, MAX_DEPTH, N_PATH_CODES, TREE_DTYPE

# A tree's work space is at most 16 / 6 times as wide as the quantized range.
_MIN_MULTIPLIER = 6
# Upper bounds on the memory that is needed, including copies.
_BYTES_PER_VALUE = 32
_BYTES_PER_TREE = 8192
# Fitting the relations takes as long as scoring thousands of rows. So it is done after 1, 4, 16
# and so on windows until they span this many rows, and from then on at that interval.
_RELATION_REFIT_ROWS = 64_000
_CHANGED_RELATION_REFIT_ROWS = 4000  # A relation that has changed is untested until the next fit.
_RELATION_REFIT_FACTOR = 4


@stored("stream windows")
@dataclass
class Windows:
    """The state that learning updates in place. It does not depend on the batch sizes.

    Attributes
    ----------
    state : ndarray of shape (1,), dtype=STATE_DTYPE
    calibrator : ndarray of shape (1,), dtype=CALIBRATOR_DTYPE
    feature_types : ndarray of shape (n_features,), dtype=int64
        The ``FeatureType`` of each feature according to the schema.
    pending_rows : ndarray of shape (n_features, window_size), dtype=float64
        A ring buffer of the latest rows, from which the next window is fitted.
    window_stats : ndarray of shape (N_WINDOWS, n_features), dtype=WINDOW_STATS_DTYPE
    quantized_rows : ndarray of shape (N_WINDOWS, n_features, window_size), dtype=uint16
    trees : ndarray of shape (N_WINDOWS, n_trees), dtype=TREE_DTYPE
    relations : RelationTests
    candidate_relations : RelationTests or None
        Fitted on the last full window. They replace ``relations`` once the next has validated them.
    """

    state: np.ndarray
    calibrator: np.ndarray
    feature_types: np.ndarray
    pending_rows: np.ndarray
    window_stats: np.ndarray
    quantized_rows: np.ndarray
    trees: np.ndarray
    relations: RelationTests
    candidate_relations: RelationTests | None

    def __post_init__(self) -> None:
        # The arrays are copied, as a copied estimator must not share them and a loaded one must be
        # writable. Numba dispatches faster on the original dtype object than on an equal one.
        self.state = np.array(self.state, STATE_DTYPE)
        self.calibrator = np.array(self.calibrator, CALIBRATOR_DTYPE)
        self.feature_types = np.array(self.feature_types)
        self.pending_rows = np.array(self.pending_rows)
        self.window_stats = np.array(self.window_stats, WINDOW_STATS_DTYPE)
        self.quantized_rows = np.array(self.quantized_rows)
        self.trees = np.array(self.trees, TREE_DTYPE)
        self.relations = self.relations.copy()

    @classmethod
    def create(
        cls,
        n_features: int,
        window_size: int,
        n_trees: int,
        max_depth: int,
        false_alarm_rate: float,
        rng: np.random.Generator,
    ) -> "Windows":
        """Create the state of a stream that has seen no rows, with every feature numeric."""
        require_memory(
            _BYTES_PER_VALUE * (window_size + BLOCK_SIZE) * n_features + _BYTES_PER_TREE * n_trees,
            f"A window of {window_size:,} rows in {n_trees:,} trees",
            "Lower window_size or n_estimators.",
        )
        state = np.zeros(1, STATE_DTYPE)
        state["max_depth"] = max_depth
        return cls(
            state=state,
            calibrator=create_calibrator(false_alarm_rate, window_size),
            feature_types=np.full(n_features, FeatureType.NUMERIC, np.int64),
            pending_rows=np.zeros((n_features, window_size)),
            window_stats=np.zeros((N_WINDOWS, n_features), WINDOW_STATS_DTYPE),
            quantized_rows=np.zeros((N_WINDOWS, n_features, window_size), np.uint16),
            trees=_draw_trees(n_trees, rng),
            relations=RelationTests.make_empty(),
            candidate_relations=None,
        )

    @cached_property
    def _kernel_arguments(self) -> tuple[np.ndarray, ...]:
        """The arrays, in the order in which ``process_rows`` takes them."""
        return (
            self.state,
            self.calibrator,
            self.feature_types,
            self.pending_rows,
            self.window_stats,
            self.quantized_rows,
            self.trees,
        )

    @property
    def n_samples_seen(self) -> int:
        return self.state["n_samples_seen"].item()

    def get_older_window(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the feature statistics and the quantized rows of the less recent window."""
        window = (self.n_samples_seen // self.pending_rows.shape[1] + 1) % N_WINDOWS
        n_rows = self.state["row_counts"][0, window]
        return self.window_stats[window], self.quantized_rows[window, :, :n_rows]

    def contains_categories(self, feature: int, category_ids: np.ndarray) -> np.ndarray:
        """Return a mask of the ``category_ids`` that occur in a window or in the pending rows."""
        is_in_window = np.isin(category_ids, self.quantized_rows[:, feature])
        return is_in_window | np.isin(category_ids, self.pending_rows[feature])

    def score_rows(self, X: np.ndarray, test_relations: bool = True) -> np.ndarray:
        """Return the calibrated score of each row, without learning it.

        ``X`` has shape (n_samples, n_features), holds category ids, and has no infinite value.
        """
        relations = self.relations if test_relations else RelationTests.make_empty()
        return self._process_rows(X, relations, False)

    def learn_rows(self, X: np.ndarray) -> np.ndarray:
        """Score and then learn each row in order. ``X`` is as for ``score_rows``."""
        window_size = self.pending_rows.shape[1]
        n_remaining = window_size - self.n_samples_seen % window_size
        if len(X) < n_remaining or window_size < MIN_FIT_ROWS:
            return self._process_rows(X, self.relations, True)
        scores = []
        for rows in np.split(X, range(n_remaining, len(X), window_size)):
            scores.append(self._process_rows(rows, self.relations, True))
            if self.n_samples_seen % window_size == 0:
                self._update_relations()
        return np.concatenate(scores)

    def discard_relations(self) -> None:
        """Stop testing relations until the next scheduled fit."""
        self.relations = RelationTests.make_empty()
        self.candidate_relations = None

    def _process_rows(self, X: np.ndarray, relations: RelationTests, learn: bool) -> np.ndarray:
        """Score rows to which the same ``relations`` apply and, if ``learn``, learn them."""
        scores = np.zeros(len(X))
        exceedances = relations.compute_exceedances(X, learn)
        X = X if X.flags.carray else X.copy()
        process_rows(X, exceedances, scores, learn, *self._kernel_arguments)
        return scores

    def _update_relations(self) -> None:
        """Validate, disable and refit the relation tests, at the end of a window."""
        if self.candidate_relations is None:
            self.relations = self.relations.close_window()
        else:
            self.relations = self.candidate_relations.validate(self.pending_rows)
            self.candidate_relations = None
        window_size = self.pending_rows.shape[1]
        n_windows = self.n_samples_seen // window_size
        max_rows = (
            _CHANGED_RELATION_REFIT_ROWS if self.relations.has_changed else _RELATION_REFIT_ROWS
        )
        interval = 1
        while interval < n_windows and interval * window_size < max_rows:
            interval *= _RELATION_REFIT_FACTOR
        if n_windows % interval == 0:
            seed = int(self.trees["category_offsets"][0, 0, 0]) + n_windows
            window_stats = self.window_stats[n_windows % N_WINDOWS]
            self.candidate_relations = RelationTests.fit(self.pending_rows, window_stats, seed)


def _draw_trees(n_trees: int, rng: np.random.Generator) -> np.ndarray:
    """Draw the random numbers of ``n_trees`` trees for each window, as ``TREE_DTYPE`` records."""
    trees = np.zeros((N_WINDOWS, n_trees), TREE_DTYPE)
    shape = (N_WINDOWS, n_trees, MAX_DEPTH)
    # The quantized range lies at a random offset within the work space.
    multipliers = rng.integers(_MIN_MULTIPLIER, N_PATH_CODES // MAX_QUANTIZED_VALUE, shape)
    trees["numeric_multipliers"] = multipliers
    trees["numeric_offsets"] = rng.integers(N_PATH_CODES - multipliers * MAX_QUANTIZED_VALUE)
    trees["category_multipliers"] = rng.integers(2**32, size=shape)
    trees["category_offsets"] = rng.integers(2**32, size=shape)
    # Stratified sampling makes the trees cover the features evenly at each depth.
    strata = rng.random(shape).argsort(axis=1)
    trees["random_features"] = (strata + rng.random(shape)) * (2**32 / n_trees)
    return trees
