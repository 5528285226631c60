import itertools
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.text.normalization import normalize_keyword
from hetmatch_tf.text.tokenizer import MAX_WORDS, _create_tokenizer, get_tokenizer, to_string_tensor
from tests.support import hypothesis_settings

TEXTS = st.text(st.sampled_from("aB7 -\t\x01ßéÉ\u0301ΣςЖ水壶ｶﾞガー한ＫİǅกิमीⅣ½🔥"), max_size=12)


def split_rows(values, splits):
    return [values.numpy()[start:end].tolist() for start, end in itertools.pairwise(splits.numpy())]


def tokenize_texts(*texts):
    return [
        [word.decode() for word in row]
        for row in split_rows(*get_tokenizer().split_words(to_string_tensor(texts)))
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Glass Kettle, 1.7L", "glass kettle 1 7 l"),
        ("Straße STRASSE", "strasse strasse"),
        ("ＫＥＴＴＬＥ　１２", "kettle 12"),
        ("Café Cafe\u0301", "cafe cafe"),
        ("ЧАЙНИК стекло", "чаиник стекло"),
        ("ΟΔΟΣ οδός", "οδοσ οδοσ"),
        ("غلاية زجاج", "غلاية زجاج"),
        ("कांच केतली", "कांच केतली"),
        ("유리 주전자", "유리 주전자"),
        ("电水壶", "电 电水 水 水壶 壶"),
        ("usb水壶2个", "usb 水 水壶 壶 2 个"),
        ("ｶﾞﾗｽ", "ガ ガラ ラ ラス ス"),
        ("น้ำ", "น้ํ น้ํา า"),
        ("?! 🔥", ""),
        ("", ""),
    ],
)
def test_split_words_handles_every_script(text, expected):
    assert tokenize_texts(text) == [unicodedata.normalize("NFD", expected).split()]


@hypothesis_settings
@given(TEXTS)
def test_split_words_is_invariant_to_normalization(text):
    raw, normal, decomposed = tokenize_texts(
        text, normalize_keyword(text), unicodedata.normalize("NFD", text)
    )
    assert raw == normal == decomposed


@hypothesis_settings
@given(st.lists(TEXTS, max_size=4))
@example(["a\x01\x01b", "é"])
def test_split_words_is_independent_of_batch(texts):
    assert tokenize_texts(*texts) == [tokenize_texts(text)[0] for text in texts]


def test_split_words_truncates_long_text_and_splits_at_invalid_utf8():
    long_words, invalid_utf8_words = tokenize_texts("é word " * 100_000, b"tea\xff pot")
    assert (len(long_words), invalid_utf8_words) == (MAX_WORDS, ["tea", "pot"])


@pytest.mark.parametrize(
    ("word", "terms"),
    [("kettle", "<kettle> <ket kett ettl ttle tle>"), ("чай", "<чай> <чай чай>"), ("tv", "<tv>")],
)
def test_hash_terms_covers_word_and_character_ngrams(word, terms):
    hashes = tf.strings.to_hash_bucket_fast(terms.split(), 2**62).numpy().tolist()
    assert split_rows(*get_tokenizer().hash_terms(to_string_tensor(["other", word])))[1] == hashes


def test_concurrent_threads_share_one_tokenizer():
    _create_tokenizer.cache_clear()
    with ThreadPoolExecutor(4) as pool:
        tokenizers = list(pool.map(lambda _: get_tokenizer(), range(4)))
    assert len(set(map(id, tokenizers))) == 1
