"""Which of a recommender's suggestions are added. `test_generated_logs.py` uses a trained one."""

from types import SimpleNamespace

import numpy as np
import polars as pl

from hetmatch_tf.plan import model_suggestions
from hetmatch_tf.policy.eligibility import Eligibility
from tests.plan.addition_support import AUTOMATIC, define_ad, define_query, plan_additions

# (ad, keyword, score)
SUGGESTIONS = [
    (0, "beach tent", 0.5),
    (1, "beach tents", 0.4),  # A variant of a better suggestion.
    (0, "dome tents", 0.9),  # A variant of a keyword.
    (1, "tent repairs", 0.9),  # A variant of a query that the account has bought.
    (0, "toy tent", 0.9),  # The ad has a negative.
    (0, "banned tent", 0.9),  # The policy refuses it.
    (2, "roof tent", 0.9),  # The ad is automatic.
    (3, "bell tent", 0.9),  # The account has a conversions column and no conversion.
]


def test_suggestion_must_be_new_eligible_and_within_target(monkeypatch):
    texts = [text for _, text, _ in SUGGESTIONS]

    def request_suggestions(recommender, ad_nodes, settings):
        rows = [
            (ad, node, score, 10.0, "Similar ads have it")
            for node, (ad, _, score) in enumerate(SUGGESTIONS)
            if ad in ad_nodes
        ]
        return pl.DataFrame(rows, model_suggestions._SUGGESTION_SCHEMA, orient="row")

    def check_pairs(ad_nodes, keyword_nodes, own_queries):
        is_banned = keyword_nodes == texts.index("banned tent")
        return np.where(is_banned, Eligibility.GLOBAL_NEGATIVE, Eligibility.ELIGIBLE)

    monkeypatch.setattr(model_suggestions, "_request_suggestions", request_suggestions)
    graph = SimpleNamespace(
        keywords=pl.DataFrame({"keyword": texts, "bid_low": 3.0}),
        policy=SimpleNamespace(check_pairs=check_pairs),
    )
    ranking = SimpleNamespace(summary={"order": "ranker"})
    queries = [define_query("dome tent", 90, 45, 10), define_query("tent repair", 10, 5, 0)]
    additions = plan_additions(
        define_ad("A", queries, ["dome tent"], negatives=["toy"]),
        define_ad("B"),
        define_ad("C", **AUTOMATIC),
        define_ad("D", [define_query("tent", conversions=0)], advertiser_id="new"),
        recommender=SimpleNamespace(graph=graph, ranking=ranking, variant_groups=None),
        max_cpa=8,
    )
    # The account converts 10% of its clicks, so the target allows 0.80 and not the market's 3.00.
    columns = ["ad", "keyword", "bid", "spend_change", "conversion_change"]
    assert additions.rows.select(columns).rows() == [(0, "beach tent", 0.8, 8, 1)]
