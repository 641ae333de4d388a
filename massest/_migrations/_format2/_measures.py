"""Convert the stored state of ``MeasureRankingTransformer`` from format 2 to format 3."""

from massest._migrations._migration import FORMAT_2_TO_3

FORMAT_2_TO_3.rename("rule field", "reference rules")
FORMAT_2_TO_3.rename(
    "MeasureRankingTransformer", _field="_reference_rules", _ranks="_outputs_ranks"
)
