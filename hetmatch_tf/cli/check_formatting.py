"""Formats the result of the `check` command as text."""

from hetmatch_tf.core.tables import TABLES
from hetmatch_tf.logs.check_result import TABLE_BY_KEY_COLUMN, CheckResult, Problem, ProblemCode, TableSummary
from hetmatch_tf.logs.notes import (
    format_count,
    format_encoding_note,
    format_file_notes,
    format_ignored_names_note,
)
from hetmatch_tf.logs.validation import format_damage_notes

_MIN_TABLE_NAME_WIDTH = 12


def format_check_result(result: CheckResult) -> str:
    """Formats the statistics of each table, followed by the problems.

    Args:
        result: The result of `check_logs`.

    Returns:
        Lines of text, without a final line feed.
    """
    lines = [f"Logs in {result.path}"]
    tables = [name for name, table in TABLES.items() if name in result.tables or not table.auxiliary]
    name_width = max(_MIN_TABLE_NAME_WIDTH, *map(len, tables))
    for table in tables:
        lines += _format_table(f"  {table:<{name_width}}", result.tables.get(table))
    lines.append("")
    for problem in result.problems:
        lines += _format_problem(problem, result)
    lines += format_file_notes(result.problems)
    if not result.problems:
        lines.append("No problems.")
    return "\n".join(lines)


def _format_table(label: str, summary: TableSummary | None) -> list[str]:
    if summary is None:
        return [f"{label} absent"]
    lines = [f"{label} {_format_statistics(summary)}"]
    indent = " " * len(label)
    if summary.absent_columns:
        lines.append(f"{indent}   absent columns: {', '.join(summary.absent_columns)}")
    if summary.empty_columns:
        lines.append(f"{indent}   empty columns: {', '.join(summary.empty_columns)}")
    return lines


def _format_statistics(summary: TableSummary) -> str:
    files = f" in {summary.file_count:,} files" if summary.file_count > 1 else ""
    statistics = [f"{format_count(summary.row_count, 'row')}{files}"]
    if summary.click_count:
        statistics.append(format_count(summary.click_count, "click"))
    for column, distinct_count in summary.distinct_counts.items():
        statistics.append(format_count(distinct_count, TABLE_BY_KEY_COLUMN[column].removesuffix("s")))
    if summary.time_range:
        earliest, latest = summary.time_range
        statistics.append(f"{earliest:%Y-%m-%d %H:%M} to {latest:%Y-%m-%d %H:%M} UTC")
    return ", ".join(statistics)


def _format_problem(problem: Problem, result: CheckResult) -> list[str]:
    match problem.code:
        case ProblemCode.DUPLICATE_IDS:
            return [
                f"{problem.source}: an earlier row's {problem.column} is repeated in "
                f"{format_count(problem.count, 'row')}."
            ]
        case ProblemCode.UNKNOWN_IDS:
            id_count = result.tables[problem.source].distinct_counts[problem.column]
            referenced_table = TABLE_BY_KEY_COLUMN[problem.column]
            effect = " They block nothing for other ads." if problem.source == "negatives" else ""
            return [
                f"{problem.source}: {problem.count:,} of {id_count:,} {problem.column} values, such as "
                f"{problem.values[0]!r}, are not in {referenced_table}. Their rows are kept.{effect}"
            ]
        case ProblemCode.DAMAGED_ROWS:
            return format_damage_notes(result.damaged, total_count=problem.count)
        case ProblemCode.GUESSED_ENCODING:
            return [format_encoding_note(problem.source, problem.values[0])]
        case ProblemCode.IGNORED_NAMES:
            return [format_ignored_names_note(problem.values)]
        case _:  # `format_file_notes` formats the other problems together.
            return []
