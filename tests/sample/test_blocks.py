"""Reads the written blocks back with TF-GNN's own parser, and compares them with the graph."""

import numpy as np
import pytest

from hetmatch_tf.core import schema
from hetmatch_tf.core.schema_files import SCHEMA_DIRECTORY
from hetmatch_tf.core.settings import SampleSettings
from hetmatch_tf.core.tensorflow_imports import tf, tfgnn
from hetmatch_tf.graph.store import FULL, TRAIN, Graph
from hetmatch_tf.sample.job import VALIDATION, write_blocks
from tests.support import build_test_graph, read_logs

pytestmark = pytest.mark.slow

SMALL_BLOCKS = SampleSettings(block_nodes=400, block_ads=50, neighbours=4)
# A block stores 1.5 times as many neighbours as the model pools.
STORED_NEIGHBOUR_COUNT = 6


def parse_blocks(directory, pattern="*"):
    graph_schema = tfgnn.read_schema(str(SCHEMA_DIRECTORY / "graph_schema.pbtxt"))
    spec = tfgnn.create_graph_spec_from_schema_pb(graph_schema)
    records = tf.data.TFRecordDataset(sorted(map(str, directory.glob(pattern))))
    return [tfgnn.parse_single_example(spec, record, validate=True) for record in records]


@pytest.fixture(scope="module")
def graph(logs_directory, tmp_path_factory):
    full_graph = build_test_graph(tmp_path_factory.mktemp("graph"), read_logs(logs_directory))
    return Graph(full_graph.directory, TRAIN)


@pytest.fixture(scope="module")
def sample_directory(graph, tmp_path_factory):
    directory = tmp_path_factory.mktemp("sample")
    write_blocks(graph.directory, str(directory), SMALL_BLOCKS)
    return directory


@pytest.fixture(scope="module")
def blocks(sample_directory):
    return parse_blocks(sample_directory / TRAIN)


@pytest.fixture(scope="module")
def single_block(graph, tmp_path_factory):
    """The only training block with the default settings."""
    directory = tmp_path_factory.mktemp("single_block")
    write_blocks(graph.directory, str(directory), SampleSettings())
    (block,) = parse_blocks(directory / TRAIN)
    return block


def get_feature(block, node_type, name):
    return block.node_sets[node_type][name].numpy()


def get_nodes(block, node_type):
    return get_feature(block, node_type, "id")


def get_seeds(block):
    return get_nodes(block, "ad")[get_feature(block, "ad", "seed") > 0]


def count_nodes(block):
    return sum(len(get_nodes(block, node_type)) for node_type in schema.NODE_TYPES)


def get_block_edges(block, edge_set):
    """Returns the (source, target) pairs of an edge set in stored order, as the graph's node indices."""
    source_type, target_type = schema.get_endpoint_types(edge_set)
    adjacency = block.edge_sets[edge_set].adjacency
    sources = get_nodes(block, source_type)[adjacency.source.numpy()]
    targets = get_nodes(block, target_type)[adjacency.target.numpy()]
    return list(zip(sources.tolist(), targets.tolist(), strict=True))


def test_single_block_has_all_connected_nodes_and_metapaths(single_block, graph):
    for node_type in ("item", "keyword"):
        assert get_nodes(single_block, node_type).tolist() == list(range(graph.counts[node_type]))
    connected_ads = set()
    for relation in ("ad_click", "ad_bid", "ad_co_click", "ad_item"):
        connected_ads |= set(graph.get_edges(relation).row_indices)
    assert get_nodes(single_block, "ad").tolist() == sorted(connected_ads)
    metapaths = schema.get_tower_metapaths(graph.relations)
    assert len(metapaths) == 6
    for relation in {relation for metapath in metapaths for relation in metapath} | {
        "ad_link",
        "keyword_link",
    }:
        assert single_block.edge_sets[relation].total_size > 0


def test_block_texts_match_graph_terms(blocks, graph):
    block = blocks[0]
    word_terms = block.node_sets["word"]["terms"].to_list()
    expected_terms = graph.get_texts("ad").get_title_terms()
    for ad, words in zip(get_nodes(block, "ad"), block.node_sets["ad"]["title"].to_list(), strict=True):
        assert [term for word in words for term in word_terms[word]] == expected_terms[ad].tolist()


def test_blocks_respect_budgets_and_have_distinct_nodes(blocks):
    assert len(blocks) > 1
    for block in blocks:
        assert count_nodes(block) <= SMALL_BLOCKS.block_nodes
        assert 0 < len(get_seeds(block)) <= SMALL_BLOCKS.block_ads
        for node_type in schema.NODE_TYPES:
            assert (np.diff(get_nodes(block, node_type)) > 0).all()


def test_blocks_respect_node_budget_below_block_ads(graph, tmp_path):
    write_blocks(graph.directory, str(tmp_path), SampleSettings(block_nodes=300, max_blocks=2))
    assert [count_nodes(block) for block in parse_blocks(tmp_path / TRAIN)] == [300, 300]


def test_seeds_partition_linked_ads_by_category(blocks, graph):
    all_seeds = np.concatenate([get_seeds(block) for block in blocks])
    seed_counts = np.bincount(all_seeds, minlength=graph.counts["ad"])
    assert (seed_counts[graph.get_edges("ad_link").lengths > 0] == 1).all()
    assert np.median([len(set(graph.ad_categories[get_seeds(block)])) for block in blocks]) == 1


@pytest.mark.parametrize("relation", ["ad_click", "keyword_click", "ad_co_click", "keyword_item"])
def test_block_edges_are_top_neighbours_in_order(blocks, graph, relation):
    block = blocks[0]
    source_type, target_type = schema.get_endpoint_types(relation)
    block_targets = set(get_nodes(block, target_type))
    edges = graph.get_edges(relation)
    expected_edges = []
    expected_weights = []
    for source in get_nodes(block, source_type):
        top_edges = edges.take_rows([source], STORED_NEIGHBOUR_COUNT)
        for target, weight in zip(top_edges.values, top_edges.weights, strict=True):
            if target in block_targets:
                expected_edges.append((source, target))
                expected_weights.append(weight)
    assert expected_edges
    assert get_block_edges(block, relation) == expected_edges
    assert block.edge_sets[relation]["weight"].numpy().tolist() == expected_weights


@pytest.mark.parametrize("view", ["click", "bid", "item"])
def test_block_labels_are_seed_keywords_of_view(blocks, graph, view):
    def get_keywords(ad):
        if view != "item":
            return graph.get_edges(f"ad_{view}")[ad]
        return graph.get_edges("item_click").take_rows(graph.get_edges("ad_item")[ad]).values

    block = blocks[0]
    block_keywords = set(get_nodes(block, "keyword"))
    labels = [(ad, keyword) for ad in get_seeds(block) for keyword in get_keywords(ad)]
    expected = [(ad, keyword) for ad, keyword in labels if keyword in block_keywords]
    assert expected
    assert get_block_edges(block, f"{view}_labels") == expected


def test_ad_shares_owner_only_with_its_item(blocks, graph):
    block = blocks[0]
    item_owners = dict(zip(get_nodes(block, "item"), get_feature(block, "item", "owner"), strict=True))
    unshared_owners = []
    for ad, owner in zip(get_nodes(block, "ad"), get_feature(block, "ad", "owner"), strict=True):
        items = [item for item in graph.get_edges("ad_item")[ad] if item in item_owners]
        if items:
            assert owner == item_owners[items[0]]
        else:
            unshared_owners.append(owner)
    assert 0 < len(unshared_owners) < len(get_nodes(block, "ad"))
    distinct_owners = {*unshared_owners, *item_owners.values()}
    assert len(distinct_owners) == len(unshared_owners) + len(item_owners)


def test_only_items_without_ads_are_seeds(single_block, graph):
    expected = set(range(graph.counts["item"])) - set(graph.get_edges("ad_item").values)
    assert set(np.flatnonzero(get_feature(single_block, "item", "seed"))) == expected
    labeled_items = {item for item, _ in get_block_edges(single_block, "lone_item_labels")}
    assert labeled_items and labeled_items <= expected


def test_negative_weight_is_square_root_of_searches(blocks, graph):
    searches = graph.get_keyword_statistic("searches")[get_nodes(blocks[0], "keyword")]
    weights = get_feature(blocks[0], "keyword", "negative_weight")
    assert (searches > 0).any()
    np.testing.assert_allclose(weights[searches > 0] ** 2, searches[searches > 0], rtol=1e-5)
    assert 0 < get_feature(blocks[0], "keyword", "inclusion").max() <= 1


def test_validation_blocks_hold_only_fitting_pairs_as_candidates(sample_directory, blocks, graph):
    fitting_pairs = graph.get_target_pairs(validation=False).select("ad", "keyword").rows()
    validation_blocks = parse_blocks(sample_directory / VALIDATION)
    assert 1 < len(validation_blocks) <= 6
    for block in validation_blocks:
        seeds = set(get_seeds(block))
        expected = [(ad, keyword) for ad, keyword in fitting_pairs if ad in seeds]
        assert expected
        assert sorted(get_block_edges(block, "held_out")) == sorted(expected)
        candidates = get_nodes(block, "keyword")[get_feature(block, "keyword", "inclusion") > 0]
        assert {keyword for _, keyword in expected} <= set(candidates)
        assert not set(expected) & set(get_block_edges(block, "click_labels"))
    assert not any(get_block_edges(block, "held_out") for block in blocks)


def test_only_full_blocks_have_held_out_pairs_as_labels(sample_directory, blocks, graph):
    held_out_pairs = set(graph.held_out.select("ad", "keyword").rows())
    (full_block,) = parse_blocks(sample_directory / FULL, "block-00000.tfrecord")
    assert held_out_pairs & set(get_block_edges(full_block, "click_labels"))
    assert not any(held_out_pairs & set(get_block_edges(block, "click_labels")) for block in blocks)


def test_write_blocks_skips_full_and_validation_without_held_out_pairs(tmp_path):
    graph = build_test_graph(tmp_path, {"ad_clicks": [{"ad_id": "a", "keyword": "tea"}]})
    write_blocks(graph.directory, str(tmp_path / "sample"), SampleSettings())
    paths = (tmp_path / "sample").rglob("*")
    assert sorted(path.name for path in paths) == ["block-00000.tfrecord", TRAIN]
