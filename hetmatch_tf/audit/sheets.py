"""Arranges the tables of an audit as sheets."""

from dataclasses import dataclass

import polars as pl

from hetmatch_tf.audit.metrics import ACCOUNT_COLUMNS
from hetmatch_tf.audit.result import Audit
from hetmatch_tf.plan.codes import Action
from hetmatch_tf.plan.review import SHEET_COLUMNS
from hetmatch_tf.plan.rows import FORECASTS

SUMMARY_TITLE = "Summary"
ACCOUNTS_TITLE = "Accounts"
RESULTS_TITLE = "Results"
REJECTIONS_TITLE = "Rejected"
ACTION_TITLES = {Action.ADD: "Add", Action.NEGATIVE: "Negatives", Action.BID: "Bids", Action.PAUSE: "Pauses"}
# The accounts of a sheet share these limits equally.
MAX_ACTION_ROWS = 50_000
MAX_ANALYSIS_ROWS = 500
_MIN_ROWS_PER_ACCOUNT = 10

_ACTION_DESCRIPTIONS = {
    Action.ADD: "Keywords and product targets to add.",
    Action.NEGATIVE: "Negatives that stop waste. Others send a query to its new keyword in Add.",
    Action.BID: "Bids to move toward the target.",
    Action.PAUSE: "Keywords and targets to pause.",
}
# A column that is empty on a sheet is omitted, unless `apply` needs it.
_REVIEW_COLUMNS = [
    *("accept", "keyword", "match_type", "campaign", "ad_group", "current_bid", "bid", "reason"),
    *("money_at_stake", "clicks", "cost", "conversions", "sales", "confidence", "impressions"),
    *("spend_change", "conversion_change", *FORECASTS, "expected_per", "score", "refused", "action"),
    *(*ACCOUNT_COLUMNS, "campaign_id", "ad_group_id", "keyword_id", "move_id", "ad_id", "row_key"),
]


@dataclass(frozen=True)
class Sheet:
    """A sheet that holds one table.

    Attributes:
        title: The sheet's name.
        description: What it lists, and whether rows were omitted.
        table: The rows and columns to show, in order.
    """

    title: str
    description: str
    table: pl.DataFrame


def list_sheets(audit: Audit) -> list[Sheet]:
    """Lists the sheets that follow the summary.

    Args:
        audit: The audit.

    Returns:
        The sheets, in order. Those about earlier decisions appear only if there are any.
    """
    results = Sheet(
        RESULTS_TITLE, "How the changes that you accepted earlier have done since.", audit.results
    )
    rejections = Sheet(
        REJECTIONS_TITLE, "Changes that you rejected. Delete a row to allow it again.", audit.rejections
    )
    return [
        *(_build_action_sheet(audit, action) for action in ACTION_TITLES),
        *([results] if audit.results.height else []),
        *_list_analysis_sheets(audit),
        Sheet("Not read", "What the platform hid, and what was not read from the files.", audit.unread_data),
        *([rejections] if audit.rejections.height else []),
        Sheet(ACCOUNTS_TITLE, "The totals of each account. The next audit reads them.", audit.summary),
    ]


def _build_action_sheet(audit: Audit, action: Action) -> Sheet:
    rows = audit.rows.filter(pl.col("action") == action.value)
    names = [name for name in _REVIEW_COLUMNS if name in SHEET_COLUMNS or rows[name].count()]
    rows = rows.select(names).drop(ACCOUNT_COLUMNS if audit.summary.height == 1 else [], strict=False)
    return _limit_rows(
        Sheet(ACTION_TITLES[action], _ACTION_DESCRIPTIONS[action], rows), audit, MAX_ACTION_ROWS
    )


def _list_analysis_sheets(audit: Audit) -> list[Sheet]:
    advice_description = "Bids to change by hand, because the reports do not have the current bids."
    sheets = [
        *([Sheet("Bid advice", advice_description, audit.bid_advice)] if audit.bid_advice.height else []),
        Sheet("Watch list", "Queries that converted, but too rarely to add yet.", audit.watch_list),
        Sheet(
            "Harmful negatives",
            "Existing negatives that block a converting query or an active keyword.",
            audit.harmful_negatives,
        ),
        Sheet(
            "Phrases",
            "Phrases of one to three words, furthest from the target first. Their figures overlap.",
            audit.phrases,
        ),
        Sheet(
            "Competing queries",
            "Queries that several ad groups bought, costliest first.",
            audit.competing_queries,
        ),
        Sheet(
            "Brand and generic", "Totals for own-brand, rival-brand and generic queries.", audit.term_classes
        ),
    ]
    if audit.summary.height == 1:
        sheets = [
            Sheet(sheet.title, sheet.description, sheet.table.drop(ACCOUNT_COLUMNS)) for sheet in sheets
        ]
    return [_limit_rows(sheet, audit, MAX_ANALYSIS_ROWS) for sheet in sheets]


def _limit_rows(sheet: Sheet, audit: Audit, max_row_count: int) -> Sheet:
    """Keeps the first rows of each account and every row with a decision, and says so in the description."""
    table = sheet.table
    if table.height <= max_row_count:
        return sheet
    account_columns = [name for name in ACCOUNT_COLUMNS if name in table.columns]
    row_index = pl.int_range(pl.len()).over(account_columns) if account_columns else pl.int_range(pl.len())
    is_kept = row_index < max(max_row_count // audit.summary.height, _MIN_ROWS_PER_ACCOUNT)
    if "accept" in table.columns:
        is_kept |= pl.col("accept").is_not_null()
    kept_rows = table.filter(is_kept)
    if kept_rows.height == table.height:
        return sheet
    description = (
        f"{sheet.description} Only the first {kept_rows.height:,} of {table.height:,} rows are shown."
    )
    return Sheet(sheet.title, description, kept_rows)
