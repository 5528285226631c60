"""Finds the German plurals in a vocabulary.

Unlike an English plural, a German one cannot be recognized from the word alone: "Lampen" is a plural and
"Kuchen" is not. A word is therefore paired only with a singular that the same vocabulary has.
"""

import re
from collections.abc import Collection, Iterator, Mapping

from hetmatch_tf.text.stop_words import ENGLISH_STOP_WORDS, GERMAN_STOP_WORDS

# English text has a few German stop words, as in "die cast", so they must be this fraction of both kinds.
_MIN_GERMAN_FRACTION = 0.2
_MIN_DISTINCT_STOP_WORDS = 3
_MIN_SINGULAR_LENGTH = 3
# The last umlaut of a word, if it is in the stem's last syllable: "bäume", "mäntel".
_STEM_UMLAUT = re.compile(r"[äöü](?=u?[^aeiouäöü]*(?:e[lnr]?)?$)")
_PLAIN_VOWELS = str.maketrans("äöü", "aou")
# The suffix "er" more often makes another noun, as in "Drucker", so these stems are listed.
_ER_PLURAL_STEMS = (
    *("bad", "band", "bild", "blatt", "brett", "buch", "dach", "fach", "fass", "feld", "glas", "haus"),
    *("holz", "kind", "kleid", "kraut", "licht", "lied", "mann", "rad", "schild", "schloss", "tuch"),
)


def contains_german(word_counts: Mapping[str, int]) -> bool:
    """Tells whether a substantial part of a corpus is German.

    Args:
        word_counts: The occurrences of each lower-case word.

    Returns:
        True if German stop words are common, relative to English ones.
    """
    german_counts = [word_counts.get(word, 0) for word in GERMAN_STOP_WORDS]
    total_count = sum(german_counts) + sum(word_counts.get(word, 0) for word in ENGLISH_STOP_WORDS)
    distinct_count = sum(count > 0 for count in german_counts)
    return (
        distinct_count >= _MIN_DISTINCT_STOP_WORDS
        and sum(german_counts) >= _MIN_GERMAN_FRACTION * total_count
    )


def find_singulars(words: Collection[str]) -> dict[str, str]:
    """Pairs the words that have the forms of a plural and its singular.

    The forms also match unrelated words, such as "Reise" and "Reis", so a caller must confirm each pair.

    Args:
        words: Lower-case words, in a collection with a fast membership test.

    Returns:
        The singular of each plural. Both are in `words`, and no singular is itself a key.
    """
    singulars: dict[str, str] = {}
    for word in words:
        for form in _generate_singular_forms(word):
            if len(form) >= _MIN_SINGULAR_LENGTH and form != word and form in words:
                singulars[word] = form
                break
    return {plural: _resolve_singular(plural, singulars) for plural in singulars}


def _generate_singular_forms(word: str) -> Iterator[str]:
    plain_word = _STEM_UMLAUT.sub(lambda match: match[0].translate(_PLAIN_VOWELS), word)
    if word.endswith(("en", "eln", "ern")):
        yield word[:-1]  # "lampen", "schüsseln"
    if word.endswith(("innen", "nisse")):
        yield word.removesuffix("nen").removesuffix("se")  # "lehrerinnen", "zeugnisse"
    if word.endswith("en"):
        yield word[:-2]  # "uhren"
    if word.endswith("e"):
        yield word[:-1]  # "schuhe"
        yield plain_word[:-1]  # "stühle"
    if word.endswith("er") and plain_word[:-2].endswith(_ER_PLURAL_STEMS):
        yield plain_word[:-2]  # "handtücher"
    if word.endswith(("el", "en", "er")):
        yield plain_word  # "mäntel"


def _resolve_singular(word: str, singulars: Mapping[str, str]) -> str:
    """Follows a chain such as "schuhen", "schuhe", "schuh". Each step removes a suffix or an umlaut."""
    while word in singulars:
        word = singulars[word]
    return word
