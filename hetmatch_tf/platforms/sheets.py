"""What the reader of each file format returns: text cells below a recognized header."""

import enum
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.logs.batch import LINE_COLUMN, Batch
from hetmatch_tf.logs.header import format_header
from hetmatch_tf.platforms.column_mapping import ColumnMapping
from hetmatch_tf.platforms.layout import Layout, detect_layout

MAX_FILE_BYTES = 1 << 30


@dataclass(frozen=True)
class Sheet:
    """One table of a file, before any conversion.

    Attributes:
        name: The path. It is followed by "/MEMBER" for a member of an archive, by " [NAME]" for one of
            several worksheets, and by " [from line N]" for a report that is below another one.
        header: The column names.
        layout: The platform, the kind and the fields that the header identifies.
        cells: The rows, with `LINE_COLUMN` and string columns named by index: "0", "1", ...
        title_lines: The lines above the header that are not rows.
        default_decimal_mark: The decimal mark that the file format implies, or "".
        guessed_encoding: The code page that was assumed without `--encoding`, or "".
    """

    name: str
    header: list[str]
    layout: Layout
    cells: Batch
    title_lines: list[str] = field(default_factory=list)
    default_decimal_mark: str = ""
    guessed_encoding: str = ""

    def rename(self, name: str) -> Self:
        """Returns this sheet with another name, which its damaged rows also get."""
        damaged = self.cells.damaged.with_columns(file=pl.lit(name))
        return replace(self, name=name, cells=Batch(self.cells.rows, damaged))


class UnreadReason(enum.StrEnum):
    """Why a part of a file was not read. Each value completes the sentence "It is ..."."""

    HIDDEN = "a hidden worksheet"
    EMPTY = "empty"
    UNRECOGNIZED = "not a recognized report"
    OTHER_FILE_TYPE = "not a report file type"
    METADATA = "operating system metadata"


@dataclass(frozen=True)
class UnreadPart:
    """A worksheet, an archive member or a range of lines that was not read.

    Attributes:
        name: Its name, in the form of `Sheet.name`.
        reason: Why it was not read.
    """

    name: str
    reason: UnreadReason


@dataclass(frozen=True)
class FileContent:
    """The content of a file.

    Attributes:
        sheets: Each table that has a recognized header.
        unread_parts: Everything else.
    """

    sheets: list[Sheet]
    unread_parts: list[UnreadPart] = field(default_factory=list)

    def rename(self, temporary_path: str, name: str) -> "FileContent":
        """Replaces the path of a temporary copy in the names of the parts.

        Args:
            temporary_path: The copy that was read.
            name: The name by which the user knows its content.

        Returns:
            The renamed content.
        """
        return FileContent(
            [sheet.rename(sheet.name.replace(temporary_path, name)) for sheet in self.sheets],
            [replace(part, name=part.name.replace(temporary_path, name)) for part in self.unread_parts],
        )


class UnrecognizedReportError(InputError):
    """A file is readable, but has no recognized header."""


def require_layout(name: str, header: list[str], mapping: ColumnMapping) -> Layout:
    """Identifies a header.

    Args:
        name: The sheet's name, for error messages.
        header: The column names.
        mapping: The entries of `--columns`.

    Returns:
        The layout.

    Raises:
        UnrecognizedReportError: `header` is not that of a report.
        InputError: `mapping` is ambiguous for `header`, or `header` is that of two reports side by side.
    """
    mapping.validate_header(name, header)
    _reject_adjacent_reports(name, header, mapping)
    if layout := detect_layout(header, mapping):
        return layout
    raise create_unrecognized_error(name, header)


def _reject_adjacent_reports(name: str, header: list[str], mapping: ColumnMapping) -> None:
    """Raises an InputError if an unnamed column separates two recognized headers that share a name."""
    groups = [list(names) for is_named, names in itertools.groupby(header, key=bool) if is_named]
    if len(groups) == 1:
        return
    headers = [names for names in groups if detect_layout(names, mapping)]
    for left, right in itertools.pairwise(headers):
        if not set(left).isdisjoint(right):
            raise InputError(
                f"{name}: has two reports side by side, which start with the columns {left[0]!r} and "
                f"{right[0]!r}. Move the second one below the first, or to another worksheet or file."
            )


def create_unrecognized_error(name: str, header: Sequence[str]) -> UnrecognizedReportError:
    """Describes a file that has no recognized header.

    Args:
        name: The file's name.
        header: The most probable header.

    Returns:
        The error to raise.
    """
    return UnrecognizedReportError(
        f"{name}: is not a search-term report with clicks, a keyword report, a bulk download, "
        "a product feed or another supported report (see docs/reports.md). "
        f"It seems to have {format_header(header)}. "
        "If it is one in another language, export it in English or name its columns, as in "
        "--columns='YOUR_SEARCH_TERM=keyword,YOUR_CLICKS=count'."
    )


@contextmanager
def rename_errors(temporary_path: str, name: str) -> Iterator[None]:
    """Replaces the path of a temporary copy in the message of an `InputError` in the `with` block.

    Args:
        temporary_path: The copy that the block reads.
        name: The name by which the user knows its content.

    Raises:
        InputError: The block raised one. Its type does not change.
    """
    try:
        yield
    except InputError as error:
        raise type(error)(str(error).replace(temporary_path, name)) from None


def validate_size(name: str, size: int) -> None:
    """Checks the size of a file or of its decompressed content.

    Args:
        name: The file's name, for the error message.
        size: The number of bytes.

    Raises:
        InputError: `size` is over `MAX_FILE_BYTES`.
    """
    if size > MAX_FILE_BYTES:
        raise InputError(f"{name}: is over the limit of {MAX_FILE_BYTES:,} bytes. Export shorter periods.")


def name_columns_by_index(table: pl.DataFrame) -> pl.DataFrame:
    """Renames columns as `Sheet.cells` requires.

    Args:
        table: The columns of a file.

    Returns:
        The same columns, named "0", "1", ... `LINE_COLUMN` keeps its name and has no index.
    """
    names = [name for name in table.columns if name != LINE_COLUMN]
    return table.rename({name: str(index) for index, name in enumerate(names)})


def remove_decimal_points(texts: pl.Series) -> pl.Series:
    """Writes typed numbers so that neither `--decimal` nor a file's text cells can change their values.

    Args:
        texts: Numbers with a decimal point and without an exponent. Other values do not change.

    Returns:
        The texts with an exponent in place of each decimal point: "1.25" becomes "125e-2".
    """
    text = pl.lit(texts)
    fraction_length = text.str.extract(r"^-?\d+\.(\d+)$").str.len_bytes()
    rewritten = pl.format("{}e-{}", text.str.replace(".", "", literal=True), fraction_length)
    return pl.select(rewritten.fill_null(text).alias(texts.name)).to_series()
