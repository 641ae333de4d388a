"""The distribution of a table's rows: a mixture of a box density and an autoregressive one."""

from dataclasses import dataclass

import numpy as np

from massest._utils._serialization import stored
from massest.density._adaptive import AdaptiveDensity, Validation
from massest.density._autoregressive import MAX_FEATURES, AutoregressiveDensity
from massest.density._calendar import CalendarMap
from massest.density._conditioning import Proposals
from massest.density._coordinates import CoordinateMap
from massest.density._grids import GridDensity

# In nats over all validation samples. A smaller gain may be chance, and is not worth its time.
_MIN_AUTOREGRESSIVE_GAIN = 6.0
# The fraction of the gain that is given up for a higher weight, whose draws look more real.
_GAIN_TOLERANCE = 0.1
# No weight is 1, as only the box density ranks rows outside the support.
_CANDIDATE_WEIGHTS = 1 - np.append(np.linspace(0.95, 0.05, 19), np.geomspace(0.03, 1e-6, 10))


@stored("table density")
@dataclass(frozen=True)
class TableDensity:
    """``p(x) = (1 - weight) * box density + weight * autoregressive density``.

    Both describe the features of ``calendar``. Whichever draws a row, the autoregressive model
    decides which of its values are missing.

    Attributes
    ----------
    calendar : CalendarMap
    coordinate_map : CoordinateMap
        From the features to the coordinates of ``box_density``.
    box_density : AdaptiveDensity, GridDensity or None
        None if every feature is constant.
    autoregressive : AutoregressiveDensity or None
        None if its weight is 0 and no value is missing.
    weight : float
    """

    calendar: CalendarMap
    coordinate_map: CoordinateMap
    box_density: AdaptiveDensity | GridDensity | None
    autoregressive: AutoregressiveDensity | None
    weight: float

    def compute_log_density(self, X: np.ndarray) -> np.ndarray:
        """Compute the log density, in the table's units, of rows that the schema has encoded."""
        features = self.calendar.transform(X)
        coordinates = self.coordinate_map.transform(features)
        log_densities = coordinates.log_jacobian
        if self.box_density is not None:
            log_densities = log_densities + self.box_density.compute_log_density(coordinates)
        if self.autoregressive is not None and self.weight:
            log_densities = np.logaddexp(
                np.log1p(-self.weight) + log_densities,
                np.log(self.weight) + self.autoregressive.compute_log_density(features),
            )
        return log_densities + self.calendar.log_jacobian

    def draw_rows(
        self, n_rows: int, conditions: dict[int, float], rng: np.random.Generator
    ) -> Proposals:
        """Draw encoded rows. The autoregressive model fixes those ``conditions`` that it can."""
        fixed_values = self._transform_conditions(conditions)
        fixed_columns = [column for column in conditions if column in fixed_values]
        likelihood_ratios = np.ones(n_rows)
        is_autoregressive = np.zeros(n_rows, bool)
        features = np.empty((n_rows, len(self.coordinate_map.scaling.center)))
        if self.autoregressive is None or not self.weight:
            self._draw_box_features(features, rng)
        else:
            # Drawing every row and then replacing some is faster than scattering both kinds.
            X_transposed, likelihood_ratios = self.autoregressive.draw_samples(
                n_rows, fixed_values, rng
            )
            is_autoregressive = rng.random(n_rows) < self.weight
            box_rows = np.flatnonzero(~is_autoregressive)
            box_features = features[: len(box_rows)]
            self._draw_box_features(box_features, rng)
            features = X_transposed.T
            features[box_rows] = box_features
            likelihood_ratios[box_rows] = 1
        X = self.calendar.inverse_transform(features)
        return Proposals(X, likelihood_ratios, is_autoregressive, fixed_columns)

    def _draw_box_features(self, out: np.ndarray, rng: np.random.Generator) -> None:
        """Fill ``out``, of shape (n_rows, n_features), with draws from the box density."""
        if not len(out):
            return
        coordinates = np.empty((0, len(out)))
        if self.box_density is not None:
            coordinates = self.box_density.draw_samples(len(out), rng)
        # The coordinates are sorted by leaf, so they are written in a random order.
        self.coordinate_map.inverse_transform(coordinates, rng.permutation(len(out)), out)
        if self.autoregressive is not None:
            self.autoregressive.draw_missing_values(out, rng)

    def find_unsupported_columns(self, conditions: dict[int, float]) -> list[int]:
        """Return the columns in which no draw can have the value that ``conditions`` gives."""
        n_features = len(self.coordinate_map.scaling.center)
        appended_sources = self.calendar.source_columns
        sources = [*range(n_features - len(appended_sources)), *appended_sources]
        models = self.autoregressive.feature_models if self.autoregressive else []
        incomplete_features = {model.feature for model in models if model.missing_tree}
        return sorted(
            {
                sources[feature]
                for feature, value in self._transform_conditions(conditions).items()
                if not (
                    feature in incomplete_features
                    if np.isnan(value)
                    else self.coordinate_map.is_supported(feature, value)
                )
            }
        )

    def _transform_conditions(self, conditions: dict[int, float]) -> dict[int, float]:
        """Return the features whose values ``conditions`` determine, with those values."""
        if not conditions:
            return {}
        n_features = len(self.coordinate_map.scaling.center)
        row = np.full((1, n_features - len(self.calendar.source_columns)), np.nan)
        row[0, list(conditions)] = list(conditions.values())
        return {
            feature: value
            for feature, value in enumerate(self.calendar.transform(row)[0].tolist())
            if not np.isnan(value) or np.isnan(conditions.get(feature, 0))
        }


def fit_autoregressive_component(
    X: np.ndarray,
    coordinate_map: CoordinateMap,
    validation: Validation | None,
    rng: np.random.Generator,
) -> tuple[AutoregressiveDensity | None, float]:
    """Fit the autoregressive density of the features ``X``, and its weight in the mixture.

    Held-out samples select the weight. ``validation`` has their log densities under the box
    density, in the features' units. Without it, or with too many features, the weight is 0,
    and the model serves only to draw missing values.
    """
    incomplete_features = np.flatnonzero(np.isnan(X).any(axis=0))
    features = np.arange(X.shape[1])
    if len(features) > MAX_FEATURES:
        features = incomplete_features
        validation = None
    if validation is None and not len(incomplete_features):
        return None, 0.0
    duplicate_groups = np.arange(len(X)) if validation is None else validation.duplicate_groups
    density, log_densities = AutoregressiveDensity.fit(
        X, features, coordinate_map, duplicate_groups[: len(X)], rng
    )
    weight = 0.0
    if validation is not None:
        is_shared = validation.indices < len(log_densities)
        shared_indices = validation.indices[is_shared]
        log_ratios = log_densities[shared_indices] - validation.log_densities[is_shared]
        weight = _select_weight(log_ratios)
    if weight:
        return density.limit_copies(X, rng), weight
    return (density if len(incomplete_features) else None), 0.0


def _select_weight(log_ratios: np.ndarray) -> float:
    """Return the highest autoregressive weight that nearly maximizes the likelihood of samples.

    ``log_ratios`` are their autoregressive log densities minus those of the box density. The result
    is 0 if no weight gains much over the box density alone.
    """
    if not (log_ratios < np.inf).all():
        return 0.0
    weights = _CANDIDATE_WEIGHTS[:, None]
    gains = np.logaddexp(np.log1p(-weights), np.log(weights) + log_ratios).sum(axis=1)
    if gains.max() < _MIN_AUTOREGRESSIVE_GAIN:
        return 0.0
    return float(_CANDIDATE_WEIGHTS[gains >= (1 - _GAIN_TOLERANCE) * gains.max()].max())
