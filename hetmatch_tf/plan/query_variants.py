"""Groups the queries and keywords of an account that a platform would treat as one keyword."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

import polars as pl

from hetmatch_tf.text import close_variants
from hetmatch_tf.text.close_variants import Words
from hetmatch_tf.text.folding import fold_diacritics, remove_decorations

# Exact match ignores these. Other function words, such as "to" and "without", change the meaning.
_IGNORED_WORDS = frozenset({"a", "an", "and", "&", "for", "the"})
# `is_misspelling` allows a second edit from this length on.
_MIN_LENGTH_FOR_TWO_DELETIONS = 8
_KEY_FUNCTIONS = (
    close_variants.join_words,
    close_variants.get_sequence_key,
    close_variants.get_unordered_key,
)


def find_variant_groups(texts: pl.DataFrame) -> pl.Series:
    """Assigns each text to the first earlier leader that it is a close variant of.

    A close variant differs in plurals, word order, spacing, accents or function words, or by one misspelled
    word. Each text costs a constant number of dictionary lookups.

    Args:
        texts: The columns account, text (normalized) and can_lead, in order of priority.

    Returns:
        For each row, the index of its group's leader. That is its own index if it has no earlier variant and
        `can_lead` is true, and null if it has none and `can_lead` is false.
    """
    folded_texts = texts.select(fold_diacritics(remove_decorations(pl.col("text")))).to_series()
    words_by_text = {text: _split_words(text) for text in folded_texts.unique()}
    leading_texts = folded_texts.filter(texts["can_lead"]).unique()
    leading_words = {word for text in leading_texts for word in words_by_text[text]}
    corrections = _find_corrections(
        {word for words in words_by_text.values() for word in words}, leading_words
    )

    own_keys = {text: _list_keys(words) for text, words in words_by_text.items()}
    lookup_keys = {
        text: tuple(
            itertools.chain(own_keys[text], *map(_list_keys, _iterate_corrections(words, corrections)))
        )
        for text, words in words_by_text.items()
    }

    leaders_by_account: defaultdict[int, dict[str, int]] = defaultdict(dict)
    groups: list[int | None] = []
    rows = zip(texts["account"].to_list(), folded_texts.to_list(), texts["can_lead"].to_list(), strict=True)
    for row_index, (account, text, can_lead) in enumerate(rows):
        leaders = leaders_by_account[account]
        first_known_key = next(filter(leaders.__contains__, lookup_keys[text]), None)
        group = None if first_known_key is None else leaders[first_known_key]
        if can_lead:
            group = row_index if group is None else group
            for key in own_keys[text]:
                leaders.setdefault(key, group)
        groups.append(group)
    return pl.Series("variant_group", groups, pl.Int64)


def _split_words(text: str) -> Words:
    words = close_variants.split_keyword(text) or (text,)
    # A final "a" is a name, as in "vitamin a".
    return (*(word for word in words[:-1] if word not in _IGNORED_WORDS), words[-1])


def _list_keys(words: Words) -> tuple[str, ...]:
    if not words[0]:
        return ()
    return tuple(dict.fromkeys(get_key(words) for get_key in _KEY_FUNCTIONS))


def _iterate_corrections(words: Words, corrections: dict[str, list[str]]) -> Iterator[Words]:
    """Yields `words` with each correction of one word."""
    for index, word in enumerate(words):
        for correction in corrections.get(word, ()):
            yield (*words[:index], correction, *words[index + 1 :])


def _find_corrections(words: Iterable[str], known_words: Iterable[str]) -> dict[str, list[str]]:
    """Maps each of `words` to the `known_words` that it may be a misspelling of."""
    words_by_deletion = defaultdict(set)
    for word in known_words:
        for deletion in _list_deletions(word):
            words_by_deletion[deletion].add(word)

    corrections = {}
    for word in words:
        shared_deletions = words_by_deletion.keys() & _list_deletions(word)
        similar_words = {other for deletion in shared_deletions for other in words_by_deletion[deletion]}
        corrections[word] = sorted(
            other for other in similar_words if close_variants.is_misspelling(word, other)
        )
    return corrections


def _list_deletions(word: str) -> set[str]:
    """Lists the results of deleting letters. Two words within the allowed edits share one of them."""
    if not word.isalpha() or len(word) > close_variants.MAX_MISSPELLED_LENGTH:
        return set()
    deletions = {word}
    for _ in range(2 if len(word) >= _MIN_LENGTH_FOR_TWO_DELETIONS else 1):
        deletions |= {text[:index] + text[index + 1 :] for text in deletions for index in range(len(text))}
    return deletions
