import itertools

import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hetmatch_tf.text import bulk_tokenizer
from hetmatch_tf.text.tokenizer import get_tokenizer, to_string_tensor

TEXTS = st.lists(st.none() | st.text("aB3 \t-é\u0301ßﬁ中古テ\u3000\x01¨", max_size=40), max_size=6)


def split_whole_texts(texts, word_limit):
    words, splits = get_tokenizer().split_words(to_string_tensor([text or "" for text in texts]), word_limit)
    words = [word.decode() for word in words.numpy()]
    return [words[start:end] for start, end in itertools.pairwise(splits.numpy())]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(titles=TEXTS, descriptions=TEXTS)
@example(titles=["x" * 31 + " yz", "中 古", "中古"], descriptions=[])
def test_columns_get_same_words_as_whole_texts(titles, descriptions):
    columns = [(titles, 2), (descriptions, 9)]
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(bulk_tokenizer, "_BYTES_PER_CHUNK", 30)
        monkeypatch.setattr(bulk_tokenizer, "_TOKENS_PER_CALL", 8)
        words, results = bulk_tokenizer.tokenize_columns(
            [(pl.Series(texts, dtype=pl.String), word_limit) for texts, word_limit in columns]
        )

    assert words.is_unique().all()
    for (texts, word_limit), rows in zip(columns, results, strict=True):
        actual = [words[rows[row]].to_list() for row in range(len(rows))]
        assert actual == split_whole_texts(texts, word_limit)
