"""Gives the records of a bulk download their roles, and resolves the ids that link them."""

import polars as pl

from hetmatch_tf.platforms.result import SkipReason
from hetmatch_tf.platforms.vocabulary import Role

_ENTITY = pl.col("entity")
# The role of each key of `[words.entity]` that has one.
_ROLES = {
    "campaign": Role.CAMPAIGN,
    "ad group": Role.AD_GROUP,
    "keyword": Role.KEYWORD,
    "negative": Role.NEGATIVE,
    "campaign negative": Role.NEGATIVE,
    "account negative": Role.NEGATIVE,
    "list member": Role.NEGATIVE,
    "list link": Role.LIST_LINK,
    "product": Role.PRODUCT_TARGET,
    "negative product": Role.NEGATIVE_PRODUCT,
    "product ad": Role.PRODUCT_AD,
    "portfolio": Role.PORTFOLIO,
}
# For each field, the record types whose own id supplies it, and those whose parent's id does.
_ID_SOURCES = {
    "campaign_id": (["campaign"], ["ad group", "campaign negative", "list link"]),
    "ad_group_id": (["ad group"], ["keyword", "negative"]),
    "keyword_id": (["keyword", "negative", "campaign negative"], []),
    "list_id": (["list", "list link"], ["list member"]),
}


def build_record_role() -> pl.Expr:
    """Returns the role that a row's record type implies.

    Returns:
        A `Role`, or `SkipReason.OTHER_RECORD`. A record of an unknown type is a keyword if it has one, so
        that it is reported as damaged instead of being skipped.
    """
    role = _ENTITY.replace_strict(_ROLES, default=SkipReason.OTHER_RECORD.value, return_dtype=pl.String)
    return (
        pl.when(_ENTITY.is_null() & pl.col("keyword").is_not_null())
        .then(pl.lit(Role.KEYWORD))
        .otherwise(role)
    )


def resolve_record_ids(rows: pl.DataFrame) -> pl.DataFrame:
    """Interprets Microsoft's Id and Parent Id, whose meaning depends on the record type.

    Args:
        rows: The records of one bulk download, as `convert_fields` returns them.

    Returns:
        The same rows with their ids, the names of their parents, and the name or else the id of their
        shared list.
    """
    if not rows["record_id"].count() and not rows["parent_id"].count():
        return rows
    rows = rows.with_columns(list_id=pl.lit(None, pl.String))
    rows = rows.with_columns(
        pl.coalesce(
            field,
            pl.when(_ENTITY.is_in(own_types)).then("record_id"),
            pl.when(_ENTITY.is_in(child_types)).then("parent_id"),
        )
        for field, (own_types, child_types) in _ID_SOURCES.items()
    )
    for record_type, key, field in (
        ("ad group", "ad_group_id", "campaign_id"),
        ("ad group", "ad_group_id", "ad_group"),
        ("ad group", "ad_group_id", "campaign"),
        ("campaign", "campaign_id", "campaign"),
    ):
        rows = rows.with_columns(pl.coalesce(field, _look_up_field(rows, record_type, key, field)))
    list_name = _look_up_field(rows, "list", "list_id", "record_name")
    return rows.with_columns(shared_list=pl.coalesce(list_name, "list_id"))


def _look_up_field(rows: pl.DataFrame, record_type: str, key: str, field: str) -> pl.Expr:
    """Returns `field` of the record of `record_type` that has the row's `key`."""
    records = rows.filter(entity=record_type).drop_nulls(key).unique(key, keep="first")
    return pl.col(key).replace_strict(records[key], records[field], default=None, return_dtype=pl.String)
