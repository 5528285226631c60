"""Parses localized numbers, such as 1,234.50, 1.234,50, 1 234,5, $.40, 8.0E-01 and 12 EUR."""

import polars as pl

# Abbreviations that are neither a currency symbol nor an ISO code. Each may end with a period.
_CURRENCY_ABBREVIATIONS = (
    r"(?i:kr|zł|kč|s?fr|ft|lei|rs|rp|rm|tl|usd|eur|euros?|gbp)|R|S/|руб|р|грн|лв|円|元|원|đ|د\.إ|ر\.س"
)
_CURRENCY = r"(?:[A-Z]{0,3}\p{Sc}(?:US|CA|AU)?|[A-Z]{3})"
_ABBREVIATION = rf"(?:{_CURRENCY_ABBREVIATIONS})\.?"
_CURRENCY_PREFIX = rf"^([+-]?)\s*(?:[A-Z]{{3}}\s+\p{{Sc}}|{_CURRENCY}|{_ABBREVIATION})\s*"
_CURRENCY_SUFFIX = rf"\s*(?:{_CURRENCY}|{_ABBREVIATION})$"
# Such as #DIV/0!, #N/A, #NAME?, their translations, the #### of a narrow column, and LibreOffice's Err:502.
_SPREADSHEET_ERROR = r"^(?:#[¡¿]?\pL[\pL/_. ]*0?[!?]?|#+|Err:\d{3})$"
# It has no thousands separator, so either mark is a decimal mark.
_SCIENTIFIC_NUMBER = r"^[+-]?\d*[.,]?\d*[eE][+-]?\d+$"
_AMBIGUOUS_NUMBER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"


def find_ambiguous_numbers(texts: pl.Series) -> pl.Series:
    """Finds the values, such as 1,234, that are one number with a decimal point and another with a comma.

    Args:
        texts: Trimmed strings.

    Returns:
        The ambiguous values, without their currency.
    """
    # A cheap filter first, because Unicode normalization is slow.
    candidates = texts.filter(texts.str.contains(r"[.,][0-9]{3}(?:[^0-9.,]|$)"))
    if candidates.is_empty():
        return candidates
    candidates = _strip_currency(candidates)
    return candidates.filter(candidates.str.contains(_AMBIGUOUS_NUMBER))


def find_spreadsheet_errors(texts: pl.Series) -> pl.Series:
    """Finds the values, such as #DIV/0!, that a spreadsheet writes for a failed formula.

    Args:
        texts: Trimmed strings, which may be null.

    Returns:
        A Boolean series of the same length, without nulls.
    """
    return texts.str.contains(_SPREADSHEET_ERROR).fill_null(False)


def count_decimal_marks(texts: pl.Series) -> dict[str, int]:
    """Counts the values that are valid numbers under only one decimal mark.

    Args:
        texts: Trimmed strings.

    Returns:
        The number of such values for "." and for ",".
    """
    candidates = texts.filter(texts.str.contains("[.,．，]"))
    if candidates.is_empty():
        return {".": 0, ",": 0}
    stripped = _strip_currency(candidates)
    is_point = stripped.str.contains(_build_number_pattern("."))
    is_comma = stripped.str.contains(_build_number_pattern(","))
    return {".": int((is_point & ~is_comma).sum()), ",": int((is_comma & ~is_point).sum())}


def infer_decimal_mark(texts: pl.Series) -> str:
    """Finds the decimal mark under which more of the values are valid numbers.

    Args:
        texts: Trimmed strings.

    Returns:
        "." or ",", or "" for a tie.
    """
    counts = count_decimal_marks(texts)
    if counts["."] == counts[","]:
        return ""
    return max(counts, key=counts.__getitem__)


def parse_plain_numbers(texts: pl.Series, decimal_mark: str) -> pl.Series:
    """The fast path: converts the values that have no currency, thousands separator or surrounding space.

    Args:
        texts: Strings, which may be null.
        decimal_mark: ".", "," or "".

    Returns:
        A Float64 series of the same length, null for every other value.
    """
    if decimal_mark != ".":
        return texts.cast(pl.Int64, strict=False).cast(pl.Float64)
    numbers = texts.cast(pl.Float64, strict=False)
    is_finite = numbers.is_finite()
    return numbers if is_finite.all() else numbers.set(~is_finite, None)


def parse_numbers(texts: pl.Series, decimal_mark: str) -> pl.Series:
    """Converts strings to numbers.

    Args:
        texts: Trimmed strings, which may be null.
        decimal_mark: "." or ",". If it is empty, each value determines its own, and 1,234 is an integer.

    Returns:
        A Float64 series of the same length, null where a value is not a number.
    """
    plain_numbers = parse_plain_numbers(texts, decimal_mark)
    if plain_numbers.null_count() == texts.null_count():
        return plain_numbers

    distinct = texts.filter(plain_numbers.is_null()).drop_nulls().unique()
    stripped = _strip_currency(distinct)
    if decimal_mark:
        numbers = _parse_with_mark(stripped, decimal_mark)
    else:
        # Where both marks are valid, the larger number is the one with a thousands separator.
        with_point = _parse_with_mark(stripped, ".").alias("point")
        with_comma = _parse_with_mark(stripped, ",").alias("comma")
        numbers = pl.select(pl.max_horizontal(with_point, with_comma)).to_series()
    return texts.replace_strict(distinct, numbers, default=plain_numbers, return_dtype=pl.Float64)


def _build_number_pattern(decimal_mark: str) -> str:
    group_separator = r"[\s'’,]" if decimal_mark == "." else r"[\s'’.]"
    # Inner groups may have two digits, as in the Indian 1,23,456.
    integer_part = rf"\d*|[1-9]\d{{0,2}}(?:{group_separator}\d{{2,3}})*{group_separator}\d{{3}}"
    return rf"^[+-]?(?:{integer_part})(?:[{decimal_mark}]\d*)?$|{_SCIENTIFIC_NUMBER}"


def _strip_currency(texts: pl.Series) -> pl.Series:
    """Removes a currency prefix or suffix, and converts digits, spaces and the minus sign to ASCII."""
    text = pl.first().str.normalize("NFKC").str.replace("−", "-", literal=True)
    # Right-to-left locales surround a currency with invisible direction marks.
    text = text.str.replace_all(r"\p{Cf}", "").str.strip_chars()
    # The accounting format puts a negative amount in parentheses, and writes zero as a currency and a dash.
    text = text.str.replace(r"^\((.+)\)$", "-$1").str.replace(r"^\p{Sc}\s*-$|^-\s*\p{Sc}$", "0")
    text = text.str.replace(_CURRENCY_PREFIX, "$1").str.replace(_CURRENCY_SUFFIX, "")
    return texts.to_frame().select(text).to_series()


def _parse_with_mark(texts: pl.Series, decimal_mark: str) -> pl.Series:
    is_valid = texts.str.contains(_build_number_pattern(decimal_mark))
    ungrouped = texts.str.replace_all(rf"[^\deE+\-{decimal_mark}]", "")
    ungrouped = texts.zip_with(texts.str.contains(_SCIENTIFIC_NUMBER), ungrouped)
    numbers = ungrouped.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return numbers.set(~is_valid, None)
