"""Reads the table of `score --ads`, and selects the ads that can be scored."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from hetmatch_tf.core import progress
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.indexing import find_indices
from hetmatch_tf.core.read_options import ReadOptions
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.logs import TABLES, Split, read_split
from hetmatch_tf.logs.damage import DamageCollector
from hetmatch_tf.logs.latest_rows import drop_superseded_rows, mark_file_columns, select_latest_rows
from hetmatch_tf.logs.notes import format_file_notes
from hetmatch_tf.logs.table_files import inspect_table
from hetmatch_tf.logs.validation import format_damage_notes

_MAX_LISTED_IDS = 10


def read_ads(path: str, options: ReadOptions) -> pl.DataFrame:
    """Reads an `ads` table, and reports its damaged rows and its repeated ids.

    Superseded rows are dropped while reading, so memory grows with the ads and not with the snapshots.

    Args:
        path: A file, or a directory of files, with the columns of the `ads` table.
        options: The read options.

    Returns:
        The latest row of each `ad_id` (see `select_latest_rows`), sorted by it. It has every column of the
        table; `time` is null.

    Raises:
        InputError: The table is unreadable, is empty, or has too many damaged rows.
    """
    table_files = inspect_table(path, "ads", options)
    for note in format_file_notes(table_files.problems):
        progress.log_message(note)

    tables: list[pl.DataFrame] = []
    repeated_ids = pl.Series("ad_id", dtype=pl.String)
    appended_row_count = 0
    for rows in _iterate_valid_rows(table_files.splits, options):
        tables.append(rows)
        appended_row_count += rows.height
        # Compacting only after as many new rows as retained ones keeps the total time linear.
        if len(tables) > 1 and appended_row_count >= tables[0].height:
            ads = pl.concat(tables, how="diagonal")
            repeated_ids = _add_repeated_ids(repeated_ids, ads)
            tables = [drop_superseded_rows(ads, "ad_id")]
            appended_row_count = 0

    if not any(table.height for table in tables):
        raise InputError(f"--ads={path} has no ads.")
    ads = pl.concat(tables, how="diagonal")
    _report_ads("Ads with several rows, of which the latest is used", _add_repeated_ids(repeated_ids, ads))
    return select_latest_rows(ads, "ad_id").match_to_schema(TABLES["ads"].dtypes, missing_columns="insert")


def select_scorable_ads(graph: Graph, ads: pl.DataFrame | None) -> tuple[np.ndarray, pl.DataFrame]:
    """Omits the removed ads, and the new ads without text. It reports those that `ads` lists.

    Args:
        graph: The model's graph.
        ads: The result of `read_ads`, or None for all ads of the graph.

    Returns:
        The ascending node indices of the known ads, and the rows of the new ads. An ad is removed if either
        `ads` or the graph says so.
    """
    if ads is None:
        nodes = np.arange(graph.counts["ad"])
        return nodes[~graph.policy.find_removed_ads(nodes)], pl.DataFrame()

    nodes = find_indices(ads["ad_id"], graph.read_ids("ad"))
    is_removed = ads["status"].eq_missing("removed").to_numpy() | graph.policy.find_removed_ads(nodes)
    is_known = ~is_removed & (nodes >= 0)
    is_new = ~is_removed & (nodes < 0)
    has_text = (ads["title"].is_not_null() | ads["description"].is_not_null()).to_numpy()
    _report_ads("Removed ads, which get no keywords", ads["ad_id"].filter(is_removed))
    _report_ads(
        "Unknown ads without a title or description, which get no keywords",
        ads["ad_id"].filter(is_new & ~has_text),
    )
    return np.unique(nodes[is_known]), ads.filter(is_new & has_text)


def _iterate_valid_rows(splits: Sequence[Split], options: ReadOptions) -> Iterator[pl.DataFrame]:
    """Yields each split's marked rows. It stops as soon as a file cannot meet `max_damaged_share`."""
    damage = DamageCollector()
    # The rows that are not read yet count as valid.
    max_valid_row_counts: Counter[str] = Counter()
    for split in splits:
        max_valid_row_counts[split.path] += split.estimated_row_count
    for split in splits:
        batch = read_split(split)
        max_valid_row_counts[split.path] += batch.valid_row_count - split.estimated_row_count
        damage.add_rows(batch.damaged)
        if damage.counts_by_path[split.path]:
            damage.validate_share(max_valid_row_counts, options)
        yield mark_file_columns(batch.rows, split.columns)
    for note in format_damage_notes(damage.rows, total_count=damage.row_count):
        progress.log_message(note)


def _add_repeated_ids(repeated_ids: pl.Series, ads: pl.DataFrame) -> pl.Series:
    ad_ids = ads["ad_id"]
    return pl.concat([repeated_ids, ad_ids.filter(~ad_ids.is_first_distinct())]).unique()


def _report_ads(description: str, ad_ids: pl.Series) -> None:
    if ad_ids.is_empty():
        return
    examples = ", ".join(map(repr, ad_ids.sort().head(_MAX_LISTED_IDS)))
    remainder = f" and {len(ad_ids) - _MAX_LISTED_IDS:,} more" if len(ad_ids) > _MAX_LISTED_IDS else ""
    progress.log_message(f"{description}: {len(ad_ids):,} ({examples}{remainder})")
