"""Reads every row of a logs directory, and reports what a run would find."""

import tempfile
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime

import polars as pl

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.read_options import ReadOptions
from hetmatch_tf.core.tables import TABLES, Table
from hetmatch_tf.logs.check_result import TABLE_BY_KEY_COLUMN, CheckResult, Problem, ProblemCode, TableSummary
from hetmatch_tf.logs.damage import DamageCollector
from hetmatch_tf.logs.directory import PRIMARY_TABLES, LogDirectory, open_logs
from hetmatch_tf.logs.feature_tables import read_feature_values, validate_feature_values
from hetmatch_tf.logs.splits import read_splits
from hetmatch_tf.logs.validation import validate_id_overlap

_ID_COLUMNS = ("ad_id", "item_id")
_EDGE_TABLES = ("ad_clicks", "item_clicks", "bids", "co_clicks")
# Below this count a file is read to its end, so that the error states its exact number of damaged rows.
_MIN_DAMAGED_ROWS_TO_STOP = 100_000
# Rows are aggregated in chunks of at least this size, because each aggregation has a fixed cost.
_MIN_ROWS_PER_CHUNK = 100_000


@dataclass
class _TableAccumulator:
    """Running statistics of one table. It stores distinct keys and not rows, to bound memory."""

    row_counts_by_path: Counter[str] = field(default_factory=Counter)
    click_count: float = 0
    distinct_keys: dict[str, pl.Series] = field(default_factory=dict)
    non_empty_columns: set[str] = field(default_factory=set)
    time_bounds: list[datetime] = field(default_factory=list)
    repeated_id_count: int = 0
    pending_rows: list[pl.DataFrame] = field(default_factory=list)
    pending_row_count: int = 0

    @property
    def row_count(self) -> int:
        return self.row_counts_by_path.total()

    def get_distinct_keys(self, column: str) -> pl.Series:
        return self.distinct_keys.get(column, pl.Series(column, dtype=pl.String))

    def add_rows(self, path: str, rows: pl.DataFrame) -> None:
        self.row_counts_by_path[path] += rows.height
        self.pending_rows.append(rows)
        self.pending_row_count += rows.height
        # Merging the distinct keys only after as many new rows keeps the total time linear.
        if self.pending_row_count >= max([_MIN_ROWS_PER_CHUNK, *map(len, self.distinct_keys.values())]):
            self.aggregate_pending_rows()

    def aggregate_pending_rows(self) -> None:
        if not self.pending_rows:
            return
        rows = pl.concat(self.pending_rows)
        self.pending_rows = []
        self.pending_row_count = 0
        non_empty_columns = {column.name for column in rows if column.null_count() < rows.height}
        self.non_empty_columns |= non_empty_columns
        for column in TABLE_BY_KEY_COLUMN:
            if column in non_empty_columns:
                keys = pl.concat([self.get_distinct_keys(column), rows[column].drop_nulls()])
                self.distinct_keys[column] = keys.unique()
        if "count" in rows.columns:
            self.click_count += float(rows["count"].sum())
        if "time" in non_empty_columns:
            self.time_bounds += rows.select(earliest=pl.min("time"), latest=pl.max("time")).row(0)

    def count_repeated_ids(self, table: str, rows: pl.DataFrame) -> None:
        """An id that recurs in another file or at another time is an update, and is not counted."""
        for column in _ID_COLUMNS:
            if TABLE_BY_KEY_COLUMN[column] == table:
                keys = rows.select(name for name in (column, "time") if name in rows.columns)
                self.repeated_id_count += rows.height - keys.n_unique()

    def build_summary(self, table: Table, present_columns: frozenset[str]) -> TableSummary:
        return TableSummary(
            row_count=self.row_count,
            file_count=len(self.row_counts_by_path),
            click_count=self.click_count,
            distinct_counts={column: len(keys) for column, keys in self.distinct_keys.items()},
            time_range=(min(self.time_bounds), max(self.time_bounds)) if self.time_bounds else None,
            absent_columns=[
                column for column in table.columns if column not in {*present_columns, *table.import_columns}
            ],
            empty_columns=sorted(present_columns - self.non_empty_columns),
        )


def check_logs(path: str, options: ReadOptions) -> CheckResult:
    """Reads a logs directory, and collects its statistics and problems.

    Args:
        path: A local directory, or a URL that Beam can read.
        options: The read options.

    Returns:
        The statistics of each table, and the problems that would not stop a run.

    Raises:
        InputError: The logs have a problem that would stop a run.
    """
    logs = open_logs(path, options)
    accumulators, damage = _scan_tables(logs)
    if not any(accumulators[table].row_count for table in PRIMARY_TABLES if table in accumulators):
        qualifier = " between --since and --until" if options.since or options.until else ""
        raise InputError(f"{logs.path}: ad_clicks and bids have no rows{qualifier}.")

    problems = []
    for column in _ID_COLUMNS:
        problems += _find_id_problems(accumulators, column)
    if damage.row_count:
        problems.append(Problem(ProblemCode.DAMAGED_ROWS, count=damage.row_count))
    for file_path, encoding in logs.guessed_encodings.items():
        problems.append(Problem(ProblemCode.GUESSED_ENCODING, source=file_path, values=(encoding,)))
    if logs.ignored_names:
        problems.append(Problem(ProblemCode.IGNORED_NAMES, values=tuple(logs.ignored_names)))
    problems += logs.file_problems

    summaries = {
        table: accumulator.build_summary(TABLES[table], logs.columns[table])
        for table, accumulator in accumulators.items()
    }
    return CheckResult(logs.path, summaries, problems, damage.rows)


def _scan_tables(logs: LogDirectory) -> tuple[dict[str, _TableAccumulator], DamageCollector]:
    """Reads every split, and validates the damaged share. Returns the statistics and the damaged rows."""
    accumulators = {table: _TableAccumulator() for table in logs.columns}
    damage = DamageCollector()
    valid_row_counts: Counter[str] = Counter()
    estimated_row_counts: Counter[str] = Counter()
    for split in logs.splits:
        estimated_row_counts[split.path] += split.estimated_row_count
    with tempfile.TemporaryDirectory() as scratch_directory:
        splits = logs.unpack_splits(scratch_directory)
        for split, batch in zip(splits, read_splits(splits), strict=True):
            valid_row_counts[split.path] += batch.valid_row_count
            accumulators[split.table].add_rows(split.path, batch.rows)
            accumulators[split.table].count_repeated_ids(split.table, batch.rows)
            damage.add_rows(batch.damaged)
            # The rest of the file cannot bring it under the limit.
            allowed_count = estimated_row_counts[split.path] * logs.options.max_damaged_share
            if damage.counts_by_path[split.path] > max(allowed_count, _MIN_DAMAGED_ROWS_TO_STOP):
                break
        validate_feature_values(read_feature_values(splits, logs.options))
    damage.validate_share(valid_row_counts, logs.options)
    for accumulator in accumulators.values():
        accumulator.aggregate_pending_rows()
    return accumulators, damage


def _find_id_problems(accumulators: dict[str, _TableAccumulator], column: str) -> list[Problem]:
    """Compares an id column of every table with the table that lists those ids, if that one is present."""
    referenced_table = TABLE_BY_KEY_COLUMN[column]
    if referenced_table not in accumulators:
        return []

    problems = []
    known_ids = accumulators[referenced_table].get_distinct_keys(column)
    duplicate_count = accumulators[referenced_table].repeated_id_count
    if duplicate_count:
        problems.append(Problem(ProblemCode.DUPLICATE_IDS, referenced_table, column, duplicate_count))

    for table, accumulator in accumulators.items():
        ids = accumulator.get_distinct_keys(column)
        unknown_ids = ids.filter(~ids.is_in(known_ids.implode()))
        if unknown_ids.is_empty():
            continue
        example_id = str(unknown_ids.min())
        if table in _EDGE_TABLES:
            first_path = next(iter(accumulator.row_counts_by_path))
            matched_count = len(ids) - len(unknown_ids)
            validate_id_overlap(first_path, column, matched_count, len(ids), referenced_table, example_id)
        problems.append(Problem(ProblemCode.UNKNOWN_IDS, table, column, len(unknown_ids), (example_id,)))
    return problems
