"""Messages about how files were read. A run stores them in its report, and the commands print them."""

from collections.abc import Sequence

from hetmatch_tf.core.read_options import IGNORED_COLUMN
from hetmatch_tf.logs.check_result import Problem, ProblemCode
from hetmatch_tf.logs.unrelated_columns import format_unrelated_column_note

MAX_LISTED_NAMES = 12
_MAX_NAME_LENGTH = 60

# Each template takes `Problem.values` as positional arguments, and `column` and `count` by name.
_FILE_NOTE_TEMPLATES = {
    ProblemCode.DUPLICATE_FILE: "is a duplicate of {}, so its rows are counted once.",
    ProblemCode.IDENTICAL_PARTITIONS: (
        "has the same rows as {}. Both are counted, each in its own partition, because the rows have no "
        "time. If one is a duplicate, delete it."
    ),
    ProblemCode.EMPTY_ENTRY: "is empty. If it should have rows, deliver it again.",
    ProblemCode.INVALID_PARTITION_DATE: (
        "its rows have no time, because the date of its directory is invalid or ambiguous. "
        "Name the directory like dt=2026-03-01."
    ),
    ProblemCode.TOTAL_MISMATCH: (
        "its total row has {0} for {column}, but its rows sum to {1}. Rows may be missing or repeated."
    ),
    ProblemCode.SKIPPED_TITLE_LINES: (
        "{count:,} lines above the header, such as {0!r}, are skipped as titles. If they are rows, move the "
        "header to the first line."
    ),
}


def format_count(count: float, singular_noun: str) -> str:
    """Formats a count with its noun, as in "1 row" and "1,200 rows".

    Args:
        count: The count, which is rounded to an integer.
        singular_noun: A noun whose plural ends in "s".

    Returns:
        The text.
    """
    return f"{count:,.0f} {singular_noun}{'' if round(count) == 1 else 's'}"


def format_file_notes(problems: Sequence[Problem]) -> list[str]:
    """Reports the problems that `inspect_table` finds, such as unread columns and duplicate files.

    Args:
        problems: Any problems. Those of other kinds are ignored.

    Returns:
        Lines of text. For each code, the last `MAX_LISTED_NAMES` paths are listed, which are the latest
        partitions, and the others are counted.
    """
    notes = [
        format_unrelated_column_note(problem.source, problem.column)
        for problem in problems
        if problem.code == ProblemCode.UNRELATED_COLUMN
    ]
    notes += [
        _format_unread_columns_note(problem)
        for problem in problems
        if problem.code == ProblemCode.UNREAD_COLUMNS
    ]
    for code, template in _FILE_NOTE_TEMPLATES.items():
        matches = [problem for problem in problems if problem.code == code]
        for problem in matches[-MAX_LISTED_NAMES:]:
            description = template.format(*problem.values, column=problem.column, count=problem.count)
            notes.append(f"{problem.source}: {description}")
        if len(matches) > MAX_LISTED_NAMES:
            notes.append(f"The same applies to {len(matches) - MAX_LISTED_NAMES:,} more paths.")
    return notes


def _format_unread_columns_note(problem: Problem) -> str:
    names = ", ".join(
        repr(name[:_MAX_NAME_LENGTH]) if name.strip() else "one without a name" for name in problem.values
    )
    return (
        f"{problem.source}: these columns are not read: {names}. Map one with --columns=YOURS=OURS, "
        f"or omit it from this note with --columns=YOURS={IGNORED_COLUMN}."
    )


def format_encoding_note(path: str, encoding: str) -> str:
    """Reports the code page that was assumed for a file, because code pages cannot be detected reliably.

    Args:
        path: The file.
        encoding: The assumed encoding.

    Returns:
        One line of text.
    """
    return f"{path}: read as {encoding}. If its letters come out wrong, pass --encoding."


def format_ignored_names_note(names: Sequence[str]) -> str:
    """Reports the entries of a logs directory that were not read.

    Args:
        names: The entries. At most `MAX_LISTED_NAMES` are listed.

    Returns:
        One line of text.
    """
    return f"Not read, because no table has such a name: {', '.join(names[:MAX_LISTED_NAMES])}"
