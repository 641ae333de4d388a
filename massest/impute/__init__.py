"""Fill the missing values of a raw table."""

from massest.impute.imputer import MassImputer

__all__ = ["MassImputer"]
