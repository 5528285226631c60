"""Reads the keyword lists of another system: a table of `ad_id`, `keyword`, and `rank` or `score`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

import polars as pl

from hetmatch_tf.core import progress, storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.read_options import ReadOptions
from hetmatch_tf.core.tables import Table
from hetmatch_tf.logs.batch import Batch
from hetmatch_tf.logs.conversion import convert_rows
from hetmatch_tf.logs.damage import DamageCollector
from hetmatch_tf.logs.file_order import compute_file_order
from hetmatch_tf.logs.file_part import FilePart
from hetmatch_tf.logs.formats import ValueFormats, infer_formats, validate_unambiguous
from hetmatch_tf.logs.header import build_column_lookup, format_header
from hetmatch_tf.logs.shards import find_shards
from hetmatch_tf.logs.table_files import open_table_file
from hetmatch_tf.logs.validation import format_damage_notes
from hetmatch_tf.text.normalization import normalize_column_name

_COLUMN_KINDS = {"ad_id": "id", "keyword": "keyword", "rank": "tally", "score": "number"}
# The other names of each column, in order of preference.
_ALIASES = {
    "ad_id": ("ad",),
    "keyword": ("keyword_text", "suggestion", "query", "search_term", "term"),
    "rank": ("position", "ranking"),
    "score": ("probability", "relevance", "similarity", "confidence"),
}
_KEY_COLUMNS = ["ad_id", "keyword"]
_TABLE = Table("suggestions", _COLUMN_KINDS, _KEY_COLUMNS)
# With the aliases as columns, the search for the header below title lines recognizes them.
_HEADER_TABLE = replace(
    _TABLE, columns=_COLUMN_KINDS | {alias: "text" for aliases in _ALIASES.values() for alias in aliases}
)


class SuggestionTable:
    """An opened table of suggestions, in any format that a logs table may have.

    Args:
        path: One file, or a directory of shards.
        options: The read options. The entries of `columns` that name no table apply.

    Raises:
        InputError: A file cannot be read or lacks a column, or the files differ in their order column.
    """

    def __init__(self, path: str, options: ReadOptions) -> None:
        self._options = options
        path = storage.resolve_path(path)
        shards, _ = find_shards(path, datetime.min, datetime.max)
        self._files: list[tuple[Sequence[FilePart], dict[str, str]]] = []
        for index in compute_file_order([shard.path[len(path) :] for shard in shards], options.date_order):
            header, parts = open_table_file(shards[index].path, _HEADER_TABLE, options)
            self._files.append((parts, _match_columns(shards[index].path, header, options)))
        if len({tuple(columns) for _, columns in self._files}) > 1:
            raise InputError(
                f"{path}: all files must have rank, or all must have score, or none may have either."
            )

    @property
    def estimated_row_count(self) -> int:
        """The number of rows. For text files it is the number of lines, which may be larger."""
        return sum(part.estimated_row_count for parts, _ in self._files for part in parts)

    def iterate_rows(self) -> Iterator[pl.DataFrame]:
        """Reads the table in parts of bounded size, and reports its damaged rows.

        Yields:
            Rows in file order, with `ad_id`, the normalized `keyword`, and the Float64 `position`, of which
            lower is better: the rank, or else the negated score, or else 0. Ties keep the file order.

        Raises:
            InputError: A number is ambiguous, or a file has too many damaged rows.
        """
        damage = DamageCollector()
        valid_row_counts: Counter[str] = Counter()
        for parts, columns in self._files:
            for batch in _convert_parts(parts, columns, self._options):
                damage.add_rows(batch.damaged)
                valid_row_counts[parts[0].path] += batch.rows.height
                position = pl.coalesce("rank", -pl.col("score"), 0.0)
                yield batch.rows.select(*_KEY_COLUMNS, position=position)
        damage.validate_share(valid_row_counts, self._options)
        for note in format_damage_notes(damage.rows, total_count=damage.row_count):
            progress.log_message(note)


def iterate_suggestion_rows(path: str, options: ReadOptions) -> Iterator[pl.DataFrame]:
    """Opens a `SuggestionTable` and reads it.

    Args:
        path: One file, or a directory of shards.
        options: The read options.

    Returns:
        The result of `SuggestionTable.iterate_rows`.
    """
    return SuggestionTable(path, options).iterate_rows()


def _match_columns(path: str, header: Sequence[str], options: ReadOptions) -> dict[str, str]:
    """Returns the file's name of `ad_id`, of `keyword`, and of at most one of `rank` and `score`."""
    names_by_key = {normalize_column_name(name): name for name in reversed(header)}
    lookup = build_column_lookup(_TABLE, options)
    columns = {}
    for column, aliases in _ALIASES.items():
        # A name from `--columns` is last in `lookup`, and takes precedence.
        keys = [key for key, target in reversed(lookup.items()) if target == column]
        keys += map(normalize_column_name, aliases)
        if names := [names_by_key[key] for key in keys if key in names_by_key]:
            columns[column] = names[0]

    for column in _KEY_COLUMNS:
        if column not in columns:
            raise InputError(
                f"{path}: the column {column} is missing. The file has {format_header(header)}. "
                f"If yours has another name, pass --columns=YOURS={column}."
            )
    if "rank" in columns:
        columns.pop("score", None)
    # An unrecognized column may hold the order.
    if len(columns) == len(_KEY_COLUMNS) < len(header):
        raise InputError(
            f"{path}: has neither rank nor score. The file has {format_header(header)}. Name the column that "
            "orders each list rank (lower is better) or score (higher is better)."
        )
    return columns


def _convert_parts(
    parts: Sequence[FilePart], columns: dict[str, str], options: ReadOptions
) -> Iterator[Batch]:
    table = replace(_TABLE, required=list(columns))
    formats = ValueFormats(options.decimal_mark)
    for part in parts:
        raw_batch = part.read_rows(columns)
        formats = infer_formats(formats, part.path, raw_batch.rows, table.columns)
        part_formats = ValueFormats(formats.decimal_mark or part.default_decimal_mark)
        validate_unambiguous(part_formats, part.path, raw_batch.rows, table.columns)
        yield convert_rows(part.path, raw_batch, table, part_formats)
