"""A run on minimal logs completes, and reports null for every metric that they cannot support."""

import polars as pl
import pytest

import hetmatch_tf
from hetmatch_tf.core.tensorflow_imports import tf
from tests.support import (
    assert_same_ranking,
    build_rows,
    call_signature,
    get_keyword_scores,
    read_logs,
    write_logs,
)

pytestmark = pytest.mark.slow

PAIRS = build_rows(
    "ad_id keyword",
    *(("a", keyword) for keyword in ("glass kettle", "kettle")),
    *(("b", keyword) for keyword in ("kettle", "steel kettle", "水壶")),
)
ADS = build_rows("ad_id title", ("a", "Glass kettle"), ("b", "Steel kettle"))
RIVAL_KEYWORDS = {"steel kettle", "水壶"}
OWN_KEYWORDS = {"glass kettle", "kettle"}


def add_null_columns(rows, columns):
    return [row | dict.fromkeys(columns.split()) for row in rows]


# The tables, and the keywords that ad `a` then gets.
CASES = {
    "bids only": ({"bids": PAIRS}, RIVAL_KEYWORDS),
    "clicks only, no titles": (
        {"ad_clicks": PAIRS, "ads": [{"ad_id": "a", "category": "Pots"}]},
        RIVAL_KEYWORDS | OWN_KEYWORDS,
    ),
    "one ad, one keyword without a word": ({"ad_clicks": [{"ad_id": "a", "keyword": "?"}]}, {"?"}),
    "columns of nulls": (
        {
            "ads": add_null_columns(
                ADS, "title description category brand properties shop advertiser_id item_id"
            ),
            "items": add_null_columns([{"item_id": "i"}], "title category"),
            "keywords": add_null_columns([{"keyword": "kettle"}], "category searches shop_count"),
            "ad_clicks": add_null_columns(
                PAIRS, "time count page_id session_id impressions cost conversions quality"
            ),
            "item_clicks": add_null_columns(
                [{"item_id": "i", "keyword": "kettle"}], "time page_id session_id"
            ),
            "bids": add_null_columns(PAIRS, "bid match_type time"),
            "negatives": add_null_columns([{"keyword": "free"}], "ad_id match_type"),
        },
        RIVAL_KEYWORDS,
    ),
    "bids, and clicks that all count zero": (
        {"ads": ADS, "bids": PAIRS, "ad_clicks": [row | {"count": 0, "time": "2026-03-01"} for row in PAIRS]},
        RIVAL_KEYWORDS,
    ),
    "every keyword private or negative": (
        {
            "ads": ADS,
            "bids": build_rows("ad_id keyword", ("a", "jo@example.com"), ("b", "free kettle")),
            "negatives": [{"keyword": "free"}],
        },
        set(),
    ),
    "a category with no keywords": (
        {
            "ads": build_rows("ad_id title category", ("a", "Steel kettle", "Jugs"), ("b", "Kettle", "Pots")),
            "bids": PAIRS[2:],
        },
        RIVAL_KEYWORDS | {"kettle"},  # Ad `a` falls back to the only category that has keywords.
    ),
}
# Exporting the encoder takes most of a run's time, so only the case with the least text for it has one.
ENCODER_CASES = {"one ad, one keyword without a word"}
# Each case trains and exports a model, so `make test` runs only these.
DEFAULT_CASES = {"clicks only, no titles", "columns of nulls", "every keyword private or negative"}


def assert_saved_model_matches_recommender(output_directory, ad_id):
    recommender = hetmatch_tf.load(output_directory)
    saved_model = tf.saved_model.load(f"{output_directory}/serving/1")
    ads = [(ad_id, "", ""), ("", "Glass kettle", "")]
    rankings = call_signature(saved_model.signatures["serving_default"], ads)
    is_shared = recommender.graph.policy.is_shared
    private_queries = set(recommender.graph.keywords["keyword"].filter(~is_shared))
    for (query_id, title, _), actual in zip(ads, rankings, strict=True):
        suggestions = recommender.suggest(query_id, title)
        assert all(suggestion["reason"] for suggestion in suggestions)
        expected = get_keyword_scores([row for row in suggestions if row["keyword"] not in private_queries])
        if not expected:
            assert not actual
        elif query_id:
            assert_same_ranking(actual, expected)
        elif len(expected) < recommender.defaults.top_k and recommender.ranking.summary["min_score"] == 0:
            assert actual.keys() == expected.keys()
        else:
            assert next(iter(expected)) in actual
    outputs = saved_model.signatures["embed_keywords"](keyword=tf.constant(["unknown"]))
    assert not outputs["embeddings"].numpy().any()


@pytest.mark.parametrize(
    "case",
    [case if case in DEFAULT_CASES else pytest.param(case, marks=pytest.mark.extended) for case in CASES],
)
def test_run_succeeds_on_minimal_logs(tmp_path, case):
    tables, expected = CASES[case]
    encoder = "auto" if case in ENCODER_CASES else "none"
    metrics = hetmatch_tf.run(
        write_logs(tmp_path / "logs", **tables), tmp_path / "out", encoder=encoder, width=16
    )
    suggestions = pl.read_parquet(tmp_path / "out" / "suggestions")
    assert set(suggestions.filter(ad_id="a")["keyword"]) == expected
    assert suggestions["score"].is_finite().all()
    for column in ("expected_clicks", "searches", "bid_low", "bid_high"):
        assert suggestions[column].is_null().all()
    assert metrics["validation"]["recall"]["suggestions"]["all"]["20"] is None
    assert metrics["weak"] and metrics["switched_off"]
    assert_saved_model_matches_recommender(tmp_path / "out", "a")


@pytest.mark.extended
def test_bids_only_model_beats_popularity_with_scann(logs_directory, tmp_path):
    bids_only_logs = write_logs(
        tmp_path / "logs", bids=read_logs(logs_directory)["bids"].select("ad_id", "keyword")
    )
    metrics = hetmatch_tf.run(
        bids_only_logs, tmp_path / "out", encoder="none", steps=20, width=16, latent=4, exact_below=256
    )
    recall = metrics["validation"]["recall"]
    assert recall["term_match"] is None
    assert recall["suggestions"]["warm"]["20"] > 2 * recall["popularity"]["warm"]["20"]
    assert metrics["index"]["scann_categories"] == 1
    assert metrics["index"]["scann_recall"] >= 0.95


def test_run_rejects_logs_whose_counts_are_all_zero(tmp_path):
    logs = write_logs(tmp_path / "logs", ad_clicks=[row | {"count": 0} for row in PAIRS])
    with pytest.raises(hetmatch_tf.InputError, match=r"ad_clicks\.parquet: no row has a click"):
        hetmatch_tf.run(logs, tmp_path / "out")
    assert not (tmp_path / "out").exists()
