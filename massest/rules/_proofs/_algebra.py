"""Build a measure's sympy expression from its term, and simplify expressions."""

import math
import zlib
from decimal import Context, Decimal
from functools import lru_cache, reduce
from typing import Any

import sympy as sp

from massest.rules._measures._polynomial import CELLS
from massest.rules._measures._terms import Factor, Term
from massest.rules._proofs._deadline import UndecidedError, check_deadline
from massest.rules._proofs._factoring import factor_rational_function

COUNTS = sp.symbols(CELLS, positive=True)
# Beyond these limits, sympy computes huge integer powers in one uninterruptible call.
_MAX_ROOT_ORDER = 1000
_MAX_LOG_COEFFICIENT = 16
_MAX_LOG_DENOMINATOR = 4


class Maximum(sp.Function):
    """The maximum of two expressions, which is much cheaper to construct than ``sympy.Max``."""

    # Without this assumption, sympy runs slow finiteness queries for each power of a sum.
    is_finite = True

    @classmethod
    def eval(cls, left: sp.Expr, right: sp.Expr) -> sp.Expr | None:
        """Return the maximum if both arguments are numbers, or None to stay unevaluated."""
        return max(left, right) if all(x.is_Rational or x.is_Float for x in (left, right)) else None

    @classmethod
    def from_arguments(cls, *arguments: sp.Expr) -> sp.Expr:
        """Build the maximum of ``arguments`` in a canonical form that ignores their order."""
        return reduce(cls, sorted(arguments, key=sp.default_sort_key))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        """Return the partial derivative with respect to argument ``argindex``, counted from 1."""
        return sp.Heaviside(self.args[argindex - 1] - self.args[2 - argindex])


_DECIMAL_CONTEXT = Context(prec=60, traps=[])
_ZERO_TOLERANCE = Decimal("1e-30")
_OPERATIONS: dict[Any, Any] = {
    sp.Add: _DECIMAL_CONTEXT.add,
    sp.Mul: _DECIMAL_CONTEXT.multiply,
    sp.Pow: _DECIMAL_CONTEXT.power,
    sp.log: _DECIMAL_CONTEXT.ln,
    sp.exp: _DECIMAL_CONTEXT.exp,
    sp.Abs: _DECIMAL_CONTEXT.abs,
    Maximum: _DECIMAL_CONTEXT.max,
}


def build_expression(term: Term) -> sp.Expr:
    """Convert a parsed formula to a sympy expression in the positive symbols ``COUNTS``.

    Raise ``UndecidedError`` if it has no closed form, or if sympy would compute huge integers.
    """
    if _compute_root_order(term) > _MAX_ROOT_ORDER:
        raise UndecidedError
    scale = sp.Add(*COUNTS) ** term.total_exponent
    reciprocals = (1 / _convert_factor(factor) for factor in term.denominator)
    return sp.Mul(
        sp.Rational(term.coefficient), scale, *map(_convert_factor, term.numerator), *reciprocals
    )


def _compute_root_order(term: Term) -> int:
    """Return the least common multiple of the orders of all roots; nested orders multiply."""
    factors = term.numerator + term.denominator
    return math.lcm(
        *(
            f.exponent.denominator * math.lcm(*map(_compute_root_order, f.arguments))
            for f in factors
        )
    )


def _has_exponential(term: Term) -> bool:
    """Return whether ``term`` contains an ``exp`` factor at any depth."""
    factors = term.numerator + term.denominator
    return any(f.operation == "exp" or any(map(_has_exponential, f.arguments)) for f in factors)


def _has_small_log_coefficients(exponent: sp.Expr) -> bool:
    """Return whether every logarithm in ``exponent`` has a small rational coefficient.

    sympy rewrites exp(k log x) as x**k, which is expensive for any other k.
    """
    pairs = (
        summand.as_coeff_Mul() for summand in sp.Add.make_args(exponent) if summand.has(sp.log)
    )
    return all(
        isinstance(log, sp.log) and abs(k) <= _MAX_LOG_COEFFICIENT and k.q <= _MAX_LOG_DENOMINATOR
        for k, log in pairs
    )


def _convert_factor(factor: Factor) -> sp.Expr:
    """Convert one ``Factor`` to a sympy expression; abs and min are written with ``Maximum``."""
    check_deadline()
    arguments = [build_expression(term) for term in factor.arguments]
    match factor.operation:
        case "polynomial":
            return sp.Add(*(sp.Mul(c, *map(pow, COUNTS, p)) for p, c in factor.polynomial))
        case "sum":
            return sp.Add(*arguments)
        case "power":
            return arguments[0] ** sp.Rational(factor.exponent)
        case "log":
            return sp.log(*arguments)
        case "exp" if not _has_exponential(*factor.arguments) and _has_small_log_coefficients(
            *arguments
        ):
            return sp.exp(*arguments)
        case "abs":
            return Maximum(arguments[0], -arguments[0])
        case "max":
            return reduce(Maximum, arguments)
        case "min":
            return -reduce(Maximum, [-argument for argument in arguments])
    # The factor is an unsupported exponential, or Fisher's test, which has no closed form.
    raise UndecidedError


@lru_cache(maxsize=16384)
def differentiate(value: sp.Expr, symbol: sp.Symbol) -> sp.Expr:
    """Return the partial derivative of ``value`` with respect to ``symbol``.

    It equals ``value.diff(symbol)``, which spends most of its time on zero tests.
    """
    check_deadline()
    if value.is_Atom:
        return sp.S.One if value == symbol else sp.S.Zero
    arguments = value.args
    terms = []
    for index, argument in enumerate(arguments):
        inner_derivative = differentiate(argument, symbol)
        if inner_derivative is sp.S.Zero:
            continue
        if value.is_Add:
            terms.append(inner_derivative)
        elif value.is_Mul:
            terms.append(sp.Mul(*arguments[:index], inner_derivative, *arguments[index + 1 :]))
        elif value.is_Pow:  # Exponents are constants.
            terms.append(sp.Mul(value.exp, argument ** (value.exp - 1), inner_derivative))
        else:
            terms.append(value.fdiff(index + 1) * inner_derivative)
    return sp.Add(*terms)


def to_public_expression(value: sp.Expr) -> sp.Expr:
    """Rewrite ``value`` with ``sympy.Max`` and assumption-free symbols, as users see it."""
    plain = value.xreplace({count: sp.Symbol(count.name) for count in COUNTS})
    return plain.replace(Maximum, lambda *arguments: sp.Max(*arguments, evaluate=False))


def is_finite(value: sp.Expr) -> bool:
    """Return whether ``value`` contains no NaN, infinity or imaginary unit."""
    return not value.has(sp.nan, sp.zoo, sp.oo, -sp.oo, sp.I)


@lru_cache(maxsize=4096)
def factor_expression(value: sp.Expr) -> sp.Expr:
    """Factor ``value`` as a ratio of polynomials in its symbols, logarithms and roots."""
    # Products of roots simplify when they are substituted back, so a second pass can factor more.
    for _ in range(2):
        placeholders: dict[sp.Expr, sp.Dummy] = {}
        factored = factor_rational_function(_substitute_placeholders(value, placeholders))
        value = factored.xreplace(
            {dummy: subexpression for subexpression, dummy in placeholders.items()}
        )
        if not any(subexpression.is_Pow for subexpression in placeholders):
            break
    return value


def _substitute_placeholders(value: sp.Expr, placeholders: dict[sp.Expr, sp.Dummy]) -> sp.Expr:
    """Replace functions and roots by dummy symbols, so that the result is a rational function.

    ``placeholders`` receives the dummy symbol of each replaced subexpression.
    """
    check_deadline()
    if value.is_Atom:
        return value
    if value.is_Add or value.is_Mul or (value.is_Pow and value.exp.is_Integer):
        return value.func(
            *(_substitute_placeholders(argument, placeholders) for argument in value.args)
        )
    if value.is_Pow:
        base = factor_expression(value.base)
        distributed = base**value.exp
        if distributed != value and not distributed.is_Pow:
            return _substitute_placeholders(distributed, placeholders)
        integer_exponent, root_exponent = divmod(value.exp.p, value.exp.q)
        root = placeholders.setdefault(base ** sp.Rational(1, value.exp.q), sp.Dummy())
        return (
            _substitute_placeholders(base, placeholders) ** integer_exponent * root**root_exponent
        )
    if isinstance(value, sp.Heaviside):
        return placeholders.setdefault(value, sp.Dummy())
    simplified = value.func(*sorted(map(factor_expression, value.args), key=sp.default_sort_key))
    return simplified if simplified.is_Atom else placeholders.setdefault(simplified, sp.Dummy())


@lru_cache(maxsize=16384)
def _evaluate_at_test_point(value: sp.Expr) -> Decimal:
    """Evaluate ``value`` to 60 digits at a fixed pseudorandom point, or return NaN.

    A nonzero result shows that ``value`` is not identically 0, without symbolic computation.
    """
    check_deadline()
    if value.is_Rational:
        return _DECIMAL_CONTEXT.divide(value.p, value.q)
    if value.is_Symbol:
        return _DECIMAL_CONTEXT.divide(zlib.crc32(value.name.encode()) + 2**28, 2**28)
    if value.func not in _OPERATIONS:
        return Decimal("NaN")
    arguments = list(map(_evaluate_at_test_point, value.args))
    operation = _OPERATIONS[value.func]
    return reduce(operation, arguments) if len(arguments) > 1 else operation(*arguments)


def is_zero(value: sp.Expr) -> bool:
    """Return True if ``value`` is proved to be identically 0; False is inconclusive."""
    check_deadline()
    number = _evaluate_at_test_point(value)
    if number.is_finite() and number.copy_abs() > _ZERO_TOLERANCE:
        return False
    value = factor_expression(value)
    if value == 0 or not value.has(sp.log):
        return bool(value == 0)
    atoms: dict[Any, sp.Dummy] = {}

    def expand_logarithm(argument: sp.Expr) -> sp.Expr:
        """Expand log(argument) as a sum of dummy symbols, one per irreducible factor."""
        # log(x y) = log|x| + log|y|, whatever the factors' signs.
        number, rest = factor_expression(argument).as_coeff_Mul()
        powers = [*sp.factorrat(abs(number), limit=1000).items(), *rest.as_powers_dict().items()]
        return sp.Add(*(k * atoms.setdefault(x, sp.Dummy()) for x, k in powers if x != 1))

    return bool(
        factor_expression(
            value.xreplace({log: expand_logarithm(*log.args) for log in value.atoms(sp.log)})
        )
        == 0
    )
