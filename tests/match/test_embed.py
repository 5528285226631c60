"""A node gets the same vector from a sampled block, from the whole graph, and from its raw text."""

import numpy as np
import pytest

from hetmatch_tf.core import schema
from hetmatch_tf.core.manifests import Artifacts
from hetmatch_tf.core.settings import SampleSettings, TowerSettings
from hetmatch_tf.core.tensorflow_imports import keras, tfgnn
from hetmatch_tf.graph.store import TRAIN, Graph
from hetmatch_tf.match import embed, embed_job
from hetmatch_tf.match.matcher import Matcher
from hetmatch_tf.model.saving import create_towers, infer_tower_spec, load_towers
from hetmatch_tf.model.towers import BlockReader
from hetmatch_tf.sample import block as block_sampling
from hetmatch_tf.sample.encode import encode_block
from hetmatch_tf.train.blocks import add_text_vectors
from tests.match.support import compute_embeddings
from tests.support import read_logs

NEIGHBOUR_COUNT = 3
TOWER_OPTIONS = {
    "default": {},
    "paper": {"residual": False, "pooling": "sum", "similarity": "dot", "ad_ids": True},
    "sage": {"convolution": "sage"},
    "han": {"convolution": "han"},
    "intentgc": {"convolution": "intentgc"},
    "no_convolution": {"convolution": "none"},
}


@pytest.fixture(scope="module")
def graph(model_directory):
    return Graph(f"{model_directory}/graph", TRAIN, f"{model_directory}/encode")


@pytest.fixture
def sampled_block(graph, monkeypatch):
    """A block of five seed ads. The node budget is large enough for all their neighbours."""
    monkeypatch.setattr(block_sampling, "is_single_block", lambda *_: False)
    sampler = block_sampling.BlockSampler(graph, SampleSettings(neighbours=NEIGHBOUR_COUNT))
    has_edges = graph.get_edges("ad_link").lengths > 0
    seeds = np.flatnonzero((graph.ad_categories == 0) & has_edges)[:5]
    serialized_block = encode_block(sampler, sampler.sample_block(seeds))
    return add_text_vectors(
        tfgnn.parse_single_example(schema.load_graph_spec(), serialized_block), graph.text_vectors
    )


def create_random_towers(graph, options):
    keras.utils.set_random_seed(0)
    settings = TowerSettings(width=8, latent=4, siamese=2, **options)
    towers = create_towers(graph, infer_tower_spec(graph, NEIGHBOUR_COUNT), settings)
    generator = np.random.default_rng(0)
    for weight in towers.trainable_weights:  # Many start at zero, which would hide errors in their layers.
        weight.assign(generator.normal(0, 0.3, weight.shape))
    return towers


def assert_roots_match(graph_vectors, block_vectors, node_set, root_feature):
    """Compares the nodes whose whole neighbourhood is in the block."""
    is_root = node_set[root_feature].numpy() > 0
    assert is_root.any()
    root_nodes = node_set["id"].numpy()[is_root]
    np.testing.assert_allclose(
        graph_vectors[root_nodes], block_vectors.numpy()[is_root], rtol=1e-3, atol=1e-3
    )


@pytest.mark.parametrize("architecture", TOWER_OPTIONS)
def test_graph_embeddings_match_sampled_block(graph, sampled_block, architecture, tmp_path):
    ads = sampled_block.node_sets["ad"]
    keywords = sampled_block.node_sets["keyword"]
    assert ads.total_size < graph.counts["ad"]
    towers = create_random_towers(graph, TOWER_OPTIONS[architecture])

    queries, keys = compute_embeddings(towers, graph, tmp_path, chunk_size=500)

    states = towers.compute_states(BlockReader(towers, sampled_block))
    assert_roots_match(queries, towers.compute_queries(states["ad"]), ads, "seed")
    assert_roots_match(keys, towers.compute_keys(states["keyword"], keywords["id"]), keywords, "inclusion")


def test_embeddings_in_float16_differ_only_by_rounding(graph, model_directory, monkeypatch, tmp_path):
    monkeypatch.setattr(embed, "MAX_FLOAT32_NODES", 0)
    towers = load_towers(f"{model_directory}/train/train")
    queries, keys = compute_embeddings(towers, graph, tmp_path, chunk_size=300)
    assert queries.dtype == np.float16
    assert keys.dtype == np.float32
    np.testing.assert_allclose(queries, np.load(f"{model_directory}/embed/train/queries.npy"), atol=0.02)
    np.testing.assert_allclose(keys, np.load(f"{model_directory}/embed/train/keys.npy"), atol=0.002)


def test_beam_jobs_give_the_stored_vectors_and_leave_no_states(model_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(embed_job, "MIN_BEAM_NODES", 0)
    job = embed_job.EmbeddingJob(Artifacts.from_directory(str(model_directory)), TRAIN)

    embed_job.write_node_vectors(job, str(tmp_path), str(tmp_path))

    assert sorted(path.name for path in tmp_path.iterdir()) == ["keys.npy", "queries.npy"]
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(np.load(path), np.load(model_directory / "embed/train" / path.name))


def test_new_ad_encoder_matches_stored_query_of_ad_without_edges(graph, model_directory, logs_directory):
    matcher = Matcher(graph, f"{model_directory}/train", f"{model_directory}/embed")
    nodes = graph.held_out.filter("new_ad")["ad"].unique().to_numpy()
    assert len(nodes) > 10
    rows_by_id = {row["ad_id"]: row for row in read_logs(logs_directory)["ads"].to_dicts()}

    known_ads = matcher.build_known_ad_batch(nodes)
    new_ads = matcher.build_new_ad_batch([rows_by_id[ad_id] for ad_id in graph.read_ids("ad")[nodes]])

    np.testing.assert_allclose(new_ads.queries, known_ads.queries, atol=2e-3)
    np.testing.assert_array_equal(new_ads.categories, known_ads.categories)
