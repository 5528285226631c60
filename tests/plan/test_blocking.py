"""Each platform's matching of negative keywords."""

import random

import polars as pl
import pytest

from hetmatch_tf.plan.blocking import find_blocked_texts

RULE_SCHEMA = {"ad": pl.Int32, "platform": pl.String, "text": pl.String, "match_type": pl.String}
TEXT_SCHEMA = {"ad": pl.Int32, "text": pl.String}


def find_pairs(rules, texts, **options):
    rule_table = pl.DataFrame(rules, RULE_SCHEMA, orient="row")
    return find_blocked_texts(rule_table, pl.DataFrame(texts, TEXT_SCHEMA, orient="row"), **options).rows()


@pytest.mark.parametrize(
    ("negative", "match_type", "query", "expected_platforms"),
    [
        ("Glass Kettle", "exact", "glass  kettle", "google microsoft amazon"),
        ("glass kettle", "exact", "glass kettle lid", ""),
        ("glass kettle", "exact", "kettle glass", ""),
        ("glass kettle", "phrase", "red glass kettle lid", "google microsoft amazon"),
        ("glass kettle", "phrase", "glass tea kettle", ""),
        ("glass kettle", "broad", "kettle of glass", "google microsoft amazon"),
        ("glass kettle", None, "kettle of glass", "google microsoft amazon"),
        ("tea", "phrase", "teapot", ""),
        ("glass kettle", "exact", "glass kettles", "amazon"),
        ("batteries", "phrase", "aa battery pack", "amazon"),
        ("glass kettle", "exact", "glass ketle", "google amazon"),
        ("kettle", "phrase", "red kettel", "google amazon"),
        ("crème", "phrase", "creme pot", "amazon"),
        ("dog bed", "exact", "dogbed", "amazon"),
        ("gloves for men", "exact", "gloves men", "amazon"),
        ("t shirt", "exact", "t-shirt", "google microsoft amazon"),
        ("salt pepper", "exact", "salt & pepper", "microsoft amazon"),
        ("mens", "phrase", "men’s hat", "google amazon"),
        ("15 l", "phrase", "1.5 l kettle", "google"),
        ("size 11", "exact", "size 12", ""),
        ("oak", "phrase", "+oak +desk", "google microsoft amazon"),
        ("中古", "phrase", "中古パソコン", "google microsoft amazon"),
        ('asin="B0ABCD1234"', None, "B0ABCD1234", "google microsoft amazon"),
        ("B0ABCD1234", None, "B0ABCD1235", ""),
        ("???", "phrase", "kettle", ""),
    ],
)
def test_negative_blocks_by_rules_of_its_platform(negative, match_type, query, expected_platforms):
    platforms = ["google", "microsoft", "amazon"]
    rules = [(ad, platform, negative, match_type) for ad, platform in enumerate(platforms)]
    pairs = find_pairs(rules, [(ad, query) for ad in range(len(platforms))])
    assert " ".join(platforms[rule] for rule, _ in pairs) == expected_platforms
    assert all(rule == text_index for rule, text_index in pairs)


def test_unknown_platform_blocks_close_variants():
    assert find_pairs([(0, None, "kettle", "exact")], [(0, None), (0, ""), (0, "kettles")]) == [(0, 2)]


def test_misspellings_can_be_excluded():
    rules = [(0, "amazon", "glass", "phrase")]
    texts = [(0, "grass seed"), (0, "glass jar")]
    assert find_pairs(rules, texts) == [(0, 0), (0, 1)]
    assert find_pairs(rules, texts, include_misspellings=False) == [(0, 1)]


def test_empty_input_has_no_matches():
    assert find_pairs([], [(0, "kettle")]) == find_pairs([(0, "google", "kettle", "exact")], []) == []


def test_matches_equal_pairwise_comparison():
    generator = random.Random(0)

    def generate_text(max_length):
        return " ".join(generator.choices(["red", "oak", "desk", "lamp"], k=generator.randint(1, max_length)))

    comparisons = {
        "exact": lambda rule, text: rule == text,
        "phrase": lambda rule, text: f" {rule} " in f" {text} ",
        "broad": lambda rule, text: set(rule.split()) <= set(text.split()),
    }
    rules = [
        (index % 3, "microsoft", generate_text(3), generator.choice([*comparisons])) for index in range(90)
    ]
    texts = [(index % 4, generate_text(5)) for index in range(200)]
    expected_pairs = [
        (rule_index, text_index)
        for rule_index, (rule_ad, _, rule, match_type) in enumerate(rules)
        for text_index, (text_ad, text) in enumerate(texts)
        if rule_ad == text_ad and comparisons[match_type](rule, text)
    ]
    assert find_pairs(rules, texts) == expected_pairs
