"""The child process of `workbooks.load_worksheets`, which parses a workbook under resource limits.

Usage: python workbook_process.py OUTPUT_DIRECTORY MAX_MEMORY_BYTES MAX_CPU_SECONDS < WORKBOOK

It prints the name of each worksheet as a line of JSON. For a visible one, it then writes the cells as text to
`INDEX.text.arrow`, a table that is non-null for each numeric cell to `INDEX.numeric.arrow`, and the row, the
column and the description of each error cell to `INDEX.errors.json`. It imports nothing from this package, so
that it starts quickly.
"""

import itertools
import json
import resource
import sys
from pathlib import Path

import fastexcel

LIMIT_EXIT_STATUS = 3
WRITE_ERROR_EXIT_STATUS = 4
# The parent process makes several copies of the cells, so they may use only this fraction of the limit.
_MAX_OUTPUT_FRACTION = 0.2


def _lower_limit(resource_id: int, limit: int) -> None:
    """Sets a soft and hard resource limit, unless the inherited one is lower."""
    inherited_limit, _ = resource.getrlimit(resource_id)
    if inherited_limit != resource.RLIM_INFINITY:
        limit = min(limit, inherited_limit)
    resource.setrlimit(resource_id, (limit, limit))


def _convert_workbook(output_directory: str, max_memory_bytes: int, max_cpu_seconds: int) -> None:
    """Writes the non-empty columns of each worksheet, or raises MemoryError."""
    import pyarrow as pa

    mapped_page_count = int(Path("/proc/self/statm").read_text().split()[0])
    _lower_limit(resource.RLIMIT_AS, mapped_page_count * resource.getpagesize() + max_memory_bytes)
    _lower_limit(resource.RLIMIT_CPU, max_cpu_seconds)
    _lower_limit(resource.RLIMIT_CORE, 0)

    workbook = fastexcel.read_excel(sys.stdin.buffer.read())
    output_size = 0
    for sheet_index, name in enumerate(workbook.sheet_names):
        print(json.dumps(name), flush=True)
        worksheet = workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
        if worksheet.visible != "visible":
            continue
        texts, cell_errors = worksheet.to_arrow_with_errors()
        del worksheet
        indices = _select_columns([column.null_count < len(column) for column in texts.columns])
        texts = texts.select(indices)
        output_size += texts.nbytes
        if output_size > max_memory_bytes * _MAX_OUTPUT_FRACTION:
            raise MemoryError
        # A number converts to a Boolean, and text converts to null.
        booleans = workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="boolean").to_arrow()

        for kind, table in (("text", texts), ("numeric", booleans.select(indices))):
            with pa.ipc.new_file(f"{output_directory}/{sheet_index}.{kind}.arrow", table.schema) as writer:
                writer.write_batch(table)
        errors = _list_errors(cell_errors, indices)
        Path(f"{output_directory}/{sheet_index}.errors.json").write_text(json.dumps(errors))


def _select_columns(has_values: list[bool]) -> list[int]:
    """Returns the indices of the columns with values, and of one empty column in each gap between them."""
    indices: list[int] = []
    for index in itertools.compress(itertools.count(), has_values):
        if indices and indices[-1] < index - 1:
            indices.append(index - 1)
        indices.append(index)
    return indices


def _list_errors(cell_errors: fastexcel.CellErrors | None, indices: list[int]) -> list[tuple[int, int, str]]:
    """Returns the row index, the index in `indices` and the description of each error in those columns."""
    output_indices = {column_index: output_index for output_index, column_index in enumerate(indices)}
    errors = []
    for error in cell_errors.errors if cell_errors else []:
        row_index, column_index = error.offset_position
        if column_index in output_indices:
            errors.append((row_index, output_indices[column_index], error.detail))
    return errors


if __name__ == "__main__":
    try:
        _convert_workbook(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
    except MemoryError:
        sys.exit(LIMIT_EXIT_STATUS)
    except OSError as error:
        print(error, file=sys.stderr)
        sys.exit(WRITE_ERROR_EXIT_STATUS)
    except fastexcel.FastExcelError as error:
        sys.exit(str(error).splitlines()[0])
