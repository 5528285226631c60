import polars as pl

from hetmatch_tf.graph.build.relations import derive_session_edges


def test_session_edges_skip_held_out_search_only_in_training_variant():
    searches = pl.DataFrame(
        {
            "group": [7, 7, 7, 8, 8],
            "time": [1, 2, 3, 1, 2],
            "keyword": [10, 11, 12, 10, 11],
            "is_held_out": [False, True, False, False, False],
        }
    )
    (_, edges), _ = derive_session_edges(searches)
    rows = edges.select("source", "target", "weight", "train_weight").sort("source", "target").rows()
    # Without keyword 11, keywords 10 and 12 are consecutive in session 7.
    assert rows == [(11, 10, 2, 1), (12, 10, 0, 1), (12, 11, 1, 0)]
