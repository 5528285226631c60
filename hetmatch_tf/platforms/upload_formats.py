"""The upload formats and the rules of each platform, from schemas/uploads.toml."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from hetmatch_tf.core.schema_files import read_definitions


@dataclass(frozen=True)
class NegativeMatching:
    """How a platform compares a negative keyword with a query. Other punctuation separates words.

    Attributes:
        ignored_pattern: A regular expression for the text that is deleted first, or "".
        word_pattern: A regular expression for the punctuation that is part of a word, or "".
        blocks_misspellings: Whether a word also blocks its misspellings.
        blocks_close_variants: Whether plurals, accents and, in exact match, spaces are ignored.
    """

    ignored_pattern: str = ""
    word_pattern: str = ""
    blocks_misspellings: bool = False
    blocks_close_variants: bool = False


@dataclass(frozen=True)
class RecordType:
    """One kind of row in an upload file.

    Attributes:
        action: The `action` of the review rows that it writes.
        required_fields: Alternative lists of review columns that identify the target. One must have no null.
        values: The template of each column of the file. Other columns are empty.
        target_kinds: The values of `target_kind` that it writes.
        is_campaign_level: Whether it is for the rows that name no ad group.
        match_types: The platform's spelling of each match type that the record permits.
        undo: The templates that differ in the record that reverses this one, or None if there is none.
    """

    action: str
    required_fields: list[list[str]]
    values: dict[str, str]
    target_kinds: Sequence[str] = ("keyword",)
    is_campaign_level: bool = False
    match_types: dict[str, str] = field(default_factory=dict)
    undo: dict[str, str] | None = None

    def has_required_fields(self) -> pl.Expr:
        """Marks the rows whose target the platform can identify.

        Returns:
            A Boolean expression. It is true where one list of `required_fields` has no null.
        """
        return pl.any_horizontal(
            pl.all_horizontal(pl.col(columns).is_not_null()) for columns in self.required_fields
        )


@dataclass(frozen=True)
class UploadFormat:
    """The layout and limits of one platform's upload file. A limit of None is not checked.

    Attributes:
        platform: The value of `--format`, and of `platform` in the logs.
        display_name: The product that reads the file.
        file_type: "csv" or "xlsx".
        columns: The header.
        records: The kinds of rows.
        statuses: The platform's spelling of "enabled" and "paused".
        matching: How its negatives match.
        forbidden_character: A regular expression for a character that a new keyword must not contain.
        max_characters: The maximum length of a new keyword or negative.
        max_keywords: The maximum number of keywords per ad group.
        default_min_bid: The minimum bid in a currency that is unknown, or that `bid_limits` lacks.
        bid_limits: The minimum and maximum bid in each currency.
        common_values: The templates that every record has, unless its own `values` replace them.
        forbidden_patterns: Regular expressions that a new keyword must not match, by their descriptions.
        max_words: The maximum number of words in a new keyword or negative.
        max_negative_phrase_words: The maximum number of words in a negative phrase, if that is lower.
        max_negatives: The maximum number of negatives per ad group.
        negatives_count_as_keywords: Whether `max_keywords` limits the sum of keywords and negatives.
        console_id: A regular expression for an id that the platform shows, but that an upload cannot use.
        sheet_name: The name of the worksheet, for "xlsx".
        first_row: The values of a row that must follow the header, or None.
        byte_order_mark: Whether a CSV file starts with a byte order mark.
    """

    platform: str
    display_name: str
    file_type: str
    columns: list[str]
    records: list[RecordType]
    statuses: dict[str, str]
    matching: NegativeMatching
    forbidden_character: str
    max_characters: int
    max_keywords: int
    default_min_bid: float
    bid_limits: dict[str, list[float]] = field(default_factory=dict)
    common_values: dict[str, str] = field(default_factory=dict)
    forbidden_patterns: dict[str, str] = field(default_factory=dict)
    max_words: int | None = None
    max_negative_phrase_words: int | None = None
    max_negatives: int | None = None
    negatives_count_as_keywords: bool = False
    console_id: str | None = None
    sheet_name: str | None = None
    first_row: dict[str, str] | None = None
    byte_order_mark: bool = False

    def get_keyword_record(self, action: str) -> RecordType:
        """Looks up the record that applies an action to a keyword of an ad group.

        Args:
            action: "add", "negative", "bid" or "pause".

        Returns:
            The first record with that action.
        """
        return next(record for record in self.records if record.action == action)

    def build_record_index(self) -> pl.Expr:
        """Selects the record type of each review row.

        Returns:
            An index into `records`, which is null if the platform has no record for the row.
        """
        lacks_ad_group = pl.all_horizontal(pl.col("ad_group", "ad_group_id").is_null())
        indices = []
        # A campaign-level record takes precedence over the ad group's record of the same action.
        for index, record in sorted(enumerate(self.records), key=lambda item: not item[1].is_campaign_level):
            is_match = (pl.col("action") == record.action) & pl.col("target_kind").is_in(record.target_kinds)
            indices.append(
                pl.when(is_match & lacks_ad_group if record.is_campaign_level else is_match).then(index)
            )
        return pl.coalesce(indices)


def _create_format(platform: str, definition: dict[str, Any]) -> UploadFormat:
    records = [RecordType(**record) for record in definition["records"]]
    matching = NegativeMatching(**definition["matching"])
    values: dict[str, Any] = {**definition, "records": records, "matching": matching}
    return UploadFormat(platform, **values)


_DEFINITIONS = read_definitions("uploads.toml")
_CURRENCIES = _DEFINITIONS["currencies"]
UPLOAD_FORMATS = {
    platform: _create_format(platform, definition)
    for platform, definition in _DEFINITIONS["platforms"].items()
}


def build_currency_code() -> pl.Expr:
    """Finds the currency whose limits apply to each row.

    Returns:
        A string expression over `currency`, in which a known symbol is replaced by an ISO code.
    """
    currency = pl.col("currency").cast(pl.String).str.to_uppercase()
    return currency.replace({symbol.upper(): code for symbol, code in _CURRENCIES["symbols"].items()})


def has_whole_bids() -> pl.Expr:
    """Marks the rows whose currency has no decimals.

    Returns:
        A Boolean expression over `currency`, without nulls.
    """
    return build_currency_code().is_in(_CURRENCIES["whole"]).fill_null(False)
