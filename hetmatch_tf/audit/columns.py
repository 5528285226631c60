"""How the columns of an audit are labelled and formatted."""

from enum import StrEnum, auto

import polars as pl


class ValueKind(StrEnum):
    """Selects a number format."""

    TEXT = auto()
    DATE = auto()
    COUNT = auto()
    DECIMAL = auto()
    MONEY = auto()
    PERCENT = auto()


# `apply` and other programs read these. They mean nothing to an analyst.
HIDDEN_COLUMNS = ("ad_id", "move_id", "row_key")
_MONEY_WORDS = {"bid", "cost", "cpa", "cpc", "money", "sales", "spend"}
_PERCENT_COLUMNS = {"acos", "confidence", "cost_share"}
# Review columns must not be renamed here, because `apply` finds them by their own names.
_LABELS = {
    "cpa": "cost per conversion",
    "acos": "ACoS",
    "excess_cost": "cost above target",
    "lowest_cpc": "lowest cost per click",
    "highest_cpc": "highest cost per click",
    "term_class": "kind of query",
}


def format_column_label(name: str) -> str:
    """Converts a column's name to its header.

    Args:
        name: A name such as "match_type".

    Returns:
        A header such as "match type".
    """
    return _LABELS.get(name, name.replace("_", " "))


def get_value_kind(column: pl.Series) -> ValueKind:
    """Selects the format of a column from its name, its type and its values.

    Args:
        column: A column of one of an audit's tables.

    Returns:
        Its kind. Conversions are a count unless the platform reports fractions of them.
    """
    if column.dtype.is_temporal():
        return ValueKind.DATE
    if not column.dtype.is_numeric():
        return ValueKind.TEXT
    if column.dtype.is_integer():
        return ValueKind.COUNT
    if column.name in _PERCENT_COLUMNS:
        return ValueKind.PERCENT
    words = column.name.split("_")
    if not _MONEY_WORDS.isdisjoint(words):
        return ValueKind.MONEY
    return ValueKind.COUNT if (column == column.round()).all() else ValueKind.DECIMAL
