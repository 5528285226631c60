"""Combines the rows of all reports, and resolves their ads on distinct values instead of on every row."""

from dataclasses import dataclass

import polars as pl

from hetmatch_tf.platforms.accounts import ACCOUNT_KEYS, assign_accounts
from hetmatch_tf.platforms.ads import (
    HIERARCHY_COLUMNS,
    LEVELS,
    add_ad_ids,
    build_ads,
    derive_ad_settings,
    resolve_settings,
)
from hetmatch_tf.platforms.grouping import deduplicate_rows, list_non_empty_columns
from hetmatch_tf.platforms.keywords import add_bid_keywords
from hetmatch_tf.platforms.report import Report
from hetmatch_tf.platforms.vocabulary import NUMBER_FIELDS

SUMMED_FIELDS = ["impressions", "clicks", "cost", "conversions", "sales", "advertised_sales", "other_sales"]
_ITEM_FIELDS = ["item_id", "title", "description", "category", "google_category", "brand"]
ITEM_PROPERTIES = ["color", "size", "material"]
_ROW_COLUMNS = [
    *("start", "end", "query", "query_text", "added", "page", "searches"),
    *SUMMED_FIELDS,
    *_ITEM_FIELDS,
    *ITEM_PROPERTIES,
]
_ENTITY_COLUMNS = [
    *(column for column in HIERARCHY_COLUMNS if column not in ("implied_targeting", "is_removed")),
    *("keyword", "match_type", "keyword_id", "status", "bid", "shared_list"),
]
_SCHEMA = pl.Schema(
    {
        column: pl.Float64 if column in NUMBER_FIELDS else pl.String
        for column in [*_ROW_COLUMNS, *_ENTITY_COLUMNS]
    }
    | {"start": pl.Datetime("us"), "end": pl.Datetime("us"), "report_rank": pl.Int32}
)


@dataclass(frozen=True)
class CombinedReports:
    """The rows of all reports.

    Attributes:
        rows: The fields that vary from row to row, such as `query`, `start`, `end` and `SUMMED_FIELDS`, in
            order of report precedence. `entity` is an index into `entities`.
        entities: The distinct tuples of the other fields, so one row for each keyword or other record of each
            report. They also have `entity`, `report_rank`, `ad_id`, `market`, `is_removed`, the columns of
            `add_bid_keywords`, and the earliest `start` and the latest `end` of their rows.
        ads: The result of `build_ads`.
    """

    rows: pl.DataFrame
    entities: pl.DataFrame
    ads: pl.DataFrame

    def add_entity_columns(self, rows: pl.DataFrame, *columns: str) -> pl.DataFrame:
        """Looks up the entity of each row.

        Args:
            rows: A table with `entity`.
            *columns: Columns of `entities`.

        Returns:
            `rows` with those columns.
        """
        return rows.hstack(self.entities.select(columns)[rows["entity"]])


def combine_reports(ranked_reports: list[Report]) -> CombinedReports:
    """Concatenates reports, and assigns an ad to each row.

    Args:
        ranked_reports: The reports, highest precedence first. A report's index is its `report_rank`.

    Returns:
        The combined rows.
    """
    tables = [
        report.rows.select(list_non_empty_columns(report.rows, _SCHEMA)).with_columns(report_rank=rank)
        for rank, report in enumerate(ranked_reports)
        if report.rows.height
    ]
    rows = pl.concat(tables, how="diagonal_relaxed") if tables else _SCHEMA.to_frame()
    rows = rows.with_columns(
        pl.lit(None, dtype).alias(column) for column, dtype in _SCHEMA.items() if column not in rows.columns
    )

    entities, entity_indices = deduplicate_rows(rows, _ENTITY_COLUMNS)
    entities = derive_ad_settings(add_bid_keywords(entities))
    hierarchy, hierarchy_indices = deduplicate_rows(entities, HIERARCHY_COLUMNS)
    hierarchy = resolve_settings(add_ad_ids(assign_accounts(hierarchy)))

    resolved_columns = hierarchy.select(
        *ACCOUNT_KEYS, *LEVELS, "ad_id", "currency", "default_bid", "is_removed"
    )
    entities = entities.with_columns(resolved_columns[hierarchy_indices]).with_row_index("entity")
    return CombinedReports(
        rows=rows.select(_ROW_COLUMNS).with_columns(entity=entity_indices),
        entities=_apply_later_removals(entities),
        ads=build_ads(hierarchy),
    )


def _apply_later_removals(entities: pl.DataFrame) -> pl.DataFrame:
    """Marks a keyword, target or negative as removed if a later report lists it only as removed."""
    if not entities["is_removed"].any():
        return entities
    keys = ["ad_id", "role", "shared_list", "keyword_text", "match_type"]
    records = entities.drop_nulls("keyword_text").select(*keys, "entity", "report_rank", "end", "is_removed")
    records = records.join(records.filter("is_removed"), keys, "semi", nulls_equal=True)
    latest = records.sort(pl.max("end").over(*keys, "report_rank"), ~pl.col("is_removed")).unique(
        keys, keep="last"
    )
    removed = records.join(latest.filter("is_removed"), keys, "semi", nulls_equal=True)
    return entities.with_columns(
        is_removed=pl.col("is_removed") | pl.col("entity").is_in(removed["entity"].implode())
    )
