"""Reads the sampled blocks as a dataset of training examples."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hetmatch_tf.core import schema, storage
from hetmatch_tf.core.settings import TrainSettings
from hetmatch_tf.core.tensorflow_imports import tf, tfgnn
from hetmatch_tf.encoder.text_vectors import TextVectors
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.model.towers import Towers
from hetmatch_tf.train.labels import Labels, build_labels
from hetmatch_tf.train.masking import Masker
from hetmatch_tf.train.step_random import StepRandom


class TrainingExample(NamedTuple):
    """The input of one training step on one replica.

    Attributes:
        block: A block without its masked edges and text.
        labels: The pairs to predict, by view.
    """

    block: tfgnn.GraphTensor
    labels: dict[str, Labels]


def list_block_files(sample_directory: str, split: str) -> list[str]:
    """Lists the block files of one split. Each file holds one block.

    Args:
        sample_directory: The output of the sample stage. A remote directory is copied to the local disk.
        split: "train", "validation" or "full".

    Returns:
        Local paths, or an empty list if the split has no blocks.
    """
    local_directory = storage.get_local_copy(sample_directory)
    return [file.path for file in storage.list_files(f"{local_directory}/{split}")]


def read_blocks(paths: list[str], text_vectors: TextVectors | None = None) -> tf.data.Dataset:
    """Reads block files in order.

    Args:
        paths: Local paths, which may repeat.
        text_vectors: If given, ads, items and keywords get the feature `vector`. The files do not hold the
            vectors, because a node is in many blocks.

    Returns:
        A dataset with one GraphTensor of `schemas/graph_schema.pbtxt` for each path.
    """

    def parse_block(record: tf.Tensor) -> tfgnn.GraphTensor:
        block = _parse_record(record)
        return add_text_vectors(block, text_vectors) if text_vectors else block

    if len(set(paths)) == 1:
        # A small graph is a single block, which is parsed once and not at every step.
        blocks = tf.data.TFRecordDataset(paths[:1]).map(parse_block).cache().repeat(len(paths))
    else:
        blocks = tf.data.TFRecordDataset(tf.constant(paths, tf.string)).map(parse_block)

    # These pipelines have no parameter to tune, and freeing an iterator waits for the tuning thread, which
    # sleeps for up to a minute. Datasets that are derived from this one inherit the option.
    options = tf.data.Options()
    options.autotune.enabled = False
    return blocks.with_options(options)


# Tracing the parser takes most of a second, and a training reads three datasets.
@tf.function(input_signature=[tf.TensorSpec([], tf.string)], autograph=False)
def _parse_record(record: tf.Tensor) -> tfgnn.GraphTensor:
    return tfgnn.parse_single_example(schema.load_graph_spec(), record, validate=False)


def add_text_vectors(block: tfgnn.GraphTensor, text_vectors: TextVectors) -> tfgnn.GraphTensor:
    """Gives each ad, item and keyword the feature `vector`.

    Args:
        block: A graph of `schemas/graph_schema.pbtxt`.
        text_vectors: The vectors of the graph's nodes.

    Returns:
        The block, with float32 vectors of shape [nodes, dimension].
    """
    features = {}
    for node_type in schema.NODE_TYPES:
        node_set = block.node_sets[node_type]
        read_vectors = functools.partial(text_vectors.get_stored_vectors, node_type)
        stored_type = tf.float32 if node_type == "keyword" else tf.float16
        vectors = tf.numpy_function(read_vectors, [node_set["id"]], stored_type, stateful=False)
        vectors.set_shape([None, text_vectors.config.dimension])
        features[node_type] = {**node_set.features, "vector": tf.cast(vectors, tf.float32)}
    return block.replace_features(node_sets=features)


def shuffle_epochs(paths: Sequence[str], count: int, seed: int) -> list[str]:
    """Repeats paths in epochs, each with its own random order.

    Args:
        paths: The paths of one epoch.
        count: The number of paths to return.
        seed: The seed of the orders.

    Returns:
        `count` paths, or an empty list if `paths` is empty.
    """
    generator = np.random.default_rng(seed)
    shuffled_paths: list[str] = []
    while paths and len(shuffled_paths) < count:
        shuffled_paths.extend(paths[index] for index in generator.permutation(len(paths)))
    return shuffled_paths[:count]


def create_training_dataset(
    paths: Sequence[str],
    steps: range,
    towers: Towers,
    settings: TrainSettings,
    seed: int,
    graph: Graph | None = None,
) -> tf.data.Dataset:
    """Creates the masked and labeled examples of some steps.

    Args:
        paths: The block file of every step of the run.
        steps: The indices into `paths` to create examples for.
        towers: The towers to train. They determine the relations, the views and the text dropout.
        settings: The fractions to mask and the number of negatives.
        seed: With a step's index, this determines the step's masks.
        graph: The training graph, for its text vectors and the degrees of its keywords. None gives the
            examples no vectors, and masks no keyword.

    Returns:
        A dataset with one `TrainingExample` for each of `steps`.
    """
    relations = towers.get_input_relations()
    keyword_degrees = None
    if graph is not None:
        degrees = graph.get_edges("keyword_link").lengths + graph.get_direct_edges("keyword_item").lengths
        keyword_degrees = tf.constant(degrees, tf.int32)

    @tf.autograph.experimental.do_not_convert
    def create_example(step: tf.Tensor, block: tfgnn.GraphTensor) -> TrainingExample:
        random = StepRandom(seed, step)
        masker = Masker(block, relations, settings, towers.settings.term_dropout, random, keyword_degrees)
        masked_block = masker.build_masked_block()
        labels = {
            view: build_labels(block, view, masker, settings, random) for view in towers.get_view_weights()
        }
        return TrainingExample(masked_block, labels)

    step_indices = tf.data.Dataset.range(steps.start, steps.stop, steps.step)
    blocks = read_blocks([paths[step] for step in steps], graph.text_vectors if graph else None)
    return tf.data.Dataset.zip(step_indices, blocks).map(create_example).prefetch(1)
