"""Measures the version's own lists: the stored ones, and those of the ads that it has to score."""

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from hetmatch_tf.backtesting.forecast import ForecastTotals
from hetmatch_tf.backtesting.ground_truth import GroundTruth
from hetmatch_tf.backtesting.pair_ranks import PairRanks
from hetmatch_tf.core import progress, storage
from hetmatch_tf.core.indexing import find_indices
from hetmatch_tf.core.manifests import Artifacts
from hetmatch_tf.core.parallel import map_in_threads
from hetmatch_tf.registry.versions import SUGGESTIONS, Version

# These modules import TensorFlow, which stored lists do not need.
if TYPE_CHECKING:
    from hetmatch_tf.recommender import Recommender

_ADS_PER_BATCH = 128
_LIST_COLUMNS = ("ad_id", "keyword", "expected_clicks", "variants")


class VersionLists:
    """The lists of a version, as it was built.

    Args:
        version: The version.
        truth: The ads and their new pairs.
        forecast: Receives the forecasts for the known ads. None skips them.

    Attributes:
        ranks: The result, after `measure_lists`.
        new_ad_categories: The model's category for each of `truth.new_ads`, after `measure_lists`.
    """

    def __init__(self, version: Version, truth: GroundTruth, forecast: ForecastTotals | None) -> None:
        self._version = version
        self._truth = truth
        self._forecast = forecast
        self.ranks = PairRanks(truth)
        self.new_ad_categories = np.zeros(len(truth.new_ads), np.int64)

    def measure_lists(self) -> None:
        """Reads the stored lists one shard at a time, and scores the ads that have none."""
        if self._version.has_suggestions():
            files = storage.list_files(f"{self._version.directory}/score/{SUGGESTIONS}")
            paths = [file.path for file in files if file.path.endswith(".parquet")]
            list(map_in_threads(self._measure_stored_shard, paths))
        else:
            progress.log_message(
                f"Version {self._version.number} has no stored suggestions. Scoring its ads."
            )
            self._measure_known_ads()
        if len(self._truth.new_ads):
            progress.log_message(f"Scoring {len(self._truth.new_ads):,} new ad(s) from their text.")
            self._measure_new_ads()

    @functools.cached_property
    def _recommender(self) -> "Recommender":
        """Like the stored lists, it does not apply later blocks."""
        from hetmatch_tf.recommender import Recommender

        return Recommender(Artifacts.from_directory(self._version.directory), self._version.settings.suggest)

    def _measure_stored_shard(self, path: str) -> None:
        with storage.open_file(path) as stream:
            stored_columns = pl.read_parquet_schema(stream)
        # Release 0.1.0 stored no `variants`.
        suggestions = storage.read_table(path, [name for name in _LIST_COLUMNS if name in stored_columns])
        runs = suggestions["ad_id"].rle().struct.unnest()
        ads = find_indices(runs["value"], self._truth.ad_ids)
        self._add_suggestions(suggestions, ads.repeat(runs["len"].to_numpy()), self._forecast)

    def _measure_known_ads(self) -> None:
        recommender = self._recommender

        def measure_batch(nodes: np.ndarray) -> None:
            table = recommender.suggest_batch(
                recommender.matcher.build_known_ad_batch(nodes), pl.Series(nodes)
            )
            self._add_suggestions(table, table["ad_id"].to_numpy(), self._forecast)

        list(
            map_in_threads(
                measure_batch, _split_ads(np.argsort(recommender.graph.ad_categories, kind="stable"))
            )
        )

    def _measure_new_ads(self) -> None:
        recommender = self._recommender
        recommender.retain_all_categories()

        def measure_batch(rows: np.ndarray) -> None:
            new_ads = self._truth.new_ads[rows].to_dicts()
            ads = recommender.matcher.build_new_ad_batch(new_ads)
            self.new_ad_categories[rows] = ads.categories
            table = recommender.suggest_batch(ads, pl.Series(rows + self._truth.known_ad_count), new_ads)
            # Only the new ads with a click are scored, so their forecasts would seem too low.
            self._add_suggestions(table, table["ad_id"].to_numpy(), forecast=None)

        list(map_in_threads(measure_batch, _split_ads(np.arange(len(self._truth.new_ads)))))

    def _add_suggestions(
        self, suggestions: pl.DataFrame, ads: np.ndarray, forecast: ForecastTotals | None
    ) -> None:
        lists = self._truth.keys.add_keys(suggestions.select("keyword", ad=ads.astype(np.int32)))
        row_ranks = self.ranks.add_lists(lists)
        if forecast:
            no_variants = pl.Series("variants", dtype=pl.List(pl.String)).clear(len(lists))
            variants = suggestions.get_column("variants", default=no_variants)
            forecast.add_lists(lists.with_columns(suggestions["expected_clicks"], variants), row_ranks)


def _split_ads(ads: np.ndarray) -> Iterator[np.ndarray]:
    return (ads[start : start + _ADS_PER_BATCH] for start in range(0, len(ads), _ADS_PER_BATCH))
