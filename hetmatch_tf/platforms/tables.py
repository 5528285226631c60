"""Builds the logs tables from the rows of all reports."""

import polars as pl

from hetmatch_tf.core.expressions import sum_or_null
from hetmatch_tf.core.tables import TABLES
from hetmatch_tf.platforms.combination import ITEM_PROPERTIES, SUMMED_FIELDS, CombinedReports
from hetmatch_tf.platforms.grouping import list_non_empty_columns, mark_repeated_keys, merge_rows
from hetmatch_tf.platforms.periods import UNKNOWN_PERIOD
from hetmatch_tf.platforms.vocabulary import PATTERNS, Role
from hetmatch_tf.text.normalization import map_distinct_values, normalize_category

_ROLE = pl.col("role")
_IS_DATED = pl.col("start") != UNKNOWN_PERIOD.first_day
_SETTINGS = ["bid", "status", "keyword_id", "keyword_text"]
_BID_KEYS = ["ad_id", "bid_keyword", "match_type"]
_ENTITY_COLUMNS = ["entity", "report_rank", "role", "end", "keyword", *_BID_KEYS, *_SETTINGS]
_PERIOD_BOUNDS = [pl.min("period_start"), pl.max("period_end")]
# The item of the organic clicks whose report names no page.
_SITE_ITEM_ID = "site"


def build_tables(combined: CombinedReports, negatives: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Builds all tables.

    Args:
        combined: The result of `add_outcomes`.
        negatives: `AssignedNegatives.rows`.

    Returns:
        The tables that have rows, by name, each with the schema columns that have values. The order of
        the rows does not depend on the order of the files.
    """
    item_clicks = _build_item_clicks(combined)
    negative_products = negatives.filter(_ROLE == Role.NEGATIVE_PRODUCT).select("ad_id", target="keyword")
    tables = {
        "ads": combined.ads,
        "items": _build_items(combined, item_clicks),
        "keywords": _build_keywords(combined),
        "ad_clicks": _sum_terms(combined, "ad_clicks").rename({"query": "keyword"}),
        "item_clicks": item_clicks,
        "bids": _build_bids(combined),
        "negatives": _build_negatives(combined, negatives),
        "product_terms": _sum_terms(combined, "product_terms").with_columns(
            product=pl.col("query").str.to_uppercase()
        ),
        "ad_targets": _build_targets(combined),
        "negative_products": negative_products.unique().sort(pl.all()),
    }
    return {
        name: table.select(list_non_empty_columns(table, TABLES[name].columns))
        for name, table in tables.items()
        if table.height
    }


def _select_rows(combined: CombinedReports, table_name: str) -> pl.DataFrame:
    return combined.rows.filter(outcome=table_name)


def _add_click_columns(sums: pl.DataFrame) -> pl.DataFrame:
    """Adds `count`, and either `time` for a row that covers one day, or the period of a longer row."""
    is_single_day = pl.col("start") == pl.col("end")
    return sums.with_columns(
        count=pl.col("clicks").fill_null(0),
        time=pl.when(is_single_day).then("start"),
        period_start=pl.when(_IS_DATED, ~is_single_day).then("start"),
        period_end=pl.when(_IS_DATED, ~is_single_day).then("end"),
    )


def _sum_terms(combined: CombinedReports, table_name: str) -> pl.DataFrame:
    """Sums the terms by ad, period, and the keyword or target that bought their clicks."""
    rows = _select_rows(combined, table_name)
    entities = combined.entities if rows.height else combined.entities.clear()
    has_keyword = pl.col("bid_keyword").is_not_null()
    targets = entities.select(
        "ad_id",
        "bid_keyword",
        bid_match_type=pl.when(has_keyword).then("match_type"),
        bid_target=pl.when(~has_keyword).then("keyword"),
    )
    rows = rows.select("entity", "query", "query_text", "start", "end", *SUMMED_FIELDS)
    rows = rows.with_columns(
        target_key=targets.hash_rows().gather(rows["entity"]),
        query_text=pl.when(pl.col("query_text") != pl.col("query")).then("query_text"),
    )
    sums = merge_rows(rows, ["target_key", "query", "query_text", "start", "end"], _build_sums(rows))
    return _add_click_columns(sums).hstack(targets[sums["entity"]])


def _build_item_clicks(combined: CombinedReports) -> pl.DataFrame:
    rows = _select_rows(combined, "item_clicks").select(
        "start", "end", "clicks", item_id=pl.col("page").fill_null(_SITE_ITEM_ID), keyword="query"
    )
    return _add_click_columns(merge_rows(rows, ["item_id", "keyword", "start", "end"], _build_sums(rows)))


def _build_keywords(combined: CombinedReports) -> pl.DataFrame:
    """Takes each query's latest search volume. A report repeats it for each product, so it is not summed."""
    rows = _select_rows(combined, "keywords").select("searches", "end", keyword="query")
    rows = rows.sort(pl.col("searches").is_not_null(), "end", "searches")
    return rows.unique("keyword", keep="last").sort("keyword")


def _select_listed_entities(combined: CombinedReports, table_name: str) -> pl.DataFrame:
    """Returns the entities of a table with their bid, and the sums and the period of their counted rows."""
    has_period = _IS_DATED & pl.any_horizontal(pl.col(SUMMED_FIELDS).is_not_null())
    rows = _select_rows(combined, table_name).select(
        "entity",
        *SUMMED_FIELDS,
        period_start=pl.when(has_period).then("start"),
        period_end=pl.when(has_period).then("end"),
    )
    sums = merge_rows(rows, ["entity"], [*_build_sums(rows), *_PERIOD_BOUNDS])
    entities = combined.entities.filter(outcome=table_name).with_columns(
        bid=pl.coalesce("bid", "default_bid")
    )
    entities = entities.select(_ENTITY_COLUMNS).with_columns(is_listed=True)
    return entities.join(sums, "entity", "left", maintain_order="left")


def _build_sums(rows: pl.DataFrame) -> list[pl.Expr]:
    return [sum_or_null(column) for column in list_non_empty_columns(rows, SUMMED_FIELDS)]


def _merge_entities(entities: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Settings come from a listed entity if possible, then from the latest row, then by report precedence."""
    aggregations = [pl.col(_SETTINGS).last(ignore_nulls=True), *_build_sums(entities), *_PERIOD_BOUNDS]
    return merge_rows(
        entities, keys, aggregations, [pl.col("is_listed"), pl.col("end"), -pl.col("report_rank")]
    )


def _build_bids(combined: CombinedReports) -> pl.DataFrame:
    """Combines the listed keywords, those that matched a search term, and search terms marked as added."""
    listed = _select_listed_entities(combined, "bids")
    matched = combined.entities.filter(
        _ROLE.is_in([Role.SEARCH_TERM, Role.PRODUCT_TERM]),
        pl.col("bid_keyword").is_not_null(),
        pl.col("status").ne_missing("removed"),
    )
    # A removed keyword still occurs in the search terms of the time when it was active.
    removed = combined.entities.filter("is_removed", _ROLE == Role.KEYWORD)
    matched = matched.join(removed, _BID_KEYS, "anti", nulls_equal=True, maintain_order="left")
    added = _select_marked_terms(combined, pl.col("added").str.starts_with("added"))

    parts = [listed, matched.select(_ENTITY_COLUMNS), added.rename({"keyword": "bid_keyword"})]
    bids = _merge_entities(pl.concat(parts, how="diagonal"), _BID_KEYS)
    # A bid without a match type or metrics is redundant if the ad has the same keyword with one.
    is_informative = pl.any_horizontal(pl.col("match_type", *SUMMED_FIELDS).is_not_null())
    is_only_bid = ~mark_repeated_keys(bids, ["ad_id", "bid_keyword"])
    return bids.filter(is_informative | is_only_bid).with_columns(keyword="bid_keyword")


def _build_targets(combined: CombinedReports) -> pl.DataFrame:
    entities = _select_listed_entities(combined, "ad_targets")
    is_automatic = (_ROLE == Role.AUTOMATIC_TARGET) | pl.col("keyword").str.contains(
        PATTERNS["automatic_target"]
    )
    entities = entities.with_columns(
        target="keyword",
        target_type=pl.when(is_automatic).then(pl.lit("automatic")).otherwise(pl.lit("product")),
    )
    return _merge_entities(entities, ["ad_id", "target", "target_type"]).rename({"keyword_id": "target_id"})


def _select_marked_terms(combined: CombinedReports, is_marked: pl.Expr) -> pl.DataFrame:
    """Returns the distinct `ad_id` and `keyword` of the search terms whose Added/Excluded value matches."""
    rows = combined.rows.select("entity", "added", keyword="query").filter(is_marked).drop_nulls("keyword")
    return combined.add_entity_columns(rows, "ad_id").select("ad_id", "keyword").unique(maintain_order=True)


def _build_negatives(combined: CombinedReports, negatives: pl.DataFrame) -> pl.DataFrame:
    """Combines excluded search terms and listed negatives."""
    excluded_terms = _select_marked_terms(combined, pl.col("added").str.ends_with("excluded"))
    listed = negatives.filter(_ROLE == Role.NEGATIVE).select(
        "ad_id", keyword="bid_keyword", match_type="match_type"
    )
    return (
        pl.concat([excluded_terms.with_columns(match_type=pl.lit("exact")), listed]).unique().sort(pl.all())
    )


def _build_items(combined: CombinedReports, item_clicks: pl.DataFrame) -> pl.DataFrame:
    items = _select_rows(combined, "items")
    if items.is_empty():
        return items
    # Google's category may be a numeric id, which is of no use as text.
    google_category = pl.when(pl.col("google_category").str.contains(r"\D")).then("google_category")
    categories = items.select(pl.coalesce("category", google_category)).to_series()
    properties = [pl.format(f"{name}: {{}}", name) for name in ITEM_PROPERTIES]
    items = items.with_columns(
        category=map_distinct_values(categories, normalize_category),
        properties=pl.concat_str(properties, separator="; ", ignore_nulls=True).replace("", None),
    )
    # A run stops if `items` exists and lists none of the clicked items.
    pages = item_clicks.select("item_id").unique().join(items, "item_id", "anti").sort("item_id")
    return pl.concat([items, pages], how="diagonal")
