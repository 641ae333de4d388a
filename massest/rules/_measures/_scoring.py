"""Compile formulas to one program with common subexpressions merged, and score rules with it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from massest._utils._memory import require_memory
from massest._utils._parallel import Runner
from massest.rules._measures import _interpreter as interpreter
from massest.rules._measures import _polynomial as poly
from massest.rules._measures._fisher import compute_log_fisher_p, estimate_max_terms
from massest.rules._measures._terms import Factor, Term, add_exactly
from massest.rules._measures.catalogue import Measure, parse_measure_formula

_MAX_BLOCK_SIZE = 16_384
# This limit on the hypergeometric terms per block keeps scoring responsive to Ctrl-C.
_MAX_FISHER_TERMS = 2**25
_FUNCTIONS = {"log": interpreter.LOG, "exp": interpreter.EXP, "abs": interpreter.ABS}
_REDUCTIONS = {"sum": interpreter.ADD, "max": interpreter.MAX, "min": interpreter.MIN}
_SERIAL_RUNNER = Runner()


def compute_scores(
    formulas: Sequence[str], counts: np.ndarray, runner: Runner = _SERIAL_RUNNER
) -> np.ndarray:
    """Evaluate ``formulas`` on ``counts`` of shape (n_rules, 4); return (n_formulas, n_rules)."""
    instructions, constants, needs_fisher = _compile_formulas(tuple(formulas))
    require_memory(8 * len(formulas) * len(counts), "The scores", "Choose fewer measures or rules.")
    scores = np.empty((len(formulas), len(counts)))

    def score_block(start: int, stop: int) -> None:
        block = np.array(counts[start:stop], np.float64, order="C")
        log_p = compute_log_fisher_p(*block.T) if needs_fisher else np.empty(0)
        interpreter.run_program(instructions, constants, block, log_p, scores, start)

    block_size = (
        min(_MAX_BLOCK_SIZE, int(_MAX_FISHER_TERMS / estimate_max_terms(counts)) + 1)
        if needs_fisher
        else _MAX_BLOCK_SIZE
    )
    runner.map_chunks(score_block, len(counts), block_size, "Scoring rules")
    return scores


def compute_sort_keys(
    measures: Sequence[Measure], counts: np.ndarray, runner: Runner = _SERIAL_RUNNER
) -> np.ndarray:
    """Return keys of shape (n_measures, n_rules) whose ascending order puts the best rule first.

    A key is the score, negated if greater is better. Fisher's p-value is replaced by its logarithm,
    which does not underflow. NaN sorts last.
    """
    formulas = [measure.formula for measure in measures]
    fisher_term = parse_measure_formula("fisher_p")
    keys = compute_scores(
        [f"log({x})" if parse_measure_formula(x) == fisher_term else x for x in formulas],
        counts,
        runner,
    )
    for row, measure in zip(keys, measures, strict=True):
        if measure.greater_is_better:
            np.negative(row, out=row)
    return keys


class _Program(NamedTuple):
    """The instructions and initial register values for ``run_program``."""

    instructions: np.ndarray
    constants: np.ndarray
    needs_fisher: bool


@lru_cache(maxsize=64)
def _compile_formulas(formulas: tuple[str, ...]) -> _Program:
    """Compile ``formulas`` to one program, with linear-scan register allocation."""
    compiler = _Compiler()
    for row, formula in enumerate(formulas):
        value = compiler.emit_term(parse_measure_formula(formula))
        compiler.instructions.append((interpreter.STORE, row, value, value))
    last_use = {
        value: index
        for index, (_, _, *operands) in enumerate(compiler.instructions)
        for value in operands
    }

    # Reusing registers keeps them all in the processor's cache.
    reserved_values = {
        **dict.fromkeys(range(interpreter.FISHER_REGISTER + 1), 0.0),
        **compiler.constants,
    }
    registers = {value: register for register, value in enumerate(reserved_values)}
    constants = list(reserved_values.values())
    instructions = []
    free_registers: list[int] = []
    for index, (opcode, target, *operands) in enumerate(compiler.instructions):
        if opcode != interpreter.STORE:
            if not free_registers:
                free_registers.append(len(constants))
                constants.append(0.0)
            registers[target] = free_registers.pop()
            target = registers[target]
        instructions.append((opcode, target, *(registers[value] for value in operands)))
        free_registers += [
            registers[v] for v in set(operands) if v not in reserved_values and last_use[v] == index
        ]
    return _Program(
        np.array(instructions, interpreter.INSTRUCTION_DTYPE),
        np.array(constants),
        interpreter.FISHER_REGISTER in last_use,
    )


def _has_logarithm(factor: Factor) -> bool:
    """Return whether ``factor`` is a logarithm, or a sum, power or absolute value with one."""
    if factor.operation in ("sum", "power", "abs"):
        return any(_has_logarithm(inner) for term in factor.arguments for inner in term.numerator)
    return factor.operation == "log"


class _Compiler:
    """Emit instructions in static single-assignment form, with value numbering.

    Each ``emit_*`` method returns the number of the value that holds its result. Values 0 to 4 are
    the four counts and Fisher's log p-value.
    """

    def __init__(self) -> None:
        self.value_numbers: dict[object, int] = {}
        self.constants: dict[int, float] = {}
        self.instructions: list[tuple[int, int, int, int]] = []

    def get_value_number(self, key: object) -> int:
        """Return the value number of ``key``, assigning the next one if it is new."""
        return self.value_numbers.setdefault(
            key, interpreter.FISHER_REGISTER + 1 + len(self.value_numbers)
        )

    def emit_constant(self, value: int | Fraction) -> int:
        """Register a constant, and return its value number."""
        self.constants[self.get_value_number(value)] = float(value)
        return self.get_value_number(value)

    def emit_instruction(self, opcode: int, left: int, right: int = 0) -> int:
        """Emit one instruction unless it was already emitted, and return its value number."""
        key = (opcode, left, right)
        if opcode == interpreter.LOG and left in self.constants:
            with np.errstate(all="ignore"):
                self.constants[self.get_value_number(key)] = np.log(self.constants[left])
        elif key not in self.value_numbers:
            self.instructions.append((opcode, self.get_value_number(key), left, right))
        return self.get_value_number(key)

    def emit_reduction(self, opcode: int, values: Iterable[int]) -> int:
        """Emit a left-to-right reduction of ``values`` with a binary ``opcode``."""
        return reduce(lambda left, right: self.emit_instruction(opcode, left, right), values)

    def emit_product(self, coefficient: int, values: list[int]) -> int:
        """Emit the product of ``values`` and an integer ``coefficient``."""
        coefficient_values = (
            [self.emit_constant(coefficient)] if coefficient != 1 or not values else []
        )
        return self.emit_reduction(interpreter.MULTIPLY, values + coefficient_values)

    def emit_polynomial(self, polynomial: poly.Polynomial) -> int:
        """Emit the instructions that evaluate a polynomial in the counts."""
        if polynomial == poly.DETERMINANT:
            return self.emit_instruction(interpreter.DETERMINANT, 0)
        monomials = (
            self.emit_product(coefficient, [cell for cell in range(4) for _ in range(powers[cell])])
            for powers, coefficient in polynomial
        )
        return self.emit_reduction(interpreter.ADD, monomials)

    def emit_factor(self, factor: Factor) -> int:
        """Emit the instructions that evaluate ``factor``."""
        if factor.operation == "polynomial":
            return self.emit_polynomial(factor.polynomial)
        if factor.operation == "fisher":
            return self.emit_instruction(interpreter.EXP, interpreter.FISHER_REGISTER)
        if factor.operation == "log" and factor.arguments == (parse_measure_formula("fisher_p"),):
            return interpreter.FISHER_REGISTER
        values = [self.emit_term(term) for term in factor.arguments]
        if factor.operation == "power":
            return self.emit_power(values[0], factor.exponent)
        if factor.operation == "log":
            argument_minus_one = add_exactly([*factor.arguments, -Term()])
            if argument_minus_one and not argument_minus_one.is_number:
                return self.emit_instruction(
                    interpreter.LOG_NEAR_ONE, values[0], self.emit_term(argument_minus_one)
                )
        if factor.operation in _FUNCTIONS:
            return self.emit_instruction(_FUNCTIONS[factor.operation], values[0])
        return self.emit_reduction(_REDUCTIONS[factor.operation], values)

    def emit_power(self, base: int, exponent: Fraction) -> int:
        """Emit the instruction that raises the value ``base`` to a constant ``exponent``."""
        if exponent == Fraction(1, 2):
            return self.emit_instruction(interpreter.SQRT, base)
        return self.emit_instruction(interpreter.POWER, base, self.emit_constant(exponent))

    def emit_factor_product(
        self, coefficient: int, total_exponent: int, factors: Iterable[Factor]
    ) -> int:
        """Emit ``coefficient * N**max(total_exponent, 0) * product(factors)``."""
        values = [self.emit_factor(factor) for factor in factors]
        return self.emit_product(
            coefficient, values + [self.emit_polynomial(poly.TOTAL)] * total_exponent
        )

    def emit_term(self, term: Term) -> int:
        """Emit the instructions that evaluate ``term``, dividing last and with 0 log 0 = 0."""
        logarithms = [factor for factor in term.numerator if _has_logarithm(factor)]
        weight = replace(term, numerator=tuple(f for f in term.numerator if f not in logarithms))
        if logarithms:
            product = self.emit_factor_product(1, 0, logarithms)
            return (
                product
                if weight == Term()
                else self.emit_instruction(interpreter.WEIGH, self.emit_term(weight), product)
            )
        numerator = self.emit_factor_product(
            term.coefficient.numerator, term.total_exponent, term.numerator
        )
        denominator = self.emit_factor_product(
            term.coefficient.denominator, -term.total_exponent, term.denominator
        )
        return (
            numerator
            if denominator == self.emit_constant(1)
            else self.emit_instruction(interpreter.DIVIDE, numerator, denominator)
        )
