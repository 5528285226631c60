"""Loads the cells of a workbook within limits on memory and CPU time.

The parser allocates the whole rectangle between a worksheet's outermost cells, copies a shared string for
each cell that refers to it, and aborts its process if an allocation fails. It runs in a child process, so
that one limit covers every such case in every workbook format.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass

import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.logs.batch import LINE_COLUMN
from hetmatch_tf.logs.delimited import validate_column_count
from hetmatch_tf.platforms import workbook_process
from hetmatch_tf.platforms.sheets import name_columns_by_index

# Each limit is a base value plus an allowance for the size of the file, so that large reports load.
_BASE_MEMORY_BYTES = 1 << 30
_MEMORY_BYTES_PER_FILE_BYTE = 64
_BASE_CPU_SECONDS = 20
_FILE_BYTES_PER_CPU_SECOND = 1 << 19
# Arrow's default allocator reserves address space in advance, which would count towards the limit.
_CHILD_ENVIRONMENT = {"ARROW_DEFAULT_MEMORY_POOL": "system", "RUST_BACKTRACE": "0"}
# The text of an error cell, by the parser's name for it.
_ERROR_TEXTS = {"Div0": "#DIV/0!", "NA": "#N/A", "Name": "#NAME?", "Num": "#NUM!", "Ref": "#REF!"}
_OTHER_ERROR_TEXT = "#VALUE!"


@dataclass(frozen=True)
class Worksheet:
    """A worksheet without its empty rows. Consecutive empty columns are reduced to one.

    Attributes:
        cells: `LINE_COLUMN` and string columns named by index: "0", "1", ... A number has a decimal point,
            and a date has the form "2026-03-14 15:30:00".
        is_numeric: Whether each cell of `cells` holds a number and not text, in columns of the same names.
    """

    cells: pl.DataFrame
    is_numeric: pl.DataFrame


def load_worksheets(path: str) -> dict[str, Worksheet | None]:
    """Loads the worksheets of a workbook.

    Args:
        path: The workbook.

    Returns:
        Each worksheet by its name, or None for one that is hidden.

    Raises:
        InputError: The file is not a workbook, or exceeds the limit on memory, CPU time or columns.
        OSError: A temporary file cannot be written.
    """
    with tempfile.TemporaryDirectory() as output_directory:
        sheet_names = _run_child_process(path, output_directory)
        return {
            name: _read_worksheet(f"{path} [{name}]", f"{output_directory}/{index}")
            for index, name in enumerate(sheet_names)
        }


def _run_child_process(path: str, output_directory: str) -> list[str]:
    """Converts each worksheet to files in `output_directory`, and returns the worksheets' names."""
    with storage.open_file(path) as stream:
        content = stream.read()
    max_memory_bytes = _BASE_MEMORY_BYTES + _MEMORY_BYTES_PER_FILE_BYTE * len(content)
    max_cpu_seconds = _BASE_CPU_SECONDS + len(content) // _FILE_BYTES_PER_CPU_SECOND
    arguments = [output_directory, str(max_memory_bytes), str(max_cpu_seconds)]
    # -P keeps this package's directory off the child's `sys.path`.
    process = subprocess.run(
        [sys.executable, "-P", workbook_process.__file__, *arguments],
        input=content,
        capture_output=True,
        env=os.environ | _CHILD_ENVIRONMENT,
        check=False,
    )
    sheet_names = [json.loads(line) for line in process.stdout.splitlines()]

    # A failed allocation and the CPU limit both end the process with a signal.
    if process.returncode < 0 or process.returncode == workbook_process.LIMIT_EXIT_STATUS:
        location = f"{path} [{sheet_names[-1]}]" if sheet_names else path
        raise InputError(
            f"{location}: cannot be loaded within {max_memory_bytes >> 20:,} MiB of memory and "
            f"{max_cpu_seconds} seconds of CPU time, the limits for a workbook of {len(content):,} bytes. "
            "If it has a stray cell far from the table (Ctrl+End selects the last cell), delete that cell. "
            "Otherwise, export the report as CSV."
        )
    cause = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    if process.returncode == workbook_process.WRITE_ERROR_EXIT_STATUS:
        raise OSError(f"{output_directory}: cannot be written: {cause}")
    if process.returncode:
        raise InputError(
            f"{path}: cannot be read as a workbook ({cause}). If it has a password, save it without one."
        )
    return sheet_names


def _read_worksheet(name: str, path_prefix: str) -> Worksheet | None:
    """Reads the files that the child process wrote for a worksheet. A hidden one has none."""
    if not storage.path_exists(f"{path_prefix}.text.arrow"):
        return None
    cells = name_columns_by_index(storage.read_table(f"{path_prefix}.text.arrow"))
    validate_column_count(name, cells.width)
    cells = _insert_errors(cells, storage.read_json(f"{path_prefix}.errors.json"))
    booleans = name_columns_by_index(storage.read_table(f"{path_prefix}.numeric.arrow"))
    if not cells.width:
        return Worksheet(pl.DataFrame(schema={LINE_COLUMN: pl.UInt32}), pl.DataFrame())

    has_value = cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    cells = cells.with_row_index(LINE_COLUMN, offset=1).filter(has_value)
    return Worksheet(cells, booleans.filter(has_value).select(pl.all().is_not_null()))


def _insert_errors(cells: pl.DataFrame, errors: list[tuple[int, int, str]]) -> pl.DataFrame:
    """Gives each error cell the text that it has in a CSV file. The parser reads such a cell as empty."""
    errors_by_column: dict[int, dict[int, str]] = {}
    for row_index, column_index, description in errors:
        error_name = re.sub(r".*Error\((\w+)\).*", r"\1", description)
        errors_by_column.setdefault(column_index, {})[row_index] = _ERROR_TEXTS.get(
            error_name, _OTHER_ERROR_TEXT
        )
    return cells.with_columns(
        cells[str(column_index)].scatter(list(texts), list(texts.values()))
        for column_index, texts in errors_by_column.items()
    )
