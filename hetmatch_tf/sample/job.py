"""The sample stage: a Beam job that writes one TFRecord file for each block."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.settings import SampleSettings
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.dataflow.runner import beam, run_pipeline
from hetmatch_tf.dataflow.threaded_dofn import ThreadedDoFn
from hetmatch_tf.graph.store import FULL, TRAIN, VARIANTS, Graph
from hetmatch_tf.sample.block import BlockSampler
from hetmatch_tf.sample.encode import encode_block
from hetmatch_tf.sample.groups import group_seed_ads, is_single_block

VALIDATION = "validation"
MAX_VALIDATION_BLOCKS = 6
# If at most this fraction of the links is held out, training on them too would change the model little.
MIN_REFIT_FRACTION = 0.04


class _BlockTask(NamedTuple):
    """One block to write. `dataset` is `TRAIN`, `VALIDATION` or `FULL`."""

    dataset: str
    block_index: int
    seeds: np.ndarray


def write_blocks(
    graph_directory: str, sample_directory: str, settings: SampleSettings, beam_options: Sequence[str] = ()
) -> None:
    """Samples a graph into files named `DATASET/block-INDEX.tfrecord`, each with one `tf.Example`.

    The dataset `train` comes from the training variant. So does `validation`, which adds held-out pairs for
    checkpoint selection, and is absent if there are none. `full` comes from the full variant, and is absent
    unless more than `MIN_REFIT_FRACTION` of the links are held out.

    Args:
        graph_directory: The graph stage's directory.
        sample_directory: The directory to write, local or remote.
        settings: The sampling settings.
        beam_options: Beam's command-line options.
    """
    train_graph = Graph(graph_directory, TRAIN)
    full_graph = Graph(graph_directory, FULL)
    seed_groups = {
        TRAIN: _group_training_seeds(train_graph, settings),
        VALIDATION: _group_validation_seeds(train_graph, settings),
    }
    link_count = len(full_graph.get_edges("ad_link").values)
    if len(train_graph.held_out) > MIN_REFIT_FRACTION * link_count:
        seed_groups[FULL] = _group_training_seeds(full_graph, settings)

    tasks = [
        _BlockTask(dataset, block_index, seeds)
        for dataset, groups in seed_groups.items()
        for block_index, seeds in enumerate(groups)
    ]
    writer = _BlockWriter(graph_directory, sample_directory, settings)
    with run_pipeline(beam_options) as pipeline:
        pipeline | beam.Create(tasks) | "Write" >> beam.ParDo(writer)


def _get_checkpoint_pairs(graph: Graph) -> pl.DataFrame:
    """Training selects its checkpoint on the ranker's pairs, so that the reported metrics stay unbiased."""
    return graph.get_target_pairs(validation=False)


def _group_training_seeds(graph: Graph, settings: SampleSettings) -> list[np.ndarray]:
    """Groups the ads that can have labels: those with a link or an item."""
    has_link = graph.get_edges("ad_link").lengths > 0
    has_item = graph.get_direct_edges("ad_item").lengths > 0
    return group_seed_ads(graph, np.flatnonzero(has_link | has_item), settings, settings.max_blocks)


def _group_validation_seeds(graph: Graph, settings: SampleSettings) -> list[np.ndarray]:
    held_out_ads = _get_checkpoint_pairs(graph)["ad"].unique().sort().to_numpy()
    if is_single_block(graph, settings):
        return group_seed_ads(graph, held_out_ads, settings, max_groups=1)
    # The held-out ads alone are too sparse to share a neighbourhood, so all ads are grouped, as in training.
    groups = group_seed_ads(graph, np.arange(graph.counts["ad"]), settings, MAX_VALIDATION_BLOCKS)
    return [group for group in groups if np.isin(group, held_out_ads).any()]


class _BlockWriter(ThreadedDoFn):
    """Samples and writes the block of each task, and outputs its path."""

    def __init__(self, graph_directory: str, sample_directory: str, settings: SampleSettings) -> None:
        self._graph_directory = graph_directory
        self._sample_directory = sample_directory
        self._settings = settings

    def setup(self) -> None:
        self._samplers = {
            variant: BlockSampler(Graph(self._graph_directory, variant), self._settings)
            for variant in VARIANTS
        }

    def process_task(self, task: _BlockTask) -> Iterator[str]:
        sampler = self._samplers[FULL if task.dataset == FULL else TRAIN]
        held_out = None
        required_keywords = None
        if task.dataset == VALIDATION:
            held_out = _get_checkpoint_pairs(sampler.graph).filter(pl.col("ad").is_in(task.seeds))
            required_keywords = held_out["keyword"].to_numpy()
        block = sampler.sample_block(task.seeds, required_keywords)

        path = f"{self._sample_directory}/{task.dataset}/block-{task.block_index:05d}.tfrecord"
        _write_tfrecord(path, encode_block(sampler, block, held_out))
        yield path


def _write_tfrecord(path: str, record: bytes) -> None:
    """Writes a file of one record. Beam's own sink needs transforms that the Dask runner lacks."""
    # TensorFlow's writer takes only a path. The copy through `storage` makes the write atomic, and lets it
    # use Beam's file systems.
    with tempfile.NamedTemporaryFile(prefix="hetmatch-", suffix=".tfrecord") as local_file:
        with tf.io.TFRecordWriter(local_file.name) as writer:
            writer.write(record)
        with storage.create_file(path) as stream:
            shutil.copyfileobj(local_file, stream)
