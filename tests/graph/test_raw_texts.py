import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from hetmatch_tf.graph.store import Graph
from tests.support import build_rows, build_test_graph

GENERATED_AD_COUNT = 30
LOGS = {
    "ads": build_rows(
        "ad_id title description item_id",
        ("complete", "Glass Kettle", "Boils 1.7 l, «fast».", "pot"),
        ("title_only", "Own title", None, "pot"),
        ("item_only", None, None, "pot"),
        ("empty", None, None, None),
        *((f"a{index}", f"Title {index}", f"Text {index}", None) for index in range(GENERATED_AD_COUNT)),
    ),
    "items": build_rows(
        "item_id title description", ("pot", "Steel Pot", "Holds 5 l."), ("mug", "Mug", None)
    ),
    "ad_clicks": build_rows("ad_id keyword", ("complete", "kettle"), ("unlisted", "kettle")),
}


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    # The brackets would be a pattern if the reader treated its paths as globs.
    return build_test_graph(tmp_path_factory.mktemp("raw_texts") / "[1]", LOGS, min_shards=3)


def read_texts_by_id(graph, node_type, ids):
    all_ids = graph.read_ids(node_type)
    return graph.read_raw_texts(node_type, np.array([all_ids.index_of(node_id) for node_id in ids])).rows()


def test_read_raw_texts_returns_item_texts_unchanged(graph):
    assert read_texts_by_id(graph, "item", ["pot", "mug"]) == [("Steel Pot", "Holds 5 l."), ("Mug", None)]


def test_read_raw_texts_fills_missing_ad_texts_from_item(graph):
    assert read_texts_by_id(graph, "ad", ["complete", "title_only", "item_only", "empty", "unlisted"]) == [
        ("Glass Kettle", "Boils 1.7 l, «fast»."),
        ("Own title", "Holds 5 l."),
        ("Steel Pot", "Holds 5 l."),
        (None, None),
        (None, None),
    ]


def test_read_raw_texts_keeps_request_order_across_shards(graph):
    assert len(list(Path(graph.directory, "raw_texts", "ad").iterdir())) == 3
    indices = [*reversed(range(GENERATED_AD_COUNT)), 7, 7]
    expected = [(f"Title {index}", f"Text {index}") for index in indices]
    assert read_texts_by_id(graph, "ad", [f"a{index}" for index in indices]) == expected


@pytest.mark.parametrize(("nodes", "expected"), [([], []), ([-1], [(None, None)])])
def test_read_raw_texts_accepts_empty_and_missing_nodes(graph, nodes, expected):
    texts = graph.read_raw_texts("ad", np.array(nodes, np.int64))
    assert texts.schema == {"title": pl.String, "description": pl.String}
    assert texts.rows() == expected


def test_read_raw_texts_returns_nulls_for_format_1_graph(graph, tmp_path):
    shutil.copytree(graph.directory, tmp_path / "graph", ignore=shutil.ignore_patterns("raw_texts"))
    format_1_graph = Graph(str(tmp_path / "graph"))
    assert read_texts_by_id(format_1_graph, "ad", ["complete", "item_only"]) == [(None, None)] * 2
    assert read_texts_by_id(format_1_graph, "item", ["pot"]) == [(None, None)]


def test_read_raw_texts_rejects_keyword_nodes(graph):
    with pytest.raises(ValueError, match=r"node_type must be .* not 'keyword'"):
        graph.read_raw_texts("keyword", np.array([0]))
