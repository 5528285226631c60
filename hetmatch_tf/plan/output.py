"""Writes a plan as a review table or as an upload file. Each file is replaced atomically."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.plan.codes import Action
from hetmatch_tf.plan.review import write_review_rows
from hetmatch_tf.plan.uploads import Upload
from hetmatch_tf.platforms.upload_formats import UPLOAD_FORMATS

MAX_LISTED_REFUSALS = 5
MAX_EXAMPLE_ROWS = 10


@dataclass
class RowSummary:
    """The size and the start of a group of written rows.

    Attributes:
        row_count: The number of rows.
        examples: The first `MAX_EXAMPLE_ROWS` rows.
    """

    row_count: int = 0
    examples: list[dict[str, Any]] = field(default_factory=list)

    def record_rows(self, rows: pl.DataFrame) -> None:
        """Counts more rows of the group.

        Args:
            rows: The rows, in the order in which they are written.
        """
        self.row_count += len(rows)
        self.examples += rows.head(MAX_EXAMPLE_ROWS - len(self.examples)).to_dicts()


@dataclass
class WriteSummary:
    """What a writer wrote.

    Attributes:
        actions: The rows of each action in the output file.
        refusals: The rows in the refusals file. A review table has no such file.
    """

    actions: dict[Action, RowSummary] = field(
        default_factory=lambda: {action: RowSummary() for action in Action}
    )
    refusals: RowSummary = field(default_factory=RowSummary)

    def record_output_rows(self, rows: pl.DataFrame) -> None:
        """Counts rows of the output file by action.

        Args:
            rows: Rows of a review table.
        """
        for action, summary in self.actions.items():
            summary.record_rows(rows.filter(action=action.value))


def validate_output_path(path: str, output_format: str) -> None:
    """Checks that a path suits an output format.

    Args:
        path: The file to write.
        output_format: "csv" for a review table, or a key of `UPLOAD_FORMATS`.

    Raises:
        InputError: `path` is a directory, or has the wrong extension.
    """
    if os.path.isdir(path):
        raise InputError(f"{path} is a directory. --out must name the file to write.")
    writes_workbook = output_format in UPLOAD_FORMATS and UPLOAD_FORMATS[output_format].file_type == "xlsx"
    names_workbook = path.lower().endswith(".xlsx")
    if writes_workbook and not names_workbook:
        raise InputError(f"--format={output_format} writes a workbook, so end --out with .xlsx, not {path}.")
    if names_workbook and not writes_workbook:
        raise InputError(f"--format={output_format} writes CSV, so end --out with .csv, not {path}.")


def get_refusals_path(upload_path: str) -> str:
    """Derives the path of the refusals file.

    Args:
        upload_path: The path of the upload file, such as "upload.xlsx".

    Returns:
        A path in the same directory, such as "upload.refused.csv".
    """
    return f"{os.path.splitext(upload_path)[0]}.refused.csv"


def get_undo_path(upload_path: str) -> str:
    """Derives the path of the undo file.

    Args:
        upload_path: The path of the upload file, such as "upload.xlsx".

    Returns:
        A path in the same directory, such as "upload.undo.xlsx".
    """
    stem, extension = os.path.splitext(upload_path)
    return f"{stem}.undo{extension}"


def write_review(path: str, tables: Iterable[pl.DataFrame]) -> WriteSummary:
    """Writes every row of a plan as CSV.

    Args:
        path: The file to write.
        tables: The result of `format_review` for each batch.

    Returns:
        The counts and first rows of the file.
    """
    summary = WriteSummary()
    with storage.create_file(path) as stream:
        for batch_index, table in enumerate(tables):
            write_review_rows(stream, table, include_header=batch_index == 0)
            summary.record_output_rows(table)
    return summary


def write_refusals(upload_path: str, upload: Upload) -> None:
    """Writes only the refusals file of an upload.

    Args:
        upload_path: The path of the upload file.
        upload: The upload.
    """
    with storage.create_file(get_refusals_path(upload_path)) as stream:
        upload.write_refusals(stream)


def write_upload(path: str, upload: Upload) -> WriteSummary:
    """Writes an upload file, its refusals file, and its undo file if any row can be reversed.

    Args:
        path: The upload file to write.
        upload: Its content.

    Returns:
        The counts and first rows of the upload file and the refusals file.

    Raises:
        InputError: The format is a workbook, and the upload has more rows than a sheet holds.
    """
    undo_path = get_undo_path(path)
    with ExitStack() as stack:
        upload.write_file(stack.enter_context(storage.create_file(path)))
        if upload.undo_count:
            upload.write_undo_file(stack.enter_context(storage.create_file(undo_path)))
        write_refusals(path, upload)
    # The undo file of an earlier upload would be taken for this one's.
    if not upload.undo_count and storage.path_exists(undo_path):
        storage.remove_file(undo_path)
    summary = WriteSummary()
    summary.record_output_rows(upload.rows)
    summary.refusals.record_rows(upload.refused_rows)
    return summary


def format_upload_notes(upload: Upload, path: str) -> list[str]:
    """Describes the files beside an upload file.

    Args:
        upload: The upload.
        path: The upload file, as the user named it.

    Returns:
        Lines with the commonest reasons for refusal, the undo file, and the upload's notices.
    """
    lines = []
    if refused_count := len(upload.refused_rows):
        lines.append(f"Refused: {refused_count:,}, in {get_refusals_path(path)}")
        counts = (
            upload.refused_rows.group_by("refused").len().sort("len", "refused", descending=[True, False])
        )
        for reason, count in counts.head(MAX_LISTED_REFUSALS).iter_rows():
            # A reason may quote a cell, and a terminal must not interpret that.
            lines.append(f"  {count:,}: {''.join(filter(str.isprintable, reason))}")
    if upload.undo_count:
        lines.append(
            f"To undo {upload.undo_count:,} of the {len(upload.rows):,} changes, upload {get_undo_path(path)}"
        )
    return lines + upload.notices
