import csv
import io

import polars as pl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from hetmatch_tf.core.expressions import build_advertiser_key, sum_or_null
from hetmatch_tf.core.indexing import SortedVocabulary, find_indices
from hetmatch_tf.core.spreadsheet import FORMULA_START, escape_formulas, unescape_formulas
from tests.support import hypothesis_settings

CELL_TEXTS = st.text("'=- \t\r\n;,\"a", max_size=8)


def test_find_indices_keeps_order_and_marks_missing_values():
    indices = find_indices(pl.Series(["c", "x", None, "a", "c"]), pl.Series(["a", "b", "c"]))
    assert indices.tolist() == [2, -1, -1, 0, 2]


@hypothesis_settings
@given(st.lists(st.text("abé", max_size=3), unique=True), st.lists(st.none() | st.text("abé", max_size=3)))
def test_sorted_vocabulary_finds_what_a_list_finds(ids, values):
    indices = SortedVocabulary(pl.Series(ids, dtype=pl.String)).find_indices(
        pl.Series(values, dtype=pl.String)
    )
    assert indices.tolist() == [ids.index(value) if value in ids else -1 for value in values]


def test_sum_or_null_distinguishes_unknown_from_zero():
    table = pl.DataFrame({"group": [1, 1, 1, 2, 3], "cost": [1.0, None, 2.0, None, 0.0]})
    sums = table.group_by("group", maintain_order=True).agg(sum_or_null("cost"))
    assert sums["cost"].to_list() == [3.0, None, 0.0]


def test_advertiser_key_separates_ownerless_ad_from_advertiser_with_same_id():
    ads = pl.DataFrame({"ad_id": ["1", "2", "7", "8"], "advertiser_id": ["7", "7", None, None]})
    keys = ads.select(build_advertiser_key()).to_series()
    assert keys[0] == keys[1]
    assert keys.n_unique() == 3


def test_escape_formulas_changes_only_formula_text():
    table = pl.DataFrame({"text": ["=1+1", " @sum", "＋x", "\tx", "kettle", "'tis"], "number": -1})
    escaped = escape_formulas(table)
    assert escaped["text"].to_list() == ["'=1+1", "' @sum", "'＋x", "'\tx", "kettle", "'tis"]
    assert escaped["number"].equals(table["number"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("kettle;=1+1", "kettle;'=1+1"),
        ("a\t+1\n-1\r@b", "a\t'+1\n'-1\r'@b"),
        ('a; "=1', "a; \"'=1"),
        ("=a;;＝1", "'=a;;'＝1"),
        ("a;'=1", "a;''=1"),
        ("kettle; 1-2 l, a=b", "kettle; 1-2 l, a=b"),
    ],
)
def test_escape_formulas_escapes_formula_after_delimiter(text, expected):
    assert escape_formulas(pl.DataFrame({"text": [text]})).item() == expected


@hypothesis_settings
@given(st.lists(CELL_TEXTS, min_size=2, max_size=2))
@example(["kettle;=1+1", 'a,;"=1'])
def test_escaped_csv_has_no_formula_for_any_delimiter(texts):
    content = escape_formulas(pl.DataFrame({"first": texts, "last": texts})).write_csv()
    for delimiter in ",;\t":
        rows = csv.reader(io.StringIO(content, newline=""), delimiter=delimiter)
        assert not any(cell.lstrip().startswith(("=", "-")) for row in rows for cell in row)


@hypothesis_settings
@given(CELL_TEXTS.filter(lambda text: "'" not in text))
def test_formula_start_matches_exactly_the_text_that_is_escaped(text):
    table = pl.DataFrame({"text": [text]})
    assert table["text"].str.contains(FORMULA_START).item() == (escape_formulas(table).item() != text)


@hypothesis_settings
@given(CELL_TEXTS)
@example("'=1")
@example("'\t;'=1")
def test_unescape_formulas_restores_any_text(text):
    assert unescape_formulas(escape_formulas(pl.DataFrame({"text": [text]}))).item() == text
