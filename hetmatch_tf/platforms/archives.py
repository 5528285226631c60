"""Reads the reports in a zip archive, within limits on nesting and expansion."""

import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.logs.header import format_header
from hetmatch_tf.logs.text_files import MAX_COMPRESSION_RATIO
from hetmatch_tf.platforms.sheets import (
    FileContent,
    UnreadPart,
    UnreadReason,
    UnrecognizedReportError,
    rename_errors,
    validate_size,
)

_MAX_DEPTH = 2
_MAX_MEMBER_COUNT = 10_000
_MAX_BYTES_AT_ANY_RATIO = 1 << 26
_BYTES_PER_BLOCK = 1 << 20
_REPORT_SUFFIXES = frozenset(
    ("", ".csv", ".tsv", ".txt", ".xml", ".rss", ".atom", ".yml", ".json", ".jsonl", ".ndjson", ".parquet")
) | {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".zip", ".gz"}
# macOS resource forks and directory settings, and Office lock files.
_METADATA_PREFIXES = ("__MACOSX", "._", ".DS_Store", "~$", "Thumbs.db", "desktop.ini")
# The zip files that are workbooks have one of these members: XLSX, XLSB and ODS.
_WORKBOOK_MEMBERS = frozenset(("[Content_Types].xml", "xl/workbook.xml", "mimetype"))
_ENCRYPTED_FLAG = 0x1
_BOUNDED_COMPRESSION_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


@dataclass
class ArchiveBudget:
    """What an archive and those nested in it have used of their shared limits.

    Attributes:
        archive_size: The size in bytes of the outermost file.
        expanded_size: The number of bytes that have been decompressed.
        member_count: The number of members.
        depth: The number of archives that are open.
    """

    archive_size: int
    expanded_size: int = 0
    member_count: int = 0
    depth: int = 0

    def add_bytes(self, path: str, size: int) -> None:
        """Counts decompressed bytes.

        Args:
            path: The file that expands, for the error message.
            size: The number of bytes.

        Raises:
            InputError: The total is over a limit.
        """
        self.expanded_size += size
        validate_size(f"{path} (decompressed)", self.expanded_size)
        if self.expanded_size > max(_MAX_BYTES_AT_ANY_RATIO, self.archive_size * MAX_COMPRESSION_RATIO):
            raise InputError(
                f"{path}: expands from {self.archive_size:,} to at least {self.expanded_size:,} bytes, "
                f"over the limit of {MAX_COMPRESSION_RATIO} times its size. Unpack it first."
            )


def is_workbook(path: str) -> bool:
    """Distinguishes a workbook from another zip file.

    Args:
        path: A zip file.

    Returns:
        Whether it is a workbook.

    Raises:
        InputError: The file is truncated or corrupt.
    """
    with _open_archive(path) as archive:
        return not _WORKBOOK_MEMBERS.isdisjoint(archive.namelist())


def read_archive(path: str, budget: ArchiveBudget, read_file: Callable[[str], FileContent]) -> FileContent:
    """Reads each report in an archive.

    Args:
        path: The archive.
        budget: The usage so far, which this call increases.
        read_file: Reads a member that has been extracted to the given path.

    Returns:
        The sheets of all members, and the names of the members that are not reports.

    Raises:
        InputError: The archive or a report in it is unreadable, it exceeds a limit, or it has no report.
        OSError: A temporary file cannot be written.
    """
    content = FileContent([])
    with _open_archive(path) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
        budget.depth += 1
        _validate_members(path, members, budget)
        for member in members:
            name = f"{path}/{member.filename}"
            if reason := _find_skip_reason(member):
                member_content = FileContent([], [UnreadPart(name, reason)])
            else:
                member_content = _read_member(name, _read_blocks(name, archive, member), read_file)
            content.sheets.extend(member_content.sheets)
            content.unread_parts.extend(member_content.unread_parts)
        budget.depth -= 1
    if not content.sheets:
        names = [member.filename for member in members if _find_skip_reason(member) != UnreadReason.METADATA]
        raise UnrecognizedReportError(
            f"{path}: has no recognized report. Its files are: {format_header(names) if names else 'none'}. "
            "Unpack it and import one of them to see its columns."
        )
    return content


@contextmanager
def _open_archive(path: str) -> Iterator[zipfile.ZipFile]:
    with storage.open_file(path) as stream:
        with _convert_zip_errors(path):
            archive = zipfile.ZipFile(stream)
        with archive:
            yield archive


@contextmanager
def _convert_zip_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OSError, ValueError) as error:
        raise InputError(
            f"{name}: cannot be read as a workbook or a zip file ({error}). It may be incomplete."
        ) from None


def _validate_members(path: str, members: list[zipfile.ZipInfo], budget: ArchiveBudget) -> None:
    """Checks the limits before anything is extracted. `zipfile` reads no more than a member's stated size."""
    if budget.depth > _MAX_DEPTH:
        raise InputError(f"{path}: is nested over the limit of {_MAX_DEPTH} archives. Unpack it first.")
    budget.member_count += len(members)
    if budget.member_count > _MAX_MEMBER_COUNT:
        raise InputError(f"{path}: has over {_MAX_MEMBER_COUNT:,} files. Unpack it first.")
    for member in members:
        if _find_skip_reason(member):
            continue
        if member.flag_bits & _ENCRYPTED_FLAG:
            raise InputError(f"{path}: {member.filename!r} has a password. Unpack it first.")
        # For the other methods, `zipfile` does not limit the output of one decompression call.
        if member.compress_type not in _BOUNDED_COMPRESSION_METHODS:
            raise InputError(f"{path}: {member.filename!r} is not compressed with Deflate. Unpack it first.")
        budget.add_bytes(path, member.file_size)


def _find_skip_reason(member: zipfile.ZipInfo) -> UnreadReason | None:
    member_path = PurePosixPath(member.filename.replace("\\", "/"))
    if any(part.startswith(_METADATA_PREFIXES) for part in member_path.parts):
        return UnreadReason.METADATA
    if member_path.suffix.lower() not in _REPORT_SUFFIXES:
        return UnreadReason.OTHER_FILE_TYPE
    return None if member.file_size else UnreadReason.EMPTY


def _read_blocks(name: str, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    with _convert_zip_errors(name), archive.open(member) as stream:
        while block := stream.read(_BYTES_PER_BLOCK):
            yield block


def _read_member(name: str, blocks: Iterator[bytes], read_file: Callable[[str], FileContent]) -> FileContent:
    """Extracts and reads one member. `name` is untrusted, so it is not part of the temporary path."""
    with tempfile.TemporaryDirectory() as directory:
        path = f"{directory}/member{'.gz' if name.lower().endswith('.gz') else ''}"
        with Path(path).open("wb") as stream:
            stream.writelines(blocks)
        try:
            with rename_errors(path, name):
                content = read_file(path)
        except UnrecognizedReportError:
            return FileContent([], [UnreadPart(name, UnreadReason.UNRECOGNIZED)])
    return content.rename(path, name)
