"""The checks that can stop a run after its rows have been read."""

from collections.abc import Mapping

import polars as pl

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.read_options import ReadOptions
from hetmatch_tf.logs.batch import Batch, build_damaged_rows

EXAMPLES_PER_ERROR = 5
_EXAMPLES_PER_NOTE = 20
_MAX_EXAMPLE_LENGTH = 120
# A negative keyword that matches one of these patterns would not block the keyword that was meant.
_INVALID_NEGATIVE_REASONS = {r"\n": "keyword has a line break", '^"[^"]*$': "a quotation mark is not closed"}


def validate_damaged_share(
    damaged: pl.DataFrame,
    valid_row_counts: Mapping[str, int],
    options: ReadOptions,
    damaged_counts: Mapping[str, int] | None = None,
) -> None:
    """Checks the fraction of damaged rows in each file.

    Args:
        damaged: The damaged rows of all files, as in `Batch.damaged`.
        valid_row_counts: The number of valid rows by path, including those outside the date window.
        options: The read options, with the limit `max_damaged_share`.
        damaged_counts: The number of damaged rows by path, if `damaged` has only the first ones.

    Raises:
        InputError: A file is over the limit. The message shows its first damaged rows.
    """
    if damaged_counts is None:
        damaged_counts = dict(damaged.group_by("file").len().iter_rows())
    for path, damaged_count in sorted(damaged_counts.items()):
        row_count = damaged_count + valid_row_counts.get(path, 0)
        if damaged_count / row_count > options.max_damaged_share:
            summary = (
                f"{path}: {damaged_count:,} of {row_count:,} rows are damaged, over the limit of "
                f"{options.max_damaged_share * 100:g}%. Correct them, or raise --max_damaged_share."
            )
            examples = _format_examples(damaged.filter(file=path), EXAMPLES_PER_ERROR)
            raise InputError("\n".join([summary, *examples]))


def validate_negatives(path: str, batch: Batch, raw_rows: pl.DataFrame) -> None:
    """Checks that no negative keyword is lost, which would allow that keyword to be suggested.

    Args:
        path: A file of the `negatives` table.
        batch: The converted rows of a part of the file.
        raw_rows: The same rows before conversion.

    Raises:
        InputError: A row is damaged, or its keyword has a line break or an unclosed quotation mark.
    """
    keyword = pl.col("keyword")
    damaged = batch.damaged
    if raw_rows["keyword"].dtype == pl.String:
        for pattern, reason in _INVALID_NEGATIVE_REASONS.items():
            invalid_rows = raw_rows.filter(keyword.str.strip_chars().str.contains(pattern))
            damaged = pl.concat([damaged, build_damaged_rows(path, invalid_rows, pl.lit(reason), keyword)])
    if damaged.height:
        summary = (
            f"{path}: has damaged rows. Correct or delete them. --max_damaged_share does not apply to "
            "negatives, because skipping a row would unblock its keyword."
        )
        raise InputError("\n".join([summary, *_format_examples(damaged, EXAMPLES_PER_ERROR)]))


def validate_id_overlap(
    path: str, column: str, matched_count: int, id_count: int, referenced_table: str, example_id: str
) -> None:
    """Checks that at least one of a table's ids occurs in the table that they refer to.

    Args:
        path: A file of the referring table.
        column: The id column, such as "ad_id".
        matched_count: The number of ids that occur in `referenced_table`.
        id_count: The number of ids. Zero is valid.
        referenced_table: "ads" or "items".
        example_id: One unmatched id, for the message.

    Raises:
        InputError: There are ids, and none matches.
    """
    if id_count and not matched_count:
        raise InputError(
            f"{path}: none of its {column} values, such as {example_id!r}, is in {referenced_table}. "
            "Ids are compared as text, so 007, 7 and 7.0 differ. Check that both use the same ids."
        )


def format_damage_notes(
    damaged: pl.DataFrame, limit: int = _EXAMPLES_PER_NOTE, total_count: int = 0
) -> list[str]:
    """Describes damaged rows that did not stop the command.

    Args:
        damaged: The damaged rows, as in `Batch.damaged`.
        limit: The maximum number of rows to show.
        total_count: The number of damaged rows, if `damaged` has only the first ones.

    Returns:
        Lines of text with the count and the first rows. Empty if there are no damaged rows.
    """
    if damaged.is_empty():
        return []
    row_count = total_count or damaged.height
    lines = [f"Damaged rows, which are skipped: {row_count:,}", *_format_examples(damaged, limit)]
    if row_count > limit:
        lines.append(f"  and {row_count - limit:,} more")
    return lines


def _format_examples(damaged: pl.DataFrame, limit: int) -> list[str]:
    examples = damaged.sort("file", "line").head(limit)
    return [
        f"  {path}:{line}: {reason}: {text[:_MAX_EXAMPLE_LENGTH]!r}"
        for path, line, reason, text in examples.iter_rows()
    ]
