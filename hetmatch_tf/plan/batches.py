"""Reads the search terms, targets and negatives of a batch of accounts."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from hetmatch_tf.core.expressions import sum_or_null
from hetmatch_tf.plan.source import AccountSource
from hetmatch_tf.platforms.vocabulary import PATTERNS

ADS_PER_BATCH = 20_000
METRICS = ["impressions", "clicks", "cost", "conversions", "sales"]
SUMMED_COLUMNS = [*METRICS, "settled_clicks", "settled_conversions"]
# A target is a keyword, a product target such as asin="B0ABCD1234", or an automatic one such as close-match.
TARGET_KEY = ["ad", "target", "match_type"]
_PERIOD_BOUNDS = [pl.min("period_start"), pl.max("period_end")]
_TARGET_SETTINGS = ["bid", "status", "keyword_id", "target_text"]


@dataclass(frozen=True)
class AccountBatch:
    """The data of whole accounts. Every table has the indices `ad` and `account`. An unknown metric is null.

    A click is "settled" if its attribution window had closed on the account's last day.

    Attributes:
        ads: Rows of `select_ads`.
        terms: One row for each ad, search term, and target that bought it. Columns: term (normalized, or
            an ASIN in upper case), term_text (its commonest spelling as typed), is_product, target,
            target_kind and match_type (null if the logs do not say), `SUMMED_COLUMNS`,
            period_start and period_end.
        targets: One row for each `TARGET_KEY` that the logs list or that bought a term. Columns: target_kind
            ("keyword", "product" or "automatic"), target_text (the platform's spelling), keyword_id, bid,
            status, age (from its first record to the end of the logs), period_start, period_end, and the
            `SUMMED_COLUMNS` of its own report. Those describe the same clicks as `terms`.
        negatives: The existing negatives of single ads. Columns: text, match_type and is_product.
        day_count: The number of days that the logs cover, or None if it is unknown.
    """

    ads: pl.DataFrame
    terms: pl.DataFrame
    targets: pl.DataFrame
    negatives: pl.DataFrame
    day_count: float | None


def read_account_batches(
    source: AccountSource, ads: pl.DataFrame, log_days: int = 0
) -> Iterator[AccountBatch]:
    """Reads about `ADS_PER_BATCH` ads at a time. No batch splits an account.

    Args:
        source: The tables.
        ads: Rows of `select_ads`.
        log_days: The number of days that the logs cover. 0 takes it from `source`.

    Yields:
        The batches, in order of account. Without ads, there is one empty batch.
    """
    ads = ads.sort("account", "ad").with_columns(batch=pl.int_range(pl.len()) // ADS_PER_BATCH)
    ads = ads.with_columns(pl.col("batch").min().over("account"))
    for batch_ads in ads.partition_by("batch", include_key=False) or [ads.drop("batch")]:
        terms = _read_terms(source, batch_ads)
        targets = _read_targets(source, batch_ads, terms)
        negatives = _read_negatives(source, batch_ads)
        yield AccountBatch(batch_ads, terms, targets, negatives, log_days or source.day_count)


def _scan_ad_rows(source: AccountSource, table_name: str, ads: pl.DataFrame) -> pl.LazyFrame:
    """Scans the rows that belong to `ads`, and adds ad, account and attribution_days."""
    rows = source.scan_table(table_name).filter(pl.col("ad_id").is_in(ads["ad_id"].implode()))
    return rows.join(ads.lazy().select("ad_id", "ad", "account", "attribution_days"), "ad_id")


def _build_settled_metrics() -> list[pl.Expr]:
    """The clicks of a row are taken to be spread evenly over its days. An undated click is settled."""
    last_day = pl.col("period_end").max().over("account")
    day_count = (pl.col("period_end") - pl.col("period_start")).dt.total_days() + 1
    open_day_count = pl.col("attribution_days") - (last_day - pl.col("period_end")).dt.total_days()
    open_share = (open_day_count / day_count).clip(0, 1).fill_null(0)
    return [(pl.col(name) * (1 - open_share)).alias(f"settled_{name}") for name in ("clicks", "conversions")]


def _read_terms(source: AccountSource, ads: pl.DataFrame) -> pl.DataFrame:
    queries = _scan_ad_rows(source, "ad_clicks", ads).with_columns(term="keyword", is_product=False)
    products = _scan_ad_rows(source, "product_terms", ads).with_columns(term="product", is_product=True)
    day = pl.col("time").dt.truncate("1d")
    rows = pl.concat([queries, products], how="diagonal").with_columns(
        clicks=pl.col("count").fill_null(1),
        term_text=pl.coalesce("query_text", "term"),
        target=pl.coalesce("bid_keyword", "bid_target"),
        match_type="bid_match_type",
        target_kind=_build_target_kind(),
        period_start=pl.coalesce("period_start", day),
        period_end=pl.coalesce("period_end", day),
    )
    keys = ["account", "ad", "term", "is_product", "target", "match_type", "target_kind"]
    terms = (
        rows.with_columns(_build_settled_metrics())
        .group_by(keys)
        .agg(*map(sum_or_null, SUMMED_COLUMNS), *_PERIOD_BOUNDS)
    )
    # Every click had an impression, so a lower total means that some rows had none stated.
    terms = terms.with_columns(pl.when(pl.col("impressions") >= pl.col("clicks")).then("impressions"))
    terms = terms.join(_select_spellings(rows), ["account", "term"], "left")
    return terms.with_columns(pl.col("term_text").fill_null(pl.col("term"))).sort(keys).collect()


def _build_target_kind() -> pl.Expr:
    return (
        pl.when(pl.col("bid_keyword").is_not_null())
        .then(pl.lit("keyword"))
        .when(pl.col("bid_target").str.contains(PATTERNS["automatic_target"]))
        .then(pl.lit("automatic"))
        .when(pl.col("bid_target").is_not_null())
        .then(pl.lit("product"))
    )


def _select_spellings(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Returns the commonest `term_text` of each account and term that has any other than the normal form."""
    respelled_terms = rows.filter(pl.col("query_text").is_not_null())
    rows = rows.join(respelled_terms, ["account", "term"], "semi")
    spellings = rows.group_by("account", "term", "term_text").agg(pl.sum("clicks"))
    spellings = spellings.sort("clicks", "term_text", descending=[True, False])
    return spellings.unique(["account", "term"], keep="first").drop("clicks")


def _read_targets(source: AccountSource, ads: pl.DataFrame, terms: pl.DataFrame) -> pl.DataFrame:
    keywords = _scan_ad_rows(source, "bids", ads).with_columns(
        target="keyword", target_text="keyword_text", target_kind=pl.lit("keyword")
    )
    others = _scan_ad_rows(source, "ad_targets", ads).with_columns(
        keyword_id="target_id", target_kind="target_type"
    )
    # The keys after `time` make the latest record independent of the order of the files.
    records = pl.concat([keywords, others], how="diagonal").sort("time", *_TARGET_SETTINGS)
    listed = (
        records.with_columns(_build_settled_metrics())
        .group_by("account", *TARGET_KEY)
        .agg(
            pl.col("target_kind", *_TARGET_SETTINGS).drop_nulls().last(),
            pl.min("time"),
            *map(sum_or_null, SUMMED_COLUMNS),
            *_PERIOD_BOUNDS,
        )
        .collect()
    )
    targets = pl.concat([listed, _list_unlisted_targets(terms, listed)], how="diagonal")
    age = pl.lit(terms["period_end"].max(), pl.Datetime("us")) - pl.col("time")
    targets = targets.with_columns(pl.col("target_text").fill_null(pl.col("target")), age=age)
    return targets.drop("time").sort("account", *TARGET_KEY)


def _list_unlisted_targets(terms: pl.DataFrame, listed: pl.DataFrame) -> pl.DataFrame:
    """Lists the targets that only the search terms name. A keyword that `bids` omits is removed."""
    targets = terms.select("account", *TARGET_KEY, "target_kind").drop_nulls("target").unique()
    targets = targets.join(listed, TARGET_KEY, "anti", nulls_equal=True)
    has_listed_keywords = pl.col("account").is_in(listed.filter(target_kind="keyword")["account"].implode())
    is_removed = (pl.col("target_kind") == "keyword") & has_listed_keywords
    return targets.with_columns(status=pl.when(is_removed).then(pl.lit("removed")))


def _read_negatives(source: AccountSource, ads: pl.DataFrame) -> pl.DataFrame:
    keywords = _scan_ad_rows(source, "negatives", ads).select(
        "account", "ad", "match_type", text="keyword", is_product=False
    )
    products = _scan_ad_rows(source, "negative_products", ads).select(
        "account", "ad", text="target", is_product=True
    )
    return pl.concat([keywords, products], how="diagonal").unique().sort(pl.all()).collect()
