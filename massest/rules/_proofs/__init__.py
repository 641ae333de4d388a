"""Symbolic work on measures. Only this package imports sympy."""
