"""Reads the decisions in an earlier workbook, and withholds the rows that they have settled."""

from dataclasses import dataclass, field

import polars as pl

from hetmatch_tf.audit.metrics import ACCOUNT_COLUMNS
from hetmatch_tf.audit.sheet_reading import is_audit_workbook, parse_sheet
from hetmatch_tf.audit.sheets import ACCOUNTS_TITLE, REJECTIONS_TITLE, RESULTS_TITLE
from hetmatch_tf.plan.codes import IS_ADDITION
from hetmatch_tf.plan.review_files import parse_review_worksheets, read_review
from hetmatch_tf.platforms.workbooks import load_worksheets
from hetmatch_tf.text.close_variants import get_unordered_key, split_keyword
from hetmatch_tf.text.normalization import map_distinct_values, normalize_keywords

# These find an account or an ad in another week's reports, which may not state the currency.
ACCOUNT_KEY = ["advertiser_id", "platform"]
AD_KEY = [*ACCOUNT_KEY, "campaign", "ad_group"]
CHANGE_COLUMNS = ["keyword", "action", "match_type", "campaign", "ad_group"]
# `audited_until` is the last day of the reports from which the change was proposed.
REJECTED_SCHEMA = pl.Schema(
    {**dict.fromkeys([*CHANGE_COLUMNS, *ACCOUNT_COLUMNS], pl.String()), "audited_until": pl.Date()}
)
# `proposed_keyword` differs from `keyword` if the analyst edited it.
ACCEPTED_SCHEMA = pl.Schema(
    {
        **dict.fromkeys(["bid_before", "bid", "days_before", "account_cpa_before"], pl.Float64()),
        **dict.fromkeys(["clicks_before", "cost_before", "conversions_before"], pl.Float64()),
        **dict.fromkeys(["proposed_keyword", "target_kind"], pl.String()),
        **REJECTED_SCHEMA,
    }
)
_ACCOUNT_SCHEMA = pl.Schema(
    {
        **dict.fromkeys(ACCOUNT_KEY, pl.String()),
        "last_day": pl.Date(),
        "day_count": pl.Float64(),
        "cpa": pl.Float64(),
    }
)
_CARRIED_SHEETS = {
    ACCOUNTS_TITLE: _ACCOUNT_SCHEMA,
    RESULTS_TITLE: ACCEPTED_SCHEMA,
    REJECTIONS_TITLE: REJECTED_SCHEMA,
}


@dataclass(frozen=True)
class History:
    """The latest decision on each change.

    Attributes:
        accepted: Rows of `ACCEPTED_SCHEMA`.
        rejected: Rows of `REJECTED_SCHEMA`.
    """

    accepted: pl.DataFrame = field(default_factory=ACCEPTED_SCHEMA.to_frame)
    rejected: pl.DataFrame = field(default_factory=REJECTED_SCHEMA.to_frame)

    @property
    def decision_count(self) -> int:
        """The number of accepted and rejected changes."""
        return self.accepted.height + self.rejected.height

    def contains_decisions(self, other: "History") -> bool:
        """Returns whether this history has every decision of `other`, from an audit of the same days."""
        columns = list(REJECTED_SCHEMA)
        pairs = [(other.accepted, self.accepted), (other.rejected, self.rejected)]
        return all(theirs.join(ours, columns, "anti", nulls_equal=True).is_empty() for theirs, ours in pairs)


def read_history(path: str) -> History:
    """Reads the decisions in a workbook, and those that it carries from earlier ones.

    Args:
        path: An audit's workbook, or a review table, which has no dates and no earlier decisions.

    Returns:
        The decisions.

    Raises:
        InputError: The file is unreadable or is no review table, or a cell of `accept` is invalid.
    """
    worksheets = load_worksheets(path) if is_audit_workbook(path) else {}
    review = parse_review_worksheets(path, worksheets) if worksheets else read_review(path)
    review = review.drop_nulls("accept")
    accounts, accepted, rejected = (
        parse_sheet(f"{path} [{title}]", worksheets.get(title), schema)
        for title, schema in _CARRIED_SHEETS.items()
    )
    review = review.join(
        accounts.unique(ACCOUNT_KEY), ACCOUNT_KEY, "left", nulls_equal=True, maintain_order="left"
    )
    new_decisions = review.with_columns(
        *(pl.col(metric).alias(f"{metric}_before") for metric in ("clicks", "cost", "conversions")),
        keyword=pl.when("accept").then("keyword").otherwise("original_keyword"),
        match_type=pl.when("accept").then("match_type").otherwise("original_match_type"),
        proposed_keyword="original_keyword",
        bid_before="current_bid",
        days_before="day_count",
        account_cpa_before="cpa",
        audited_until="last_day",
    )
    tables = [
        new_decisions.select("accept", *ACCEPTED_SCHEMA),
        # Without a date, an accepted change could never expire, so it is carried for one audit only.
        accepted.drop_nulls("audited_until").with_columns(accept=True),
        rejected.with_columns(accept=False),
    ]
    decisions = pl.concat(tables, how="diagonal").drop_nulls(["action", "keyword"])
    decisions = decisions.filter(_compute_change_keys(decisions).is_first_distinct())
    return History(
        accepted=decisions.filter("accept").select(*ACCEPTED_SCHEMA),
        rejected=decisions.filter(~pl.col("accept")).select(*REJECTED_SCHEMA),
    )


def withhold_decided_rows(rows: pl.DataFrame, history: History, totals: pl.DataFrame) -> pl.DataFrame:
    """Removes the rejected changes, and the accepted ones whose evidence is still in the reports.

    Proposing an accepted change again on the same clicks would move a bid twice for one cause.

    Args:
        rows: `BatchPlan.rows`.
        history: The earlier decisions.
        totals: The result of `total_accounts`.

    Returns:
        The other rows. The source negatives of a removed addition are removed too.
    """
    if not history.decision_count:
        return rows
    accepted = history.accepted.join(totals.select(*ACCOUNT_KEY, "first_day"), ACCOUNT_KEY, nulls_equal=True)
    accepted = accepted.filter((pl.col("first_day") <= pl.col("audited_until")).fill_null(True))
    unedited = accepted.with_columns(keyword=pl.coalesce("proposed_keyword", "keyword"))
    decided_keys = pl.concat(_compute_change_keys(table) for table in (accepted, unedited, history.rejected))
    rows = rows.filter(~_compute_change_keys(rows).is_in(decided_keys.implode()))
    return rows.filter(pl.col("move_id").is_null() | IS_ADDITION.any().over("move_id"))


def _compute_change_keys(changes: pl.DataFrame) -> pl.Series:
    """An addition is the same change in any ad group, match type, word order or plural form."""
    texts = normalize_keywords(changes["keyword"].str.strip_chars())
    variant_keys = map_distinct_values(texts, lambda text: get_unordered_key(split_keyword(text)))
    addition_fields = [pl.col("action", *ACCOUNT_KEY).fill_null(""), pl.lit(variant_keys)]
    other_fields = [pl.col("action", *AD_KEY, "match_type").fill_null(""), pl.lit(texts)]
    key = pl.when(IS_ADDITION).then(pl.concat_str(addition_fields, separator="\0"))
    return changes.select(key=key.otherwise(pl.concat_str(other_fields, separator="\0")))["key"]
