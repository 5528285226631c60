import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hetmatch_tf.policy.match_types import find_blocked_keywords
from hetmatch_tf.text.normalization import normalize_keyword
from tests.support import hypothesis_settings


def list_blocked_texts(rules, keywords):
    table = pl.DataFrame(rules, {"keyword": pl.String, "match_type": pl.String}, orient="row")
    rows = find_blocked_keywords(table, pl.Series(keywords, dtype=pl.String))
    return [[keywords[index] for index in rows[rule]] for rule in range(len(rules))]


PHRASES = st.lists(st.sampled_from(["red", "tea", "pot", "teapot"]), min_size=1, max_size=4).map(" ".join)


@hypothesis_settings
@given(
    st.lists(st.tuples(PHRASES, st.sampled_from(["exact", "phrase", "broad", None])), max_size=4),
    st.lists(PHRASES, min_size=1, max_size=8, unique=True),
)
def test_match_types_follow_their_definitions(rules, keywords):
    def is_blocked(rule, match_type, keyword):
        broad = set(rule.split()) <= set(keyword.split())
        return {"exact": rule == keyword, "phrase": f" {rule} " in f" {keyword} "}.get(match_type, broad)

    assert list_blocked_texts(rules, keywords) == [
        [k for k in keywords if is_blocked(*rule, k)] for rule in rules
    ]


def test_rules_split_at_punctuation_and_chinese_characters():
    keywords = ["bpa-free cup", "freezer", "二手水壶", "手机二", "?"]
    rules = [("free", "broad"), ("二手", "phrase"), ("?", "broad")]
    assert list_blocked_texts(rules, keywords) == [["bpa-free cup"], ["二手水壶"], ["?"]]


def test_rules_keep_language_names_apart_and_see_through_symbols():
    keywords = ["vitamin c", "c# book", "c++ book", "vorx® kettle", "vorx+kettle"]
    rules = [("c#", "broad"), ("c++", "broad"), ("vorx", "broad")]
    assert list_blocked_texts(rules, keywords) == [["c# book"], ["c++ book"], ["vorx® kettle", "vorx+kettle"]]


MATCH_TYPES = ["exact", "phrase", "broad"]
EQUIVALENT_SPELLINGS = {
    "vorx": ["vorx®", "Vorx™", "vórx", "vørx", "vorx's", "vorx’s", "vorx´s", "vorx™'s", "vorx+", "vorx🔥"],
    "vorx kettle": [
        *("vorx+kettle", "vorx® kettle", "vorx™ kettle", "vorx's kettle", "vorx-kettle", "+vorx +kettle"),
        *("vo\u200brx kettle", "vorx\u200bkettle", "v\u200bo\u200brx\u200bkettle", "vo\u00adrx\ufe0f kettle"),
    ],
    "Vorx™": ["vorx", "vorx®"],
    "vo\u200brx®": ["vorx"],
    "3m": ["3M™"],
    "nestlé": ["nestle", "nestlè"],
    "bán": ["ban", "bán®"],
    "istanbul": ["İSTANBUL"],
    "καφές": ["ΚΑΦΕΣ"],
    "ёлка": ["елка", "е\u0308лка"],
    "замок": ["за\u0301мок"],
    "كتاب": ["كِتَاب", "كتـاب"],
    "中古": ["中\u200b古", "中 古", "中古™"],
    "中古パソコン": ["中古 パソコン", "中古ﾊﾟｿｺﾝ"],
}
DISTINCT_SPELLINGS = {
    "vorx": ["vorxa", "vortex", "avorx", "vo rx"],
    "a": ["atm"],
    "as": ["astm"],
    "pay": ["paytm"],
    "paytm": ["pay"],
    "chris": ["christmas"],
    "free": ["free\u00adzer"],
    "c#": ["c", "vitamin c", "c++"],
    "c": ["c#", "c++"],
    "disney+": ["disney"],
    "$5": ["5"],
    "®": ["?", "vorx"],
    "bán": ["bàn", "bạn"],
    "мой": ["мои"],
    "мои": ["мой"],
    "バス": ["パス", "ハス"],
    "ハス": ["バス"],
    "कम": ["काम", "कमी"],
    "ปา": ["ป่า"],
    "中古": ["名古屋 中華", "古中", "最中 古本"],
}


def list_blocked_spellings(rule, match_type, spellings):
    keywords = [normalize_keyword(spelling) for spelling in spellings]
    (blocked,) = list_blocked_texts([(normalize_keyword(rule), match_type)], keywords)
    return [spelling for spelling in spellings if normalize_keyword(spelling) in blocked]


@pytest.mark.parametrize("match_type", MATCH_TYPES)
@pytest.mark.parametrize(("rule", "spellings"), EQUIVALENT_SPELLINGS.items())
def test_rule_blocks_equivalent_spellings(rule, spellings, match_type):
    assert list_blocked_spellings(rule, match_type, spellings) == spellings


@pytest.mark.parametrize("match_type", MATCH_TYPES)
@pytest.mark.parametrize(("rule", "spellings"), DISTINCT_SPELLINGS.items())
def test_rule_does_not_block_distinct_words(rule, spellings, match_type):
    assert list_blocked_spellings(rule, match_type, spellings) == []


def test_unspaced_terms_match_as_substrings():
    keywords = ["中古パソコン", "パソコン 中古", "激安中古車", "名古屋 中華 パソコン"]
    rules = [("中古", "broad"), ("中古パソコン", "broad"), ("中古パソコン", "phrase"), ("中古", "exact")]
    assert list_blocked_texts(rules, keywords) == [keywords[:3], keywords[:2], keywords[:1], []]


def test_exact_rule_distinguishes_numbers_and_additional_words():
    keywords = ["1/2 pipe®", "1.2 pipe", "1/2 pipe cap", "pipe 1/2"]
    assert list_blocked_texts([("1/2 pipe", "exact")], keywords) == [["1/2 pipe®"]]


@hypothesis_settings
@given(st.lists(st.text(min_size=1).map(normalize_keyword).filter(bool), min_size=1, max_size=5, unique=True))
def test_match_types_are_nested_and_block_their_own_text(keywords):
    rules = [(keywords[0], match_type) for match_type in MATCH_TYPES]
    exact, phrase, broad = map(set, list_blocked_texts(rules, keywords))
    assert {keywords[0]} <= exact <= phrase <= broad
