"""Reads a report file of any supported format, which its first bytes identify."""

import io
import re
from dataclasses import replace

from hetmatch_tf.core import storage
from hetmatch_tf.logs.file_snapshot import FileSnapshot, convert_read_errors
from hetmatch_tf.logs.text_files import TextFile
from hetmatch_tf.platforms import archives, record_sheets
from hetmatch_tf.platforms.column_mapping import ColumnMapping
from hetmatch_tf.platforms.delimited_sheets import read_delimited
from hetmatch_tf.platforms.sheets import FileContent, validate_size
from hetmatch_tf.platforms.workbook_sheets import read_workbook
from hetmatch_tf.platforms.xml_feeds import read_feed

_PREFIX_BYTES = 1 << 10
_ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")
_XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"
_PARQUET_SIGNATURE = b"PAR1"
# Without byte-order marks and zero bytes, ASCII is the same in every encoding.
_UNICODE_PADDING = b"\x00\xef\xbb\xbf\xfe\xff"
_XML_START = re.compile(rb"\s*<(\?xml|!|[\w:.-]+(\s+[\w:.-]+\s*=|\s*>\s*<))")
_JSON_LINES_START = re.compile(rb'\s*\{\s*"')
_JSON_ARRAY_START = re.compile(rb'\s*\[\s*\{\s*"')


def read_report_file(path: str, encoding: str, mapping: ColumnMapping) -> FileContent:
    """Reads a report file.

    Args:
        path: A delimited, XML or JSON file, plain or gzipped, or a workbook, a Parquet file or a zip file.
        encoding: The value of `--encoding`. If it is empty, the encoding is detected.
        mapping: The entries of `--columns`.

    Returns:
        The content, with at least one sheet.

    Raises:
        InputError: The file is unreadable, exceeds a limit, or has no recognized header.
        OSError: A temporary file cannot be written.
    """
    return _read_file(path, encoding, mapping, budget=None)


def _read_file(
    path: str, encoding: str, mapping: ColumnMapping, budget: archives.ArchiveBudget | None
) -> FileContent:
    """Implements `read_report_file`. `budget` is that of the enclosing archive, if there is one."""
    with convert_read_errors(path), storage.open_file(path) as stream:
        prefix = stream.read(_PREFIX_BYTES)
        size = stream.seek(0, io.SEEK_END) or 0
    validate_size(path, size)

    if prefix.startswith(_ZIP_SIGNATURES) and not archives.is_workbook(path):
        budget = budget or archives.ArchiveBudget(size)
        return archives.read_archive(
            path, budget, lambda member: _read_file(member, encoding, mapping, budget)
        )
    if prefix.startswith((*_ZIP_SIGNATURES, _XLS_SIGNATURE)):
        content = read_workbook(path, mapping)
    elif prefix.startswith(_PARQUET_SIGNATURE):
        content = FileContent([record_sheets.read_parquet(path, mapping)])
    else:
        if path.lower().endswith(".gz"):
            prefix = _inspect_gzip_file(path, budget)
        return _read_text_file(path, prefix.translate(None, _UNICODE_PADDING), encoding, mapping)

    # Both formats are compressed, so their cells count towards the limit of an enclosing archive.
    if budget:
        budget.add_bytes(path, sum(int(sheet.cells.rows.estimated_size()) for sheet in content.sheets))
    return content


def _inspect_gzip_file(path: str, budget: archives.ArchiveBudget | None) -> bytes:
    """Validates the decompressed size of a file, and returns its first decompressed bytes."""
    prefix = b""
    size = 0
    for block in TextFile(FileSnapshot.from_path(path), "utf-8").read_blocks():
        prefix = prefix or block[:_PREFIX_BYTES]
        size += len(block)
        validate_size(f"{path} (decompressed)", size)
        if budget:
            budget.add_bytes(path, len(block))
    return prefix


def _read_text_file(path: str, ascii_prefix: bytes, encoding: str, mapping: ColumnMapping) -> FileContent:
    if _XML_START.match(ascii_prefix):
        return FileContent([read_feed(path, encoding, mapping)])
    file = TextFile.from_path(path, encoding)
    if _JSON_ARRAY_START.match(ascii_prefix):
        content = FileContent([record_sheets.read_json_array(file, mapping)])
    elif _JSON_LINES_START.match(ascii_prefix):
        content = FileContent([record_sheets.read_json_lines(file, mapping)])
    else:
        content = read_delimited(file, mapping)
    if file.uses_code_page and not encoding:
        return replace(
            content, sheets=[replace(sheet, guessed_encoding=file.encoding) for sheet in content.sheets]
        )
    return content
