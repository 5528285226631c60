"""Classifies search terms and keywords as the advertiser's own brand, a rival's brand, or generic."""

import dataclasses
import re
from enum import StrEnum

import polars as pl

from hetmatch_tf.plan import brand_inference
from hetmatch_tf.plan.batches import AccountBatch
from hetmatch_tf.plan.brand_matching import match_brands
from hetmatch_tf.plan.settings import PlanSettings
from hetmatch_tf.text.brand_names import get_brand_key, is_common_word, split_name
from hetmatch_tf.text.descriptive_words import DESCRIPTIVE_WORDS
from hetmatch_tf.text.normalization import map_distinct_values


class TermClass(StrEnum):
    """Whose name a text has. A text with both an own and a rival name is `OWN_BRAND`."""

    OWN_BRAND = "own brand"
    RIVAL_BRAND = "rival brand"
    GENERIC = "generic"


class BrandOrigin(StrEnum):
    """How a name is known to be a brand."""

    SETTINGS = "settings"
    ADS = "ads"
    CAMPAIGNS = "campaigns"
    METRICS = "metrics"


_NAME_SCHEMA = pl.Schema({"account": pl.Int32, "brand_name": pl.String})
_NAME_SEPARATOR = re.compile(r"[,;\n，、]")
_CLASS_COLUMNS = ["term_class", "brand_name", "brand_origin"]


def add_term_classes(batch: AccountBatch, settings: PlanSettings) -> AccountBatch:
    """Classifies the terms and the targets of a batch.

    Args:
        batch: The accounts.
        settings: `brand` and `rival_brands` name brands for every account.

    Returns:
        `batch` with three more columns in `terms` and `targets`: term_class (a `TermClass`), and brand_name
        and brand_origin (a `BrandOrigin`), which are null for a generic text.
    """
    texts = brand_inference.list_texts(batch)
    brands = _list_brands(batch, texts, settings)
    matches = match_brands(texts, brands, batch.ads).select("account", "text", *_CLASS_COLUMNS)
    return dataclasses.replace(
        batch,
        terms=_join_classes(batch.terms, "term", matches),
        targets=_join_classes(batch.targets, "target", matches),
    )


def _join_classes(rows: pl.DataFrame, text_column: str, matches: pl.DataFrame) -> pl.DataFrame:
    rows = rows.drop(_CLASS_COLUMNS, strict=False)
    matches = matches.rename({"text": text_column})
    rows = rows.join(matches, ["account", text_column], "left", maintain_order="left")
    return rows.with_columns(pl.col("term_class").fill_null(TermClass.GENERIC.value))


def _list_brands(batch: AccountBatch, texts: pl.DataFrame, settings: PlanSettings) -> pl.DataFrame:
    """Returns account, key and `_CLASS_COLUMNS`, with each account's own brands before its rivals."""
    own, rival = TermClass.OWN_BRAND, TermClass.RIVAL_BRAND
    campaign_names = brand_inference.infer_names_from_campaigns(texts, batch.ads)
    is_rival = pl.col("is_rival")
    # In order of precedence: the user's word overrides a column, and a column overrides an inference.
    brands = pl.concat(
        [
            _label_names(_parse_names(settings.brand, batch.ads), own, BrandOrigin.SETTINGS),
            _label_names(_parse_names(settings.rival_brands, batch.ads), rival, BrandOrigin.SETTINGS),
            _label_names(_list_ad_brands(batch.ads), own, BrandOrigin.ADS),
            _label_names(campaign_names.filter(~is_rival), own, BrandOrigin.CAMPAIGNS),
            _label_names(campaign_names.filter(is_rival), rival, BrandOrigin.CAMPAIGNS),
        ]
    )
    unbranded_texts = texts.join(brands.filter(pl.col("term_class") == own), "account", "anti")
    metric_names = brand_inference.infer_names_from_metrics(unbranded_texts, batch.ads)
    brands = pl.concat([brands, _label_names(metric_names, own, BrandOrigin.METRICS)])
    brands = brands.drop_nulls("key").unique(["account", "key"], keep="first", maintain_order=True)
    return brands.sort(pl.col("term_class") != own, "key")


def _parse_names(setting_value: str, ads: pl.DataFrame) -> pl.DataFrame:
    names = pl.Series("brand_name", [name.strip() for name in _NAME_SEPARATOR.split(setting_value)])
    return ads.select("account").unique().join(names.filter(names != "").to_frame(), how="cross")


def _list_ad_brands(ads: pl.DataFrame) -> pl.DataFrame:
    names = ads.select("account", brand_name="brand").drop_nulls().unique().sort("brand_name")
    keys = {name: get_brand_key(name) for name in names["brand_name"].unique()}
    usable_names = [
        name for name, key in keys.items() if key and not is_common_word(key) and key not in DESCRIPTIVE_WORDS
    ]
    return names.filter(pl.col("brand_name").is_in(usable_names))


def _label_names(names: pl.DataFrame, term_class: TermClass, origin: BrandOrigin) -> pl.DataFrame:
    names = names.select(_NAME_SCHEMA.names()).cast(_NAME_SCHEMA)
    keys = map_distinct_values(
        names["brand_name"], lambda name: get_brand_key(name) or "".join(split_name(name))
    )
    return names.with_columns(
        key=keys, term_class=pl.lit(term_class.value), brand_origin=pl.lit(origin.value)
    )
