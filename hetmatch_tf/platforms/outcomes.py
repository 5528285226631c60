"""Decides the outcome of each row: the table that it is written to, or the `SkipReason` that it has.

The tables and the summary are both built from the outcomes, so they cannot disagree.
"""

import polars as pl

from hetmatch_tf.core.tables import TABLES
from hetmatch_tf.platforms.combination import CombinedReports
from hetmatch_tf.platforms.result import SkipReason
from hetmatch_tf.platforms.vocabulary import Role

_OUTCOME_DTYPE = pl.Enum([*TABLES, *(reason.value for reason in SkipReason)])
_TABLES_BY_ROLE = {
    Role.SEARCH_TERM: "ad_clicks",
    Role.PRODUCT_TERM: "product_terms",
    Role.KEYWORD: "bids",
    Role.PRODUCT_TARGET: "ad_targets",
    Role.AUTOMATIC_TARGET: "ad_targets",
    Role.NEGATIVE: "negatives",
    Role.LIST_LINK: "negatives",
    Role.NEGATIVE_PRODUCT: "negative_products",
    Role.ITEM: "items",
    Role.KEYWORD_IDEA: "keywords",
    Role.ORGANIC_QUERY: "item_clicks",
    **dict.fromkeys([Role.CAMPAIGN, Role.AD_GROUP, Role.PRODUCT_AD, Role.PORTFOLIO], "ads"),
}


def add_outcomes(
    combined: CombinedReports, duplicate_indices: list[int], excluded_entities: dict[SkipReason, pl.Series]
) -> CombinedReports:
    """Adds the column `outcome` to the rows and to the entities.

    Args:
        combined: The rows of all reports.
        duplicate_indices: The indices of the rows that another report counts. Their entities keep their
            outcome, because a duplicate contributes its settings.
        excluded_entities: The indices of further entities to skip, by reason.

    Returns:
        The same rows and entities, with `outcome`.
    """
    role = pl.col("role")
    table = role.replace_strict(_TABLES_BY_ROLE, default=None, return_dtype=pl.String)
    has_no_text = pl.col("keyword").is_null()
    has_no_keyword = pl.col("bid_keyword").is_null()
    # The first condition that holds applies.
    conditions = [
        (table.is_null(), SkipReason.OTHER_RECORD),
        (pl.col("is_removed"), SkipReason.REMOVED),
        *(
            (pl.col("entity").is_in(indices.implode()), reason)
            for reason, indices in excluded_entities.items()
        ),
        ((table == "ad_targets") & has_no_text, SkipReason.PRODUCT_TARGET),
        (table.is_in(["bids", "negative_products"]) & has_no_text, SkipReason.NO_TERM),
        ((role == Role.NEGATIVE) & has_no_keyword, SkipReason.NO_TERM),
        ((role == Role.KEYWORD) & has_no_keyword, "ad_targets"),
    ]
    outcome = pl.coalesce(
        *(pl.when(condition).then(pl.lit(str(name))) for condition, name in conditions), table
    )
    entities = combined.entities.with_columns(outcome=outcome.cast(_OUTCOME_DTYPE))

    outcomes = entities["outcome"].gather(combined.rows["entity"])
    rows = combined.rows.with_columns(outcomes)
    if duplicate_indices:
        is_duplicate = pl.repeat(False, rows.height, eager=True).scatter(sorted(duplicate_indices), True)
        rows = _override_outcome(rows, pl.lit(is_duplicate), SkipReason.DUPLICATE)
    if "items" in entities["outcome"].cast(pl.String):
        is_repeated = (pl.col("outcome") == "items") & ~pl.struct("outcome", "item_id").is_first_distinct()
        rows = _override_outcome(rows, is_repeated, SkipReason.REPEATED_ITEM)
    return CombinedReports(rows, entities, combined.ads)


def _override_outcome(rows: pl.DataFrame, condition: pl.Expr, reason: SkipReason) -> pl.DataFrame:
    return rows.with_columns(
        outcome=pl.when(condition).then(pl.lit(reason.value, _OUTCOME_DTYPE)).otherwise("outcome")
    )
