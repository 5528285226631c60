import itertools
import json
import shutil

import numpy as np
import polars as pl
import pytest

import hetmatch_tf
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.evaluate.stage import create_suggestion_method
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.pipeline.refill import _select_affected_ads
from hetmatch_tf.policy.rule_tables import normalize_rules
from hetmatch_tf.query import Query
from hetmatch_tf.rank.candidates import CandidateGenerator
from hetmatch_tf.rank.composed.span_statistics import Count, SpanStatistics
from hetmatch_tf.rank.composed.spans import hash_texts
from hetmatch_tf.rank.context import RankingContext
from hetmatch_tf.rank.features.missing_words import MissingWordFeatures
from tests.support import SMALL_MODEL_SETTINGS, build_directory_once, write_logs

pytestmark = pytest.mark.slow

PRODUCTS = ["kettle", "lamp", "sofa", "chair", "toaster", "mirror", "水壺", "沙發"]
COLORS = ["red", "blue", "green", "black"]
BRANDS = ["".join(parts) for parts in itertools.product("bdfgkmnprv", "aeiou", "lrns", ["ex", "ico", "ana"])]
PRIVATE_QUERY = "zorbix kettle"
NULL_COLUMNS = ("expected_clicks", "searches", "competition", "bid_low", "bid_high")


def build_tables():
    """Each ad has its own brand, and gets the query "BRAND PRODUCT". Chinese queries have no space."""
    ads = [{"ad_id": "owner", "title": "Zorbix red kettle, free shipping"}]
    clicks = [{"ad_id": "owner", "keyword": PRIVATE_QUERY, "session_id": "only"}]
    clicks.append({"ad_id": "owner", "keyword": "jjwq kettle", "session_id": "another"})
    for index, brand in enumerate(BRANDS):
        product = PRODUCTS[index % len(PRODUCTS)]
        color = COLORS[index // len(PRODUCTS) % len(COLORS)]
        ads.append({"ad_id": f"ad-{index}", "title": f"{brand.title()} {color} {product}, free shipping"})
        branded_query = f"{brand} {product}" if product.isascii() else f"{brand}{product}"
        for keyword, session in itertools.product([branded_query, f"{color} {product}"], "ab"):
            clicks.append({"ad_id": f"ad-{index}", "keyword": keyword, "session_id": f"{session}{index}"})
    ads.append({"ad_id": "unclicked", "title": "Quintara blue lamp, free shipping"})
    negatives = [
        {"ad_id": None, "keyword": "counterfeit", "match_type": "broad"},
        {"ad_id": "future-ad", "keyword": "wexly", "match_type": "broad"},
    ]
    return {"ads": ads, "ad_clicks": clicks, "negatives": negatives}


@pytest.fixture(scope="module")
def output_directory(shared_directory):
    def run_pipeline(directory):
        logs = write_logs(directory / "logs", **build_tables())
        hetmatch_tf.run(logs, directory / "out", **SMALL_MODEL_SETTINGS, encoder="none", force_push=True)

    return build_directory_once(shared_directory / "composed", run_pipeline) / "out"


@pytest.fixture(scope="module")
def model(output_directory):
    return hetmatch_tf.load(output_directory)


def get_composed_rows(suggestions):
    return {row["keyword"]: row for row in suggestions if row["source"] == "composed"}


@pytest.mark.parametrize(
    ("title", "expected"),
    [("Wexly green sofa, free shipping", "wexly sofa"), ("Wexly green 水壺, free shipping", "wexly水壺")],
)
def test_best_composed_keyword_follows_logged_pattern(model, title, expected):
    suggestions = model.suggest(title=title)
    keyword, row = next(iter(get_composed_rows(suggestions).items()))
    assert keyword == expected
    assert row["rank"] <= 2
    assert row["reason"] == "Composed from words of the title"
    assert all(row[column] is None for column in NULL_COLUMNS)
    scores = [suggestion["score"] for suggestion in suggestions]
    assert scores == sorted(scores, reverse=True)
    assert len({suggestion["keyword"] for suggestion in suggestions}) == len(suggestions)


def test_batch_equals_single_requests(model):
    queries = [Query(title="Wexly red lamp"), Query(description="red lamp"), Query(title="Yolt blue 沙發")]
    for query, suggestions in zip(queries, model.suggest_many(queries), strict=True):
        actual = {keyword: row["score"] for keyword, row in get_composed_rows(suggestions).items()}
        expected = get_composed_rows(model.suggest_many([query])[0])
        assert actual == pytest.approx({keyword: row["score"] for keyword, row in expected.items()}, abs=1e-4)


def test_policy_and_exclusions_remove_composed_keywords(model):
    title = "Wexly green sofa, free shipping"
    assert "wexly sofa" not in get_composed_rows(model.suggest("future-ad", title))
    assert "wexly sofa" not in get_composed_rows(model.suggest(title=title, exclude_keywords=["WEXLY  Sofa"]))
    suggestions = model.suggest(title="Counterfeit green sofa, free shipping")
    assert suggestions
    assert not any("counterfeit" in row["keyword"] for row in suggestions)


def test_private_query_is_composed_like_other_text(model, output_directory):
    row = get_composed_rows(model.suggest(title="Zorbix red kettle, free shipping"))[PRIVATE_QUERY]
    control = get_composed_rows(model.suggest(title="Yarbix red kettle, free shipping"))["yarbix kettle"]
    assert row["score"] == pytest.approx(control["score"], abs=1e-5)
    assert row | {"keyword": None, "score": None} == control | {"keyword": None, "score": None}

    statistics = SpanStatistics.load(str(output_directory / "evidence" / "full"))
    counts = statistics.get_counts(hash_texts(pl.Series(["zorbix", PRIVATE_QUERY, "red kettle"])))
    assert counts[:, Count.KEYWORDS].tolist() == [0, 0, 1]


def test_own_private_query_is_not_composed(model):
    rows = [row for row in model.suggest("owner", exclude="bid") if row["keyword"] == PRIVATE_QUERY]
    assert [row["source"] for row in rows] == ["logs"]
    assert PRIVATE_QUERY not in [row["keyword"] for row in model.suggest("owner", exclude="seen")]


def test_training_variant_treats_unknown_nodes_as_new_text(output_directory):
    graph = Graph(str(output_directory / "graph"), "train")
    unknown_texts = graph.keywords.filter(~pl.col("known"))["keyword"]
    statistics = SpanStatistics.load(str(output_directory / "evidence" / "train"))
    assert len(unknown_texts) > 0
    assert not statistics.is_logged(hash_texts(unknown_texts)).any()
    assert not statistics.get_counts(hash_texts(unknown_texts))[:, Count.KEYWORDS].any()

    results = json.loads((output_directory / "metrics.json").read_text())["validation"]["composed"]
    assert results["found_pairs"] >= 0.9 * results["new_pairs"] > 0


def test_validation_lists_have_no_composed_keywords(model):
    assert get_composed_rows(model.suggest("unclicked"))
    keywords = create_suggestion_method(model, 20)(np.array([model.ad_indices["unclicked"]]))
    assert len(keywords.values) > 0
    assert (keywords.values >= 0).all()


def test_missing_word_has_penalty_if_titles_of_its_keywords_have_it(model, output_directory):
    context = RankingContext(model.matcher, str(output_directory / "evidence"))
    generator = CandidateGenerator(context, ["term_match"])
    no_keywords = RaggedArray.create_empty(2)
    ads = model.matcher.build_new_ad_batch([{"title": "Red lamp"}, {"description": "Red lamp"}])
    results = generator.search_keywords(ads, no_keywords)
    texts = ["red lamp", "red sofa", "blue sofa", "jjwq lamp"]
    candidates = generator.build_candidates(
        *generator.add_requested_texts(results, no_keywords, [texts, ["red sofa"]])
    )
    features = MissingWordFeatures(context).compute_features(candidates)

    # Every logged pair has its keyword's words in the title, so a penalty is log(1 + pairs with the word).
    clicks = pl.DataFrame(build_tables()["ad_clicks"]).unique(["ad_id", "keyword"])
    sofa, blue = (np.log1p(clicks["keyword"].str.contains(rf"\b{word}\b").sum()) for word in ("sofa", "blue"))
    assert features["terms/missing_penalty"] == pytest.approx([0, sofa, sofa + blue, 0, 0])
    assert features["terms/max_missing_penalty"] == pytest.approx([0, sofa, max(sofa, blue), 0, 0])
    assert (features["terms/found_penalty"] > 0).tolist() == [True, True, False, True, False]


def test_requested_keywords_may_be_any_text(model):
    title = "Wexly green sofa, free shipping"
    keywords = ["Wexly Sofa", "wexly sofa", "green sofa", "sofa cover", "tax advice", PRIVATE_QUERY]
    refused_keywords = ["counterfeit sofa", "call 312-555-0187", " "]
    suggestions = model.suggest(title=title, keywords=keywords + refused_keywords)
    assert sorted(row["keyword"] for row in suggestions) == sorted(keywords[1:])

    rows = get_composed_rows(suggestions)
    assert set(rows) == {"wexly sofa", "sofa cover", "tax advice", PRIVATE_QUERY}
    assert all(row[column] is None for row in rows.values() for column in NULL_COLUMNS)
    assert rows["sofa cover"]["score"] > rows["tax advice"]["score"]
    assert rows["wexly sofa"]["score"] == get_composed_rows(model.suggest(title=title))["wexly sofa"]["score"]


def test_requested_private_query_scores_like_unknown_text(model):
    private, unknown = (
        model.suggest(title="Red kettle", keywords=[keyword])[0] | {"keyword": None}
        for keyword in ("jjwq kettle", "qwjj kettle")
    )
    assert private == unknown


def test_requested_text_gets_measures_and_vector_of_equal_node(recommender, model_directory):
    context = RankingContext(recommender.matcher, str(model_directory / "evidence"))
    generator = CandidateGenerator(context, ["term_match", "meaning_match"])
    no_keywords = RaggedArray.create_empty(1)
    results = generator.search_keywords(recommender.matcher.build_known_ad_batch(np.array([0])), no_keywords)
    for name, frontier in results.frontiers.items():
        nodes = frontier.select_top_k(5).rows
        texts = context.node_table.texts[nodes.values].to_list()
        text_results, keyword_ids = generator.add_requested_texts(results, no_keywords, [texts])
        actual = generator.build_candidates(text_results, keyword_ids)
        assert actual.nodes.values.tolist() == [-1] * 5
        expected = generator.build_candidates(results, nodes).source_measures[name]
        # A word's degree counts the new text as one more keyword.
        np.testing.assert_allclose(actual.source_measures[name], expected, rtol=0.2, err_msg=name)
        expected_vectors = context.node_table.text_vectors[nodes.values]
        np.testing.assert_allclose(actual.table.text_vectors, expected_vectors, atol=0.01)


def test_logs_without_new_queries_get_no_composed_keywords(single_category_recommender):
    assert single_category_recommender.ranking.summary["composed"] is None
    assert not get_composed_rows(single_category_recommender.suggest(title="belta cornix danmo", top_k=1000))


def test_block_removes_composed_keyword_from_published_lists(output_directory, tmp_path):
    directory = shutil.copytree(output_directory, tmp_path / "out", symlinks=True)

    def read_keywords():
        return pl.read_parquet(directory / "suggestions" / "*.parquet").filter(ad_id="unclicked")["keyword"]

    assert "quintara lamp" in read_keywords()
    hetmatch_tf.block(directory, ["quintara"])
    assert not read_keywords().str.contains("quintara").any()
    assert "quintara lamp" not in get_composed_rows(hetmatch_tf.load(directory).suggest("unclicked"))


def test_refill_selects_ads_whose_title_has_blocked_words(model):
    rules = normalize_rules(pl.DataFrame({"keyword": ["lamp quintara"], "match_type": ["exact"]}))
    assert _select_affected_ads(model.graph, rules, True)["ad_id"].to_list() == ["unclicked"]
    assert _select_affected_ads(model.graph, rules, False).is_empty()
