"""Scores the graph's ads, or a table of ads, with the same `Recommender` that `suggest` uses."""

import math
import threading
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from hetmatch_tf.core import progress, storage
from hetmatch_tf.core.manifests import Artifacts
from hetmatch_tf.core.memory import limit_mapped_memory
from hetmatch_tf.core.parallel import map_in_threads
from hetmatch_tf.core.settings import Settings, SuggestSettings
from hetmatch_tf.dataflow.runner import Shared, beam, run_pipeline
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.recommender import Recommender
from hetmatch_tf.score.ads_table import select_scorable_ads

MAX_ADS_PER_SHARD = 8192
_ADS_PER_BATCH = 128
_SHARDS_PER_PROGRESS_MESSAGE = 10

# The node indices of known ads, or the `ads` table rows of new ads.
AdShard = np.ndarray | pl.DataFrame


def score_ads(
    artifacts: Artifacts,
    output_directory: str,
    settings: Settings,
    beam_options: Sequence[str] = (),
    ads: pl.DataFrame | None = None,
    blocks_directory: str | None = None,
) -> None:
    """Runs the Beam job that writes every ad's suggestions.

    Args:
        artifacts: The model's stage directories.
        output_directory: Receives `part-NNNNN.parquet` files with the columns of
            `Recommender.suggest_batch`.
        settings: The run's settings. The job reads the `suggest` and `cluster` groups.
        beam_options: Beam's pipeline flags.
        ads: A table from `read_ads` to score instead of the graph's ads. An id that the graph has is answered
            from the graph, and any other from its text. See `select_scorable_ads` for those without rows.
        blocks_directory: The output directory whose blocks apply. None for a stored stage, which must not
            depend on them.
    """
    shards = _create_shards(Graph.from_artifacts(artifacts), ads, settings.cluster.min_shards)
    score_shard = ShardScoringFn(artifacts, settings.suggest, output_directory, len(shards), blocks_directory)
    with run_pipeline(beam_options) as pipeline:
        _ = pipeline | beam.Create(list(enumerate(shards))) | "Score" >> beam.ParDo(score_shard)
    # Beam keeps the last shared object alive. Sharing an empty set instead releases the model.
    Shared().acquire(set)
    storage.remove_temporary_files(output_directory)


class Scorer:
    """Computes the suggestions of one shard at a time, with a thread for each CPU."""

    def __init__(
        self, artifacts: Artifacts, settings: SuggestSettings, blocks_directory: str | None = None
    ) -> None:
        """Loads the model.

        Args:
            artifacts: The model's stage directories.
            settings: The `top_k` and `exclude` of every list.
            blocks_directory: See `score_ads`.
        """
        self._recommender = Recommender(artifacts, settings, blocks_directory=blocks_directory)
        self._ad_ids = self._recommender.graph.ads["ad_id"]
        # A shard uses all CPUs, so the other threads of a worker would only add their shards' memory.
        self._shard_lock = threading.Lock()

    def score_shard(self, ads: AdShard) -> pl.DataFrame:
        """Scores a shard.

        Args:
            ads: The ads. There may be none.

        Returns:
            A table with the columns of `Recommender.suggest_batch`, in the order of `ads`.
        """
        if len(ads) == 0:
            return self._score_batch(np.zeros(1, np.int64)).clear()  # Any ad gives the table its schema.
        with self._shard_lock, limit_mapped_memory():
            return pl.concat(map_in_threads(self._score_batch, _split_ads(ads, _ADS_PER_BATCH)))

    def _score_batch(self, ads: AdShard) -> pl.DataFrame:
        matcher = self._recommender.matcher
        if isinstance(ads, pl.DataFrame):
            new_ads = ads.to_dicts()
            return self._recommender.suggest_batch(matcher.build_new_ad_batch(new_ads), ads["ad_id"], new_ads)
        return self._recommender.suggest_batch(matcher.build_known_ad_batch(ads), self._ad_ids.gather(ads))


class ShardScoringFn(beam.DoFn):
    """Scores each shard, and writes it as one Parquet file."""

    def __init__(
        self,
        artifacts: Artifacts,
        settings: SuggestSettings,
        output_directory: str,
        shard_count: int,
        blocks_directory: str | None = None,
    ) -> None:
        """Stores what a worker needs to load the model.

        Args:
            artifacts: The model's stage directories.
            settings: The `top_k` and `exclude` of every list.
            output_directory: Receives the Parquet files.
            shard_count: The number of shards in the job, for progress messages.
            blocks_directory: See `score_ads`.
        """
        self._artifacts = artifacts
        self._settings = settings
        self._output_directory = output_directory
        self._shard_count = shard_count
        self._blocks_directory = blocks_directory
        self._shared_handle = Shared()

    def setup(self) -> None:
        """Loads the model once for all threads and bundles of a worker process."""
        self._scorer = self._shared_handle.acquire(
            lambda: Scorer(self._artifacts, self._settings, self._blocks_directory)
        )

    def process(self, task: tuple[int, AdShard]) -> Iterator[str]:
        """Scores and writes one shard.

        Args:
            task: The shard's index and its ads.

        Yields:
            The path of the Parquet file.
        """
        shard_index, ads = task
        path = f"{self._output_directory}/part-{shard_index:05d}.parquet"
        storage.write_table(path, self._scorer.score_shard(ads))
        if (shard_index + 1) % _SHARDS_PER_PROGRESS_MESSAGE == 0:
            progress.log_message(f"  scored shard {shard_index + 1} of {self._shard_count}")
        yield path


def _create_shards(graph: Graph, ads: pl.DataFrame | None, min_shards: int) -> list[AdShard]:
    """Splits the ads into shards of known ads, followed by shards of new ads."""
    known_nodes, new_ads = select_scorable_ads(graph, ads)

    # The ads of a category read the same keywords and edges, which then stay in the CPU cache.
    category_order = np.argsort(graph.ad_categories[known_nodes], kind="stable")
    sorted_nodes = known_nodes[category_order].astype(np.int64)
    ad_count = len(sorted_nodes) + len(new_ads)
    if ad_count == 0:
        return [sorted_nodes]  # One empty file keeps the directory readable as a table.
    shard_size = min(math.ceil(ad_count / min_shards), MAX_ADS_PER_SHARD)
    return [*_split_ads(sorted_nodes, shard_size), *_split_ads(new_ads, shard_size)]


def _split_ads(ads: AdShard, size: int) -> list[AdShard]:
    return [ads[start : start + size] for start in range(0, len(ads), size)]
