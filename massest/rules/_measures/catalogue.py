"""The built-in measures, and the resolution of names and formulas to ``Measure`` objects."""

import re
import unicodedata
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from difflib import get_close_matches
from functools import lru_cache, partial
from types import MappingProxyType
from typing import Any

from massest.rules._measures._formula import parse_formula
from massest.rules._measures._terms import Term, apply_function


@dataclass(frozen=True)
class Measure:
    """An interestingness measure: a named formula over a rule's counts.

    Parameters
    ----------
    key : str
        Names the measure's column in results.
    formula : str
        Arithmetic over ``f11``, ``f10``, ``f01``, ``f00``, ``N``, probabilities such as ``P(AB)``
        and ``P(B|~A)``, and the keys of ``MEASURES``. It is parsed, never run as code.
    name : str, default=key
        The name to show.
    greater_is_better : bool, default=True
        Whether a higher value marks a more interesting rule.
    note : str, default=""
        Anything that a reader should know.

    See Also
    --------
    analyze : Derive the properties of a measure.

    Examples
    --------
    >>> from massest.rules import Measure, MeasureRankingTransformer
    >>> gain = Measure("gain", "P(B|A) - P(B|~A)")
    >>> MeasureRankingTransformer([gain], output="score").fit_transform([[30, 10, 15, 45]])
    array([[0.5]])
    """

    key: str
    formula: str
    _: KW_ONLY
    name: str = ""
    greater_is_better: bool = True
    note: str = ""

    def __post_init__(self) -> None:
        if not (isinstance(self.key, str) and isinstance(self.formula, str)):
            raise TypeError("A Measure's key and formula must be strings.")
        object.__setattr__(self, "name", self.name or self.key)


# key, name, formula, note
_PAPER_MEASURES = [
    ("recall", "Recall", "P(A|B)", ""),
    ("precision", "Precision", "confidence", ""),
    ("confidence", "Confidence", "P(B|A)", ""),
    ("mutual_information", "Mutual Information",
     "j_measure + P(~AB) * log2(P(B|~A) / P(B)) + P(~A~B) * log2(P(~B|~A) / P(~B))", "In bits."),
    ("jaccard", "Jaccard", "P(AB) / (P(A) + P(B) - P(AB))", ""),
    ("f_measure", "F-Measure", "2 * P(AB) / (P(A) + P(B))",
     "The harmonic mean of precision and recall."),
    ("odds_ratio", "Odds Ratio", "f11 * f00 / (f10 * f01)", ""),
    ("specificity", "Specificity", "P(~B|~A)",
     "A classifier's negative predictive value, not its specificity."),
    ("negative_reliability", "Negative Reliability", "specificity", ""),
    ("sebag_schoenauer", "Sebag-Schoenauer", "P(AB) / P(A~B)", ""),
    ("accuracy", "Accuracy", "P(AB) + P(~A~B)", "Also called causal support."),
    ("support", "Support", "P(AB)", ""),
    ("causal_confidence", "Causal Confidence", "(P(B|A) + P(~A|~B)) / 2",
     "Not casualConfidence of arules."),
    ("lift", "Lift", "P(B|A) / P(B)", ""),
    ("ganascia", "Ganascia", "2 * P(B|A) - 1", "confirmedConfidence in arules."),
    ("kulczynski_1", "Kulczynski-1", "P(AB) / (P(A~B) + P(~AB))",
     "The kulczynski of arules and mlxtend is Kulczynski-2."),
    ("coverage", "Coverage", "P(A)", ""),
    ("prevalence", "Prevalence", "P(B)", ""),
    ("relative_risk", "Relative Risk", "P(B|A) / P(B|~A)", ""),
    ("piatetsky_shapiro", "Piatetsky-Shapiro", "N * (P(AB) - P(A) * P(B))", ""),
    ("novelty", "Novelty", "P(AB) - P(A) * P(B)", "The leverage of arules and mlxtend."),
    ("yules_q", "Yule's Q", "(f11 * f00 - f10 * f01) / (f11 * f00 + f10 * f01)", ""),
    ("yules_y", "Yule's Y",
     "(sqrt(f11 * f00) - sqrt(f10 * f01)) / (sqrt(f11 * f00) + sqrt(f10 * f01))", ""),
    ("cosine", "Cosine", "sqrt(P(B|A) * P(A|B))", ""),
    ("least_contradiction", "Least Contradiction", "(P(AB) - P(A~B)) / P(B)", ""),
    ("odd_multiplier", "Odd Multiplier", "P(A|B) / P(A|~B)", "The Bayes factor."),
    ("descriptive_confirm", "Descriptive Confirm", "P(AB) - P(A~B)", ""),
    ("causal_confirm", "Causal Confirm", "P(AB) + P(~A~B) - 2 * P(A~B)", ""),
    ("certainty_factor", "Certainty Factor", "(P(B|A) - P(B)) / P(~B)", "Unbounded below."),
    ("loevinger", "Loevinger", "certainty_factor", ""),
    ("conviction", "Conviction", "P(A) * P(~B) / P(A~B)", ""),
    ("information_gain", "Information Gain", "log2(lift)",
     "Pointwise mutual information, not the gain of decision trees."),
    ("laplace", "Laplace", "(f11 + 1) / (f11 + f10 + 2)", ""),
    ("klosgen", "Klösgen", "sqrt(P(A)) * (P(B|A) - P(B))", "Others write sqrt(P(AB))."),
    ("zhang", "Zhang", "novelty / max(P(AB) * P(~B), P(B) * P(A~B))",
     "The zhangs_metric of mlxtend exchanges A and B."),
    ("normalized_mutual_information", "Normalized Mutual Information",
     "mutual_information / (P(A) * log2(1 / P(A)) + P(~A) * log2(1 / P(~A)))", ""),
    ("one_way_support", "1-Way Support", "P(B|A) * log2(lift)", ""),
    ("two_way_support", "2-Way Support", "P(AB) * log2(lift)", ""),
    ("implication_index", "Implication Index", "(f10 - N * P(A) * P(~B)) / sqrt(N * P(A) * P(~B))",
     ""),
    ("gini_index", "Gini Index", "2 * novelty^2 / (P(A) * P(~A))",
     "How far knowing A lowers the Gini impurity of B."),
    ("goodman_kruskal", "Goodman-Kruskal",
     "(max(f11, f10) + max(f01, f00) + max(f11, f01) + max(f10, f00) - N * max(P(A), P(~A))"
     " - N * max(P(B), P(~B))) / (N * min(P(A), P(~A)) + N * min(P(B), P(~B)))",
     "The symmetric lambda; that of arules is one-way."),
    ("leverage", "Leverage", "P(B|A) - P(A) * P(B)",
     "The leverage of arules and mlxtend is Novelty, so this name gives a warning."),
    ("kappa", "Kappa", "2 * novelty / (P(A) * P(~B) + P(~A) * P(B))", ""),
    ("putative_causal_dependency", "Putative Causal Dependency",
     "1.5 * (P(B|A) - P(B)) + 2 * (P(~A|~B) - P(~A))", ""),
    ("examples_and_counter_examples", "Examples and Counter Examples", "(f11 - f10) / f11", ""),
    ("causal_confirm_confidence", "Causal Confirm Confidence", "causal_confidence - P(~B|A)", ""),
    ("added_value", "Added Value", "P(B|A) - P(B)", ""),
    ("collective_strength", "Collective Strength",
     "accuracy / (1 - accuracy) * (P(A) * P(~B) + P(~A) * P(B)) / (P(A) * P(B) + P(~A) * P(~B))",
     "Not collectiveStrength of arules."),
    ("j_measure", "J-Measure", "P(AB) * log2(lift) + P(A~B) * log2(P(~B|A) / P(~B))",
     "In bits; arules gives nats."),
    ("dependency", "Dependency", "added_value", ""),
]  # fmt: skip
_ADDITIONAL_MEASURES = [
    ("phi", "Phi", "novelty / sqrt(P(A) * P(~A) * P(B) * P(~B))", "The correlation of A and B."),
    ("chi_squared", "Chi-Squared", "N * novelty^2 / (P(A) * P(~A) * P(B) * P(~B))",
     "Without continuity correction."),
    ("fishers_exact_test", "Fisher's Exact Test", "fisher_p",
     "The one-sided p-value against independence. Counts are rounded to whole numbers."),
    ("kulczynski_2", "Kulczynski-2", "(P(B|A) + P(A|B)) / 2", ""),
    ("all_confidence", "All-Confidence", "P(AB) / max(P(A), P(B))", ""),
    ("imbalance_ratio", "Imbalance Ratio", "abs(P(A) - P(B)) / (P(A) + P(B) - P(AB))", ""),
]  # fmt: skip
_LOWER_IS_BETTER = ("implication_index", "fishers_exact_test")
_ALIASES = {
    "added_value": ["centered confidence"],
    "certainty_factor": ["certainty"],
    "chi_squared": ["chi2", "chi square"],
    "coverage": ["antecedent support"],
    "examples_and_counter_examples": ["counterexample"],
    "f_measure": ["f1", "f score", "f1 score", "dice"],
    "fishers_exact_test": ["fisher", "fisher exact", "fishers exact", "fisher exact test"],
    "ganascia": ["confirmed confidence"],
    "gini_index": ["gini"],
    "imbalance_ratio": ["imbalance"],
    "kappa": ["cohens kappa"],
    "klosgen": ["kloesgen"],
    "kulczynski_2": ["kulczynski"],
    "phi": ["phi coefficient"],
    "prevalence": ["consequent support", "rhs support"],
    "sebag_schoenauer": ["sebag"],
    "yules_q": ["yule q"],
    "yules_y": ["yule y"],
}

MEASURES: Mapping[str, Measure] = MappingProxyType(
    {
        key: Measure(key, text, name=name, note=note, greater_is_better=key not in _LOWER_IS_BETTER)
        for key, name, text, note in _PAPER_MEASURES + _ADDITIONAL_MEASURES
    }
)
_GROUPS = {"all": list(MEASURES.values()), "paper": [MEASURES[key] for key, *_ in _PAPER_MEASURES]}


def _normalize_name(name: str) -> str:
    """Lowercase ``name`` and remove its spaces, underscores, hyphens, apostrophes and accents."""
    return re.sub(r"[\s_'’\u0300-\u036f-]", "", unicodedata.normalize("NFD", name).lower())


_MEASURES_BY_NORMALIZED_NAME = {
    _normalize_name(name): measure
    for key, measure in MEASURES.items()
    for name in (key, measure.name, *_ALIASES.get(key, ()))
}


@lru_cache(maxsize=1024)
def parse_measure_formula(formula: str) -> Term:
    """Parse ``formula``, which may use the keys of ``MEASURES``, into a cached ``Term``."""
    term_factories = {
        key: partial(parse_measure_formula, measure.formula) for key, measure in MEASURES.items()
    }
    return parse_formula(
        formula, {**term_factories, "fisher_p": partial(apply_function, "fisher", [Term()])}
    )


def warn_leverage_definition() -> None:
    """Warn that "leverage" has another definition here than in mlxtend and arules."""
    warnings.warn(
        '"leverage" is P(B|A) - P(A) P(B) here, as in Sudarsanam et al. (2020). What mlxtend and '
        'arules call leverage, P(AB) - P(A) P(B), is "novelty". To have the former without this '
        'warning, pass MEASURES["leverage"], or list(MEASURES.values()) for all of the measures.',
        stacklevel=2,
    )


def resolve_measure(measure: Any) -> Measure:
    """Return the validated ``Measure`` for a key, an alias, a formula or a ``Measure``."""
    if isinstance(measure, Measure):
        parse_measure_formula(measure.formula)
        return measure
    if not isinstance(measure, str):
        raise TypeError(f"A measure is a key, a formula or a Measure, not {measure!r}.")
    text = str(measure)
    if re.search(r"\bleverage\b", text, re.IGNORECASE):
        warn_leverage_definition()
    try:
        # A formula comes first, so that a minus is never taken for a hyphen.
        parse_measure_formula(text)
    except ValueError as error:
        if _normalize_name(text) in _MEASURES_BY_NORMALIZED_NAME:
            return _MEASURES_BY_NORMALIZED_NAME[_normalize_name(text)]
        if not re.fullmatch(r"[\w\s'’-]{1,80}", text):
            raise
        close_matches = get_close_matches(
            _normalize_name(text), _MEASURES_BY_NORMALIZED_NAME, n=5, cutoff=0.5
        )
        keys = ", ".join(
            dict.fromkeys(_MEASURES_BY_NORMALIZED_NAME[name].key for name in close_matches)
        )
        advice = f"The closest are: {keys}." if keys else "MEASURES lists the known ones."
        raise ValueError(f"Unknown measure {text!r}. {advice} {error}") from None
    return MEASURES.get(text.strip()) or Measure(text, text)


def resolve_measures(measures: Any) -> list[Measure]:
    """Return the list of ``Measure`` objects for "all", "paper", one measure or several."""
    if isinstance(measures, str):
        measures = _GROUPS.get(measures, [measures])
    elif not isinstance(measures, Iterable):
        measures = [measures]
    resolved = [resolve_measure(measure) for measure in measures]
    if not resolved:
        raise ValueError("At least one measure is needed.")
    return resolved
