"""Recognizes a column that has a generic name of the schema, such as `status`, but holds other data."""

from collections.abc import Sequence

from hetmatch_tf.core.read_options import ReadOptions
from hetmatch_tf.core.tables import TABLES, Table
from hetmatch_tf.logs.conversion import convert_rows
from hetmatch_tf.logs.file_part import FilePart
from hetmatch_tf.logs.formats import ValueFormats, describe_ambiguity, infer_formats


def find_unrelated_columns(
    files: Sequence[tuple[FilePart, dict[str, str]]], table: Table, options: ReadOptions
) -> list[str]:
    """Finds those of `table.generic_names` that have values at the start of the files, but no valid one.

    One invalid or ambiguous value suffices in `table.import_columns`, for which no row is to be skipped.

    Args:
        files: The first part of each file of the table, and the file's name for each column that it has.
        table: The table's definition.
        options: The read options. A column that `--columns` names is never unrelated.

    Returns:
        The columns to ignore in all files.
    """
    renamed_columns = options.get_column_renames(table).values()
    formats = ValueFormats(options.decimal_mark, options.date_order)
    return [
        column
        for column in [*table.generic_names, *table.import_columns]
        if column not in renamed_columns and _has_other_data(files, table, column, formats)
    ]


def format_unrelated_column_note(table: str, column: str) -> str:
    """Describes a result of `find_unrelated_columns`.

    Args:
        table: The name of the table.
        column: The name of the ignored column.

    Returns:
        One line of text.
    """
    quantifier = "not each" if column in TABLES[table].import_columns else "none"
    return (
        f"The column {column} of {table} is ignored, because "
        f"{quantifier} of its first values is a valid {column}."
    )


def _has_other_data(
    files: Sequence[tuple[FilePart, dict[str, str]]], table: Table, column: str, formats: ValueFormats
) -> bool:
    single_column_table = Table(table.name, {column: table.columns[column]}, required=[])
    has_invalid_values = False
    for part, file_columns in files:
        if column not in file_columns:
            continue
        sample = part.read_rows({column: file_columns[column]}, sample_only=True)
        converted = convert_rows(part.path, sample, single_column_table, formats)
        has_invalid_values |= converted.damaged.height > sample.damaged.height
        if column not in table.import_columns:
            if converted.rows[column].count():
                return False
        elif table.columns[column] == "time":
            file_formats = infer_formats(formats, part.path, sample.rows, table.columns)
            has_invalid_values |= bool(describe_ambiguity(file_formats, sample.rows, table.columns))
    return has_invalid_values
