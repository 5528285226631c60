"""Translates `--columns`, which names columns of the logs tables, to the fields of a report."""

import functools
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.read_options import ReadOptions
from hetmatch_tf.core.tables import TABLES
from hetmatch_tf.platforms.vocabulary import CURRENCY_SYMBOLS, FIELD_KINDS
from hetmatch_tf.text.normalization import normalize_column_name

_METRIC_FIELDS = {
    **{
        name: name
        for name in ("impressions", "cost", "conversions", "sales", "advertised_sales", "other_sales")
    },
    "time": "day",
    "period_start": "day",
    "period_end": "last_day",
}
_AD_COLUMNS = (
    *("campaign", "campaign_id", "ad_group", "ad_group_id", "currency", "country", "portfolio", "targeting"),
    *(
        "campaign_type",
        "bid_strategy",
        "attribution_days",
        "default_bid",
        "campaign_status",
        "ad_group_status",
    ),
)
# For each logs table, the report field that supplies each of its columns. For a rename without a table
# prefix, the first table that has the column applies.
_FIELDS_BY_TABLE = {
    "ad_clicks": {
        "keyword": "query",
        "query_text": "query",
        "count": "clicks",
        "bid_keyword": "keyword",
        "bid_match_type": "match_type",
        "bid_target": "target",
        **_METRIC_FIELDS,
    },
    "bids": {
        "keyword": "keyword",
        "keyword_text": "keyword",
        **{name: name for name in ("keyword_id", "match_type", "status", "bid", "clicks")},
        **_METRIC_FIELDS,
    },
    "negatives": {"keyword": "negative", "match_type": "match_type"},
    "ads": {
        "advertiser_id": "account",
        "advertised_products": "advertised_product",
        **{name: name for name in _AD_COLUMNS},
    },
    "keywords": {"keyword": "query", "searches": "searches"},
    "items": {column: column for column in ("item_id", "title", "description", "category", "brand")},
}
_BID_SETTING_COLUMNS = {"bid", "match_type", "status"}
# `query_text` is derived from `query`.
_MAPPABLE_FIELDS = sorted(FIELD_KINDS.keys() - {"query_text"})

_CURRENCY_SUFFIX = re.compile(
    rf"\s*\((?!CTR)(?:[A-Z]{{3}}|{'|'.join(map(re.escape, CURRENCY_SYMBOLS))})\)\s*$"
)
_MAX_NAME_LENGTH = 200
_CACHE_SIZE = 1 << 14


def normalize_header_name(name: str) -> str:
    """Normalizes the name of a report column.

    Args:
        name: The name, which may end in a currency, as in "Cost (EUR)".

    Returns:
        The result of `normalize_column_name` for the name without its currency.
    """
    return _normalize_short_name(name[:_MAX_NAME_LENGTH])


@functools.lru_cache(maxsize=_CACHE_SIZE)
def _normalize_short_name(name: str) -> str:
    return normalize_column_name(_CURRENCY_SUFFIX.sub("", unicodedata.normalize("NFKC", name)))


@dataclass(frozen=True)
class ColumnRename:
    """One entry of `--columns`.

    Attributes:
        report_column: The left side, without a table prefix.
        logs_column: The right side.
        fields: The report fields that it can mean. Only `keyword` without a prefix has several.
    """

    report_column: str
    logs_column: str
    fields: tuple[str, ...]


@dataclass(frozen=True)
class ColumnMapping:
    """The entries of `--columns`.

    Attributes:
        renames: Each entry, keyed by `normalize_column_name` of its report column.
    """

    renames: dict[str, ColumnRename]

    @classmethod
    def from_options(cls, options: ReadOptions) -> Self:
        """Parses `options.columns`.

        Args:
            options: The read options.

        Returns:
            The mapping, which is empty if the option is.

        Raises:
            InputError: An entry names a logs column that the importer does not read from reports, or
                two entries map the same report column differently.
        """
        entries = [
            ColumnRename(report_column, logs_column, _find_fields(report_column, logs_column, options))
            for table in TABLES.values()
            for report_column, logs_column in options.get_column_targets(table).items()
        ]
        for report_column, field in options.get_report_renames().items():
            if field not in _MAPPABLE_FIELDS:
                raise InputError(
                    f"--columns: import cannot map {report_column!r} to {field}. After the prefix `report.` "
                    f"it accepts {', '.join(_MAPPABLE_FIELDS)}."
                )
            entries.append(ColumnRename(report_column, field, (field,)))

        renames: dict[str, ColumnRename] = {}
        for entry in entries:
            if renames.setdefault(normalize_column_name(entry.report_column), entry).fields != entry.fields:
                raise InputError(f"--columns maps {entry.report_column!r} twice. Import reads a column once.")
        return cls(renames)

    def find_renames(self, header: Sequence[str]) -> dict[int, ColumnRename]:
        """Finds the entries that apply to a header. An entry may include or omit a currency suffix.

        Args:
            header: The report's column names.

        Returns:
            The entry for each mapped column, by column index.
        """
        if not self.renames:
            return {}
        renames = {}
        for index, name in enumerate(header):
            rename = self.renames.get(normalize_column_name(name)) or self.renames.get(
                normalize_header_name(name)
            )
            if rename:
                renames[index] = rename
        return renames

    def find_unmatched_columns(self, headers: Sequence[Sequence[str]]) -> list[str]:
        """Finds the entries that apply to no report, which are probably misspelled.

        Args:
            headers: The column names of each report.

        Returns:
            The left side of each such entry.
        """
        matched = {rename for header in headers for rename in self.find_renames(header).values()}
        return [rename.report_column for rename in self.renames.values() if rename not in matched]

    def assign_fields(self, header: Sequence[str]) -> dict[int, str]:
        """Chooses the field of each mapped column.

        `keyword` without a table prefix means the search term, unless the header's other entries describe
        a keyword report: they include a setting of a bid, and do not include `count`.

        Args:
            header: The report's column names.

        Returns:
            The field for each mapped column, by column index.
        """
        renames = self.find_renames(header)
        logs_columns = {rename.logs_column for rename in renames.values()}
        is_keyword_report = bool(logs_columns & _BID_SETTING_COLUMNS) and "count" not in logs_columns
        return {
            index: "keyword" if is_keyword_report and "keyword" in rename.fields else rename.fields[0]
            for index, rename in renames.items()
        }

    def validate_header(self, path: str, header: Sequence[str]) -> None:
        """Checks that no two columns of a header are mapped to the same field.

        Args:
            path: The file, for the error message.
            header: The report's column names.

        Raises:
            InputError: Two columns have the same field.
        """
        names_by_field: dict[str, str] = {}
        for index, field in self.assign_fields(header).items():
            if field in names_by_field:
                raise InputError(
                    f"{path}: --columns gives {names_by_field[field]!r} and {header[index]!r} the same "
                    "meaning. Remove one, or add a table prefix: ad_clicks.YOURS=keyword is the search term, "
                    "and bids.YOURS=keyword is the keyword that is bid on."
                )
            names_by_field[field] = header[index]


def _find_fields(report_column: str, logs_column: str, options: ReadOptions) -> tuple[str, ...]:
    """Returns the field that a rename means in each table that it applies to, or raises an InputError."""
    fields = []
    for table, fields_by_column in _FIELDS_BY_TABLE.items():
        applies_to_table = options.get_column_renames(TABLES[table]).get(report_column) == logs_column
        if applies_to_table and logs_column in fields_by_column:
            fields.append(fields_by_column[logs_column])
    if not fields:
        supported = "; ".join(f"{table}: {', '.join(columns)}" for table, columns in _FIELDS_BY_TABLE.items())
        raise InputError(
            f"--columns: import cannot map {report_column!r} to {logs_column}. "
            f"It accepts these tables and columns. {supported}."
        )
    return tuple(fields)
