"""Checks that the edges and counts that a step reads do not reveal the pairs that it must predict."""

from collections import Counter

import numpy as np
import pytest

from hetmatch_tf.core import schema
from hetmatch_tf.core.settings import TrainSettings
from hetmatch_tf.graph.store import TRAIN, Graph
from hetmatch_tf.model.saving import load_towers
from hetmatch_tf.train import blocks


def create_examples(model_directory, steps, **settings):
    first_path = blocks.list_block_files(f"{model_directory}/sample", TRAIN)[0]
    towers = load_towers(f"{model_directory}/train/train")
    graph = Graph(f"{model_directory}/graph", TRAIN, f"{model_directory}/encode")
    paths = [first_path] * steps.stop
    return list(
        blocks.create_training_dataset(paths, steps, towers, TrainSettings(**settings), seed=0, graph=graph)
    )


@pytest.fixture(scope="module")
def examples(model_directory):
    return create_examples(model_directory, range(3))


@pytest.fixture(scope="module")
def graph(model_directory):
    return Graph(f"{model_directory}/graph", TRAIN)


def get_node_ids(example, node_type):
    return example.block.node_sets[node_type]["id"].numpy()


def get_label_pairs(example, view, field="positives"):
    """Returns (node type, node, keyword) triples, with node indices of the graph."""
    labels = example.labels[view]
    nodes = [(node_type, node) for node_type in ("ad", "item") for node in get_node_ids(example, node_type)]
    query_nodes = labels.query_nodes.numpy()
    keywords = get_node_ids(example, "keyword")
    pairs = getattr(labels, field).numpy()
    return {(*nodes[query_nodes[query]], keywords[keyword]) for query, keyword in pairs}


def get_input_pairs(example):
    """Returns the (node type, node, keyword) triples that any input edge joins, in either direction."""
    pairs = set()
    for relation, edge_set in example.block.edge_sets.items():
        source_type, target_type = schema.get_endpoint_types(relation)
        sources = get_node_ids(example, source_type)[edge_set.adjacency.source.numpy()]
        targets = get_node_ids(example, target_type)[edge_set.adjacency.target.numpy()]
        if target_type == "keyword" and source_type != "keyword":
            pairs.update((source_type, *pair) for pair in zip(sources, targets, strict=True))
        elif source_type == "keyword" and target_type != "keyword":
            pairs.update((target_type, *pair) for pair in zip(targets, sources, strict=True))
    return pairs


def test_input_has_no_edge_of_a_positive_pair(examples, graph):
    items_by_ad = graph.get_edges("ad_item")
    for example in examples:
        input_pairs = get_input_pairs(example)
        assert len(input_pairs) > len(graph.get_edges("ad_link").values) / 2
        for view in ("click", "bid", "item"):
            positives = get_label_pairs(example, view)
            own_item_pairs = {
                ("item", item, keyword)
                for node_type, node, keyword in positives
                if node_type == "ad"
                for item in items_by_ad[node]
            }
            assert len(positives) > 100
            assert not (positives | own_item_pairs) & input_pairs
            assert not positives & get_label_pairs(example, view, "visible")


def test_visible_pairs_are_the_remaining_keywords_of_query_ads(examples, graph):
    positives = get_label_pairs(examples[0], "click")
    clicks = graph.get_edges("ad_click")
    click_pairs = {("ad", ad, keyword) for _, ad, _ in positives for keyword in clicks[ad]}
    visible = get_label_pairs(examples[0], "click", "visible")
    assert len(click_pairs - positives) > 100
    assert click_pairs - positives == visible & click_pairs


def test_positives_are_graph_edges_and_differ_between_steps(examples, graph):
    for view in ("click", "bid"):
        first = get_label_pairs(examples[0], view)
        second = get_label_pairs(examples[1], view)
        assert all(keyword in graph.get_edges(f"ad_{view}")[ad] for _, ad, keyword in first)
        assert len(first & second) < 0.6 * len(first)


def test_item_view_labels_items_with_their_own_clicks(examples, graph):
    positives = get_label_pairs(examples[0], "item")
    item_pairs = [(node, keyword) for node_type, node, keyword in positives if node_type == "item"]
    assert item_pairs
    assert all(keyword in graph.get_edges("item_click")[item] for item, keyword in item_pairs)


def test_bid_count_excludes_masked_bids(examples, graph):
    example = examples[0]
    masked_counts = Counter(keyword for _, _, keyword in get_label_pairs(example, "bid"))
    keywords = get_node_ids(example, "keyword")
    total_counts = graph.get_keyword_statistic("bid_count")[keywords]
    upper_bounds = total_counts - [masked_counts[keyword] for keyword in keywords]
    features = example.block.node_sets["keyword"]
    bid_counts = features["bid_count"].numpy()
    assert (bid_counts <= upper_bounds).all()
    assert bid_counts.sum() > total_counts.sum() / 2
    assert not features["bid_price"].numpy()[bid_counts == 0].any()


def test_some_ads_lose_all_edges(examples):
    example = examples[0]
    query_ads = {ad for _, ad, _ in get_label_pairs(example, "click")}
    cold_ads = query_ads - {node for node_type, node, _ in get_input_pairs(example) if node_type == "ad"}
    assert 0.05 < len(cold_ads) / len(query_ads) < 0.6
    co_click_sources = example.block.edge_sets["ad_co_click"].adjacency.source.numpy()
    assert np.isin(list(cold_ads), get_node_ids(example, "ad")[co_click_sources]).mean() < 0.2


def test_some_ads_with_edges_lose_their_title(examples):
    example = examples[0]
    title_lengths = example.block.node_sets["ad"]["title"].row_lengths().numpy()
    untitled_ads = set(get_node_ids(example, "ad")[title_lengths == 0])
    query_ads = {ad for _, ad, _ in get_label_pairs(example, "click")}
    warm_ads = query_ads & {node for node_type, node, _ in get_input_pairs(example) if node_type == "ad"}
    cold_ads = query_ads - warm_ads
    assert 0.15 < len(untitled_ads & warm_ads) / len(warm_ads) < 0.45
    assert len(untitled_ads & cold_ads) / len(cold_ads) < 0.15


def test_masked_title_also_masks_its_vector(examples):
    ads = examples[0].block.node_sets["ad"]
    is_masked = ads["vector_weight"].numpy() == 0
    assert is_masked.any()
    assert not ads["title"].row_lengths().numpy()[is_masked].any()


def test_some_rare_keywords_lose_their_id_and_all_edges_and_are_still_predicted(examples, graph):
    example = examples[0]
    keywords = get_node_ids(example, "keyword")
    degrees = (graph.get_edges("keyword_link").lengths + graph.get_edges("keyword_item").lengths)[keywords]
    features = example.block.node_sets["keyword"]
    np.testing.assert_array_equal(features["is_unlabeled"], degrees == 0)

    is_cold = (features["id_weight"].numpy() == 0) & (degrees > 0)
    assert degrees[is_cold].max() <= 5
    assert 0.08 < is_cold.sum() / ((degrees > 0) & (degrees <= 5)).sum() < 0.25
    cold_keywords = set(keywords[is_cold])
    assert not cold_keywords & {keyword for _, _, keyword in get_input_pairs(example)}
    assert cold_keywords & {keyword for _, _, keyword in get_label_pairs(example, "click")}


def test_masks_depend_only_on_seed_and_step(model_directory, examples):
    (resumed,) = create_examples(model_directory, range(2, 3))
    assert get_label_pairs(resumed, "click") == get_label_pairs(examples[2], "click")
    assert get_input_pairs(resumed) == get_input_pairs(examples[2])


def test_paper_settings_keep_labels_in_input_and_sample_negatives_from_category(model_directory):
    (example,) = create_examples(model_directory, range(1), hide=0.0, negatives=5)
    positives = get_label_pairs(example, "click")
    assert len(positives & get_input_pairs(example)) > 0.9 * len(positives)

    labels = example.labels["click"]
    categories = example.block.node_sets["keyword"]["category"].numpy()
    assert labels.negatives.shape[1] == 5
    assert (categories[labels.negatives.numpy()] == categories[labels.positives.numpy()[:, 1:]]).all()
