"""Checks declared features, the blend, the filter and the reasons on hand-written features."""

import json

import numpy as np
import pytest

from hetmatch_tf.core import schema
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.rank import blend, relevance
from hetmatch_tf.rank.features import FEATURE_FAMILIES, collect_declared_names
from hetmatch_tf.rank.features.base import Features, UndeclaredFeatureError
from hetmatch_tf.rank.predictor import load_predictor
from hetmatch_tf.rank.rankers import Ranker, save_ranker
from hetmatch_tf.rank.reasons import MODEL_REASON, SOURCE_TEMPLATES, ReasonWriter
from hetmatch_tf.rank.sources import list_source_names


def build_features(values_by_name):
    """The features of one pair."""
    columns = {name: np.array([value], np.float32) for name, value in values_by_name.items()}
    return Features(columns, collect_declared_names(), pair_count=1)


def build_source_values(source, relative, support):
    return {f"paths/{source}_relative": relative, f"paths/{source}_support": np.log1p(support)}


def write_reason(values_by_name, own_clicks=0, relations=("ad_click",), own_evidence_only=False):
    features = build_features(values_by_name)
    clicks = np.array([own_clicks], np.float32)
    return ReasonWriter(relations, own_evidence_only).write_reasons(features, np.array([0]), clicks).item()


@pytest.mark.parametrize("support", [1, 50])
@pytest.mark.parametrize(
    "source", sorted(SOURCE_TEMPLATES.keys() - {"own_item", "term_match", "keyword_words"})
)
def test_advertiser_reason_is_independent_of_other_ads(source, support):
    other_evidence = build_source_values(source, relative=1, support=support)
    values = other_evidence | build_source_values("term_match", relative=0.5, support=2)
    assert write_reason(values) != "Shares 2 words with the title"
    assert write_reason(values, own_evidence_only=True) == "Shares 2 words with the title"
    assert write_reason(other_evidence, own_evidence_only=True) == MODEL_REASON
    assert write_reason(values, own_clicks=2, own_evidence_only=True) == "Already brought this ad 2 clicks"


def test_features_fill_declared_absent_name_with_zeros():
    features = build_features({"towers/score": 2})
    assert features.to_matrix(["statistics/searches", "towers/score"]).tolist() == [[0], [2]]
    assert features.computed_names == ["towers/score"]


def test_features_reject_undeclared_name():
    with pytest.raises(UndeclaredFeatureError, match=r"'towers/scores'.*closest.*'towers/score'"):
        build_features({"towers/score": 2}).to_matrix(["towers/scores"])


def test_walk_declares_features_from_schema(monkeypatch):
    assert "paths/own_bids_count" not in collect_declared_names()
    monkeypatch.setitem(schema.METAPATHS["walks"], "own_bids", ["ad_bid"])
    assert "paths/own_bids_count" in collect_declared_names()


def test_registry_rejects_walk_with_source_name(monkeypatch):
    monkeypatch.setitem(schema.METAPATHS["walks"], "term_match", ["ad_bid"])
    with pytest.raises(InputError, match="The walk term_match"):
        list_source_names()


def test_registry_rejects_duplicate_feature_name(monkeypatch):
    monkeypatch.setitem(FEATURE_FAMILIES, "copy", FEATURE_FAMILIES["towers"])
    with pytest.raises(ValueError, match="'towers/score' must be declared once, not 2 times"):
        collect_declared_names()


def test_load_predictor_rejects_undeclared_name(tmp_path):
    names = ["towers/score", "statistics/searches"]
    save_ranker(Ranker("mlp", names), str(tmp_path))
    assert load_predictor(str(tmp_path)).feature_names == tuple(names)

    (tmp_path / "ranker.json").write_text(json.dumps({"kind": "mlp", "names": [names[0], "statistics/x"]}))
    with pytest.raises(
        UndeclaredFeatureError, match=r"ranker\.json uses the undeclared feature 'statistics/x'"
    ):
        load_predictor(str(tmp_path))


def test_blend_skips_absent_features():
    features = build_features({"towers/log_share": -2, "paths/rivals_relative": 0.25})
    assert blend.compute_blend_log_odds(features).tolist() == [-3.5 - 1 + 0.25]


def test_blend_rejects_undeclared_name(monkeypatch):
    monkeypatch.setitem(blend.BLEND_WEIGHTS, "paths/rival_relative", 1.0)
    with pytest.raises(UndeclaredFeatureError, match="paths/rival_relative"):
        blend.compute_blend_log_odds(build_features({}))


def test_observed_odds_apply_only_to_clicked_pairs():
    log_odds = np.log([0.25, 0.25, 50, 50])
    actual = blend.add_observed_odds(log_odds, np.array([4, 4, 4, 0]), np.array([0, 1, 0, 0]))
    np.testing.assert_allclose(np.exp(actual), [2.25, 7.25, 3, 50], rtol=1e-5)


@pytest.mark.parametrize(
    ("hit_relevance", "expected"),
    [(np.arange(1000)[::-1] / 100, 0.03), (np.full(299, 0.05), 0), (np.ones(300), 0.1)],
    ids=["quantile", "too_few_hits", "maximum"],
)
def test_threshold_is_bounded_quantile(hit_relevance, expected):
    assert relevance.TERM_RELEVANCE.choose_threshold(hit_relevance) == pytest.approx(expected)


@pytest.mark.parametrize(("hit_count", "expected"), [(49, 0.1), (100, 0.02)])
def test_few_hits_lower_default_threshold(hit_count, expected):
    assert relevance.MEANING_RELEVANCE.choose_threshold(np.arange(hit_count) / 100) == expected


@pytest.mark.parametrize(("hit_count", "expected"), [(49, 0), (100, 0.003)])
def test_few_hits_choose_score_threshold(hit_count, expected):
    scores = np.arange(1, hit_count + 1) / 1000
    assert relevance.choose_score_threshold(scores[10:], scores) == expected


def test_too_few_hits_give_default_score_threshold():
    assert relevance.choose_score_threshold(np.zeros(0), np.zeros(0), default=0.003) == 0.003


def test_filter_is_disabled_for_ad_without_related_candidate():
    keywords = RaggedArray.from_lists([[0, 1], [0, 1]])
    thresholds = relevance.compute_ad_thresholds(keywords, np.array([0, 0.25, 0, 0.2]), 0.25)
    assert thresholds.tolist() == [0.25, -np.inf]


def test_model_reason_is_used_without_evidence():
    assert (
        write_reason({"towers/score": 9, "terms/last_word_found": 1, "terms/missing_words": 1})
        == MODEL_REASON
    )


@pytest.mark.parametrize("source", SOURCE_TEMPLATES)
def test_weak_evidence_replaces_model_reason(source):
    assert write_reason(build_source_values(source, 1e-6, 1)) == SOURCE_TEMPLATES[source].singular.format(
        uses="gets clicks from"
    )


def test_reason_reports_strongest_evidence_and_its_count():
    values = build_source_values("rivals", 0.6, 1200) | build_source_values("term_match", 1, 2)
    assert write_reason(values, relations=("ad_bid", "ad_click")) == (
        "1,200 ads that share its keywords bid on or get clicks from it"
    )
    assert write_reason(values | {"terms/last_word_found": 1}) == "All its words are in the title"
    assert write_reason(values, own_clicks=3) == "Already brought this ad 3 clicks"
