"""`KeywordLookup` against `normalize_keyword`."""

import polars as pl

from hetmatch_tf.export.keyword_lookup import KeywordLookup
from hetmatch_tf.text.normalization import normalize_keyword
from hetmatch_tf.text.tokenizer import to_string_tensor

KEYWORDS = ["halo", "halo 3", "café", "cafe", "strasse", "οδοσ", "ガス", "한국", "电水壶", "c++", "vorxtm"]
RAW_TEXTS = [
    *("Halo", " HALO\t\n3\u3000", "ｈａｌｏ\u00a0③", "CAFÉ", "Cafe\u0301", "Cafe", "Straße", "ΟΔΟΣ", "οδος"),
    *("ｶﾞｽ", "\u1112\u1161\u11ab국", "电水壶", "C＋＋", "Vorx™", "halo3", "halo!", "ha lo", "", " "),
]


def test_lookup_equates_the_texts_that_normalize_keyword_equates():
    indices = {keyword: index for index, keyword in enumerate(KEYWORDS)}
    expected = [indices.get(normalize_keyword(text), -1) for text in RAW_TEXTS]
    assert expected.count(-1) == 5
    assert (
        KeywordLookup(pl.Series(KEYWORDS)).find_keywords(to_string_tensor(RAW_TEXTS)).numpy().tolist()
        == expected
    )


def test_lookup_without_keywords_finds_nothing():
    assert KeywordLookup(pl.Series(dtype=pl.String)).find_keywords(
        to_string_tensor(["Halo", ""])
    ).numpy().tolist() == [-1, -1]


def test_long_series_is_converted_whole():
    texts = [f"é{index}" for index in range(120_001)]
    assert to_string_tensor(pl.Series(texts)).numpy().tolist() == [text.encode() for text in texts]
