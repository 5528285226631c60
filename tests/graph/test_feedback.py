"""What the graph stage derives from the `feedback` table: rejections, labels and adoption counts."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.graph.feedback import read_adoption_counts, read_decisions_to_store, read_feedback_labels
from hetmatch_tf.graph.store import TRAIN, Graph
from hetmatch_tf.logs import ReadOptions
from hetmatch_tf.logs.check import check_logs
from hetmatch_tf.policy.eligibility import Eligibility
from hetmatch_tf.policy.rejections import STORED_DECISION_SCHEMA, match_rejections
from hetmatch_tf.policy.rule_tables import read_graph_rules
from hetmatch_tf.report.adoption import summarize_adoption
from hetmatch_tf.text.close_variants import get_sequence_key, split_keyword
from tests.support import build_rows, build_test_graph, write_logs

KEYWORDS = [
    "glass kettle",
    "glass kettles",
    "glasskettle",
    "glass ketle",
    "big glass kettle",
    "mug",
    "mugs",
    "cup",
]
FILLER_ADS = [f"filler-{index}" for index in range(150)]
DECISIONS = [
    ("shop", "Glass  Kettle", "rejected", 1),
    ("shop", "tea pot", "rejected", 1),
    ("planned", "mug", "rejected", 1),
    # The time decides, and then the order of the rows. An undated row is the oldest.
    ("lifted", "mug", "accepted", 3),
    ("lifted", "mug", "rejected", 2),
    ("lifted", "mug", "rejected", None),
    ("lifted", "cup", "accepted", 3),
    ("lifted", "cup", "rejected", 3),
    ("lifted", "cup", "shown", 4),
    ("lifted", "glass kettle", "rejected", 25),
    ("mixed", "mugs", "rejected", 1),
    ("mixed", "mug", "accepted", 2),
    ("mixed", "tea pots", "rejected", 1),
    ("mixed", "tea pot", "accepted", 2),
    ("mixed", "glass kettle", "accepted", 1),
    ("mixed", "glass kettles", "rejected", 2),
    *((ad_id, "cup", "accepted", 1) for ad_id in FILLER_ADS),
]
# The ad, the keyword, the action, the day, the version, the request id and the rank.
ADOPTION_EVENTS = [
    ("a", "mug", "shown", 1, "9", "first", 7),
    ("a", "mug", "shown", 2, "9", None, 1),
    ("a", "cup", "shown", 1, "9", "first", 2),
    ("b", "mug", "shown", 1, "9", None, 1),
    ("a", "mug", "shown", 3, "10", None, 4),
    ("a", "cup", "shown", 3, "10", None, 5),
    ("a", "mug", "accepted", 4, None, "first", None),
    ("a", "cup", "rejected", 4, None, None, None),
    ("b", "mug", "accepted", 2, "9", None, None),
    ("b", "mug", "rejected", 3, "9", None, None),
    ("b", "jug", "accepted", 3, "10", None, None),
]


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    rows = build_rows("ad_id keyword action day", *DECISIONS)
    rows += build_rows("ad_id keyword action day version request_id rank", *ADOPTION_EVENTS)
    for row in rows:
        day = row.pop("day")
        row["time"] = day and datetime(2026, 3, day)
    ad_ids = ["shop", "rival", "lifted", "mixed", *FILLER_ADS]
    clicks = [{"ad_id": ad_id, "keyword": keyword} for ad_id in ad_ids for keyword in KEYWORDS]
    tables = {"ad_clicks": clicks, "feedback": rows}
    window = {"since": "2026-03-10", "until": "2026-03-20"}
    return build_test_graph(tmp_path_factory.mktemp("feedback"), tables, min_shards=3, **window)


def list_rejected(policy, ad_id, keywords=KEYWORDS):
    codes = policy.check_keywords([ad_id] * len(keywords), keywords)
    return [keyword for keyword, code in zip(keywords, codes, strict=True) if code == Eligibility.REJECTED]


@pytest.mark.parametrize(
    ("ad_id", "expected"),
    [
        ("shop", ["glass kettle", "glass kettles", "glasskettle"]),
        ("planned", ["mug", "mugs"]),
        ("lifted", ["cup"]),
        ("mixed", ["glass kettle", "glass kettles", "glasskettle", "mugs"]),
        ("rival", []),
        (None, []),
    ],
)
def test_latest_decision_refuses_keyword_and_its_spellings(graph, ad_id, expected):
    policy = graph.policy
    assert list_rejected(policy, ad_id) == expected

    ad_ids = graph.read_ids("ad").to_list()
    is_known = ad_id in ad_ids
    scope = (
        policy.create_scope(np.array([ad_ids.index(ad_id)]))
        if is_known
        else policy.create_new_ad_scope([ad_id])
    )
    excluded = graph.read_ids("keyword").gather(policy.get_excluded_keywords(scope, "none").values)
    assert sorted(excluded) == expected


def test_rejection_refuses_text_that_is_not_in_logs(graph):
    texts = ["tea pot", "teapot", "tea pots", "kettle glass", "tea pot lid"]
    assert list_rejected(graph.policy, "shop", texts) == texts[:4]
    assert list_rejected(graph.policy, "mixed", texts) == ["teapot", "tea pots", "kettle glass"]
    assert list_rejected(graph.policy, "rival", texts) == []


@pytest.mark.parametrize("is_rejected_shared", [True, False])
def test_variant_groups_extend_rejection_of_shared_keyword(graph, is_rejected_shared):
    policy = Graph(graph.directory).policy
    texts = graph.read_ids("keyword").to_list()
    heads = np.arange(len(texts), dtype=np.int32)
    heads[texts.index("glass ketle")] = texts.index("glass kettle")
    is_shared = np.array([is_rejected_shared or text == "glass ketle" for text in texts])
    policy.rejections.add_variant_groups(heads, is_shared)
    assert ("glass ketle" in list_rejected(policy, "shop")) == is_rejected_shared
    assert list_rejected(policy, "rival") == []


def test_later_decisions_add_to_rejections_of_graph(graph):
    rows = [
        ("rival", "mugs", False, 0, None),
        ("rival", "tea pot", False, 1, None),
        ("shop", "glass kettle", True, 0, None),
        ("shop", "mugs", False, 1, None),
        ("shop", "mug", True, 2, None),
        ("mixed", "glass kettle", True, 0, None),
        ("mixed", "glass kettles", False, 1, None),
        ("mixed", "cups", False, 2, None),
        ("newer", "cup", False, 0, "acme"),
    ]
    stored_tables = [pl.DataFrame(rows, STORED_DECISION_SCHEMA, orient="row")]
    policy = Graph(graph.directory).policy
    policy.follow_decisions(lambda: stored_tables[-1])
    kettles = ["glass kettle", "glass kettles", "glasskettle"]
    assert list_rejected(policy, "rival", [*KEYWORDS, "teapots"]) == ["mug", "mugs", "teapots"]
    assert list_rejected(policy, "shop") == [*kettles, "mugs"]
    assert list_rejected(policy, "mixed") == [*kettles, "mugs", "cup"]
    assert list_rejected(policy, "planned") == ["mug", "mugs"]
    for advertiser_id, expected in (("acme", ["cup"]), ("other", [])):
        scope = policy.create_scope_from_rows(
            [{"ad_id": "newer", "advertiser_id": advertiser_id}], np.zeros(1, int)
        )
        excluded = policy.get_excluded_keywords(scope, "none").values
        assert graph.read_ids("keyword").gather(excluded).to_list() == expected

    stored_tables.append(read_decisions_to_store(graph.directory))
    assert policy.get_rejections() is policy.rejections
    assert list_rejected(policy, "rival") == []


@pytest.mark.parametrize(
    "plural",
    ["children", "feet", "knives", "leaves", "mens", "mice", "scarves", "shelves", "teeth", "tvs", "women",
     "batteries", "boxes", "men's x-box", "watches 2l", "鞋 子"],
)  # fmt: skip
def test_rejection_matches_every_kind_of_spelling(plural):
    singular = get_sequence_key(split_keyword(plural))
    decisions = pl.DataFrame({"ad_id": "1", "keyword": plural, "is_accepted": False, "order": 0})
    assert match_rejections(decisions, pl.Series(["other", singular]))["node"].to_list() == [1]


def test_feedback_adds_no_node_or_negative_and_does_not_filter_validation(graph):
    assert sorted(graph.read_ids("keyword")) == sorted(KEYWORDS)
    assert "planned" not in graph.read_ids("ad")
    assert read_graph_rules(graph.directory).is_empty()
    assert list_rejected(Graph(graph.directory, TRAIN).policy, "shop") == []


def test_labels_omit_validation_ads(graph):
    labeled_ads = set(read_feedback_labels(graph.directory)["ad"])
    is_filler = graph.read_ids("ad").is_in(FILLER_ADS).to_numpy()
    validation_ads, fitting_ads = (
        {ad for ad in graph.get_target_pairs(is_validation)["ad"] if is_filler[ad]}
        for is_validation in (True, False)
    )
    assert validation_ads and fitting_ads
    assert labeled_ads.isdisjoint(validation_ads)
    assert labeled_ads >= fitting_ads


def test_adoption_counts_each_pair_once_for_each_version(graph):
    summary = summarize_adoption(read_adoption_counts(graph.directory).drop_nulls("version"))
    # Each row has the label, and the shown, accepted, rejected and adopted pairs.
    assert summary.by_version == [("10", 2, 1, 1, 0), ("9", 3, 1, 1, 1)]
    expected_rows = [("1", 2, 1, 1, 1), ("2", 1, 0, 0, 0), ("4–5", 2, 0, 1, 0), ("Not recorded", 0, 1, 0, 0)]
    assert summary.by_rank == expected_rows
    assert summary.rank_labels == ["1", "2", "4–5"]
    assert summary.rates_by_version == {"10": [None, None, 0], "9": [0.5, 0, None]}


def test_adoption_summary_merges_earlier_versions():
    counts = pl.DataFrame({"version": [*map(str, range(1, 21)), None]}).with_columns(
        rank=101.0, shown=4, accepted=1, rejected=0, adopted=1
    )
    summary = summarize_adoption(counts)
    assert [row.label for row in summary.by_version] == [
        *map(str, range(20, 6, -1)),
        "Earlier",
        "Not recorded",
    ]
    assert summary.by_version[-2] == ("Earlier", 24, 6, 0, 6)
    assert [(row.label, row.rate) for row in summary.by_rank] == [("Over 100", 0.25)]


def test_check_names_invalid_action(tmp_path):
    logs = write_logs(tmp_path / "logs", ad_clicks=[{"ad_id": "1", "keyword": "mug"}])
    (logs / "feedback.csv").write_text("Ad ID;Keyword;Action\n1;mug;Rejected\n1;cup;maybe\n")
    with pytest.raises(InputError, match=r"feedback.csv:3: action .*shown"):
        check_logs(str(logs), ReadOptions())
