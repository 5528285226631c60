"""Runs an import, from report files to logs tables in memory or in a directory."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.full_disk import translate_full_disk_errors
from hetmatch_tf.core.read_options import ReadOptions
from hetmatch_tf.logs import validate_damaged_share
from hetmatch_tf.logs.directory import PRIMARY_TABLES
from hetmatch_tf.logs.notes import MAX_LISTED_NAMES
from hetmatch_tf.platforms.column_mapping import ColumnMapping
from hetmatch_tf.platforms.combination import CombinedReports, combine_reports
from hetmatch_tf.platforms.grouping import list_non_empty_columns
from hetmatch_tf.platforms.micros import resolve_money_units
from hetmatch_tf.platforms.negatives import assign_negatives
from hetmatch_tf.platforms.outcomes import add_outcomes
from hetmatch_tf.platforms.output import read_earlier_import, write_logs
from hetmatch_tf.platforms.overlap import find_overlap, rank_reports
from hetmatch_tf.platforms.replacement import (
    ImportContent,
    compute_source_digests,
    count_discarded_rows,
    validate_replacement,
)
from hetmatch_tf.platforms.report import Report, read_report
from hetmatch_tf.platforms.report_files import read_report_file
from hetmatch_tf.platforms.result import ImportedReports, ImportResult, SkipReason, WarningCode, WarningRecord
from hetmatch_tf.platforms.sheets import FileContent
from hetmatch_tf.platforms.summary import summarize_reports
from hetmatch_tf.platforms.tables import build_tables
from hetmatch_tf.platforms.vocabulary import Role
from hetmatch_tf.platforms.window import WindowedReport, apply_window, format_window

# These rows create no ad. `assign_negatives` warns if they match none.
_NEGATIVE_ROLES = [Role.NEGATIVE, Role.NEGATIVE_PRODUCT, Role.LIST_LINK]
_FULL_DISK_ADVICE = "No table was changed. Free some disk space and repeat the command."


def import_reports(
    paths: list[str], output_directory: str, options: ReadOptions, *, replace: bool = False
) -> ImportResult:
    """Converts ad-platform reports to a logs directory of Parquet tables.

    Args:
        paths: The report files, in any order.
        output_directory: The logs directory to write. An earlier import's tables in it are replaced.
        options: The read options. `columns` maps a report's column names, and `since` and `until` select
            its rows by date.
        replace: Whether to discard the rows of an earlier import's reports that are not in `paths`.

    Returns:
        What was read, skipped and written.

    Raises:
        InputError: A file is unreadable, unrecognized or too damaged, the date window cannot be applied, no
            rows remain, an earlier import's rows would be discarded without `replace`, or `output_directory`
            cannot be written. Nothing is written then.
        OSError: The disk is full. Nothing is written then either.
    """
    with translate_full_disk_errors(output_directory, _FULL_DISK_ADVICE):
        mapping = ColumnMapping.from_options(options)
        files = _read_files(paths, options, mapping)
        with ThreadPoolExecutor(max_workers=1) as executor:
            source_digests = executor.submit(compute_source_digests, paths)
            imported = _convert_files(paths, files, options, mapping)
        return _write_import(imported, source_digests.result(), output_directory, replace)


def read_reports(
    paths: list[str], options: ReadOptions, display_names: Mapping[str, str] | None = None
) -> ImportedReports:
    """Converts ad-platform reports to logs tables in memory.

    Args:
        paths: The report files, in any order.
        options: The read options, as for `import_reports`.
        display_names: The user's own name for each of `paths` that is a temporary copy. A name may state
            the report's period or its shared list.

    Returns:
        The tables, and what was read and skipped.

    Raises:
        InputError: A file is unreadable, unrecognized or too damaged, the date window cannot be applied, or
            no rows remain.
    """
    mapping = ColumnMapping.from_options(options)
    names = [(display_names or {}).get(path, path) for path in paths]
    files = _read_files(paths, options, mapping)
    files = [file.rename(path, name) for file, path, name in zip(files, paths, names, strict=True)]
    return _convert_files(names, files, options, mapping)


def _read_files(paths: list[str], options: ReadOptions, mapping: ColumnMapping) -> list[FileContent]:
    if not paths:
        raise InputError("paths is empty: name at least one report to import.")
    return [read_report_file(path, options.encoding, mapping) for path in paths]


def _convert_files(
    paths: list[str], files: list[FileContent], options: ReadOptions, mapping: ColumnMapping
) -> ImportedReports:
    windowed_reports = [
        apply_window(read_report(resolve_money_units(sheet), options), options)
        for file in files
        for sheet in file.sheets
    ]
    ranking = rank_reports([windowed.kept for windowed in windowed_reports])
    windowed_reports = [windowed_reports[index] for index in ranking]
    damaged = _collect_damaged_rows([windowed.original for windowed in windowed_reports], options)

    reports = [windowed.kept for windowed in windowed_reports]
    combined = combine_reports(reports)
    overlap = find_overlap(combined, reports)
    negatives = assign_negatives(combined)
    combined = add_outcomes(
        combined, overlap.duplicate_indices, {SkipReason.UNLINKED_LIST: negatives.unlinked_entities}
    )
    tables = build_tables(combined, negatives.rows)
    if not tables.keys() - {"ads"}:
        raise InputError(
            f"{', '.join(paths)}: {_explain_empty_import(windowed_reports, negatives.warnings, options)}"
        )

    warnings = _collect_report_warnings(reports, combined, overlap.summed_undated_ranks, mapping)
    warnings += negatives.warnings
    if not tables.keys() & PRIMARY_TABLES:
        warnings.append(WarningRecord(WarningCode.NO_CLICKS_OR_BIDS))
    summaries = summarize_reports(windowed_reports, combined)
    unread_parts = [part for file in files for part in file.unread_parts]
    return ImportedReports(tables, summaries, damaged, warnings, unread_parts)


def _write_import(
    imported: ImportedReports, source_digests: dict[str, str], output_directory: str, replace: bool
) -> ImportResult:
    tables = imported.tables
    warnings = list(imported.warnings)
    resolved_directory = storage.resolve_path(output_directory)
    earlier = read_earlier_import(resolved_directory)
    current = ImportContent(tables, source_digests)
    if not replace:
        validate_replacement(output_directory, earlier, current)
    if discarded_row_count := count_discarded_rows(earlier, current):
        warnings.append(WarningRecord(WarningCode.REPLACED_ROWS, count=discarded_row_count))
    write_logs(resolved_directory, current, imported.damaged)

    return ImportResult(
        output_directory=output_directory,
        reports=imported.reports,
        damaged=imported.damaged,
        row_counts={name: table.height for name, table in tables.items()},
        click_count=float(tables["ad_clicks"]["count"].sum()) if "ad_clicks" in tables else 0.0,
        warnings=warnings,
        unread_parts=imported.unread_parts,
    )


def _collect_damaged_rows(reports: list[Report], options: ReadOptions) -> pl.DataFrame:
    """Returns the damaged rows of all reports, after validating their share of each."""
    # `unique`, because a file may be named twice.
    damaged = pl.concat(report.damaged for report in reports).unique(maintain_order=True)
    valid_row_counts = {
        report.sheet.name: report.input_row_count - report.damaged.height for report in reports
    }
    validate_damaged_share(damaged, valid_row_counts, options)
    return damaged


def _explain_empty_import(
    reports: list[WindowedReport], negative_warnings: list[WarningRecord], options: ReadOptions
) -> str:
    for warning in negative_warnings:
        names = ", ".join(map(repr, warning.values[:MAX_LISTED_NAMES]))
        if warning.code == WarningCode.UNLINKED_SHARED_LISTS:
            return f"has only the shared lists {names}. Also name a report that links them to campaigns."
        if warning.code == WarningCode.EMPTY_SHARED_LISTS:
            return f"only links the shared lists {names}. Also name the files with their negative keywords."
    has_dropped_rows = any(report.dropped_rows.height for report in reports)
    scope = f"within {format_window(options)}" if has_dropped_rows else "below the header"
    return f"has no search terms, keywords or products {scope}."


def _collect_report_warnings(
    reports: list[Report], combined: CombinedReports, summed_undated_ranks: list[int], mapping: ColumnMapping
) -> list[WarningRecord]:
    currencies = combined.ads["currency"].drop_nulls().unique().sort().to_list()
    values_by_code = {
        WarningCode.MIXED_CURRENCIES: currencies if len(currencies) > 1 else [],
        WarningCode.UNMATCHED_COLUMNS: mapping.find_unmatched_columns(
            [report.sheet.header for report in reports]
        ),
        WarningCode.SUMMED_UNDATED_REPORTS: [reports[rank].sheet.name for rank in summed_undated_ranks],
        **_find_reports_without_account(reports, combined),
    }
    return [WarningRecord(code, values=tuple(values)) for code, values in values_by_code.items() if values]


def _find_reports_without_account(
    reports: list[Report], combined: CombinedReports
) -> dict[WarningCode, list[str]]:
    """Lists the reports that name no account, on the platforms where another report names one."""
    has_account = pl.col("account").is_not_null()
    flags = combined.entities.group_by("platform", "report_rank").agg(
        has_account.all(), is_named=has_account.any()
    )
    flags = flags.filter(pl.col("is_named").any().over("platform")).sort("report_rank")
    names: dict[WarningCode, list[str]] = {WarningCode.UNKNOWN_ACCOUNT: [], WarningCode.INFERRED_ACCOUNT: []}
    for rank, is_complete in flags.select("report_rank", "account").iter_rows():
        has_only_negatives = reports[rank].rows["role"].is_in(_NEGATIVE_ROLES).all()
        if not has_only_negatives and not list_non_empty_columns(reports[rank].rows, ["account"]):
            code = WarningCode.INFERRED_ACCOUNT if is_complete else WarningCode.UNKNOWN_ACCOUNT
            names[code].append(reports[rank].sheet.name)
    return names
