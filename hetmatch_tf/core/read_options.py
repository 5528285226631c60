"""The options for reading logs and reports. Each field is a command-line flag."""

import codecs
from dataclasses import dataclass, fields
from datetime import UTC, date, datetime, time
from typing import NamedTuple

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.feature_specs import FeatureSpec, parse_feature_specs
from hetmatch_tf.core.python_values import convert_fields
from hetmatch_tf.core.tables import TABLES, Table
from hetmatch_tf.core.validation import define_setting, validate_setting

# Besides a column of a table, an entry of `--columns` may have one of these on its right side.
IGNORED_COLUMN = "ignore"
CLICK_FLAG_COLUMN = "clicked"

_DATE_ORDERS = ("dmy", "mdy", "ymd")
_DECIMAL_MARKS = {"point": ".", "comma": ",", ".": ".", ",": ",", "": ""}
_ISO_DATE_LENGTH = len("2026-01-31")
_EVERY_TABLE = ""
_REPORT_PREFIX = "report"
# The options that format 1 includes in every fingerprint of logs, in this order.
_FORMAT_1_OPTIONS = ("columns", "date_order", "decimal", "encoding", "since", "until", "max_damaged_share")


class _ColumnRename(NamedTuple):
    table_name: str
    source_name: str
    schema_name: str


@dataclass(frozen=True)
class ReadOptions:
    """How to read input files. The help text of each field documents it.

    Raises:
        InputError: An option is invalid.
    """

    columns: str = define_setting(
        "", "Maps your column names to ours, as YOURS=OURS: 'ad_clicks.query=keyword,sku=item_id'."
    )
    date_order: str = define_setting("", "How to read 03/04/2026: dmy, mdy or ymd. Inferred if empty.")
    decimal: str = define_setting("", "The decimal mark of numbers: point or comma. Inferred if empty.")
    encoding: str = define_setting(
        "", "The encoding of text files, such as cp1251. If empty: UTF-8, UTF-16 or cp1252."
    )
    since: str = define_setting("", "Omit traffic and auctions before this ISO date or time, in UTC.")
    until: str = define_setting("", "Omit all rows after this ISO date or time, in UTC.")
    max_damaged_share: float = define_setting(
        0.05, "Stop if a larger fraction of a file's rows cannot be read.", maximum=1
    )
    features: str = define_setting(
        "", "Your columns to rank by, as TABLE.COLUMN[:KIND]: 'ads.price,keywords.intent:categorical'."
    )

    def __post_init__(self) -> None:
        convert_fields(self)
        for definition in fields(self):
            validate_setting(definition, getattr(self, definition.name))
        if self.date_order and self.date_order not in _DATE_ORDERS:
            raise InputError(f"--date_order must be dmy, mdy or ymd, not {self.date_order!r}.")
        if self.decimal not in _DECIMAL_MARKS:
            raise InputError(f"--decimal must be point or comma, not {self.decimal!r}.")
        _validate_encoding(self.encoding or "utf-8")
        first_time, last_time = self.window
        if first_time > last_time:
            raise InputError(f"--since={self.since} is after --until={self.until}.")
        _parse_column_renames(self.columns)
        parse_feature_specs(self.features)

    @property
    def feature_specs(self) -> list[FeatureSpec]:
        """The entries of `features`."""
        return parse_feature_specs(self.features)

    @property
    def decimal_mark(self) -> str:
        """The character that `decimal` names; empty if it is to be inferred."""
        return _DECIMAL_MARKS[self.decimal]

    @property
    def window(self) -> tuple[datetime, datetime]:
        """The first and the last time to keep, in UTC. A date includes its whole day."""
        first_time = _parse_time("since", self.since, time.min) if self.since else datetime.min
        last_time = _parse_time("until", self.until, time.max) if self.until else datetime.max
        return first_time, last_time

    def format_fingerprint_text(self) -> str:
        """Serializes the options for the fingerprint of logs, which stored models record.

        Returns:
            The text of format 1. An option that is newer is included only if it differs from its default.
        """
        changed_names = [field.name for field in fields(self) if getattr(self, field.name) != field.default]
        names = dict.fromkeys([*_FORMAT_1_OPTIONS, *changed_names])
        entries = [f"{name}={getattr(self, name)!r}" for name in names]
        return f"ReadOptions({', '.join(entries)})"

    def get_column_renames(self, table: Table) -> dict[str, str]:
        """Lists the entries of `columns` that apply to a table.

        Args:
            table: The table's definition.

        Returns:
            Our column name by the user's. An entry that names the table overrides a general one.
        """
        return {
            name: target for name, target in self.get_column_targets(table).items() if target in table.columns
        }

    def get_column_targets(self, table: Table) -> dict[str, str]:
        """Extends `get_column_renames` by the entries for `IGNORED_COLUMN` and `CLICK_FLAG_COLUMN`.

        Args:
            table: The table's definition.

        Returns:
            The right side of each entry, by the user's column name.
        """
        targets = {}
        for table_name in (_EVERY_TABLE, table.name):
            for rename in _parse_column_renames(self.columns):
                if rename.table_name == table_name and rename.schema_name in _list_targets(table):
                    targets[rename.source_name] = rename.schema_name
        return targets

    def get_report_renames(self) -> dict[str, str]:
        """Lists the entries of `columns` that have the prefix `report.`, which only `import` reads.

        Returns:
            The report field by the user's column name.
        """
        renames = _parse_column_renames(self.columns)
        return {
            entry.source_name: entry.schema_name for entry in renames if entry.table_name == _REPORT_PREFIX
        }


def _list_targets(table: Table) -> list[str]:
    return [*table.columns, IGNORED_COLUMN, *([CLICK_FLAG_COLUMN] if "count" in table.columns else [])]


def _validate_encoding(encoding: str) -> None:
    # A round trip, because `codecs.lookup` also accepts codecs that are not text encodings.
    try:
        codecs.encode("", encoding).decode(encoding)
    except (LookupError, TypeError, AttributeError):
        raise InputError(f"--encoding={encoding} is not an encoding. Try cp1252.") from None


def _parse_column_renames(columns: str) -> list[_ColumnRename]:
    return [_parse_column_rename(entry.strip()) for entry in columns.split(",") if entry.strip()]


def _parse_column_rename(entry: str) -> _ColumnRename:
    source, _, schema_name = (part.strip() for part in entry.rpartition("="))
    table_name, _, source_name = source.partition(".")
    # `import` validates the field names of reports, and no logs table has this name.
    if table_name == _REPORT_PREFIX and source_name and schema_name:
        return _ColumnRename(table_name, source_name, schema_name)
    if table_name not in TABLES or not source_name:
        table_name = _EVERY_TABLE
        source_name = source

    tables = [TABLES[table_name]] if table_name else TABLES.values()
    schema_names = {column for table in tables for column in _list_targets(table)}
    if not source_name or schema_name not in schema_names:
        raise InputError(
            f"--columns: cannot use {entry!r}. Write YOURS=OURS or TABLE.YOURS=OURS, "
            f"where OURS is one of {', '.join(sorted(schema_names))}."
        )
    return _ColumnRename(table_name, source_name, schema_name)


def _parse_time(flag: str, text: str, default_time: time) -> datetime:
    """Parses an ISO time to naive UTC. A date alone gets `default_time`."""
    try:
        if len(text) <= _ISO_DATE_LENGTH:
            return datetime.combine(date.fromisoformat(text), default_time)
        parsed = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"--{flag}={text} is not like 2026-01-31 or 2026-01-31T18:00.") from None
    return parsed.astimezone(UTC).replace(tzinfo=None) if parsed.tzinfo else parsed
