"""Run every proof for a measure, within one timeout."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import sympy as sp

from massest.rules._measures._polynomial import CELLS
from massest.rules._measures.catalogue import Measure, parse_measure_formula
from massest.rules._measures.report import CLASSICAL, UNDECIDED, Analysis, Witness
from massest.rules._proofs._algebra import (
    COUNTS,
    build_expression,
    differentiate,
    factor_expression,
    to_public_expression,
)
from massest.rules._proofs._classical import PropertyCheck
from massest.rules._proofs._deadline import run_with_timeout
from massest.rules._proofs._rates import compute_derivative_limit, decide_rate_property

_Step = Callable[[sp.Expr], Any]


def derive_analysis(measure: Measure, timeout: float) -> Analysis:
    """Derive the verdicts, limits and derivatives of ``measure`` within ``timeout`` seconds."""
    # Building the expression can be slow, so the first task does it under its deadline.
    get_expression = cache(partial(build_expression, parse_measure_formula(measure.formula)))
    checks = {name: PropertyCheck(name, measure.formula) for name in CLASSICAL}

    # The tasks run in this order, so the verdicts have priority when time is short.
    steps: dict[str, dict[str, _Step]] = {
        "unai": _bind_cells(decide_rate_property, at_zero=False),
        "unzr": _bind_cells(decide_rate_property, at_zero=True),
        "classical": {name: check.decide_by_proof for name, check in checks.items()},
        "limits_at_infinity": _bind_cells(compute_derivative_limit, at_zero=False),
        "limits_at_zero": _bind_cells(compute_derivative_limit, at_zero=True),
        "derivatives": _bind_cells(_compute_public_derivative),
        "expression": {"expression": to_public_expression},
    }
    tasks = [
        partial(_run_step, step, get_expression)
        for group in steps.values()
        for step in group.values()
    ]
    outputs = iter(run_with_timeout(timeout, tasks))
    results = {group: {name: next(outputs) for name in steps[group]} for group in steps}

    verdicts: dict[str, dict[str, str]] = {}
    counterexamples: dict[str, dict[str, Witness]] = {}
    for group in ("unai", "unzr", "classical"):
        verdicts[group] = {}
        counterexamples[group] = {}
        for name, result in results[group].items():
            fallback = (
                checks[name].decide_by_search() if group == "classical" else (UNDECIDED, None)
            )
            verdict, counterexample = result or fallback
            verdicts[group][name] = verdict
            if counterexample is not None:
                counterexamples[group][name] = counterexample
    return Analysis(
        measure=measure,
        unai=verdicts["unai"],
        unzr=verdicts["unzr"],
        classical=verdicts["classical"],
        proved={name: proof is not None for name, proof in results["classical"].items()},
        witnesses=counterexamples,
        limits_at_infinity=results["limits_at_infinity"],
        limits_at_zero=results["limits_at_zero"],
        derivatives=results["derivatives"],
        expression=results["expression"]["expression"],
    )


def _bind_cells(function: Callable[..., Any], **keywords: Any) -> dict[str, _Step]:
    """Map each cell's name to ``function`` with that ``cell`` index and ``keywords`` bound."""
    return {name: partial(function, cell=cell, **keywords) for cell, name in enumerate(CELLS)}


def _run_step(step: _Step, get_expression: Callable[[], sp.Expr]) -> Any:
    """Apply ``step`` to the lazily built expression of the measure."""
    return step(get_expression())


def _compute_public_derivative(measure: sp.Expr, cell: int) -> sp.Expr:
    """Return the partial derivative with respect to one count, in the form that users see."""
    derivative = differentiate(measure, COUNTS[cell])
    # Factoring across logarithms, roots or maxima is slow, and the result is no more readable.
    return to_public_expression(
        factor_expression(derivative) if measure.is_rational_function() else derivative
    )
