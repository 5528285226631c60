"""Formats the numbers and names in a reason."""

import polars as pl

_AMOUNT_DECIMALS = 2
_MAX_DECIMAL_PRECISION = 38


def format_amount(value: pl.Expr) -> pl.Expr:
    """Formats a number with exactly two decimals.

    Args:
        value: A numeric expression.

    Returns:
        A string expression, such as "3.50". It is null where `value` is.
    """
    decimal_type = pl.Decimal(_MAX_DECIMAL_PRECISION, _AMOUNT_DECIMALS)
    return value.round(_AMOUNT_DECIMALS).cast(decimal_type, strict=False).cast(pl.String)


def format_count(column: str, singular_noun: str) -> pl.Expr:
    """Formats a column with its unit.

    Args:
        column: The name of a numeric column.
        singular_noun: The unit, whose plural ends in "s".

    Returns:
        A string expression, such as "1 click" or "2.5 orders".
    """
    number = format_amount(pl.col(column)).str.replace(r"\.?0+$", "")
    noun = pl.when(number == "1").then(pl.lit(singular_noun)).otherwise(pl.lit(f"{singular_noun}s"))
    return number + " " + noun


def format_evidence() -> pl.Expr:
    """Describes a row's conversions, clicks and cost.

    Returns:
        A string expression, such as "2 conversions from 40 clicks costing 12.00". It omits an unknown value.
    """
    conversions = (format_count("conversions", "conversion") + " from ").fill_null("")
    cost = (" costing " + format_amount(pl.col("cost"))).fill_null("")
    return (conversions + format_count("clicks", "click")).fill_null(
        format_count("conversions", "conversion")
    ) + cost


def format_ad_name() -> pl.Expr:
    """Names an ad as its platform shows it.

    Returns:
        A string expression over campaign, ad_group and ad_id, such as "Kitchen > Kettles".
    """
    names = pl.concat_str("campaign", "ad_group", separator=" > ", ignore_nulls=True)
    return pl.coalesce(names.replace("", None), "ad_id")
