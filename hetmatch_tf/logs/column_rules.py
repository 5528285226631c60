"""Applies schemas/log_columns.toml: the columns outside a table's definition that change what a row means."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.read_options import CLICK_FLAG_COLUMN, IGNORED_COLUMN, ReadOptions
from hetmatch_tf.core.schema_files import read_definitions
from hetmatch_tf.core.tables import Table
from hetmatch_tf.logs.batch import LINE_COLUMN
from hetmatch_tf.logs.conversion import convert_to_text
from hetmatch_tf.logs.header import match_columns
from hetmatch_tf.logs.numbers import parse_numbers
from hetmatch_tf.text.normalization import normalize_column_name

_DEFINITIONS = read_definitions("log_columns.toml")
_COUNT_NAMES = frozenset(map(normalize_column_name, _DEFINITIONS["count_names"]))
_MICROS_NAMES = {
    column: [normalize_column_name(name) for name in names]
    for column, names in _DEFINITIONS["micros_names"].items()
}
_MICROS_SUFFIXES = ("micros", "micro")
_MICROS_PER_UNIT = 1e6
_MAX_EXCERPT_LENGTH = 40
_MAPPED_CLICK_FLAG = {"click": "{true}|(ad|item|product)?({click})", "no_click": "(?s:.*)"}
# In `bids`, this value of a column that is read would turn a negative keyword into a bid.
_NEGATIVE_BID = {
    "stop": ".*negative.*",
    "meaning": "marks a negative keyword",
    "advice": "Move such rows to the negatives table",
}

# Returns the first raw values of the file's column of a given name.
SampleReader = Callable[[str], pl.Series]


@dataclass(frozen=True)
class ValueRule:
    """What the values of one column of a file mean. schemas/log_columns.toml describes the patterns.

    Attributes:
        file_column: The name of the column in the file.
        raw_column: Its name in the raw rows.
        click_pattern: Matches the values that mark a click. If it is empty, the rule changes no count.
        no_click_pattern: Matches the values that mark a row without a click.
        stop_pattern: Matches the values that stop the command.
        message: The error message, after the value.
    """

    file_column: str
    raw_column: str
    click_pattern: str
    no_click_pattern: str
    stop_pattern: str
    message: str


@dataclass(frozen=True)
class ColumnRules:
    """How the values of a file differ from the table's definition.

    Attributes:
        value_rules: The rules that apply to the file's columns.
        micros_columns: The table's columns that the file has in millionths of the currency unit.
        has_count_alias: Whether `count` comes from a column such as `clicks`, in which an empty value is 0.
    """

    value_rules: tuple[ValueRule, ...] = ()
    micros_columns: tuple[str, ...] = ()
    has_count_alias: bool = False

    @property
    def has_click_flag(self) -> bool:
        """Whether a column says which rows are clicks."""
        return any(rule.click_pattern for rule in self.value_rules)

    @property
    def raw_columns(self) -> dict[str, str]:
        """The columns that `apply_value_rules` needs, as an argument of `FilePart.read_rows`."""
        return {rule.raw_column: rule.file_column for rule in self.value_rules}

    def apply_value_rules(self, path: str, raw_rows: pl.DataFrame) -> pl.DataFrame:
        """Sets `count` to 0 in the rows that are not clicks.

        Args:
            path: The file, for error messages.
            raw_rows: Unconverted rows with `raw_columns` and `LINE_COLUMN`.

        Returns:
            The rows, still unconverted.

        Raises:
            InputError: A value changes what its row means, and cannot be read with certainty.
        """
        for rule in self.value_rules:
            is_click = _evaluate_rule(path, rule, raw_rows[rule.raw_column], raw_rows[LINE_COLUMN])
            if is_click is None:
                continue
            if "count" in raw_rows.columns:
                counts = raw_rows["count"]
                is_numeric = counts.dtype.is_numeric()
                click_count = pl.lit(counts if is_numeric else convert_to_text(counts))
                count = pl.when(is_click).then(click_count).otherwise(pl.lit(0 if is_numeric else "0"))
            else:
                count = pl.lit(is_click.cast(pl.Float64))
            raw_rows = raw_rows.with_columns(count=count)
        return raw_rows

    def adjust_defaults(self, table: Table) -> Table:
        """Applies `has_count_alias`.

        Args:
            table: The table's definition.

        Returns:
            The definition with which to convert the file's rows.
        """
        return replace(table, defaults=table.defaults | {"count": 0.0}) if self.has_count_alias else table

    def convert_micros(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Converts `micros_columns` to currency units.

        Args:
            rows: Converted rows.

        Returns:
            The rows.
        """
        if not self.micros_columns:
            return rows
        # Polars multiplies by the reciprocal of a scalar, which is inexact.
        return rows.with_columns(
            pl.Series(name, rows[name].to_numpy() / _MICROS_PER_UNIT, nan_to_null=True)
            for name in self.micros_columns
        )


@dataclass(frozen=True)
class HeaderMatch:
    """The result of `match_header`.

    Attributes:
        columns: For each column of the table that the file has, its name in the file.
        rules: How to interpret the values.
        unread_columns: The names whose values are not read, other than those that `--columns` ignores.
    """

    columns: dict[str, str]
    rules: ColumnRules
    unread_columns: tuple[str, ...]


def match_header(
    path: str, header: Sequence[str], table: Table, options: ReadOptions, read_sample: SampleReader
) -> HeaderMatch:
    """Decides how each column of a logs file is read.

    Args:
        path: The file, for error messages.
        header: The file's column names.
        table: The table's definition.
        options: The read options.
        read_sample: Reads the first values of a column whose name alone does not decide its meaning.

    Returns:
        The columns, their rules, and the columns that are not read.

    Raises:
        InputError: A required column is missing, or two names mean the same column.
    """
    targets = {
        normalize_column_name(name): target for name, target in options.get_column_targets(table).items()
    }
    flag_names = [name for name in header if targets.get(normalize_column_name(name)) == CLICK_FLAG_COLUMN]
    names = [
        name
        for name in header
        if targets.get(normalize_column_name(name)) not in (IGNORED_COLUMN, CLICK_FLAG_COLUMN)
    ]
    columns = match_columns(path, names, table, options)
    other_names = [name for name in names if name not in columns.values()]

    count_alias = _find_count_alias(path, other_names, columns, table, targets, read_sample)
    if count_alias:
        columns["count"] = count_alias
    columns |= _find_micros_aliases(other_names, columns, table)
    other_names = [name for name in other_names if name not in columns.values()]
    micros_columns = [
        column
        for column, name in columns.items()
        if table.columns[column] == "amount" and _is_micros_name(normalize_column_name(name))
    ]

    rules = [_create_rule(_MAPPED_CLICK_FLAG, table, name) for name in flag_names]
    for name in other_names:
        definition = _find_rule_definition(name, table, columns)
        if definition and _is_rule_applicable(definition, name, read_sample):
            rules.append(_create_rule(definition, table, name))
    if table.name == "bids":
        rules += [
            replace(_create_rule(_NEGATIVE_BID, table, columns[column]), raw_column=column)
            for column in ("match_type", "status")
            if column in columns
        ]
    for rule in rules:
        if header.count(rule.file_column) > 1:
            raise InputError(f"{path}: has two columns named {rule.file_column!r}. Rename or remove one.")

    flag_names = [rule.file_column for rule in rules if rule.click_pattern]
    unread_columns = tuple(name for name in other_names if name not in flag_names)
    column_rules = ColumnRules(tuple(rules), tuple(micros_columns), bool(count_alias))
    return HeaderMatch(columns, column_rules, unread_columns)


def _find_count_alias(
    path: str,
    other_names: list[str],
    columns: dict[str, str],
    table: Table,
    targets: dict[str, str],
    read_sample: SampleReader,
) -> str:
    """Returns the name, such as "clicks", that is to be read as `count`, or ""."""
    if "count" not in table.columns or targets.get(normalize_column_name(columns.get("count", ""))):
        return ""
    aliases = [name for name in other_names if normalize_column_name(name) in _COUNT_NAMES]
    aliases = [name for name in aliases if _can_be_click_count(name, columns.get("count"), read_sample)]
    candidates = [*aliases, columns["count"]] if "count" in columns else aliases
    if len(candidates) > 1:
        option = f"{table.name}.{candidates[0]}"
        raise InputError(
            f"{path}: both {candidates[0]!r} and {candidates[1]!r} could be the number of clicks. "
            f"Pass --columns={option}=count or --columns={option}={IGNORED_COLUMN}."
        )
    return aliases[0] if aliases else ""


def _can_be_click_count(name: str, count_name: str | None, read_sample: SampleReader) -> bool:
    """Tests that a column has numbers. Beside `count`, which may count impressions, one must be smaller."""
    texts = _convert_to_rule_text(read_sample(name))
    numbers = parse_numbers(texts, decimal_mark="")
    if count_name is None:
        return bool(numbers.count()) or not texts.str.contains(r"\w").any()
    counts = parse_numbers(_convert_to_rule_text(read_sample(count_name)), decimal_mark="")
    return len(numbers) != len(counts) or (numbers < counts).any()


def _find_micros_aliases(other_names: list[str], columns: dict[str, str], table: Table) -> dict[str, str]:
    """Returns the name of each absent column of the table that the file has in micros."""
    names_by_key = {normalize_column_name(name): name for name in other_names}
    aliases = {}
    for column, keys in _MICROS_NAMES.items():
        matches = [names_by_key[key] for key in keys if key in names_by_key]
        if matches and column in table.columns and column not in columns:
            aliases[column] = matches[0]
    return aliases


def _is_micros_name(key: str) -> bool:
    return key.endswith(_MICROS_SUFFIXES) or any(key in keys for keys in _MICROS_NAMES.values())


def _find_rule_definition(name: str, table: Table, columns: dict[str, str]) -> dict[str, Any] | None:
    for definition in _DEFINITIONS["rules"]:
        if (
            table.name in definition["tables"]
            and definition.get("unless_present") not in columns
            and re.fullmatch(definition["names"], normalize_column_name(name))
        ):
            return dict(definition)
    return None


def _is_rule_applicable(definition: dict[str, Any], name: str, read_sample: SampleReader) -> bool:
    """Applies `if_value` and `unless_value` to the first values of the column `name`."""
    required_pattern = _expand_pattern(definition, "if_value")
    excluded_pattern = _expand_pattern(definition, "unless_value")
    if not required_pattern and not excluded_pattern:
        return True
    keys = _normalize_values(_convert_to_rule_text(read_sample(name)).unique())
    if required_pattern:
        return keys.is_empty() or keys.str.contains(required_pattern).any()
    return not keys.str.contains(excluded_pattern).any()


def _expand_pattern(definition: dict[str, Any], key: str) -> str:
    return f"^(?:{definition[key].format(**_DEFINITIONS['patterns'])})$" if key in definition else ""


def _convert_to_rule_text(values: pl.Series) -> pl.Series:
    try:
        return convert_to_text(values).fill_null("")
    except pl.exceptions.PolarsError:
        return pl.repeat(f"<{values.dtype}>", len(values), eager=True)


def _normalize_values(texts: pl.Series) -> pl.Series:
    return texts.str.to_lowercase().str.replace_all(r"[\s_]|\b-\b", "")


def _create_rule(definition: dict[str, Any], table: Table, file_column: str) -> ValueRule:
    click_pattern, no_click_pattern, stop_pattern = (
        _expand_pattern(definition, key) for key in ("click", "no_click", "stop")
    )
    option = f"{table.name}.{normalize_column_name(file_column) if ' ' in file_column else file_column}"
    message = (
        f"{definition.get('meaning', '')}. {definition.get('advice', '').format(option=option)}, "
        f"or pass --columns={option}={IGNORED_COLUMN} to read the rows without this column."
    )
    # The prefix distinguishes it from the table's columns and from `LINE_COLUMN`.
    return ValueRule(
        file_column, f"#rule:{file_column}", click_pattern, no_click_pattern, stop_pattern, message
    )


def _evaluate_rule(path: str, rule: ValueRule, values: pl.Series, lines: pl.Series) -> pl.Series | None:
    """Returns whether each row is a click, or None if the rule only stops. Raises for an uncertain value."""
    texts = _convert_to_rule_text(values)
    distinct_texts = texts.unique()
    keys = _normalize_values(distinct_texts)
    if rule.click_pattern:
        is_uncertain = ~keys.str.contains(f"{rule.click_pattern}|{rule.no_click_pattern}")
    else:
        is_uncertain = keys.str.contains(rule.stop_pattern)
    if is_uncertain.any():
        index = texts.is_in(distinct_texts.filter(is_uncertain).implode()).arg_true()[0]
        raise InputError(
            f"{path}:{lines[index]}: the value {texts[index][:_MAX_EXCERPT_LENGTH]!r} of the column "
            f"{rule.file_column!r} {rule.message}"
        )
    if not rule.click_pattern:
        return None
    return texts.is_in(distinct_texts.filter(keys.str.contains(rule.click_pattern)).implode())
