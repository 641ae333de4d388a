"""Measures of interest: their formulas, their values on rules, and their properties."""
