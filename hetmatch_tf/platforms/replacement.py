"""Decides whether an import may replace the tables of an earlier import into the same directory."""

import hashlib
from dataclasses import dataclass

import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.logs.notes import MAX_LISTED_NAMES

_KEY_COLUMNS = ("ad_id", "item_id", "keyword", "product", "target", "match_type", "time")
_CLICK_COLUMNS = ("count", "clicks")
_BYTES_PER_HASH_BLOCK = 1 << 22


@dataclass(frozen=True)
class ImportContent:
    """The input and the output of one import.

    Attributes:
        tables: The tables by name.
        sources: The SHA-256 digest of each report file by resolved path. Empty if they were not recorded.
    """

    tables: dict[str, pl.DataFrame]
    sources: dict[str, str]


def compute_source_digests(paths: list[str]) -> dict[str, str]:
    """Hashes report files.

    Args:
        paths: The files.

    Returns:
        The value of `ImportContent.sources`.
    """
    sources = {}
    for path in paths:
        digest = hashlib.sha256()
        with storage.open_file(path) as stream:
            while block := stream.read(_BYTES_PER_HASH_BLOCK):
                digest.update(block)
        sources[storage.resolve_path(path)] = digest.hexdigest()
    return sources


def validate_replacement(output_directory: str, earlier: ImportContent, current: ImportContent) -> None:
    """Checks that an import discards no rows of a report that it does not read again.

    A report is read again if `current` has a file with the same path or with the same content.

    Args:
        output_directory: The logs directory, for the error message.
        earlier: The import that is in the directory.
        current: The import that would replace it.

    Raises:
        InputError: Such rows would be discarded.
    """
    omitted_paths = [
        path for path in _find_unmatched_sources(earlier, current) if path not in current.sources
    ]
    if earlier.sources and not omitted_paths:
        return
    # Without recorded sources, an increase in a row's clicks is assumed to come from an additional report.
    if row_count := _count_missing_rows(earlier, current, requires_equality=bool(omitted_paths)):
        origin = f" of {', '.join(omitted_paths[:MAX_LISTED_NAMES])}" if omitted_paths else ""
        raise InputError(
            f"{output_directory}: holds an earlier import{origin}, and this import would discard "
            f"{row_count:,} of its rows. Name the earlier files too, choose another --out, or pass --replace."
        )


def count_discarded_rows(earlier: ImportContent, current: ImportContent) -> int:
    """Counts the rows of an earlier import that the current one does not preserve.

    Args:
        earlier: The import that is in the directory.
        current: The import that replaces it.

    Returns:
        The number of rows in all tables. If the content of an earlier report is not read again, a row is
        preserved only if it is unchanged. Otherwise additional reports may have added to it, so it is
        preserved if its key remains with at least as many clicks.
    """
    requires_equality = not earlier.sources or bool(_find_unmatched_sources(earlier, current))
    return _count_missing_rows(earlier, current, requires_equality)


def _count_missing_rows(earlier: ImportContent, current: ImportContent, requires_equality: bool) -> int:
    row_count = 0
    for name, earlier_rows in earlier.tables.items():
        current_rows = current.tables.get(name, earlier_rows.clear())
        if current_rows.equals(earlier_rows):
            continue
        # A table omits the columns that have no values.
        current_rows = pl.concat([earlier_rows.clear(), current_rows], how="diagonal_relaxed")
        columns = earlier_rows.columns
        if not requires_equality:
            columns = [column for column in columns if column in _KEY_COLUMNS]
            current_rows = _filter_undiminished_rows(current_rows, earlier_rows, columns)
        row_count += earlier_rows.join(current_rows, on=columns, how="anti", nulls_equal=True).height
    return row_count


def _find_unmatched_sources(earlier: ImportContent, current: ImportContent) -> list[str]:
    """Returns the paths of the earlier reports whose content `current` does not read."""
    current_digests = set(current.sources.values())
    return [path for path, digest in earlier.sources.items() if digest not in current_digests]


def _filter_undiminished_rows(
    rows: pl.DataFrame, earlier_rows: pl.DataFrame, keys: list[str]
) -> pl.DataFrame:
    """Returns the keys that have at least as many clicks in `rows` as in `earlier_rows`."""
    click_columns = [column for column in _CLICK_COLUMNS if column in earlier_rows.columns]
    if not click_columns:
        return rows
    click_count = pl.sum_horizontal(click_columns).sum()
    totals = rows.group_by(keys).agg(click_count=click_count)
    earlier_totals = earlier_rows.group_by(keys).agg(earlier_click_count=click_count)
    totals = totals.join(earlier_totals, on=keys, nulls_equal=True)
    return totals.filter(pl.col("click_count") >= pl.col("earlier_click_count"))
