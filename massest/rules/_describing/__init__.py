"""Subgroup discovery: short rules for the rows that carry a label."""
