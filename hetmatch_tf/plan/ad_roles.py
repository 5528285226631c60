"""Decides which kinds of targets and negatives each ad can take."""

import polars as pl

from hetmatch_tf.plan.batches import AccountBatch
from hetmatch_tf.platforms.product_ids import PRODUCT_ID

# An ASIN in a name, a target expression or a list of products. "_" may delimit it.
_ASIN = f"(?i)(?:^|[^a-z0-9])({PRODUCT_ID})(?:$|[^a-z0-9])"
_KEYWORD_CAMPAIGN_TYPES = ["search", "sponsored products", "unstated"]
# These show product listings beside text ads, so a keyword elsewhere does not replace their traffic.
_LISTING_CAMPAIGN_TYPES = ["shopping", "performance max"]
_MATCH_TYPES = ("exact", "phrase", "broad")
# What a name says about an ad for which the reports state neither a campaign type nor a target.
_LISTING_NAME = "shopping|pmax|performance max"
_AUTOMATIC_NAME = "dsa|dynamic search"


def extract_asin(text: pl.Expr) -> pl.Expr:
    """Extracts the product id from a product target.

    Args:
        text: A string expression, such as `asin="B0ABCD1234"` or a bare ASIN.

    Returns:
        The ASIN in upper case, or null.
    """
    return text.str.extract(_ASIN).str.to_uppercase()


def add_ad_roles(batch: AccountBatch, match_type: str) -> pl.DataFrame:
    """Classifies the ads of a batch.

    Args:
        batch: The accounts.
        match_type: The match type of new keywords.

    Returns:
        `batch.ads` with these Boolean columns. All are false for an ad that is not enabled.

        - takes_keywords, takes_products: The platform accepts that kind of target in the ad.
        - keeps_keywords: It takes keywords, and is not named for another match type.
        - takes_match_type: It keeps keywords, and has or is named for `match_type`, or has no other.
        - takes_negative_keywords, takes_negative_products: A negative there moves traffic to an addition.
    """
    target_kinds = batch.targets.group_by("ad").agg(
        has_keywords=(pl.col("target_kind") == "keyword").any(),
        has_products=(pl.col("target_kind") == "product").any(),
        has_automatic_targets=(pl.col("target_kind") == "automatic").any(),
        has_match_type=(pl.col("match_type") == match_type).any(),
        has_other_match_type=(pl.col("match_type") != match_type).any(),
    )
    ads = batch.ads.join(target_kinds, "ad", "left", maintain_order="left")
    ads = ads.with_columns(pl.col(target_kinds.columns[1:]).fill_null(False))

    campaign_type = pl.col("campaign_type").str.to_lowercase()
    is_unstated = campaign_type.is_null() & ~pl.col("has_keywords") & pl.col("platform").ne_missing("amazon")
    is_listing = campaign_type.is_in(_LISTING_CAMPAIGN_TYPES).fill_null(False)
    is_listing |= is_unstated & _has_word("campaign", _LISTING_NAME)
    is_dynamic = is_unstated & (
        _has_word("campaign", _AUTOMATIC_NAME) | _has_word("ad_group", _AUTOMATIC_NAME)
    )
    is_automatic = pl.col("is_automatic") | pl.col("has_automatic_targets") | is_dynamic | is_listing
    is_automatic |= ~campaign_type.is_in(_KEYWORD_CAMPAIGN_TYPES).fill_null(True)
    is_manual = pl.col("is_enabled") & ~is_automatic
    is_product_targeting = pl.col("has_products") & ~pl.col("has_keywords")
    ads = ads.with_columns(
        takes_keywords=is_manual & ~is_product_targeting,
        takes_products=is_manual & is_product_targeting,
        takes_negative_keywords=pl.col("is_enabled") & ~is_listing & (is_automatic | ~is_product_targeting),
        takes_negative_products=pl.col("is_enabled") & (is_automatic | is_product_targeting),
        is_named_for_match_type=pl.coalesce(
            pl.when(_has_word(column, "|".join(_MATCH_TYPES))).then(_has_word(column, match_type))
            for column in ("ad_group", "campaign")
        ),
    )
    is_named = pl.col("is_named_for_match_type")
    keeps_keywords = pl.col("takes_keywords") & is_named.fill_null(True)
    has_match_type = pl.col("has_match_type") | is_named.fill_null(~pl.col("has_other_match_type"))
    return ads.with_columns(keeps_keywords=keeps_keywords, takes_match_type=keeps_keywords & has_match_type)


def _has_word(column: str, words_pattern: str) -> pl.Expr:
    return pl.col(column).str.contains(rf"(?i)(^|\P{{L}})({words_pattern})($|\P{{L}})").fill_null(False)
