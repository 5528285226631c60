"""Divides the ads into the slices that each metric is reported for."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from hetmatch_tf.backtesting.ground_truth import GroundTruth
from hetmatch_tf.backtesting.pair_ranks import PairRanks
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.indexing import MISSING_INDEX, find_indices
from hetmatch_tf.core.tables import TABLES
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.logs import LogDirectory
from hetmatch_tf.logs.conversion import convert_to_text
from hetmatch_tf.logs.table_files import open_table_file
from hetmatch_tf.text.normalization import normalize_column_name

ALL_ADS = "all"
COVERED_ADS = "covered_by_all"
ADVERTISER_SIZE = "advertiser_size"
MAX_SLICE_VALUES = 200

_EMPTY_LABEL = "(empty)"
_OTHER_LABEL = "(other)"
# The label of the advertisers with at least this many ads.
_SIZE_LABELS = {1: "1 ad", 2: "2-9 ads", 10: "10-99 ads", 100: "100-999 ads", 1000: "1000+ ads"}
_MAX_UNBINNED_NUMBERS = 20
_NUMERIC_BIN_COUNT = 5


class AdColumns:
    """Finds the columns to slice by, in the version's `ads` table and in that of the later logs.

    Args:
        graph: The version's graph.
        logs: The opened later logs.
        slice_by: Column names, or `ADVERTISER_SIZE`. If it is empty, `category` and `ADVERTISER_SIZE` are
            used where the ads have them.

    Attributes:
        names: The columns to slice by, as the tables spell them.

    Raises:
        InputError: Neither table has a column of `slice_by`.
    """

    def __init__(self, graph: Graph, logs: LogDirectory, slice_by: Sequence[str]) -> None:
        self._graph = graph
        self._splits = [split for split in logs.splits if split.table == "ads"]
        stored_columns = [column.name for column in graph.ads if column.null_count() < len(column)]
        available = [*stored_columns, *sorted(logs.columns.get("ads", frozenset()) - {"time"})]
        if "advertiser_id" in available:
            available.append(ADVERTISER_SIZE)
        self._headers: dict[str, list[str]] = {}
        if not set(slice_by) <= set(available):
            for path in dict.fromkeys(split.path for split in self._splits):
                self._headers[path], _ = open_table_file(path, TABLES["ads"], logs.options)
                available += self._headers[path]

        names_by_key = {normalize_column_name(name): name for name in reversed(available)}
        for name in slice_by:
            if normalize_column_name(name) not in names_by_key:
                choices = ", ".join(sorted(names_by_key.values()))
                raise InputError(
                    f"--slice_by={name}: no ads table has this column. The choices are {choices}."
                )
        default_names = [name for name in ("category", ADVERTISER_SIZE) if name in available]
        requested_names = [names_by_key[normalize_column_name(name)] for name in slice_by]
        self.names = list(dict.fromkeys(requested_names)) or default_names

    def read_labels(self, name: str, truth: GroundTruth, later_ads: pl.DataFrame) -> pl.Series:
        """Labels each ad by one column.

        Args:
            name: One of `names`.
            truth: The ads.
            later_ads: `LaterLogs.ads`.

        Returns:
            [ads] strings, with null for an ad without a value. Many distinct numbers become ranges.
        """
        if name == ADVERTISER_SIZE:
            return _label_advertiser_sizes(self._read_values("advertiser_id", truth, later_ads), truth)
        values = self._read_values(name, truth, later_ads)
        return values if normalize_column_name(name).endswith(("id", "category")) else _bin_numbers(values)

    def _read_values(self, name: str, truth: GroundTruth, later_ads: pl.DataFrame) -> pl.Series:
        """Returns [ads] strings: the value that the version was built with, or else the later one."""
        tables = [self._graph.ads, later_ads if name in later_ads.columns else self._read_raw_column(name)]
        values = pl.Series(name, dtype=pl.String).clear(len(truth.ad_ids))
        for table in tables:
            if name in table.columns and len(table):
                rows = pl.Series(find_indices(truth.ad_ids, table["ad_id"])).replace(MISSING_INDEX, None)
                values = values.fill_null(convert_to_text(table[name]).gather(rows))
        return values

    def _read_raw_column(self, name: str) -> pl.DataFrame:
        """Reads a column of the later `ads` table that is not in the schema. An ad's last row counts."""
        tables = [pl.DataFrame(schema={"ad_id": pl.String, "value": pl.String})]
        for split in self._splits:
            if name in self._headers.get(split.path, ()):
                rows = split.part.read_rows({"ad_id": split.columns["ad_id"], "value": name}).rows
                tables.append(
                    pl.DataFrame({column: convert_to_text(rows[column]) for column in tables[0].columns})
                )
        return pl.concat(tables).unique("ad_id", keep="last").rename({"value": name})


def list_general_slices(truth: GroundTruth, methods: Mapping[str, PairRanks]) -> dict[str, np.ndarray]:
    """Lists the slices that depend on no column. One that is empty or equals `ALL_ADS` is omitted.

    Args:
        truth: The ads.
        methods: The result of each method.

    Returns:
        The ad indices of each slice, by name.
    """
    masks = {
        "warm": truth.known_counts > 0,
        "cold": truth.known_counts == 0,
        "new_ads": np.arange(len(truth.ad_ids)) >= truth.known_ad_count,
        COVERED_ADS: np.all([ranks.new_row_counts > 0 for ranks in methods.values()], axis=0),
    }
    all_ads = np.flatnonzero(truth.is_measured)
    slices = {name: all_ads[mask[all_ads]] for name, mask in masks.items()}
    return {ALL_ADS: all_ads} | {name: ads for name, ads in slices.items() if 0 < len(ads) < len(all_ads)}


def list_column_slices(
    name: str, labels: pl.Series, pair_counts: np.ndarray, ads: np.ndarray
) -> dict[str, np.ndarray]:
    """Groups ads by their label. The labels after the first `MAX_SLICE_VALUES` share one slice.

    Args:
        name: The column's name.
        labels: The result of `AdColumns.read_labels`.
        pair_counts: [all ads] The number of new pairs of each ad.
        ads: The indices of the ads to group.

    Returns:
        The ad indices of each slice, by `NAME=LABEL`, from the most new pairs to the fewest.
    """
    table = pl.DataFrame({"ad": ads, "label": labels[ads].fill_null(_EMPTY_LABEL), "pairs": pair_counts[ads]})
    groups = (
        table.group_by("label").agg("ad", pl.sum("pairs")).sort("pairs", "label", descending=[True, False])
    )
    listed_groups = groups.head(MAX_SLICE_VALUES)
    slices = {
        f"{name}={label}": group_ads.to_numpy()
        for label, group_ads in zip(listed_groups["label"], listed_groups["ad"], strict=True)
    }
    if len(groups) > MAX_SLICE_VALUES:
        slices[f"{name}={_OTHER_LABEL}"] = groups["ad"][MAX_SLICE_VALUES:].explode().to_numpy()
    return slices


def _label_advertiser_sizes(advertiser_ids: pl.Series, truth: GroundTruth) -> pl.Series:
    ads = pl.DataFrame({"advertiser_id": advertiser_ids, "is_measured": truth.is_measured})
    sizes = ads.select(pl.sum("is_measured").over("advertiser_id")).to_series().to_numpy()
    labels = pl.Series(list(_SIZE_LABELS.values())).gather(np.digitize(sizes, list(_SIZE_LABELS)[1:]))
    return labels.set(advertiser_ids.is_null(), None)


def _bin_numbers(values: pl.Series) -> pl.Series:
    """Replaces many distinct numbers with ranges that have about equal numbers of ads. Text is unchanged."""
    numbers = values.cast(pl.Float64, strict=False)
    if numbers.null_count() > values.null_count() or numbers.drop_nulls().n_unique() <= _MAX_UNBINNED_NUMBERS:
        return values
    table = pl.DataFrame({"text": values, "number": numbers.fill_nan(None)})
    number = pl.col("number")
    bin_index = (number.rank("min") - 1) * _NUMERIC_BIN_COUNT // number.count()
    sorted_texts = pl.col("text").sort_by(number)
    label = pl.format("{} to {}", sorted_texts.first(), sorted_texts.last()).over("bin")
    return table.with_columns(bin=bin_index).select(pl.when(number.is_not_null()).then(label)).to_series()
