"""The fixture that imports in-memory reports."""

import io
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import pytest
import xlsxwriter

from hetmatch_tf.logs import ReadOptions, open_table, read_split
from hetmatch_tf.platforms import ImportResult, import_reports
from hetmatch_tf.platforms.result_formatting import format_import_result


@dataclass
class CompletedImport:
    """The result of an import, with access to the tables that it wrote."""

    result: ImportResult

    @property
    def directory(self):
        return Path(self.result.output_directory)

    @property
    def text(self):
        """What the command prints."""
        return format_import_result(self.result)

    @property
    def report(self):
        """The summary of the only report."""
        (report,) = self.result.reports
        return report

    def read_rows(self, table, *columns):
        """Returns a table's sorted rows, through the reader that a run uses."""
        path = self.directory / f"{table}.parquet"
        if not path.exists():
            return []
        batches = [read_split(split) for split in open_table(str(path), table, ReadOptions())]
        assert all(batch.damaged.is_empty() for batch in batches)
        return pl.concat(batch.rows for batch in batches).select(columns).sort(columns).rows()

    def count_clicks(self):
        click_count = sum(count for (count,) in self.read_rows("ad_clicks", "count"))
        assert click_count == self.result.click_count
        return click_count


def _encode_content(content):
    if isinstance(content, bytes):
        return content
    if isinstance(content, str):
        return content.encode()
    stream = io.BytesIO()
    with xlsxwriter.Workbook(stream, {"in_memory": True, "default_date_format": "d mmm yy"}) as workbook:
        for sheet_name, rows in content.items():
            sheet = workbook.add_worksheet(sheet_name)
            for row_index, row in enumerate(rows):
                sheet.write_row(row_index, 0, row)
    return stream.getvalue()


@pytest.fixture(scope="session")
def run_import(tmp_path_factory):
    """A function that imports files given as text, as bytes, or as a workbook's rows by sheet name."""

    def write_and_import(*contents, suffix=".csv", output_directory=None, replace=False, **options):
        directory = tmp_path_factory.mktemp("import")
        paths = []
        for index, content in enumerate(contents):
            path = directory / f"report{index}{suffix}"
            path.write_bytes(_encode_content(content))
            paths.append(str(path))
        output_directory = output_directory or directory / "logs"
        result = import_reports(paths, str(output_directory), ReadOptions(**options), replace=replace)
        return CompletedImport(result)

    return write_and_import
