"""The towers learn from each relation what the others and the text cannot tell them."""

import json

import polars as pl
import pytest

from hetmatch_tf.core.settings import SuggestSettings
from hetmatch_tf.generate import generate, planted_pairs
from hetmatch_tf.query import Query
from hetmatch_tf.recommender import Recommender
from tests.support import build_directory_once, create_stages, read_logs, write_logs

pytestmark = pytest.mark.slow

AD_COUNT = 1500


def measure_planted_recalls(directory, tables):
    """Trains towers on `tables`, and returns Recall@20 of each relation's planted pairs."""
    logs_directory = write_logs(directory / "logs", **tables)
    stages = create_stages(
        logs_directory, directory / "out", encoder="none", ranker="none", width=64, steps=40
    )
    recommender = Recommender(stages.run_model_stages(), SuggestSettings(20, "seen"))

    planted = planted_pairs(AD_COUNT)
    ad_ids = planted["ad_id"].unique()
    suggestions = recommender.suggest_tables([Query(ad_id) for ad_id in ad_ids])
    keywords_by_ad = {ad_id: set(table["keyword"]) for ad_id, table in zip(ad_ids, suggestions, strict=True)}
    hits = pl.Series([keyword in keywords_by_ad[ad_id] for ad_id, keyword, _ in planted.rows()])
    return dict(planted.with_columns(hit=hits).group_by("relation").agg(pl.mean("hit")).rows())


@pytest.fixture(scope="module")
def baseline_directory(shared_directory):
    """Generated logs with every relation, and the recalls of towers trained on them."""

    def build_baseline(directory):
        generate(AD_COUNT, str(directory / "generated"))
        recalls = measure_planted_recalls(directory, read_logs(directory / "generated"))
        (directory / "recalls.json").write_text(json.dumps(recalls))

    return build_directory_once(shared_directory / "planted", build_baseline)


@pytest.mark.parametrize("relation", ["ad_clicks", "bids", "co_clicks"])
@pytest.mark.extended
def test_removing_a_relation_lowers_recall_of_its_planted_pairs(baseline_directory, tmp_path, relation):
    tables = read_logs(baseline_directory / "generated")
    del tables[relation]
    if relation == "co_clicks":  # Otherwise co-clicks would be derived from these columns.
        tables["item_clicks"] = tables["item_clicks"].drop("page_id", "session_id")
    baseline_recalls = json.loads((baseline_directory / "recalls.json").read_text())
    ablated_recalls = measure_planted_recalls(tmp_path, tables)
    assert baseline_recalls[relation] > 1.5 * ablated_recalls[relation] + 0.005
