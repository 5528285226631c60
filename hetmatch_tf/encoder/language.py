"""Decides whether logs are in English, which a smaller encoder reads better than a multilingual one."""

import polars as pl

# English titles and queries reach 0.6 to 0.9, and German or Chinese ones at most 0.25.
MIN_ENGLISH_FRACTION = 0.55
# An English encoder is blind to other scripts, so even a minority of them matters.
MAX_NON_LATIN_FRACTION = 0.05
_SAMPLE_SIZE = 20_000


def is_english(texts: pl.Series, english_words: pl.Series) -> bool:
    """Measures how much of some texts is made of common English words.

    Args:
        texts: Titles and keywords. Nulls are ignored.
        english_words: The whole words of an English encoder's vocabulary.

    Returns:
        True if enough of the letters are in such words, and few are in another script.
    """
    step = max(len(texts) // _SAMPLE_SIZE, 1)
    sample = texts.gather_every(step).drop_nulls().str.to_lowercase()
    letter_count = int(sample.str.count_matches(r"\p{L}").sum())
    non_latin_count = letter_count - int(sample.str.count_matches(r"\p{Latin}").sum())
    if non_latin_count > MAX_NON_LATIN_FRACTION * letter_count:
        return False

    # A vocabulary has nearly every string of one or two letters, whatever its language.
    words = sample.str.extract_all(r"\p{L}{3,}").explode().drop_nulls()
    lengths = words.str.len_chars()
    english_count = lengths.filter(words.is_in(english_words.implode())).sum()
    return int(english_count) >= MIN_ENGLISH_FRACTION * int(lengths.sum())
