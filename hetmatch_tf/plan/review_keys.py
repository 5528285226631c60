"""Encodes the fields that `apply` needs in one cell, `row_key`, which no spreadsheet converts.

A spreadsheet rounds long ids, strips leading zeros, turns text into dates, and may save in a code page.
The key restores such cells, and shows which ones the analyst has edited.
"""

import polars as pl

# The order is part of the format. Append new fields, and change `_PREFIX` if an existing one changes.
KEY_SCHEMA = pl.Schema(
    {
        **dict.fromkeys(["action", "keyword", "match_type", "target_kind"], pl.String()),
        **dict.fromkeys(["bid", "current_bid"], pl.Float64()),
        **dict.fromkeys(["advertiser_id", "platform", "campaign", "ad_group"], pl.String()),
        **dict.fromkeys(["campaign_id", "ad_group_id", "keyword_id"], pl.String()),
        **dict.fromkeys(["status", "currency", "move_id", "campaign_type", "bid_strategy"], pl.String()),
        "is_automatic": pl.Boolean(),
        **dict.fromkeys(["existing_keyword_count", "existing_negative_count"], pl.Int64()),
    }
)
_PREFIX = "key1"
_SUFFIX = "end"
_SEPARATOR = "."
_EMPTY_KEY = _SEPARATOR * len(KEY_SCHEMA)


def encode_row_key() -> pl.Expr:
    """Encodes the columns of `KEY_SCHEMA`.

    Returns:
        A string expression: a prefix, each field in Base64, and a suffix, separated by periods.
    """
    fields = [pl.col(name).cast(pl.String).fill_null("").str.encode("base64") for name in KEY_SCHEMA]
    return pl.concat_str(pl.lit(_PREFIX), *fields, pl.lit(_SUFFIX), separator=_SEPARATOR)


def decode_row_keys(keys: pl.Series) -> pl.DataFrame:
    """Decodes the results of `encode_row_key`.

    Args:
        keys: Strings, which may be null or damaged.

    Returns:
        One row for each key, with `KEY_SCHEMA`. Every field of a damaged key is null.
    """
    pattern = rf"^{_PREFIX}(?:\.[A-Za-z0-9+/]*=*){{{len(KEY_SCHEMA)},}}\.{_SUFFIX}$"
    valid_keys = pl.when(keys.str.contains(pattern)).then(keys).otherwise(pl.lit(_EMPTY_KEY))
    field_count = len(KEY_SCHEMA)
    encoded_fields = pl.select(valid_keys.str.split(_SEPARATOR).list.slice(1, field_count)).to_series()
    if encoded_fields.is_empty():
        return KEY_SCHEMA.to_frame()
    texts = _decode_texts(encoded_fields.explode())
    fields = pl.DataFrame({name: texts[index::field_count] for index, name in enumerate(KEY_SCHEMA)})
    is_intact = fields.select(pl.all_horizontal(pl.all().is_not_null())).to_series()
    fields = fields.select(pl.when(pl.lit(is_intact) & (pl.all() != "")).then(pl.all()))
    return fields.with_columns(pl.col("is_automatic") == "true").cast(KEY_SCHEMA, strict=False)


def _decode_texts(encoded: pl.Series) -> pl.Series:
    """Returns null for a value that is not Base64 of UTF-8."""
    content = encoded.str.decode("base64", strict=False)
    try:
        return content.cast(pl.String)
    except pl.exceptions.ComputeError:
        texts = [None if value is None else value.decode(errors="replace") for value in content]
        return pl.Series(
            encoded.name, [None if text and "\ufffd" in text else text for text in texts], pl.String
        )
