"""Checks the columns of suggestions against the log tables themselves."""

import json
import re
from collections import defaultdict

import numpy as np
import polars as pl
import pytest

from hetmatch_tf.query import Query
from hetmatch_tf.rank.candidates import CandidateGenerator
from hetmatch_tf.rank.context import RankingContext
from hetmatch_tf.rank.reasons import MODEL_REASON
from tests.support import read_logs

# The sources that have a reason.
REASON_SOURCES = [
    "rivals",
    "rival_clicks",
    "similar_titles",
    "similar_items",
    "co_clicks",
    "own_item",
    "same_auction",
    "same_session",
    "same_click",
    "term_match",
    "keyword_words",
]
# These searches keep only the nearest ads, items or words, so even small logs have support that they omit.
TRUNCATED_SEARCH_PATTERNS = {
    "shares? its keywords",
    "similar ads? gets? clicks",
    "ads? with (a )?similar title",
    "items? with (a )?similar title",
    "words? with its keywords",
}


@pytest.fixture(scope="module")
def tables(logs_directory):
    return read_logs(logs_directory)


@pytest.fixture(scope="module")
def suggestions(model_directory):
    return pl.read_parquet(model_directory / "suggestions")


@pytest.fixture(scope="module")
def evidence(tables):
    return LogEvidence(tables)


def group_values(table, key_column, value_column):
    groups = table.group_by(key_column).agg(value_column).rows()
    return defaultdict(set, {key: set(values) for key, values in groups})


def extract_words(text):
    return set(re.findall(r"[^\W\d_]+|\d+", (text or "").lower()))


class LogEvidence:
    """Counts the support for each kind of reason from the log tables, without any bound."""

    def __init__(self, tables):
        clicks = tables["ad_clicks"].filter(pl.col("count") > 0)
        item_clicks = tables["item_clicks"]
        links = pl.concat(table.select("ad_id", "keyword") for table in (clicks, tables["bids"]))
        searches = pl.concat(table.select("session_id", "keyword") for table in (clicks, item_clicks))
        click_counts = clicks.group_by("ad_id", "keyword").agg(pl.sum("count"))
        self.click_counts = {(ad, keyword): count for ad, keyword, count in click_counts.rows()}
        self.keywords_by_ad = group_values(links, "ad_id", "keyword")
        self.ads_by_keyword = group_values(links, "keyword", "ad_id")
        self.clicked_ads_by_keyword = group_values(clicks, "keyword", "ad_id")
        self.items_by_keyword = group_values(item_clicks, "keyword", "item_id")
        self.co_clicked_items_by_ad = group_values(tables["co_clicks"], "ad_id", "item_id")
        self.auctions_by_keyword = group_values(tables["auctions"], "keyword", "auction_id")
        self.sessions_by_keyword = group_values(searches, "keyword", "session_id")
        self.item_by_ad = dict(tables["ads"].select("ad_id", "item_id").rows())
        self.title_words = {}
        for node_type in ("ad", "item"):
            for node, title in tables[f"{node_type}s"].select(f"{node_type}_id", "title").rows():
                self.title_words[node] = extract_words(title)

    def count_support(self, ad, keyword):
        """The support for each kind of reason, by a pattern that matches its wording."""
        own_keywords = self.keywords_by_ad[ad] - {keyword}
        title_words = self.title_words[ad]
        keyword_words = extract_words(keyword)
        items = self.items_by_keyword[keyword]

        def count_related_own_keywords(groups):
            return sum(bool(groups[other] & groups[keyword]) for other in own_keywords)

        def count_similar_titles(nodes):
            return sum(bool(title_words & self.title_words[node]) for node in nodes - {ad})

        def count_rivals(ads):
            return sum(bool(self.keywords_by_ad[ad] & self.keywords_by_ad[other]) for other in ads - {ad})

        return {
            "Already brought": self.click_counts.get((ad, keyword), 0),
            "shares? its keywords": count_rivals(self.ads_by_keyword[keyword]),
            "similar ads? gets? clicks": count_rivals(self.clicked_ads_by_keyword[keyword]),
            "ads? with (a )?similar title": count_similar_titles(self.ads_by_keyword[keyword]),
            "items? with (a )?similar title": count_similar_titles(items),
            "clicked along": len(self.co_clicked_items_by_ad[ad] & items),
            "own item": int(self.item_by_ad[ad] in items),
            "auctions": count_related_own_keywords(self.auctions_by_keyword),
            "Searched next to": count_related_own_keywords(self.sessions_by_keyword),
            "on the same ads": count_related_own_keywords(self.clicked_ads_by_keyword),
            "All its words": int(keyword_words <= title_words),
            "words? with the title": len(keyword_words & title_words),
            "words? with its keywords": len(keyword_words & extract_words(" ".join(own_keywords))),
        }


def test_reason_count_is_supported_by_logs(evidence, suggestions):
    rows = suggestions.filter(pl.col("reason") != MODEL_REASON).select("reason", "ad_id", "keyword")
    for reason, ad, keyword in rows.sample(3000, seed=0).rows():
        reported_count = int(re.sub(r"\D", "", reason) or 1)
        support_by_pattern = evidence.count_support(ad, keyword)
        (support,) = (count for pattern, count in support_by_pattern.items() if re.search(pattern, reason))
        assert 1 <= reported_count <= support, (reason, ad, keyword)
        assert reported_count == support or "Already" not in reason
    assert (suggestions["reason"] == MODEL_REASON).mean() < 0.3
    assert suggestions["reason"].str.replace(r"\d+", "").n_unique() > 8


@pytest.fixture
def disable_min_score(recommender, monkeypatch):
    """Keywords without evidence are mostly beyond the end of a list."""
    monkeypatch.setitem(recommender.ranking.summary, "min_score", 0.0)


@pytest.mark.usefixtures("disable_min_score")
def test_model_reason_has_no_direct_evidence_in_logs(evidence, recommender, tables):
    ad_ids = tables["ads"]["ad_id"][::3]
    answers = recommender.suggest_tables([Query(ad_id, top_k=300) for ad_id in ad_ids])
    checked_count = 0
    for ad, answer in zip(ad_ids, answers, strict=True):
        for keyword in answer.filter(reason=MODEL_REASON)["keyword"]:
            supported = {pattern for pattern, count in evidence.count_support(ad, keyword).items() if count}
            assert supported <= TRUNCATED_SEARCH_PATTERNS, (ad, keyword)
            checked_count += 1
    assert checked_count >= 20


@pytest.mark.usefixtures("disable_min_score")
def test_model_reason_appears_exactly_where_no_source_has_evidence(evidence, recommender, model_directory):
    matcher = recommender.matcher
    ads = matcher.build_known_ad_batch(np.arange(200))
    ad_ids = matcher.graph.read_ids("ad").to_list()
    excluded = matcher.policy.get_excluded_keywords(ads.scope, "seen")
    generator = CandidateGenerator(RankingContext(matcher, str(model_directory / "evidence")), REASON_SOURCES)
    frontiers = generator.search_keywords(ads, excluded).frontiers
    ranked = recommender.ranking.rank_keywords(ads, 300, excluded)

    assert (ranked.reasons == MODEL_REASON).sum() >= 20
    for row, ad in enumerate(ad_ids[:200]):
        reached_nodes = {node for frontier in frontiers.values() for node in frontier.rows[row].tolist()}
        suggestions = slice(*ranked.keywords.starts[row : row + 2].tolist())
        columns = (ranked.keywords[row], ranked.texts[suggestions], ranked.reasons[suggestions])
        for node, keyword, reason in zip(*columns, strict=True):
            has_evidence = node in reached_nodes or extract_words(keyword) <= evidence.title_words[ad]
            assert (reason == MODEL_REASON) == (not has_evidence), (ad, keyword, reason)


def test_new_ad_reasons_claim_no_history(recommender, tables):
    answers = recommender.suggest_tables([Query(title=title) for title in tables["ads"]["title"].head(30)])
    assert all(len(answer) > 0 for answer in answers)
    history_pattern = "its keywords|Already|own item|clicked along"
    assert not pl.concat(answers)["reason"].str.contains(history_pattern).any()


def test_searches_competition_and_bid_range_match_logs(tables, suggestions):
    bids = tables["bids"].join(tables["ads"], "ad_id")
    advertiser_bids = bids.group_by("keyword", "advertiser_id").agg(pl.mean("bid"))
    prices_by_keyword = dict(advertiser_bids.group_by("keyword").agg("bid").rows())
    searches_by_keyword = dict(tables["keywords"].select("keyword", "searches").rows())
    statistics = suggestions.select("keyword", "searches", "competition", "bid_low", "bid_high").unique()
    assert statistics["bid_low"].count() > 20
    for keyword, searches, competition, bid_low, bid_high in statistics.rows():
        prices = sorted(prices_by_keyword.get(keyword, []))
        assert searches == searches_by_keyword.get(keyword)
        assert competition == len(prices)
        if len(prices) < 5:
            assert bid_low is None
            assert bid_high is None
        else:
            half_count = (len(prices) + 1) // 2
            assert bid_low == pytest.approx(sum(prices[:half_count]) / half_count, rel=0.05)
            assert bid_high == pytest.approx(sum(prices[-half_count:]) / half_count, rel=0.05)


def test_ranker_and_click_head_beat_baselines(model_directory, suggestions, recommender):
    metrics = json.loads((model_directory / "metrics.json").read_text())
    recall = {method: slices["all"]["20"] for method, slices in metrics["validation"]["recall"].items()}
    assert recall["suggestions"] > recall["towers"] > recall["term_match"]
    assert recall["suggestions"] > recall["popularity"] + 0.1
    deviance = metrics["ranking"]["click_deviance"]
    assert deviance["model"] < deviance["keyword_mean"]
    assert recommender.click_period == "7 days"
    assert suggestions["expected_clicks"].is_between(0, 1e4).fill_null(False).all()
