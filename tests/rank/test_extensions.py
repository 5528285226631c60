"""Sources and feature families that are added to the registries, including sources of new text."""

import dataclasses
import json
import shutil

import numpy as np
import polars as pl
import pytest

from hetmatch_tf.core import schema
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.graph.store import TRAIN, Graph
from hetmatch_tf.match.matcher import Matcher
from hetmatch_tf.rank.candidates import CandidateGenerator
from hetmatch_tf.rank.context import RankingContext
from hetmatch_tf.rank.features import FEATURE_FAMILIES, Featurizer
from hetmatch_tf.rank.features.base import FeatureFamily, UndeclaredFeatureError
from hetmatch_tf.rank.new_keywords import NewKeywordEncoder
from hetmatch_tf.rank.ranking import Ranking
from hetmatch_tf.rank.sources import FORMAT_1_SOURCE_NAMES, SOURCES, create_sources, list_source_names
from hetmatch_tf.rank.sources.base import CandidateSource
from hetmatch_tf.rank.stage import fit_ranking
from hetmatch_tf.rank.walks import WalkFrontier

pytestmark = pytest.mark.slow


@pytest.fixture
def matcher(single_category_recommender):
    return single_category_recommender.matcher


@pytest.fixture
def context(matcher, single_category_directory):
    return RankingContext(matcher, str(single_category_directory / "evidence"))


@pytest.fixture
def load_ranking(matcher, single_category_directory, tmp_path):
    """Loads the stored stage without its filter, as if it were fitted with other sources (None: unlisted)."""
    directory = shutil.copytree(single_category_directory / "rank", tmp_path / "rank")
    summary = json.loads((directory / "ranking.json").read_text()) | {"threshold": 0.0, "min_score": 0.0}
    del summary["sources"]

    def load_with_sources(source_names):
        sources = {} if source_names is None else {"sources": source_names}
        (directory / "ranking.json").write_text(json.dumps(summary | sources))
        return Ranking(matcher, str(single_category_directory / "evidence"), str(directory))

    return load_with_sources


def register_source(monkeypatch, propose):
    class StubSource(CandidateSource):
        def propose_keywords(self, profiles):
            return propose(len(profiles))

    monkeypatch.setitem(SOURCES, "stub", StubSource)
    return [*FORMAT_1_SOURCE_NAMES, "stub"]


def register_text_source(monkeypatch, texts):
    return register_source(monkeypatch, lambda ad_count: [dict.fromkeys(texts, 1.0)] * ad_count)


def register_family(monkeypatch, compute):
    class StubFamily(FeatureFamily):
        @classmethod
        def list_feature_names(cls):
            return ["stub/value"]

        def compute_features(self, candidates):
            return compute(candidates.pair_count)

    monkeypatch.setitem(FEATURE_FAMILIES, "stub", StubFamily)


def build_known_ads(matcher, *ad_ids):
    all_ids = matcher.graph.read_ids("ad")
    return matcher.build_known_ad_batch(np.array([all_ids.index_of(ad_id) for ad_id in ad_ids]))


def rank_ads(ranking, ads, top_k=1000):
    """Passes no exclusions, so that only the policy removes a source's keywords."""
    ranked = ranking.rank_keywords(ads, top_k, RaggedArray.create_empty(len(ads.nodes)))
    columns = {
        "row": ranked.keywords.row_indices,
        "text": ranked.texts,
        "node": ranked.keywords.values,
        "score": ranked.keywords.weights,
        "expected_clicks": ranked.expected_clicks,
        "reason": ranked.reasons,
    }
    return pl.DataFrame(columns)


def build_candidates(context, source_names, ads):
    generator = CandidateGenerator(context, source_names)
    results = generator.search_keywords(ads, RaggedArray.create_empty(len(ads.nodes)))
    return generator.build_candidates(results, generator.select_keywords(results))


def get_new_texts(table, row):
    return set(table.filter(row=row, node=-1)["text"])


def test_new_text_gets_score_clicks_and_true_reason(monkeypatch, load_ranking, matcher):
    texts = ["Cornix  BELTA", "zzz belta", "qqq", "!!!", " ", "Belta Cornix"]
    ranking = load_ranking(register_text_source(monkeypatch, texts))
    table = rank_ads(ranking, matcher.build_new_ad_batch([{"title": "belta cornix danmo"}]))

    assert table["text"].is_unique().all()
    nodes = table.filter(pl.col("node") >= 0)
    assert nodes["text"].to_list() == matcher.graph.read_ids("keyword").gather(nodes["node"]).to_list()
    assert "belta cornix" in nodes["text"]
    new_rows = {row["text"]: row for row in table.filter(node=-1).to_dicts()}
    assert set(new_rows) == {"cornix belta", "zzz belta", "qqq", "!!!"}
    assert all(0 < row["score"] < 1 and 0 < row["expected_clicks"] < 100 for row in new_rows.values())
    assert new_rows["cornix belta"]["score"] > new_rows["qqq"]["score"]
    assert new_rows["cornix belta"]["reason"] == "All its words are in the title"
    assert new_rows["zzz belta"]["reason"] != "All its words are in the title"


def test_new_text_gets_features_of_its_words(monkeypatch, context, matcher):
    source_names = register_text_source(monkeypatch, ["cornix belta"])
    ads = matcher.build_new_ad_batch([{"title": "belta cornix"}])
    candidates = build_candidates(context, source_names, ads)
    features = Featurizer(context).compute_features(candidates)
    pair = candidates.table.texts.gather(candidates.keywords.values).index_of("cornix belta")

    expected_values = {
        "terms/title_words_cosine": 1,
        "terms/title_terms_cosine": 1,
        "terms/adjacent_words": 0,
        "terms/holders_best": 0,
        "paths/stub_relative": 1,
        "paths/term_match_support": 0,
        "statistics/ads": 0,
        "statistics/words": np.log1p(2),
        "statistics/characters": np.log1p(12),
    }
    assert {name: features[name][pair] for name in expected_values} == pytest.approx(
        expected_values, abs=1e-5
    )
    assert features["towers/score"][pair] > np.median(features["towers/score"])
    assert np.isfinite(features.to_matrix(features.computed_names)).all()


def test_batch_table_preserves_node_features(monkeypatch, context, matcher):
    ads = build_known_ads(matcher, "ad-1", "ad-2")
    expected = Featurizer(context).compute_features(build_candidates(context, FORMAT_1_SOURCE_NAMES, ads))
    candidates = build_candidates(context, register_text_source(monkeypatch, ["qqq"]), ads)
    actual = Featurizer(context).compute_features(candidates)

    is_node = candidates.nodes.values >= 0
    assert (~is_node).sum() == 2
    assert len(candidates.table) < len(context.node_table)
    # The softmax has one more term.
    for name in set(expected.computed_names) - {"towers/log_share"}:
        np.testing.assert_allclose(actual[name][is_node], expected[name], atol=1e-5, err_msg=name)


def test_new_text_is_checked_by_policy(monkeypatch, load_ranking, matcher):
    texts = ["counterfeit belta", "call 312-555-0187", "refurbished belta", "belta rental"]
    ranking = load_ranking(register_text_source(monkeypatch, texts))

    known = rank_ads(ranking, build_known_ads(matcher, "ad-1", "ad-2"))
    assert get_new_texts(known, 0) == {"belta rental"}
    assert get_new_texts(known, 1) == {"belta rental", "refurbished belta"}
    new = rank_ads(
        ranking, matcher.build_new_ad_batch([{"ad_id": "future-ad", "title": "belta"}, {"title": "belta"}])
    )
    assert get_new_texts(new, 0) == {"refurbished belta"}
    assert get_new_texts(new, 1) == {"belta rental", "refurbished belta"}


def test_proposed_node_is_checked_by_policy(monkeypatch, context, matcher):
    source_names = register_text_source(monkeypatch, ["belta belnix"])
    candidates = build_candidates(context, source_names, build_known_ads(matcher, "ad-1", "ad-2"))
    node = matcher.graph.read_ids("keyword").index_of("belta belnix")
    assert node not in candidates.nodes[0]
    assert node in candidates.nodes[1]


def test_proposed_node_must_be_in_ad_category(monkeypatch, recommender, model_directory):
    graph = recommender.graph
    ads = recommender.matcher.build_known_ad_batch(np.array([0]))
    shared_keywords = graph.shared_category_keywords
    foreign_nodes = np.setdiff1d(shared_keywords.values, shared_keywords[ads.categories[0]])
    foreign_nodes = np.setdiff1d(foreign_nodes, graph.get_edges("ad_link")[0])
    assert len(foreign_nodes) > 0
    register_source(monkeypatch, lambda _: WalkFrontier.from_nodes(RaggedArray.from_lists([foreign_nodes])))
    context = RankingContext(recommender.matcher, str(model_directory / "evidence"))
    assert not np.isin(build_candidates(context, ["stub"], ads).nodes.values, foreign_nodes).any()


def test_new_text_vector_ignores_private_queries(recommender, model_directory):
    context = RankingContext(recommender.matcher, str(model_directory / "evidence"))
    is_private = ~recommender.graph.policy.is_shared
    assert is_private.any()
    vectors = np.ones_like(context.node_table.vectors)
    vectors[is_private] = np.nan
    context.node_table = dataclasses.replace(context.node_table, vectors=vectors)
    table = NewKeywordEncoder(context).build_table(context.node_table.texts.filter(is_private))
    assert np.isfinite(table.vectors).all()
    assert table.vectors.max() == pytest.approx(1)


def test_fit_ranking_stores_sources_and_learns_their_features(
    monkeypatch, single_category_directory, tmp_path
):
    register_text_source(monkeypatch, ["cornix belta", "qqq"])
    directory = single_category_directory
    matcher = Matcher(
        Graph(str(directory / "graph"), TRAIN), str(directory / "train"), str(directory / "embed")
    )
    numpy_state = np.random.get_state()[1].copy()
    fit_ranking(matcher, str(directory / "evidence"), "mlp", 0, str(tmp_path))

    assert json.loads((tmp_path / "ranking.json").read_text())["sources"] == list_source_names()
    assert "paths/stub_relative" in json.loads((tmp_path / "ranker.json").read_text())["names"]
    np.testing.assert_array_equal(np.random.get_state()[1], numpy_state)


@pytest.mark.parametrize("source_names", [None, FORMAT_1_SOURCE_NAMES], ids=["unlisted", "listed"])
def test_stored_ranker_ignores_later_extensions(monkeypatch, load_ranking, matcher, source_names):
    ads = build_known_ads(matcher, "ad-1", "ad-2")
    expected = rank_ads(load_ranking(source_names), ads)

    register_text_source(monkeypatch, ["cornix belta"])
    register_family(monkeypatch, lambda pair_count: {"stub/value": np.ones(pair_count, np.float32)})
    # The new walk comes first, and has the same metapath as `rivals`.
    walks = {"duplicate": schema.METAPATHS["walks"]["rivals"], **schema.METAPATHS["walks"]}
    monkeypatch.setitem(schema.METAPATHS, "walks", walks)
    assert rank_ads(load_ranking(source_names), ads).equals(expected)


def test_stored_ranker_requires_its_sources(load_ranking):
    with pytest.raises(InputError, match="fitted with the candidate source 'removed'"):
        load_ranking(["rivals", "removed"])


def test_create_sources_omits_unavailable_and_duplicate_walks(context):
    names = ["rivals", "rival_clicks", "co_clicks", "term_match", "similar_items"]
    assert list(create_sources(context, names)) == ["rivals", "term_match"]


@pytest.mark.parametrize(
    ("relations", "message"),
    [
        (["ad_clicks"], "has the relation 'ad_clicks'"),
        (["ad_click", "item_click"], "must continue from node type keyword"),
        (["ad_click", "keyword_click"], "must end at node type keyword, not ad"),
    ],
)
def test_create_sources_rejects_invalid_walk(monkeypatch, context, relations, message):
    monkeypatch.setitem(schema.METAPATHS["walks"], "invalid", relations)
    with pytest.raises(InputError, match=message):
        create_sources(context, ["invalid"])


@pytest.mark.parametrize(
    ("proposals", "error", "message"),
    [
        (WalkFrontier.from_nodes(RaggedArray.from_lists([[-1]])), IndexError, "nodes of source stub"),
        (WalkFrontier.from_nodes(RaggedArray.from_lists([[1431]])), IndexError, "nodes of source stub"),
        ([{}, {}], ValueError, "source stub must have length 1, not 2"),
        ([{"belta": -1.0}], ValueError, "'belta' must be positive, not -1.0"),
    ],
)
def test_generator_rejects_invalid_proposals(monkeypatch, context, matcher, proposals, error, message):
    source_names = register_source(monkeypatch, lambda _: proposals)
    with pytest.raises(error, match=message):
        build_candidates(context, source_names, build_known_ads(matcher, "ad-1"))


@pytest.mark.parametrize(
    ("name", "extra_length", "error", "message"),
    [
        ("stub/valeu", 0, UndeclaredFeatureError, "family stub uses the undeclared feature 'stub/valeu'"),
        ("towers/score", 0, UndeclaredFeatureError, "family stub uses the undeclared feature 'towers/score'"),
        ("stub/value", 1, ValueError, "stub/value must have shape"),
    ],
)
def test_featurizer_rejects_invalid_feature(
    monkeypatch, context, matcher, name, extra_length, error, message
):
    register_family(monkeypatch, lambda pair_count: {name: np.ones(pair_count + extra_length, np.float32)})
    candidates = build_candidates(context, [], build_known_ads(matcher, "ad-1"))
    with pytest.raises(error, match=message):
        Featurizer(context).compute_features(candidates)
