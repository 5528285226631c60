"""Finds the misspelled words of the logs' keywords. The titles are the dictionary."""

from collections import defaultdict
from collections.abc import Mapping

from hetmatch_tf.text.close_variants import MAX_MISSPELLED_LENGTH, is_misspelling, remove_plural

# A word that titles have is a misspelling only of one that they have this many times as often.
_MIN_TITLE_COUNT_RATIO = 100
# How many times as often as a misspelling its correction is searched, if titles have it and if they do not.
_MIN_FREQUENCY_RATIO = 2
_MIN_FREQUENCY_RATIO_WITHOUT_TITLES = 10
# Bounds the comparisons of each word.
_MAX_WORDS_PER_KEY = 8


def find_corrections(
    frequencies: Mapping[str, float], title_counts: Mapping[str, int], singulars: Mapping[str, str]
) -> dict[str, str]:
    """Maps each likely misspelling to its correction, in time linear in the number of words.

    Args:
        frequencies: For each word of a keyword, the total frequency of the keywords that have it.
        title_counts: For each word after `remove_plural`, its occurrences in titles and descriptions.
        singulars: The singular of each German plural. Neither is a misspelling of the other.

    Returns:
        The correction of each misspelled word. No correction is itself misspelled.
    """
    counts = {word: title_counts.get(remove_plural(word), 0) for word in frequencies}

    def is_correction(correction: str, word: str) -> bool:
        min_ratio = _MIN_FREQUENCY_RATIO if counts[correction] else _MIN_FREQUENCY_RATIO_WITHOUT_TITLES
        return (
            counts[correction] >= _MIN_TITLE_COUNT_RATIO * counts[word]
            and frequencies[correction] >= min_ratio * frequencies[word]
            and remove_plural(word) != remove_plural(correction)
            and singulars.get(word, word) != singulars.get(correction, correction)
        )

    def get_priority(word: str) -> tuple[int, float, str]:
        return -counts[word], -frequencies[word], word

    corrections = {}
    # Two words that differ by one edit are equal after at most one deletion from each.
    words_by_key: defaultdict[str, list[str]] = defaultdict(list)
    for word in sorted(frequencies, key=get_priority):
        if len(word) > MAX_MISSPELLED_LENGTH or not word.isalpha():
            continue
        keys = {word[:index] + word[index + 1 :] for index in range(len(word) + 1)}
        neighbours = {other for key in keys for other in words_by_key.get(key, ())}
        matches = [
            other for other in neighbours if is_correction(other, word) and is_misspelling(other, word)
        ]
        if matches:
            corrections[word] = min(matches, key=get_priority)
            continue
        for key in keys:
            if len(words_by_key[key]) < _MAX_WORDS_PER_KEY:
                words_by_key[key].append(word)
    return corrections
