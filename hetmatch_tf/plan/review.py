"""The review table: one row for each proposed change, which an analyst accepts, rejects or edits."""

from typing import BinaryIO

import polars as pl

from hetmatch_tf.core.spreadsheet import escape_formulas
from hetmatch_tf.plan.accounts import PLATFORM_FIELDS
from hetmatch_tf.plan.review_keys import KEY_SCHEMA, encode_row_key
from hetmatch_tf.plan.rows import FORECASTS, ROW_SCHEMA
from hetmatch_tf.plan.upload_validation import add_refusals

# The columns up to `refused` are those of release 0.1.0, in its order.
REVIEW_COLUMNS = [
    *("ad_id", "action", "keyword", "match_type", "bid", "reason", "rank"),
    *FORECASTS,
    *("expected_per", "score", "impressions", "clicks", "cost", "conversions"),
    *PLATFORM_FIELDS,
    *("keyword_id", "refused"),
    *("accept", "current_bid", "sales", "spend_change", "conversion_change", "money_at_stake", "confidence"),
    *("currency", "target_kind", "status", "reason_code", "move_id", "row_key"),
]
REVIEW_SCHEMA = pl.Schema(
    {name: pl.Int64() if name == "rank" else ROW_SCHEMA.get(name, pl.String()) for name in REVIEW_COLUMNS}
)
# The columns that a worksheet needs. `row_key` supplies the others.
SHEET_COLUMNS = ["accept", "action", "keyword", "match_type", "bid", "campaign", "ad_group", "row_key"]
# These identify an unedited row across plans.
IDENTITY_COLUMNS = ["ad_id", "action", "keyword", "match_type"]
_ESTIMATES = [*FORECASTS, "score", "spend_change", "conversion_change"]
_AMOUNTS = ["impressions", "clicks", "cost", "conversions", "sales", "money_at_stake", "confidence"]
_ESTIMATE_SIGNIFICANT_DIGITS = 4
_AMOUNT_DECIMALS = 2
_FORECAST_PERIODS = {True: "day", False: "period of the logs"}


def format_review(rows: pl.DataFrame) -> pl.DataFrame:
    """Converts the rows of a plan to a review table.

    Args:
        rows: `BatchPlan.rows`.

    Returns:
        A table with `REVIEW_SCHEMA` and rounded numbers. `accept` is null, and `refused` is for each row's
        own platform.
    """
    rows = conform_columns(
        rows, pl.Schema({**KEY_SCHEMA, **REVIEW_SCHEMA, "is_daily_forecast": pl.Boolean()})
    )
    rows = add_refusals(rows.with_columns(pl.col("target_kind").fill_null("keyword")))
    return rows.with_columns(
        pl.col(_ESTIMATES).round_sig_figs(_ESTIMATE_SIGNIFICANT_DIGITS),
        pl.col(_AMOUNTS).round(_AMOUNT_DECIMALS),
        expected_per=pl.col("is_daily_forecast").replace_strict(_FORECAST_PERIODS, default=None),
        row_key=encode_row_key(),
    ).select(REVIEW_COLUMNS)


def conform_columns(rows: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """Gives a table the columns of a schema.

    Args:
        rows: Any table.
        schema: The columns and their types.

    Returns:
        A table with exactly `schema`. An absent column is null.
    """
    absent_columns = [pl.lit(None).alias(name) for name in schema if name not in rows.columns]
    return rows.with_columns(absent_columns).select(schema.names()).cast(schema)


def write_review_rows(stream: BinaryIO, table: pl.DataFrame, include_header: bool = True) -> None:
    """Writes review rows as CSV, with formulas escaped.

    Args:
        stream: The file to write.
        table: A table with `REVIEW_COLUMNS`.
        include_header: False to append to rows that were written before.
    """
    rows = escape_formulas(table.select(REVIEW_COLUMNS))
    # Excel reads a file without a byte order mark in the local code page.
    rows.write_csv(stream, include_header=include_header, include_bom=include_header, float_scientific=False)
