"""What each platform calls its columns and values: schemas/platforms.toml, and the files merged into it."""

import enum
import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import polars as pl

from hetmatch_tf.core.schema_files import read_merged_definitions
from hetmatch_tf.core.tables import NUMBER_KINDS
from hetmatch_tf.text.normalization import normalize_column_name

# The canonical value of the spellings that are known, but say nothing about their field.
UNSTATED = "unstated"
ADS_FAMILY = "ads"
_MAX_VALUE_LENGTH = 200
_CACHE_SIZE = 1 << 14


class ReportKind(enum.StrEnum):
    """A kind of report. The values are the names of `[[kinds]]` in the schema file."""

    SEARCH_TERMS = "search terms"
    BULK_DOWNLOAD = "bulk download"
    NEGATIVE_KEYWORDS = "negative keywords"
    KEYWORDS = "keywords"
    KEYWORD_METRICS = "keyword metrics"
    PRODUCT_FEED = "product feed"
    ADVERTISED_PRODUCTS = "advertised products"
    PORTFOLIOS = "portfolios"
    SHARED_LISTS = "shared lists"
    KEYWORD_IDEAS = "keyword ideas"
    ORGANIC_QUERIES = "organic queries"


class Role:
    """The values of the `role` column, which says what a report row describes.

    They are plain strings, because they are compared with a Polars string column.

    Attributes:
        SEARCH_TERM: A `query`, with the `keyword` and `match_type` that bought its clicks, if stated.
        PRODUCT_TERM: A search term that is an ASIN.
        KEYWORD: A `keyword` that is bid on.
        NEGATIVE: A negative `keyword`. With `shared_list`, it is a member of that list.
        PRODUCT_TARGET: A product or category target, whose expression is in `keyword`.
        AUTOMATIC_TARGET: A target such as close-match, which is in `keyword`.
        NEGATIVE_PRODUCT: A negative product target, whose expression is in `keyword`.
        PRODUCT_AD: An `advertised_product` of an ad group.
        PORTFOLIO: A `portfolio` and its `portfolio_id`.
        LIST_LINK: Attaches `shared_list` to a campaign.
        KEYWORD_IDEA: A `query` with its number of `searches`.
        ORGANIC_QUERY: A `query` with its unpaid `clicks` and `impressions`.
        ITEM: A product of a catalogue.
        CAMPAIGN: The settings and subtotals of a campaign.
        AD_GROUP: The settings and subtotals of an ad group.
    """

    SEARCH_TERM = "search term"
    PRODUCT_TERM = "product term"
    KEYWORD = "keyword"
    NEGATIVE = "negative"
    PRODUCT_TARGET = "product"
    AUTOMATIC_TARGET = "automatic target"
    NEGATIVE_PRODUCT = "negative product"
    PRODUCT_AD = "product ad"
    PORTFOLIO = "portfolio"
    LIST_LINK = "list link"
    KEYWORD_IDEA = "keyword idea"
    ORGANIC_QUERY = "organic query"
    ITEM = "item"
    CAMPAIGN = "campaign"
    AD_GROUP = "ad group"


# The roles whose metrics add up to a report's total. Campaign and ad group rows are subtotals.
DETAIL_ROLES = [Role.SEARCH_TERM, Role.PRODUCT_TERM, Role.KEYWORD, Role.PRODUCT_TARGET, Role.AUTOMATIC_TARGET]
METRIC_FIELDS = ["impressions", "clicks", "cost", "conversions"]


@dataclass(frozen=True)
class Platform:
    """One source of reports. A field is the importer's name for a report column, such as `query` or `clicks`.

    Attributes:
        name: The display name, such as "Google Ads".
        fields: For each field, the column names that it may have, in order of precedence.
        family: "ads", "organic" or "catalogue". The platforms of a family have the same kinds of report.
        markers: The column names that no other platform uses.
        default_match_type: The match type of a keyword that has neither punctuation nor a stated one.
        product_query_pattern: A regular expression for search terms that are product ids, or "".
        has_targets: Whether the keyword column also holds automatic and product targets.
        has_variant_rows: Whether a product has several rows.
    """

    name: str
    fields: dict[str, list[str]]
    family: str = ADS_FAMILY
    markers: list[str] = field(default_factory=list)
    default_match_type: str | None = None
    product_query_pattern: str = ""
    has_targets: bool = False
    has_variant_rows: bool = False


@dataclass(frozen=True)
class KindRule:
    """One way to recognize a kind of report.

    Attributes:
        name: A value of `ReportKind`.
        fields: The fields that the header must have.
        family: The family of the platforms that the rule applies to.
        without: The fields that the header must not have.
        ignored: The fields that are not read in this kind of report.
        renames: The field that each of these fields is read as.
    """

    name: str
    fields: list[str]
    family: str = ADS_FAMILY
    without: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    renames: dict[str, str] = field(default_factory=dict)


def _expand_terms(pattern: str, terms: dict[str, list[str]]) -> str:
    return re.sub(r"<(\w+)>", lambda match: "|".join(terms[match[1]]), pattern)


_DEFINITIONS = read_merged_definitions("platforms.toml", "platforms/*.toml", "languages/*.toml")
PLATFORMS = {key: Platform(**definition) for key, definition in _DEFINITIONS["platforms"].items()}
KIND_RULES = [KindRule(**definition) for definition in _DEFINITIONS["kinds"]]
# The kind of each field, as in schemas/tables.toml. `Report.rows` has only `ROW_FIELD_KINDS`.
ROW_FIELD_KINDS: dict[str, str] = _DEFINITIONS["fields"]
FIELD_KINDS: dict[str, str] = ROW_FIELD_KINDS | _DEFINITIONS["auxiliary_fields"]
NUMBER_FIELDS = frozenset(name for name, kind in FIELD_KINDS.items() if kind in NUMBER_KINDS)
SHARED_FIELDS: list[str] = _DEFINITIONS["shared_fields"]
FALLBACK_FIELDS: dict[str, list[str]] = _DEFINITIONS["fallbacks"]
POSSIBLE_QUERY_COLUMNS: list[str] = _DEFINITIONS["possible_query_columns"]
ADWORDS_API_COLUMNS: list[str] = _DEFINITIONS["adwords_api_columns"]
RANGE_MULTIPLIERS: dict[str, int] = _DEFINITIONS["range_multipliers"]
PATTERNS: dict[str, str] = {
    name: _expand_terms(pattern, _DEFINITIONS["terms"]) for name, pattern in _DEFINITIONS["patterns"].items()
}
MONTH_PREFIXES: dict[str, list[str]] = _DEFINITIONS["months"]
CURRENCY_SYMBOLS: dict[str, str] = _DEFINITIONS["currency_symbols"]
VALUE_SPELLINGS: dict[str, dict[str, list[str]]] = _DEFINITIONS["words"]


def find_spelling(spellings: Iterable[str], key: str) -> int | None:
    """Looks up a column name or a value in a list of the schema file.

    Args:
        spellings: The list. In a spelling, `*` stands for any text.
        key: The result of `normalize_column_name` for the name or the value.

    Returns:
        The index of the first spelling that matches, or None.
    """
    for index, spelling in enumerate(spellings):
        pattern = _compile_spelling(spelling)
        if pattern == key if isinstance(pattern, str) else pattern.fullmatch(key):
            return index
    return None


@functools.cache
def _compile_spelling(spelling: str) -> re.Pattern[str] | str:
    """Returns the normalized text, or a pattern if it has a wildcard. Compiling every spelling is slow."""
    parts = [normalize_column_name(part) for part in spelling.split("*")]
    return re.compile(".*".join(parts)) if len(parts) > 1 else parts[0]


@functools.lru_cache(maxsize=_CACHE_SIZE)
def translate_value(table: str, text: str) -> str | None:
    """Converts a platform's value to a canonical one, such as "Pausiert" to "paused".

    Args:
        table: A key of `VALUE_SPELLINGS`.
        text: The value.

    Returns:
        The canonical value, which may be `UNSTATED`, or None if `text` is unknown.
    """
    key = normalize_column_name(text[:_MAX_VALUE_LENGTH])
    if not key:
        return UNSTATED
    for canonical_value, spellings in VALUE_SPELLINGS[table].items():
        if find_spelling(spellings, key) is not None:
            return canonical_value
    return None


def translate_values(table: str, texts: pl.Series) -> pl.Series:
    """Applies `translate_value` to a column.

    Args:
        table: A key of `VALUE_SPELLINGS`.
        texts: The values.

    Returns:
        A string series of the same length, null where a value is unknown or `UNSTATED`.
    """
    translations = {text: translate_value(table, text) for text in texts.unique().drop_nulls()}
    stated = {text: value for text, value in translations.items() if value not in (None, UNSTATED)}
    return texts.replace_strict(stated, default=None, return_dtype=pl.String)
