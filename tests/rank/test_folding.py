"""Variant groups, folding, brands and blocked variants, on one small graph and without a model."""

import numpy as np
import polars as pl
import pytest

from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.match.brands import BrandIndex, write_brand_index
from hetmatch_tf.match.variant_groups import VariantGroups, compute_text_keys, write_variant_groups
from hetmatch_tf.pipeline.blocked_variants import remove_blocked_variants
from hetmatch_tf.plan.exclusions import find_bid_variants
from hetmatch_tf.rank.folding import DEPTHS, VariantFolder
from hetmatch_tf.rank.lexicon import Lexicon, find_stop_words, write_lexicon
from hetmatch_tf.rank.ranking import RankedKeywords
from hetmatch_tf.text.brand_names import BrandMatcher, split_name
from tests.support import build_rows, build_test_graph

pytestmark = pytest.mark.slow

ADS = [
    ("kettle", "Vorx glass kettle", "Vorx Inc."),
    ("bidder", "Acme glass kettle", "ACME"),
    ("blocker", "Glass kettle for Vorx stoves", "Acme"),
    ("unbranded", "Acme kettle with scale", "Unbranded"),
    ("jar", "Jar of honey", "Glass"),
    ("bar", "Milk chocolate bar", "Nestlé"),
    ("drink", "Chocolate milk", "Nestlé"),
]
CLICKS = [
    ("kettle", "glass kettle", 50),
    ("kettle", "glass kettles", 20),
    ("kettle", "kettle glass", 15),
    ("kettle", "glass ketle", 12),
    ("kettle", "glasskettle", 11),
    ("kettle", "kettle scale", 30),
    ("kettle", "kettle sale", 25),
    ("kettle", "vorx's kettle", 11),
    ("bidder", "acme kettle", 11),
    ("jar", "cup of tea", 11),
    ("bar", "nestle bar", 11),
    ("bar", "milk chocolate", 90),
    ("drink", "milk chocolate", 1),
    ("drink", "chocolate milk", 40),
]
PRIVATE_SPELLING = "glass kettel"
FILLERS = [f"filler {number}" for number in range(500)]
SEARCHES = {"glass kettle": 1000, "glass kettles": 300, "kettle glass": 40} | dict.fromkeys(FILLERS, 1)
SPELLINGS = ["glass kettle", "glass kettles", "kettle glass", "glass ketle", "glasskettle"]


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    clicks = pl.DataFrame(
        [(*row, None) for row in CLICKS] + [("kettle", PRIVATE_SPELLING, 1, "session")],
        ["ad_id", "keyword", "count", "session_id"],
        orient="row",
    )
    tables = {
        "ads": build_rows("ad_id title brand", *ADS),
        "ad_clicks": clicks,
        "bids": build_rows("ad_id keyword", ("bidder", "glass kettles")),
        "keywords": build_rows("keyword searches", *SEARCHES.items()),
        "negatives": build_rows("ad_id keyword match_type", ("blocker", "glass kettle", "exact")),
    }
    return build_test_graph(tmp_path_factory.mktemp("folding"), tables)


@pytest.fixture(scope="module")
def embed_directory(graph, tmp_path_factory):
    directory = tmp_path_factory.mktemp("embed")
    write_variant_groups(graph, f"{directory}/full")
    write_brand_index(graph, f"{directory}/full")
    return str(directory)


@pytest.fixture(scope="module")
def groups(graph, embed_directory):
    return VariantGroups.load(graph, embed_directory)


def find_nodes(graph, node_type, ids):
    nodes = {node_id: node for node, node_id in enumerate(graph.read_ids(node_type))}
    return np.array([nodes.get(node_id, -1) for node_id in ids], np.int64)


def fold_lists(graph, groups, lists, top_k=100, exclude="bid", excluded_texts=()):
    """Folds lists in which the entry at index i has the score 1 / (i + 1) and forecasts one click."""

    def rank_keywords(rows, depth):
        text_lists = [list(lists.values())[row][:depth] for row in rows]
        texts = [text for text_list in text_lists for text in text_list]
        keywords = RaggedArray.from_lists([find_nodes(graph, "keyword", row) for row in text_lists])
        return RankedKeywords(
            keywords=keywords.replace_weights(1 / (keywords.column_indices + 1)),
            expected_clicks=np.ones(len(texts), np.float32),
            reasons=pl.Series([f"Reason of {text}" for text in texts], dtype=pl.String),
            texts=pl.Series(texts, dtype=pl.String),
        )

    folder = VariantFolder(graph, groups)
    scope = graph.policy.create_scope(find_nodes(graph, "ad", lists))
    excluded_nodes = dict(zip(excluded_texts, find_nodes(graph, "keyword", excluded_texts), strict=True))
    own_keywords = folder.find_own_keywords(scope, exclude, [excluded_nodes] * len(lists))
    folded = folder.fold_keywords(scope, top_k, own_keywords, rank_keywords)
    ranked = folded.ranked
    assert ranked.keywords.values.tolist() == find_nodes(graph, "keyword", ranked.texts).tolist()
    variants = [
        graph.keywords["keyword"].gather(folded.variants[row]).to_list() for row in range(len(ranked.texts))
    ]
    rows = list(
        zip(
            ranked.texts,
            variants,
            ranked.keywords.weights,
            ranked.expected_clicks,
            ranked.reasons,
            strict=True,
        )
    )
    starts = ranked.keywords.starts
    return {ad_id: rows[starts[row] : starts[row + 1]] for row, ad_id in enumerate(lists)}


def get_texts(rows):
    return [row[0] for row in rows]


def test_groups_join_only_confirmed_variants(graph, groups):
    texts = graph.keywords["keyword"]
    heads = dict(zip(texts, texts.gather(groups.heads), strict=True))
    expected = dict.fromkeys([*SPELLINGS[1:], PRIVATE_SPELLING], "glass kettle")
    assert {text: head for text, head in heads.items() if text != head} == expected


def test_german_plurals_fold_and_rare_misspelling_is_not_shown(tmp_path):
    ads = [
        ("shoe", "Schuh aus Leder für Damen"),
        ("chair", "Stuhl mit Lehne und Kissen"),
        ("rice", "Reis aus Indien"),
        ("trip", "Reise mit dem Zug"),
    ]
    clicks = [
        ("shoe", "damen schuhe", 40),
        ("shoe", "damen schuh", 20),
        ("chair", "stuhl", 30),
        ("chair", "stühle", 20),
        ("chair", "lehne", 90),
        ("chair", "stuhl lehnne", 18),
        ("chair", "stuhllehne", 11),
        ("chair", "stuhl lehne", 12),
        ("rice", "reis", 30),
        ("trip", "reise", 20),
    ]
    tables = {"ads": build_rows("ad_id title", *ads), "ad_clicks": build_rows("ad_id keyword count", *clicks)}
    graph = build_test_graph(tmp_path, tables)
    members = VariantGroups.from_graph(graph).members
    texts = graph.keywords["keyword"]
    assert sorted(texts.gather(members[head]).to_list() for head in np.flatnonzero(members.lengths)) == [
        ["damen schuhe", "damen schuh"],
        ["stuhl", "stühle"],
        ["stuhl lehne", "stuhl lehnne", "stuhllehne"],
    ]


def test_text_keys_are_equal_only_for_variants():
    texts = ["kettles", "kettle", "glass kettles", "glasskettle", "kettle glass", "for", "x-box", "xbox"]
    sequence_keys, unordered_keys = (keys.tolist() for keys in compute_text_keys(texts))
    assert [sequence_keys.index(key) for key in sequence_keys] == [0, 0, 2, 2, 4, 5, 6, 6]
    assert [unordered_keys.index(key) for key in unordered_keys] == [0, 0, 2, 3, 2, 5, 6, 7]


def test_groups_are_computed_if_stage_lacks_them(graph, groups, tmp_path):
    assert VariantGroups.load(graph, str(tmp_path)).heads.tolist() == groups.heads.tolist()


def test_row_shows_commonest_eligible_spelling_and_sums_figures(graph, groups):
    lists = {
        "kettle": [PRIVATE_SPELLING, "glass ketle", "kettle sale", "glass kettles"],
        "blocker": ["kettle glass", "glass kettles"],
        "jar": ["glasskettle"],
        "bidder": ["glass kettle", "kettle sale"],
        "bar": [],
    }
    assert fold_lists(graph, groups, lists) == {
        "kettle": [
            ("glass kettle", SPELLINGS[1:], 1 / 2, 2, "Already brought this ad 108 clicks"),
            ("kettle sale", [], np.float32(1 / 3), 1, "Reason of kettle sale"),
        ],
        "blocker": [("glass kettles", SPELLINGS[2:], 1, 2, "Reason of glass kettles")],
        "jar": [("glass kettle", SPELLINGS[1:], 1, 1, "Reason of glasskettle (in another spelling)")],
        "bidder": [("kettle sale", [], 1 / 2, 1, "Reason of kettle sale")],
        "bar": [],
    }


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"exclude": "none"}, ["glass kettle"]),
        ({"exclude": "seen"}, []),
        ({"exclude": "none", "excluded_texts": ["kettle glass"]}, []),
        ({"exclude": "none", "excluded_texts": ["glass-kettles"]}, []),
        # A private text acts as one that no log holds.
        ({"exclude": "none", "excluded_texts": [PRIVATE_SPELLING]}, ["glass kettle"]),
    ],
)
def test_exclusions_apply_to_whole_group(graph, groups, options, expected):
    assert get_texts(fold_lists(graph, groups, {"bidder": ["glasskettle"]}, **options)["bidder"]) == expected


def test_composed_variants_of_other_keywords_are_dropped(graph, groups):
    texts = ["sale kettle", "kettle-scales", "tea pot", "pots tea", "kettle sale", "kettles glass", "red mug"]
    texts += ["teapot", "redmug"]
    rows = fold_lists(graph, groups, {"bidder": texts}, excluded_texts=["red mugs"])["bidder"]
    assert get_texts(rows) == ["tea pot", "kettle sale"]


def test_lists_reach_top_k_and_shorter_list_is_prefix(graph, groups):
    texts = [*SPELLINGS[1:], *FILLERS[:200], SPELLINGS[0], *FILLERS[200:]]
    lists = {"bar": FILLERS, "jar": texts, "drink": FILLERS[:3]}
    longest = fold_lists(graph, groups, lists, top_k=1000)
    assert get_texts(longest["jar"]) == ["glass kettle", *FILLERS]
    for top_k in (1, DEPTHS[0] - 1, DEPTHS[0], DEPTHS[1], DEPTHS[2]):
        assert fold_lists(graph, groups, lists, top_k) == {ad: rows[:top_k] for ad, rows in longest.items()}


def test_remove_blocked_variants_updates_list_and_figures(graph):
    def build_table(*rows):
        names = ["ad_id", "keyword", "variants", "searches", "expected_clicks", "reason"]
        return pl.DataFrame(list(rows), names, orient="row")

    unchanged_rows = [
        ("jar", "kettle glass", ["glass kettle"], 1040.0, 2.0, "r"),
        ("blocker", "kettle sale", [], None, 1.0, "r"),
    ]
    table = build_table(
        ("blocker", "kettle glass", ["glass kettle", "glass ketle"], 1040.0, 2.0, "r"), *unchanged_rows
    )
    expected = build_table(("blocker", "kettle glass", ["glass ketle"], 40.0, None, "r"), *unchanged_rows)
    assert remove_blocked_variants(table, graph).equals(expected)


BRAND_KEYWORDS = [
    "vorx's kettle",
    "acme kettle",
    "nestle bar",
    "glass kettle",
    "new vorx™ text",
    "unbranded jar",
]


@pytest.mark.parametrize(
    ("ad", "expected"),
    [
        ("kettle", ["acme kettle", "nestle bar"]),
        ("blocker", ["vorx's kettle", "nestle bar", "new vorx™ text"]),
        ("unbranded", ["vorx's kettle", "nestle bar", "new vorx™ text"]),
        ({"brand": "NESTLE", "title": "Acme bar"}, ["vorx's kettle", "acme kettle", "new vorx™ text"]),
        ({"title": "Vorx lid for Acme kettles"}, ["acme kettle", "nestle bar"]),
    ],
)
def test_rival_keywords_have_distinctive_name_of_other_brand(graph, embed_directory, ad, expected):
    index = BrandIndex.load(graph, embed_directory)
    if isinstance(ad, str):
        own_brands = index.find_own_brands(find_nodes(graph, "ad", [ad]))
    else:
        own_brands = index.find_own_brands(np.array([-1]), [ad])
    keywords = RaggedArray.from_lists([find_nodes(graph, "keyword", BRAND_KEYWORDS)])
    texts = pl.Series(BRAND_KEYWORDS)
    assert texts.filter(index.find_rival_keywords(own_brands, keywords, texts)).to_list() == expected


def test_brand_name_is_found_before_attached_number():
    matcher = BrandMatcher(["htc", "ge", "wd40"])
    texts = ["htc728 case", "ge120", "wd40", "htcx728", "case htc"]
    names = [[index for _, index in matcher.find_names(split_name(text))] for text in texts]
    assert names == [[0], [], [2], [], [0]]


def test_plan_finds_variants_of_own_ads_bids(graph, groups):
    def build_pairs(ad_ids, keywords):
        return pl.DataFrame(
            {"ad": find_nodes(graph, "ad", ad_ids), "keyword": find_nodes(graph, "keyword", keywords)}
        )

    bids = build_pairs(["bidder", "bidder"], ["glass kettles", "glasskettle"])
    rows = build_pairs(["kettle", "bidder", "bidder"], ["glass kettle", "acme kettle", "glass ketle"])
    assert find_bid_variants(rows, bids, groups).to_list() == [False, False, True]
    assert find_bid_variants(rows, bids, None).to_list() == [False] * 3
    assert find_bid_variants(rows.clear(), bids.clear(), groups).is_empty()


def test_brand_index_is_absent_for_logs_without_brands(graph, tmp_path):
    unbranded_graph = Graph(graph.directory)
    unbranded_graph.ads = graph.ads.with_columns(brand=pl.lit("n/a"))
    write_brand_index(unbranded_graph, f"{tmp_path}/full")
    assert BrandIndex.load(unbranded_graph, str(tmp_path)) is None


def test_lexicon_search_ignores_stop_words(graph, tmp_path):
    write_lexicon(graph, str(tmp_path))
    ad_nodes = find_nodes(graph, "ad", ["jar"])

    def search_title(lexicon):
        words = lexicon.words["ad"].take_rows(ad_nodes)
        posting_rows = lexicon.find_posting_rows(words, graph.ad_categories[ad_nodes])
        nodes = lexicon.search_index("keywords", posting_rows, graph.counts["keyword"]).rows.values
        return graph.keywords["keyword"].gather(nodes).to_list()

    assert search_title(Lexicon(str(tmp_path))) == ["cup of tea"]
    assert search_title(Lexicon(str(tmp_path), find_stop_words(graph))) == []
