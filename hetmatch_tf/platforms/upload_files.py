"""Converts review rows to the records of an upload file, and writes them."""

from typing import BinaryIO

import polars as pl
import xlsxwriter

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.spreadsheet import FORMULA_START
from hetmatch_tf.platforms.product_ids import PRODUCT_ID
from hetmatch_tf.platforms.upload_formats import RecordType, UploadFormat, has_whole_bids

# The rows of an Excel worksheet, less the header.
MAX_SHEET_ROWS = 1_048_575
ASIN_PATTERN = f"(?i)^(?:{PRODUCT_ID})$"
# Broad match modifiers, as in "+oak +desk". Such text has no operator that could call a function.
MODIFIER_TEXT = r"^\+\w[\w +&'.-]*$"
_BID_FIELDS = ("bid", "current_bid")
NAME_FIELDS = ("campaign", "ad_group", "keyword")
_BID_DECIMALS = 2


def list_template_fields(upload_format: UploadFormat, record: RecordType) -> list[str]:
    """Lists the fields of a row that a record contains.

    Args:
        upload_format: The platform's format.
        record: One of its records.

    Returns:
        The names of the fields.
    """
    templates = upload_format.common_values | record.values
    return [name for template in templates.values() if (name := _parse_field_name(template))]


def convert_rows(upload_format: UploadFormat, rows: pl.DataFrame, is_undo: bool = False) -> pl.DataFrame:
    """Converts review rows to the records of an upload file.

    Args:
        upload_format: The platform's format.
        rows: Review rows that the platform accepts, with `account_id`. `status` is the one to upload.
        is_undo: Whether to build the records that reverse the rows. Each record type must have an `undo`.

    Returns:
        One record for each row, in the same order, with `upload_format.columns`.
    """
    keyword = pl.col("keyword")
    asin_expression = pl.format('asin="{}"', keyword.str.to_uppercase())
    rows = rows.with_row_index("row_index").with_columns(
        # A spreadsheet takes a cell that starts with a space for text, and the platform trims the space.
        *(pl.col(name).str.replace(MODIFIER_TEXT, " $0") for name in NAME_FIELDS),
        pl.col("status").replace_strict(upload_format.statuses, default=None),
        record_index=upload_format.build_record_index(),
        label=pl.when(~keyword.str.contains(FORMULA_START)).then(keyword),
        expression=pl.when(keyword.str.contains(ASIN_PATTERN)).then(asin_expression).otherwise(keyword),
    )
    if rows.select(has_whole_bids().all()).item():
        rows = rows.with_columns(pl.col(_BID_FIELDS).round().cast(pl.Int64))
    tables = [pl.DataFrame(schema={"row_index": pl.UInt32} | dict.fromkeys(upload_format.columns, pl.Null))]
    for (record_index,), record_rows in rows.partition_by("record_index", as_dict=True).items():
        record = upload_format.records[record_index]
        templates = upload_format.common_values | record.values | (record.undo or {} if is_undo else {})
        values = {column: _build_value(record, template) for column, template in templates.items()}
        tables.append(record_rows.select("row_index", **values))
    return pl.concat(tables, how="diagonal_relaxed").sort("row_index").drop("row_index")


def write_upload_file(stream: BinaryIO, upload_format: UploadFormat, records: pl.DataFrame) -> None:
    """Writes an upload file.

    Args:
        stream: The file to write.
        upload_format: The platform's format.
        records: A result of `convert_rows`.

    Raises:
        InputError: The format is a workbook, and there are more than `MAX_SHEET_ROWS` records.
    """
    if upload_format.file_type == "xlsx":
        _write_workbook(stream, upload_format, records)
    else:
        _write_csv(stream, upload_format, records)


def _parse_field_name(template: str) -> str | None:
    return template[1:-1] if template.startswith("{") else None


def _build_value(record: RecordType, template: str) -> pl.Expr:
    name = _parse_field_name(template)
    if name is None:
        return pl.lit(template or None)
    if name == "match_type":
        return pl.col(name).replace_strict(record.match_types, default=None, return_dtype=pl.String)
    return pl.col(name).round(_BID_DECIMALS) if name in _BID_FIELDS else pl.col(name)


def _write_csv(stream: BinaryIO, upload_format: UploadFormat, records: pl.DataFrame) -> None:
    first_rows = [upload_format.first_row] if upload_format.first_row else []
    preamble = pl.DataFrame(first_rows, dict.fromkeys(upload_format.columns, pl.String))
    preamble.write_csv(stream, include_bom=upload_format.byte_order_mark, line_terminator="\r\n")
    records.write_csv(stream, include_header=False, float_precision=_BID_DECIMALS, line_terminator="\r\n")


def _write_workbook(stream: BinaryIO, upload_format: UploadFormat, records: pl.DataFrame) -> None:
    if len(records) > MAX_SHEET_ROWS:
        raise InputError(
            f"The upload has {len(records):,} rows, and a sheet holds {MAX_SHEET_ROWS:,}. Lower --max_add."
        )
    with xlsxwriter.Workbook(stream, {"in_memory": True}) as workbook:
        sheet = workbook.add_worksheet(upload_format.sheet_name)
        text_format = workbook.add_format({"num_format": "@"})
        for row_index, row in enumerate([records.columns, *records.iter_rows()]):
            for column_index, value in enumerate(row):
                # `sheet.write` would turn some strings into formulas and links.
                if isinstance(value, str):
                    sheet.write_string(row_index, column_index, value, text_format)
                elif value is not None:
                    sheet.write_number(row_index, column_index, value)
        sheet.autofit()
