"""The metrics that a run reports equal those that a user computes from the model's own lists."""

import json

import numpy as np
import pytest

from hetmatch_tf.core.manifests import Artifacts
from hetmatch_tf.core.settings import SuggestSettings
from hetmatch_tf.evaluate.recall import get_validation_pairs
from hetmatch_tf.graph.store import TRAIN
from hetmatch_tf.query import Query
from hetmatch_tf.recommender import Recommender


@pytest.fixture(scope="module")
def validation_metrics(model_directory):
    return json.loads((model_directory / "metrics.json").read_text())["validation"]


@pytest.fixture(scope="module")
def training_recommender(model_directory):
    """The shared model, without the held-out pairs."""
    artifacts = Artifacts.from_directory(str(model_directory))
    return Recommender(artifacts, SuggestSettings(exclude="seen"), TRAIN)


@pytest.fixture(scope="module")
def pairs(training_recommender):
    return training_recommender.graph.get_target_pairs(validation=True)


def compute_stored_mean(hits):
    """Rounds as `metrics.json` does."""
    return round(float(np.mean(hits)), 5)


@pytest.mark.parametrize("top_k", [5, 20, 200])
@pytest.mark.parametrize(("method", "rank"), [("suggestions", True), ("towers", False)])
def test_reported_recall_equals_recall_of_suggest(
    training_recommender, pairs, validation_metrics, method, rank, top_k
):
    ad_ids = training_recommender.graph.read_ids("ad").gather(pairs["ad"])
    keywords = training_recommender.graph.read_ids("keyword").gather(pairs["keyword"])
    distinct_ad_ids = sorted(set(ad_ids))
    queries = [Query(ad_id, top_k=top_k, rank=rank) for ad_id in distinct_ad_ids]
    tables = dict(zip(distinct_ad_ids, training_recommender.suggest_tables(queries), strict=True))

    id_pairs = zip(ad_ids, keywords, strict=True)
    hits = np.array([keyword in tables[ad_id]["keyword"] for ad_id, keyword in id_pairs])
    is_cold = pairs["cold"].to_numpy()
    for name, slice_hits in {"all": hits, "warm": hits[~is_cold], "cold": hits[is_cold]}.items():
        assert validation_metrics["pairs"][name] == len(slice_hits) > 0
        assert validation_metrics["recall"][method][name][str(top_k)] == compute_stored_mean(slice_hits)


def test_recall_at_3k_equals_recall_of_union_of_views(training_recommender, pairs, validation_metrics):
    matcher = training_recommender.matcher
    ads = matcher.build_known_ad_batch(pairs["ad"].to_numpy())
    excluded = matcher.policy.get_excluded_keywords(ads.scope, "seen")
    hits_by_view = []
    for view in ("click", "bid", "item"):
        keyword_lists = matcher.match_keywords(ads, 10, excluded, view)
        hits = [keyword in keyword_lists[row] for row, keyword in enumerate(pairs["keyword"])]
        assert validation_metrics["recall_by_view"][view]["all"]["10"] == compute_stored_mean(hits)
        hits_by_view.append(hits)
    union_hits = np.any(hits_by_view, axis=0)
    assert validation_metrics["recall_at_3k"]["all"]["10"] == compute_stored_mean(union_hits)


def test_coverage_and_ceiling_count_pairs_in_candidate_sets(training_recommender, pairs, validation_metrics):
    graph = training_recommender.graph
    is_in_category = np.array(
        [
            keyword in graph.category_keywords[graph.ad_categories[ad]]
            for ad, keyword in pairs.select("ad", "keyword").rows()
        ]
    )
    is_shared = graph.policy.is_shared[pairs["keyword"].to_numpy()]
    assert validation_metrics["category_coverage"]["all"] == compute_stored_mean(is_in_category) >= 0.95
    assert validation_metrics["ceiling"]["all"] == compute_stored_mean(is_in_category & is_shared)
    assert validation_metrics["recall"]["towers"]["all"]["200"] <= validation_metrics["ceiling"]["all"]


def test_head_slice_has_fifth_of_keywords_with_max_ads(training_recommender):
    pairs = get_validation_pairs(training_recommender.graph)
    ad_counts = training_recommender.graph.get_keyword_statistic("ads")
    pair_ad_counts = ad_counts[pairs["keyword"].to_numpy()]
    is_head = pairs["head"].to_numpy()
    min_head_count = pair_ad_counts[is_head].min()
    assert min_head_count > pair_ad_counts[~is_head].max()
    # Ties at the threshold go to the tail.
    assert 0.15 < np.mean(ad_counts[ad_counts > 0] >= min_head_count) <= 0.2
