"""Finds the currency of a report's amounts."""

import re
import unicodedata

import polars as pl

from hetmatch_tf.platforms.sheets import Sheet
from hetmatch_tf.platforms.vocabulary import CURRENCY_SYMBOLS, PATTERNS
from hetmatch_tf.text.normalization import map_distinct_values

_MONEY_FIELDS = ("cost", "sales", "bid", "default_bid")
_HEADER_SUFFIX = re.compile(r"\(([^()]+)\)\s*$")
# The text before or after a number.
_AFFIX = r"[^\d\s.,'’()+−-]{1,4}"
_CODE = re.compile("[A-Z]{3}")
_NON_CURRENCY_CODES = ("CPC", "CPT", "NAN")


def build_currency(sheet: Sheet, raw_rows: pl.DataFrame) -> pl.Expr:
    """Finds the currency of each row.

    The first of these that states one applies: the currency column, the name of a money column, a title
    line, and the symbol beside an amount.

    Args:
        sheet: The sheet, for its header and its title lines.
        raw_rows: Its fields as text, with the amounts' symbols.

    Returns:
        An ISO code, or a symbol such as "$" that several currencies use, or null.
    """
    money_fields = [field for field in _MONEY_FIELDS if field in raw_rows]
    column_names = [sheet.header[sheet.layout.column_indices[field]] for field in money_fields]
    matches = [_HEADER_SUFFIX.search(unicodedata.normalize("NFKC", name)) for name in column_names]
    matches += [re.search(PATTERNS["stated_currency"], title_line) for title_line in sheet.title_lines]
    stated = [currency for match in matches if match and (currency := _parse_currency(match[1]))]

    candidates = []
    if "currency" in raw_rows:
        currencies = map_distinct_values(raw_rows["currency"], _parse_currency_cell)
        if not currencies.has_nulls():
            return pl.lit(currencies)
        candidates.append(pl.lit(currencies))
    if stated:
        # An ISO code is more specific than a symbol.
        return pl.coalesce(*candidates, pl.lit(max(stated, key=len)))
    for field in money_fields:
        amounts = raw_rows[field]
        has_text = amounts.cast(pl.Float64, strict=False).null_count() > amounts.null_count()
        if has_text and amounts.str.contains(r"[^\d.,\s-]").any():
            candidates.append(pl.lit(_extract_currencies(amounts)))
    return pl.coalesce(*candidates, pl.lit(None, pl.String))


def _parse_currency(text: str) -> str | None:
    is_code = _CODE.fullmatch(text) and text not in _NON_CURRENCY_CODES
    return text if is_code else CURRENCY_SYMBOLS.get(text)


def _parse_currency_cell(text: str) -> str | None:
    return _parse_currency(text.strip()) or _parse_currency(text.strip().upper())


def _extract_currencies(amounts: pl.Series) -> pl.Series:
    """Returns the currency beside each amount. If they all have the same, the empty cells have it too."""
    distinct_amounts = amounts.unique().drop_nulls()
    currencies = map_distinct_values(distinct_amounts.str.extract(_AFFIX, 0), _parse_currency)
    distinct_currencies = currencies.unique().drop_nulls()
    if len(distinct_currencies) == 1:
        return distinct_currencies.new_from_index(0, len(amounts))
    return amounts.replace_strict(distinct_amounts, currencies, default=None)
