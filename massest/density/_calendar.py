"""An invertible map from dates to the features in which their patterns are simple."""

from dataclasses import dataclass, replace

import numpy as np

from massest._preprocessing._columns import DATE, NUMBER
from massest._preprocessing._datetime import DAY
from massest._preprocessing._sample import Sample
from massest._preprocessing._time_zones import convert_to_local_time
from massest._utils._serialization import stored

_DAYS_PER_WEEK = 7
_EPOCH_WEEKDAY = 3  # 1970-01-01 was a Thursday, and weeks start on Monday.
_MIN_RANGE_DAYS = 14
_MAX_SPAN_RATIO = 0.5  # Of the interquartile range of a span to that of its date.


@stored("weekly date")
@dataclass(frozen=True)
class WeeklyDate:
    """A date column that is split into its week, its weekday and its time of day.

    Attributes
    ----------
    column : int
        The index of the date, and of the feature that holds its week.
    weekday_feature : int
    time_feature : int or None
        None if all training dates have the time of day of ``first``.
    first, last : float
        The range of the training dates, in local seconds.
    """

    column: int
    weekday_feature: int
    time_feature: int | None
    first: float
    last: float


@stored("calendar map")
@dataclass(frozen=True)
class CalendarMap:
    """Replace each date by its span from a related date, or by week, weekday and time of day.

    Attributes
    ----------
    weekly_dates : list of WeeklyDate
        Their weekdays and times of day are appended to the table's columns.
    anchors : dict of int to int
        For each date that becomes a span, the date column that is subtracted from it.
    time_zones : dict of int to str
        The zones in which dates are read.
    """

    weekly_dates: list[WeeklyDate]
    anchors: dict[int, int]
    time_zones: dict[int, str]

    @classmethod
    def fit(cls, sample: Sample, time_zones: dict[int, str]) -> "CalendarMap":
        """Choose the features of each date column of ``sample``."""
        X = convert_to_local_time(sample.values, time_zones)
        columns = np.flatnonzero(np.array(sample.schema.column_types) == DATE)
        n_missing = np.isnan(X[:, columns]).sum(axis=0)
        n_features = X.shape[1]
        weekly_dates = []
        anchors = {}
        complete_columns: list[int] = []
        for column in columns[np.argsort(n_missing, kind="stable")].tolist():
            X_observed = X[~np.isnan(X[:, column])]
            dates = X_observed[:, column]
            if not len(dates):
                continue
            spreads = [_compute_iqr(dates - X_observed[:, other]) for other in complete_columns]
            if min(spreads, default=np.inf) < _MAX_SPAN_RATIO * _compute_iqr(dates):
                anchors[column] = complete_columns[np.argmin(spreads)]
            elif _may_have_weekly_pattern(dates):
                has_time = bool(np.ptp(dates % DAY))
                time_feature = n_features + 1 if has_time else None
                first, last = float(dates.min()), float(dates.max())
                weekly_dates.append(WeeklyDate(column, n_features, time_feature, first, last))
                n_features += 2 if has_time else 1
            if len(dates) == len(X):
                complete_columns.append(column)
        return cls(weekly_dates, anchors, time_zones)

    @property
    def source_columns(self) -> list[int]:
        """The date column from which each appended feature is derived."""
        return [
            date.column
            for date in self.weekly_dates
            for feature in (date.weekday_feature, date.time_feature)
            if feature is not None
        ]

    @property
    def log_jacobian(self) -> float:
        """The term that converts a log density per day of the features to one per second."""
        return -np.log(DAY) * sum(date.time_feature is None for date in self.weekly_dates)

    def transform_sample(self, sample: Sample) -> Sample:
        """Return the sample of the features of ``sample``."""
        column_types = sample.schema.column_types + [NUMBER] * len(self.source_columns)
        schema = replace(sample.schema, column_types=column_types)
        return replace(sample, schema=schema, values=self.transform(sample.values))

    def transform(self, X: np.ndarray) -> np.ndarray:
        """Map rows of the table to rows of features. ``X`` is not modified."""
        X = convert_to_local_time(X, self.time_zones)
        if not self.weekly_dates and not self.anchors:
            return X
        features = np.hstack([X, X[:, self.source_columns]])
        for column, anchor in self.anchors.items():
            features[:, column] -= X[:, anchor]
        with np.errstate(invalid="ignore"):
            for date in self.weekly_dates:
                days, times = np.divmod(X[:, date.column], DAY)
                weeks, weekdays = np.divmod(days + _EPOCH_WEEKDAY, _DAYS_PER_WEEK)
                features[:, date.column] = weeks
                features[:, date.weekday_feature] = weekdays
                if date.time_feature is not None:
                    features[:, date.time_feature] = times
        return features

    def inverse_transform(self, features: np.ndarray) -> np.ndarray:
        """Map rows of features, which are overwritten, to rows of the table."""
        for date in self.weekly_dates:
            days = _DAYS_PER_WEEK * features[:, date.column] + features[:, date.weekday_feature]
            times = (
                date.first % DAY if date.time_feature is None else features[:, date.time_feature]
            )
            dates = (days - _EPOCH_WEEKDAY) * DAY + times
            features[:, date.column] = dates.clip(date.first, date.last)
        for column, anchor in self.anchors.items():
            features[:, column] += features[:, anchor]
        X_local = features[:, : features.shape[1] - len(self.source_columns)]
        if not self.time_zones:
            return X_local
        # The offset depends on the UTC time, which two fixed-point iterations find.
        X = X_local
        for _ in range(2):
            X = X_local - np.nan_to_num(convert_to_local_time(X, self.time_zones) - X)
        return X


def _compute_iqr(values: np.ndarray) -> float:
    """Compute the interquartile range of values that are not NaN."""
    return float(np.ptp(np.quantile(values, [0.25, 0.75])))


def _may_have_weekly_pattern(dates: np.ndarray) -> bool:
    """Tell whether dates span several weeks, and are not a few repeated ones, such as months."""
    days = np.unique(dates // DAY)
    if days[-1] - days[0] < _MIN_RANGE_DAYS:
        return False
    return bool(np.median(np.diff(days)) <= _DAYS_PER_WEEK or 2 * len(days) > len(dates))
