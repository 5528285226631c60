import polars as pl
import pytest

from hetmatch_tf.text.words import extract_stems, split_words


def apply_expression(function, texts):
    table = pl.DataFrame({"text": pl.Series(texts, dtype=pl.String)})
    return table.select(function(pl.col("text"))).to_series().to_list()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("bpa-free cup, 2l", ["bpa", "free", "cup", "2l"]),
        ("c++ and c# model#", ["c++", "and", "c#", "model"]),
        ("salt+pepper $5", ["salt", "+", "pepper", "$", "5"]),
        ("usb水壶", ["usb", "水", "壶"]),
        ("कांच केतली", ["कांच", "केतली"]),
        ("?!", []),
    ],
)
def test_split_words_returns_words_in_order(text, expected):
    assert apply_expression(split_words, [text]) == [expected]


@pytest.mark.parametrize(
    ("singular", "plural"),
    [("dress", "dresses"), ("battery", "Batteries"), ("shoe", "shoes"), ("box", "boxes")],
)
def test_extract_stems_merges_singular_and_plural(singular, plural):
    singular_stems, plural_stems = apply_expression(extract_stems, [singular, plural])
    assert singular_stems == plural_stems
    assert len(singular_stems) == 1


def test_extract_stems_drops_symbols_and_repeats_and_keeps_nulls():
    assert apply_expression(extract_stems, ["$ cups cup", "", None]) == [["cup"], [], None]
    assert apply_expression(extract_stems, []) == []
