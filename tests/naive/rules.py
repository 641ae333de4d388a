"""Reference implementations of rules and measures: sets, brute force and 400-digit arithmetic."""

import re
from fractions import Fraction
from functools import cache
from itertools import combinations, product

import mpmath

CELLS = ("f11", "f10", "f01", "f00")
mp = mpmath.mp.clone()
mp.dps = 400


def as_itemset(consequent):
    """Convert a consequent, which is one item or a tuple of items, to a set."""
    return set(consequent) if isinstance(consequent, tuple) else {consequent}


def list_consequents(items, max_consequent_length):
    """List the items or, if ``max_consequent_length`` is not 1, the tuples of them."""
    if max_consequent_length == 1:
        return items
    lengths = range(1, (max_consequent_length or len(items)) + 1)
    return [itemset for length in lengths for itemset in combinations(items, length)]


def count_contingency_table(baskets, antecedent, consequent):
    """Count f11, f10, f01 and f00 of one rule."""
    sides = set(antecedent), as_itemset(consequent)
    outcomes = [tuple(side <= set(basket) for side in sides) for basket in baskets]
    return tuple(outcomes.count(cell) for cell in product([True, False], repeat=2))


def mine_rules(baskets, min_count, min_confidence=0, max_length=None, max_consequent_length=1):
    """Map each (antecedent, consequent) that reaches the thresholds to its contingency table."""
    items = sorted(set().union(*baskets))
    rules = {}
    for length in range(1, max_length or len(items)):
        for antecedent in combinations(items, length):
            other_items = sorted(set(items) - set(antecedent))
            for consequent in list_consequents(other_items, max_consequent_length):
                if length + len(as_itemset(consequent)) > (max_length or len(items)):
                    continue
                table = count_contingency_table(baskets, antecedent, consequent)
                f11, f10, _, _ = table
                if f11 >= min_count and Fraction(f11, f11 + f10) >= min_confidence:
                    rules[antecedent, consequent] = table
    return rules


def compute_confidence(baskets, antecedent, consequent):
    f11, f10, _, _ = count_contingency_table(baskets, antecedent, consequent)
    return Fraction(f11, f11 + f10)


def compute_improvement(baskets, antecedent, consequent):
    """Compute the confidence minus its maximum over the proper subsets of the antecedent."""
    baseline = max(
        compute_confidence(baskets, subset, consequent)
        for length in range(len(antecedent))
        for subset in combinations(antecedent, length)
    )
    return compute_confidence(baskets, antecedent, consequent) - baseline


def compute_lift(table):
    f11, f10, f01, _ = table
    return Fraction(f11 * sum(table), (f11 + f10) * (f11 + f01))


def filter_rules(
    baskets, rules, antecedents=None, consequents=None, min_improvement=None, min_lift=None
):
    """Keep the rules that the ``RuleMiner`` parameters of the same names allow."""
    return {
        (antecedent, consequent): table
        for (antecedent, consequent), table in rules.items()
        if (antecedents is None or set(antecedent) <= set(antecedents))
        and (consequents is None or as_itemset(consequent) <= set(consequents))
        and (min_lift is None or compute_lift(table) >= min_lift)
        and (
            min_improvement is None
            or compute_improvement(baskets, antecedent, consequent) > min_improvement
        )
    }


def mine_itemsets(baskets, min_count, kind, max_length=None, antecedents=None, consequents=None):
    """Map each frequent, closed or maximal itemset that can form a rule to its count."""
    items = sorted(set().union(*baskets))
    antecedents = set(items if antecedents is None else antecedents)
    consequents = set(items if consequents is None else consequents)
    counts = {}
    for length in range(1, (max_length or len(items)) + 1):
        for itemset in combinations(items, length):
            count = sum(set(itemset) <= set(basket) for basket in baskets)
            is_allowed = any(
                item in consequents and set(itemset) - {item} <= antecedents for item in itemset
            )
            if count >= min_count and is_allowed:
                counts[itemset] = count

    def is_of_requested_kind(itemset):
        superset_counts = [count for other, count in counts.items() if set(itemset) < set(other)]
        if kind == "closed":
            return counts[itemset] not in superset_counts
        return kind == "all" or not superset_counts

    return {itemset: count for itemset, count in counts.items() if is_of_requested_kind(itemset)}


def recommend_items(sorted_rules, basket, n):
    """Return the first ``n`` distinct consequent items of the rules that apply to the basket."""
    consequents = (
        item
        for antecedent, consequent in sorted_rules
        for item in sorted(as_itemset(consequent))
        if set(antecedent) <= set(basket) and item not in basket
    )
    return list(dict.fromkeys(consequents))[:n]


def compute_rank_shift(formula, tables, n_top_rules=10):
    """Compute the mean number of ranks that an error in one count can cost the best rules."""

    def score(table):
        value = evaluate_formula(formula, table)
        return -mp.inf if value is None else float(value)

    ranked_tables = sorted(tables, key=lambda table: (-score(table), -table[0]))
    scores = list(map(score, tables))
    shifts = []
    for rank, table in enumerate(ranked_tables[:n_top_rules], start=1):
        worst_score = score(table)
        for (cell, count), sign in product(enumerate(table), [1, -1]):
            moved_count = max(0, count + sign * max(1, round(count**0.5)))
            worst_score = min(worst_score, score([*table[:cell], moved_count, *table[cell + 1 :]]))
        shifts.append(sum(other >= worst_score for other in scores) - rank)
    return sum(shifts) / len(shifts)


@cache
def _compile_formula(formula):
    # Python parses the tests' own formulas, so that the check does not use the package's parser.
    formula = re.sub(r"(f\d\d)\*log\(", r"xlog(\1, lambda: ", formula)
    return compile(formula, "<formula>", "eval")


def evaluate_formula(formula, table):
    """Evaluate a formula on a contingency table; return None unless the result is a finite real."""
    namespace = dict(zip(CELLS, map(mp.mpf, table), strict=True), N=mp.fsum(table))
    namespace.update(log=mp.log, sqrt=mp.sqrt, exp=mp.exp, Max=max, Min=min, Abs=abs)
    namespace["xlog"] = lambda x, compute_y: x * mp.log(compute_y()) if x else x
    try:
        result = mp.mpmathify(eval(_compile_formula(formula), namespace))
    except (ZeroDivisionError, TypeError):  # A comparison of complex numbers raises TypeError.
        return None
    return result if isinstance(result, mp.mpf) and mp.isfinite(result) else None


def compute_derivative_sign(formula, table, cell, at_zero):
    """Return the sign of the difference quotient in one cell at 1e-100 or 1e100, or None."""
    position = mp.mpf(10) ** (-100 if at_zero else 100)
    step = position / 10**20
    before, after = (
        evaluate_formula(formula, [*table[:cell], count, *table[cell + 1 :]])
        for count in (position, position + step)
    )
    if before is None or after is None:
        return None
    quotient = (after - before) / step
    return int(mp.sign(quotient)) if abs(quotient) > 1e-20 else 0


def classify_limit_behavior(formula, cell, at_zero, counts=(0, 1, 2, 7, 40)):
    """Decide UNZR (``at_zero``) or UNAI for one cell, on a grid of counts in the other cells."""
    signs = set()
    for other_counts in product(counts, repeat=3):
        table = [*other_counts[:cell], 0 if at_zero else 1, *other_counts[cell:]]
        f11, f10, f01, f00 = table
        if min(f11 + f10, f01 + f00, f11 + f01, f10 + f00) > 0:
            signs.add(compute_derivative_sign(formula, table, cell, at_zero))
    signs.discard(None)
    expected_sign = (1, -1, -1, 1)[cell] if at_zero else 0
    if signs == {expected_sign}:
        return "satisfied"
    return "partial" if signs == {expected_sign, 0} else "not satisfied"
