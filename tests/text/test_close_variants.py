import random

import pytest

from hetmatch_tf.text.close_variants import VariantKind, compare_keywords, is_misspelling

VARIANTS = {
    VariantKind.SPACING: [
        ("xbox 360", "X-Box360"),
        ("assassin's creed", "assassins creed"),
        ("batman: arkham city", "batman arkham city"),
        ("12 x 12 pavers", "12x12 pavers"),
        ("iphone7 手機殼", "iphone7手機殼"),
    ],
    VariantKind.PLURAL: [
        ("battery", "batteries"),
        ("dress", "dresses"),
        ("hoodie", "hoodies"),
        ("work box", "work boxes"),
        ("chef knife", "chef knives"),
        ("lawn mower blade", "lawnmower blades"),
    ],
    VariantKind.MISSPELLING: [("glass ketle", "glass kettle"), ("micheal jackson", "michael jackson")],
    VariantKind.WORD_ORDER: [("kettle glass", "glass kettles"), ("halo 3 xbox 360", "xbox360 halo 3")],
    None: [
        ("fifa 11", "fifa 12"),
        ("xbox", "xbox 360"),
        ("paris to rome", "rome to paris"),
        ("usb to hdmi cable", "hdmi to usb cable"),
        ("cat", "car"),
        ("bike", "bake"),
        ("2x4", "4x2"),
        ("size 10 pack 2", "size 2 pack 10"),
        ("1.5 l kettle", "15 l kettle"),
        ("1/2 pipe", "12 pipe"),
        ("1 2 pipe", "12 pipe"),
        ("shirt xxl", "shirt xxxl"),
        ("final fantasy xiii", "final fantasy xii"),
        ("da29-00020b", "da29-00020a"),
        ("mens shoes", "womens shoes"),
        ("locked phone", "unlocked phone"),
        ("heater", "heat"),
        ("glass", "glasses"),
        ("c++ book", "c book"),
        ("男款運動鞋", "男款運動襪"),
        ("!", "?"),
    ],
}


@pytest.mark.parametrize(
    ("first", "second", "expected"), [(*pair, kind) for kind, pairs in VARIANTS.items() for pair in pairs]
)
def test_compare_keywords_returns_kind_in_either_order(first, second, expected):
    assert compare_keywords(first, second) == expected
    assert compare_keywords(second, first) == expected


def test_compare_keywords_is_symmetric_and_reflexive_for_random_text():
    rng = random.Random(0)
    for _ in range(2000):
        first, second = ("".join(rng.choices("abs1 -.'中", k=rng.randrange(7))) for _ in range(2))
        assert compare_keywords(first, second) == compare_keywords(second, first)
        assert compare_keywords(first, first) == VariantKind.SPACING


def test_is_misspelling_allows_two_edits_only_in_long_words():
    assert is_misspelling("flourescant", "fluorescent")
    assert not is_misspelling("flourascant", "fluorescent")
    assert not is_misspelling("kattel", "kettle")
