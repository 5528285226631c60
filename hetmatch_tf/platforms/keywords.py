"""Parses the keyword notation of ad platforms: [exact], "phrase" and +broad."""

import polars as pl

from hetmatch_tf.platforms.vocabulary import PATTERNS, PLATFORMS, Role
from hetmatch_tf.text.normalization import normalize_keywords

_EXACT_NOTATION = r"^\[.*\]$"
_PHRASE_NOTATION = r'^["“„].*["”“]$'
_BROAD_MODIFIER = r"(^|\s)\+(\w)"
_TERM_ROLES = [Role.SEARCH_TERM, Role.PRODUCT_TERM]


def add_bid_keywords(rows: pl.DataFrame) -> pl.DataFrame:
    """Parses the `keyword` field of each row.

    Args:
        rows: Report rows, as in `Report.rows`.

    Returns:
        The same rows with `keyword_text`, the keyword without its brackets or quotation marks, and
        `bid_keyword`, its normal form, which is null for a target that is not a keyword. A null
        `match_type` is filled from the notation.
    """
    keyword = pl.col("keyword")
    rows = rows.with_columns(
        notation=pl.when(keyword.str.contains(_EXACT_NOTATION))
        .then(pl.lit("exact"))
        .when(keyword.str.contains(_PHRASE_NOTATION))
        .then(pl.lit("phrase"))
    )
    inner_text = keyword.str.slice(1).str.head(-1)
    rows = rows.with_columns(
        keyword_text=pl.when(pl.col("notation").is_null()).then(keyword).otherwise(inner_text),
        match_type=pl.coalesce("match_type", "notation"),
    ).drop("notation")

    # Beside a search term, a keyword without a match type is a target in a spelling that we do not know.
    has_targets = pl.col("platform").is_in(
        [key for key, platform in PLATFORMS.items() if platform.has_targets]
    )
    is_target = has_targets & (is_automatic_target() | is_product_target() | pl.col("match_type").is_null())
    role = pl.col("role")
    is_keyword = role.is_in([Role.KEYWORD, Role.NEGATIVE]) | (role.is_in(_TERM_ROLES) & ~is_target)
    texts = rows.select(pl.when(is_keyword).then("keyword_text")).to_series()
    if texts.str.contains("+", literal=True).any():
        texts = texts.str.replace_all(_BROAD_MODIFIER, "$1$2")
    keywords = normalize_keywords(texts.str.strip_chars())
    return rows.with_columns(bid_keyword=keywords.set(keywords == "", None))


def has_match_type_notation() -> pl.Expr:
    """Tests whether `keyword` is in brackets or quotation marks.

    Returns:
        A Boolean expression, which is null where `keyword` is.
    """
    return pl.col("keyword").str.contains(f"{_EXACT_NOTATION}|{_PHRASE_NOTATION}")


def is_automatic_target() -> pl.Expr:
    """Tests whether `keyword` names an automatic target, such as close-match.

    Returns:
        A Boolean expression, which is null where `keyword` is.
    """
    return pl.col("keyword").str.contains(PATTERNS["automatic_target"])


def is_product_target() -> pl.Expr:
    """Tests whether `keyword` is a targeting expression, such as asin="B0ABCD1234".

    Returns:
        A Boolean expression, which is null where `keyword` is.
    """
    return pl.col("keyword").str.contains(PATTERNS["target_expression"])
