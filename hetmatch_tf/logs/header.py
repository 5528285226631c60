"""Matches the column names of a file to the columns of a table."""

from collections.abc import Sequence

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.read_options import ReadOptions
from hetmatch_tf.core.tables import Table
from hetmatch_tf.text.normalization import normalize_column_name

_MAX_LISTED_NAMES = 30
_MAX_LISTED_NAME_LENGTH = 40


def build_column_lookup(table: Table, options: ReadOptions) -> dict[str, str]:
    """Lists the names that a file may use for a table's columns.

    Args:
        table: The table's definition.
        options: The read options, whose `columns` adds names.

    Returns:
        The table's column for each name, keyed by `normalize_column_name`.
    """
    lookup = {normalize_column_name(column): column for column in table.columns}
    for file_column, column in options.get_column_renames(table).items():
        lookup[normalize_column_name(file_column)] = column
    return lookup


def match_columns(path: str, header: Sequence[str], table: Table, options: ReadOptions) -> dict[str, str]:
    """Finds a table's columns in a file's header.

    Args:
        path: The file, for error messages.
        header: The file's column names.
        table: The table's definition.
        options: The read options.

    Returns:
        For each column of the table that the file has, its name in the file.

    Raises:
        InputError: A required column is missing, or two names match the same column.
    """
    lookup = build_column_lookup(table, options)
    targets = [lookup.get(normalize_column_name(name)) for name in header]
    columns = {}
    for column in table.columns:
        matches = [name for name, target in zip(header, targets, strict=True) if target == column]
        # A name that --columns maps to the column takes precedence over the column's own name.
        renamed = [name for name in matches if normalize_column_name(name) != normalize_column_name(column)]
        names = renamed or matches
        if len(names) > 1:
            raise InputError(
                f"{path}: {names[0]!r} and {names[1]!r} both mean {column}. Rename or remove one."
            )
        if names:
            columns[column] = names[0]

    missing = [column for column in table.required if column not in columns]
    if missing:
        raise InputError(
            f"{path}: the column {' and the column '.join(missing)} is missing. "
            f"The file has {format_header(header)}. "
            f"If yours has another name, pass --columns={table.name}.YOURS={missing[0]}."
        )
    return columns


def format_header(header: Sequence[str]) -> str:
    """Formats column names for an error message.

    Args:
        header: The names. A long list, and each long name, is truncated.

    Returns:
        The quoted names separated by commas, or "no columns".
    """
    quoted_names = [repr(name[:_MAX_LISTED_NAME_LENGTH]) for name in header[:_MAX_LISTED_NAMES]]
    return ", ".join(quoted_names) or "no columns"
