"""Translates the fields that have a fixed set of values, such as statuses and match types."""

import polars as pl

from hetmatch_tf.platforms.vocabulary import UNSTATED, translate_value

# For each translated column, the fields that can supply it, each with its table of `[words]`. The first that
# states a value applies.
_SOURCES = {
    "match_type": [("match_type", "match_type"), ("criterion_type", "match_type")],
    "polarity": [
        *((field, "polarity") for field in ("criterion_type", "match_type", "negative_flag")),
        ("negative_flag", "negative_flag"),
    ],
    "list_flag": [("list_flag", "list_flag")],
    "entity": [("entity", "entity")],
    "status": [("status", "status"), ("serving_status", "status")],
    "campaign_status": [
        ("campaign_status", "status"),
        *((field, "inherited_campaign_status") for field in ("status", "serving_status", "status_reasons")),
    ],
    "ad_group_status": [
        ("ad_group_status", "status"),
        *((field, "inherited_ad_group_status") for field in ("status", "serving_status", "status_reasons")),
    ],
    # In a warehouse table of search terms, `status` says whether the term was added.
    "added": [("added", "added"), ("serving_status", "added")],
    "product": [("product", "product"), ("campaign_type", "product")],
    "campaign_type": [("campaign_type", "campaign_type"), ("product", "product")],
    "targeting": [("targeting", "targeting")],
    "bid_strategy": [("bid_strategy", "bid_strategy")],
}
WORD_COLUMNS = list(_SOURCES)
# The fields whose unknown value could make a wrong bid, each with its tables of `[words]`. Of the fields in
# one tuple, only the first that the report has is checked.
_CHECKED_FIELDS = {
    ("status", "serving_status"): ("status", "added"),
    ("match_type", "criterion_type"): ("match_type", "polarity"),
    ("negative_flag",): ("negative_flag", "polarity", "match_type"),
    ("list_flag",): ("list_flag",),
    ("entity",): ("entity",),
}
_UNKNOWN_PREFIX = "unknown "


def translate_words(raw_rows: pl.DataFrame) -> list[pl.Series]:
    """Converts a report's statuses, match types and record types to canonical values.

    Args:
        raw_rows: The fields that the report has, as text.

    Returns:
        Those of `WORD_COLUMNS` that have a value, and the columns that `list_unknown_columns` names.
    """
    fields = {field for sources in _SOURCES.values() for field, _ in sources if field in raw_rows}
    distinct_texts = {field: raw_rows[field].unique().drop_nulls().to_list() for field in fields}

    columns = {}
    for name, sources in _SOURCES.items():
        candidates = []
        for field, table in sources:
            translations = {text: translate_value(table, text) for text in distinct_texts.get(field, ())}
            if stated := {
                text: value for text, value in translations.items() if value not in (None, UNSTATED)
            }:
                candidates.append(pl.col(field).replace_strict(stated, default=None, return_dtype=pl.String))
        if candidates:
            columns[name] = pl.coalesce(candidates)

    for alternatives, tables in _CHECKED_FIELDS.items():
        for field in [field for field in alternatives if field in fields][:1]:
            texts = distinct_texts[field]
            if unknown := [
                text for text in texts if not any(translate_value(table, text) for table in tables)
            ]:
                columns[_UNKNOWN_PREFIX + field] = pl.when(pl.col(field).is_in(unknown)).then(field)
    return raw_rows.select(**columns).get_columns()


def list_unknown_columns(rows: pl.DataFrame) -> dict[str, str]:
    """Finds the columns in which `translate_words` kept the values that it does not know.

    Args:
        rows: A table with the result of `translate_words`.

    Returns:
        The column for each field that has an unknown value. It is null in the other rows.
    """
    return {
        name.removeprefix(_UNKNOWN_PREFIX): name for name in rows.columns if name.startswith(_UNKNOWN_PREFIX)
    }
