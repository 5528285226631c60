from collections import Counter

import pytest

from hetmatch_tf.text.german_plurals import contains_german, find_singulars

SINGULARS = {
    "schuhe": "schuh",
    "schuhen": "schuh",
    "lampen": "lampe",
    "schüsseln": "schüssel",
    "uhren": "uhr",
    "bürostühle": "bürostuhl",
    "bäume": "baum",
    "türen": "tür",
    "handtücher": "handtuch",
    "kleider": "kleid",
    "mäntel": "mantel",
    "zeugnisse": "zeugnis",
    "lehrerinnen": "lehrerin",
}


def test_find_singulars_pairs_each_plural_class():
    assert find_singulars({*SINGULARS, *SINGULARS.values()}) == SINGULARS


def test_find_singulars_ignores_derived_nouns_and_absent_singulars():
    assert find_singulars({"druck", "drucker", "lauf", "läufer", "kuchen", "see", "se"}) == {}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("stuhl mit lehne und kissen aus holz", True),
        ("die cast car for the den", False),
        ("die den am" + " for the" * 10, False),
        ("", False),
    ],
)
def test_contains_german_compares_stop_words(text, expected):
    assert contains_german(Counter(text.split())) == expected
