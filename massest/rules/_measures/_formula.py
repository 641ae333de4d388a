"""Parse a formula as arithmetic. The text is tokenized and is never executed as code."""

import re
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from fractions import Fraction

from massest.rules._measures import _terms as terms
from massest.rules._measures._polynomial import CELLS, make_cell_sum
from massest.rules._measures._terms import Term

MAX_LENGTH = 2000
MAX_NESTING = 24
MAX_EXPONENT = 16
MAX_EXPONENT_DENOMINATOR = 1000

_TOKEN = re.compile(
    r"P\s*\([^()]*\)|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?|[A-Za-z_]\w*|\*\*|\S", re.ASCII
)
_EVENT = re.compile(r"(~?[AB])(?:[,&]?(~?[AB]))?")
_CELLS_BY_EVENT = {"A": {0, 1}, "~A": {2, 3}, "B": {0, 2}, "~B": {1, 3}}
_COUNTS = {name: [cell] for cell, name in enumerate(CELLS)} | {"N": [0, 1, 2, 3]}


def _make_logarithm(base: int) -> Callable[[Term], Term]:
    """Return a function that builds the term log(x) / log(base)."""
    return lambda x: (
        terms.apply_function("log", [x]) / terms.apply_function("log", [Term(Fraction(base))])
    )


_UNARY_FUNCTIONS: dict[str, Callable[[Term], Term]] = {
    "sqrt": lambda x: terms.raise_to_power(x, Fraction(1, 2)),
    "log": lambda x: terms.apply_function("log", [x]),
    "log2": _make_logarithm(2),
    "log10": _make_logarithm(10),
    "exp": lambda x: terms.apply_function("exp", [x]),
    "abs": lambda x: terms.apply_function("abs", [x]),
}
_VARIADIC_FUNCTIONS = ("max", "min")


def parse_formula(formula: str, measures: Mapping[str, Callable[[], Term]]) -> Term:
    """Parse ``formula`` into a ``Term``, or raise a ``ValueError`` that gives the cause.

    ``measures`` maps each name that the formula may use to a function that returns its term.
    """
    try:
        if len(formula) > MAX_LENGTH:
            raise ValueError(f"it is longer than the limit of {MAX_LENGTH} characters")
        parser = _Parser(formula, measures)
        term = parser.parse_sum()
        parser.expect_token("")
    except ValueError as error:
        excerpt = formula if len(formula) <= 80 else formula[:77] + "..."
        raise ValueError(f"Cannot read the formula {excerpt!r}: {error}.") from None
    return term


class _Parser:
    """A recursive-descent parser with Python's operator precedence.

    ``tokens`` is a stack with the next token last; the empty string marks the end of the input.
    """

    def __init__(self, formula: str, measures: Mapping[str, Callable[[], Term]]) -> None:
        self.tokens = ["", *reversed(_TOKEN.findall(formula))]
        self.measures = measures
        self.depth = 0

    def accept_token(self, *options: str) -> str | None:
        """Consume and return the next token if it is one of ``options``; else return None."""
        return self.tokens.pop() if self.tokens[-1] in options else None

    def expect_token(self, token: str) -> None:
        """Consume ``token``, or raise a ``ValueError`` if another token is next."""
        if self.accept_token(token) is None:
            expected = repr(token) if token else "an operator"
            raise ValueError(f"expected {expected} but found {self.describe_next_token()}")

    def describe_next_token(self) -> str:
        """Describe the next token for an error message."""
        return repr(self.tokens[-1]) if self.tokens[-1] else "the end"

    def parse_sum(self) -> Term:
        """Parse products that are separated by + or -."""
        summands = [self.parse_product()]
        while self.tokens[-1] in ("+", "-"):
            sign = self.tokens.pop()
            summands.append(self.parse_product() if sign == "+" else -self.parse_product())
        return terms.add_terms(summands)

    def parse_product(self) -> Term:
        """Parse unary expressions that are separated by * or /."""
        result = self.parse_unary()
        while self.tokens[-1] in ("*", "/"):
            operator = self.tokens.pop()
            result = result * self.parse_unary() if operator == "*" else result / self.parse_unary()
        return result

    def parse_unary(self) -> Term:
        """Parse an operand with optional leading signs and an optional exponent."""
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise ValueError(f"it is nested deeper than the limit of {MAX_NESTING} levels")
        sign = self.accept_token("+", "-")
        if sign is not None:
            result = self.parse_unary() if sign == "+" else -self.parse_unary()
        else:
            result = self.parse_operand()
            if self.accept_token("**", "^"):
                result = terms.raise_to_power(result, _validate_exponent(self.parse_unary()))
        self.depth -= 1
        return result

    def parse_operand(self) -> Term:
        """Parse a parenthesized sum, number, probability, count, measure or function call."""
        if self.accept_token("("):
            result = self.parse_sum()
            self.expect_token(")")
            return result
        if not re.match(r"\w|\.\d", self.tokens[-1], re.ASCII):
            raise ValueError(
                f"expected a number, a name or '(' but found {self.describe_next_token()}"
            )
        token = self.tokens.pop()
        if token[0] in "0123456789.":
            return Term(Fraction(token))
        if token.endswith(")"):
            return _parse_probability(token)
        if token in _COUNTS:
            return terms.from_polynomial(make_cell_sum(_COUNTS[token]))
        if token in self.measures:
            return self.measures[token]()
        return self.parse_call(token)

    def parse_call(self, token: str) -> Term:
        """Parse the arguments of the function named ``token``, and return the call's term."""
        name = "log" if token == "ln" else token.lower()
        if name not in _UNARY_FUNCTIONS and name not in _VARIADIC_FUNCTIONS:
            close_matches = get_close_matches(
                token, [*_COUNTS, *_UNARY_FUNCTIONS, *_VARIADIC_FUNCTIONS, *self.measures]
            )
            hint = f" (closest: {', '.join(close_matches)})" if close_matches else ""
            raise ValueError(f"{token!r} is not a count, a function or a measure{hint}")
        self.expect_token("(")
        arguments = [self.parse_sum()]
        while name in _VARIADIC_FUNCTIONS and self.accept_token(","):
            arguments.append(self.parse_sum())
        self.expect_token(")")
        return (
            _UNARY_FUNCTIONS[name](*arguments)
            if name in _UNARY_FUNCTIONS
            else terms.apply_function(name, arguments)
        )


def _validate_exponent(term: Term) -> Fraction:
    """Return the value of a constant exponent, or raise a ``ValueError`` if it is invalid."""
    if not term.is_number or abs(term.coefficient) > MAX_EXPONENT:
        raise ValueError(f"an exponent must be a number from -{MAX_EXPONENT} to {MAX_EXPONENT}")
    if term.coefficient.denominator > MAX_EXPONENT_DENOMINATOR:
        raise ValueError("an exponent may have three decimals at most; write a third as 1/3")
    return term.coefficient


def _parse_probability(token: str) -> Term:
    """Convert a token such as ``P(B|~A)`` to a ratio of sums of counts."""
    text = re.sub(r"not|¬", "~", re.sub(r"\s", "", token))[2:-1]
    events = []
    for event_text in text.split("|", 1):
        match = _EVENT.fullmatch(event_text)
        if match is None:
            raise ValueError(f"{token!r} is not a probability such as P(A), P(A~B) or P(B|~A)")
        events.append(set.intersection(*(_CELLS_BY_EVENT[name] for name in match.groups() if name)))
    condition_cells = events[1] if len(events) == 2 else {0, 1, 2, 3}
    joint, marginal = (
        terms.from_polynomial(make_cell_sum(c))
        for c in (events[0] & condition_cells, condition_cells)
    )
    return joint / marginal
