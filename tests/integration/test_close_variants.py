"""Close variants in a whole run, in every output."""

import polars as pl
import pytest

import hetmatch_tf
from tests.support import build_rows, write_logs

pytestmark = pytest.mark.slow


@pytest.mark.extended
def test_run_folds_variants_without_ranker_and_block_removes_them(tmp_path):
    clicks = [
        ("a", "glass kettle", 30),
        ("a", "glass kettles", 20),
        ("a", "glass ketle", 12),
        ("b", "tea pot", 11),
    ]
    logs = write_logs(
        tmp_path / "logs",
        ads=build_rows("ad_id title", ("a", "Glass kettle"), ("b", "Glass tea pot")),
        ad_clicks=build_rows("ad_id keyword count", *clicks),
        bids=build_rows("ad_id keyword", ("b", "glass kettles")),
        keywords=build_rows(
            "keyword searches", ("glass kettle", 100), ("glass kettles", 50), ("glass ketle", 20)
        ),
    )
    output_directory = tmp_path / "out"
    hetmatch_tf.run(logs, output_directory, ranker="none", encoder="none", width=8, steps=1)
    recommender = hetmatch_tf.load(output_directory)

    def assert_rows(expected):
        published = pl.read_parquet(output_directory / "suggestions").filter(ad_id="a").drop("ad_id")
        assert published["variants"].to_list() == [row["variants"] for row in recommender.suggest("a")]
        kettle_rows = published.filter(pl.col("keyword") != "tea pot")
        assert (
            kettle_rows.select("keyword", "variants", "searches", "reason", "rival_brand").rows() == expected
        )

    assert_rows(
        [("glass kettle", ["glass kettles", "glass ketle"], 170, "Already brought this ad 62 clicks", None)]
    )
    assert [row["keyword"] for row in recommender.suggest("b")] == ["tea pot"]
    assert len(recommender.suggest("a", rank=False)) == 4

    hetmatch_tf.block(output_directory, ["ketle"])
    assert_rows([("glass kettle", ["glass kettles"], 150, "Already brought this ad 50 clicks", None)])
