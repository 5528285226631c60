"""Blocks against the composed keywords of stored lists."""

import polars as pl
import pytest

import hetmatch_tf
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.export.block_table import BlockTable
from hetmatch_tf.export.stored_lists import read_stored_lists
from hetmatch_tf.policy.rule_tables import normalize_rules

COMPOSED_TEXTS = ["blue vorx", "qwil mug", "vorx"]


@pytest.fixture
def graph(model_directory):
    """A graph of its own, because the tests change its block list."""
    return hetmatch_tf.load(model_directory).graph


def test_stored_lists_number_composed_keywords_after_nodes_and_omit_private_queries(graph, tmp_path):
    texts = graph.keywords["keyword"]
    shared_node, private_node = int(graph.policy.is_shared.argmax()), int(graph.policy.is_shared.argmin())
    pl.DataFrame(
        {
            "ad_id": graph.read_ids("ad")[1],
            "keyword": ["vorx", texts[private_node], texts[shared_node], "blue vorx"],
            "rank": [1, 2, 3, 4],
            "score": [0.5, 0.375, 0.25, 0.125],
            "source": ["composed", "logs", "logs", "composed"],
        }
    ).write_parquet(tmp_path / "part-00000.parquet")
    lists = read_stored_lists(graph, str(tmp_path), top_k=5)
    assert lists.composed_texts.to_list() == ["blue vorx", "vorx"]
    assert lists.keyword_ids[:2].tolist() == [[-1] * 5, [len(texts) + 1, -1, shared_node, len(texts), -1]]
    assert lists.scores[1].tolist() == [0.5, 0, 0.25, 0.125, 0]


def test_later_rules_block_composed_keywords_within_their_scope(graph, tmp_path):
    ad_ids = graph.read_ids("ad")[:2]
    rules = normalize_rules(pl.DataFrame({"keyword": ["vorx", "qwil"], "ad_id": [None, ad_ids[1]]}))
    stored_rules = rules.with_columns(owner_id=pl.lit(None, pl.String))
    graph.policy.follow_blocks(lambda: stored_rules)
    table = BlockTable(graph, pl.Series(COMPOSED_TEXTS), str(tmp_path))

    blocked = table.get_blocked_keywords(
        tf.constant(ad_ids.to_list()), tf.constant(["", ""]), tf.zeros(2, tf.int32)
    )
    indices = (blocked.to_ragged_tensor(tf.constant(2)) - graph.counts["keyword"]).to_list()
    blocked_texts = [{COMPOSED_TEXTS[index] for index in row if index >= 0} for row in indices]
    assert blocked_texts == [{"blue vorx", "vorx"}, set(COMPOSED_TEXTS)]
    assert table.covers_composed_keywords()


def test_asset_without_composed_texts_hides_composed_keywords(graph, tmp_path):
    assert not BlockTable(graph, None, str(tmp_path)).covers_composed_keywords()
