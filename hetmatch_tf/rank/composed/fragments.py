"""Finds the spans that have another meaning, or none, without their neighbours in the title.

Shoppers do type some of them, so the networks alone would suggest them. But most searches for "fantasy" are
not for "Final Fantasy", and "xbox 2" does not describe "Borderlands 2 - Xbox".
"""

import numpy as np

from hetmatch_tf.rank.composed.span_statistics import Count
from hetmatch_tf.rank.composed.spans import Separator, Spans, Tokens

# A token and its neighbour are a collocation if other titles and keywords have them together this many
# times, and in this fraction of the token's occurrences.
_MIN_COLLOCATION_COUNT = 2
_MIN_COLLOCATION_FRACTION = 0.75
# One unspaced character occurs in too many words to predict its neighbour.
_UNSPACED_CONTEXT_TOKENS = 2
_MIN_WORD_CHARACTERS = 3


def find_split_collocations(spans: Spans, counts: np.ndarray) -> np.ndarray:
    """Marks the spans that start or end inside a collocation, such as "theft auto" and "lego harry".

    Args:
        spans: All spans of a batch of titles.
        counts: [len(Count), spans] The result of `SpanStatistics.get_title_span_counts`.

    Returns:
        A Boolean array of shape [spans].
    """
    tokens = spans.tokens
    first, last = spans.first_tokens, spans.last_tokens
    # Index -1 reads the last element, which is zero.
    totals = np.append(counts[Count.TITLES] + counts[Count.KEYWORDS], 0)
    continues_run = _find_words_after_word(tokens) | tokens.find_attached_characters()

    def get_context_lengths(edge_tokens: np.ndarray) -> np.ndarray:
        max_lengths = np.where(tokens.is_unspaced[edge_tokens], _UNSPACED_CONTEXT_TOKENS, 1)
        return np.minimum(spans.token_counts, max_lengths)

    def find_collocations(starts: np.ndarray, extended_starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        min_counts = _MIN_COLLOCATION_FRACTION * totals[spans.find_spans(starts, lengths)]
        extended_counts = totals[spans.find_spans(extended_starts, lengths + 1)]
        return extended_counts >= np.maximum(min_counts, _MIN_COLLOCATION_COUNT)

    is_split_start = continues_run[first] & find_collocations(first, first - 1, get_context_lengths(first))
    end_lengths = get_context_lengths(last)
    end_starts = last + 1 - end_lengths
    is_split_end = np.roll(continues_run, -1)[last] & find_collocations(end_starts, end_starts, end_lengths)
    return is_split_start | is_split_end


def find_vague_spans(spans: Spans, keyword_counts: np.ndarray) -> np.ndarray:
    """Marks the spans that may be joined with another span, but are no keyword alone.

    Args:
        spans: Spans of a batch of titles.
        keyword_counts: [spans] The number of logged keywords that contain each span.

    Returns:
        A Boolean array of shape [spans]. It is true for a single character, for a span that starts with the
        number of the preceding word, and for a single word of one of these kinds:

        - A number, or a word of two letters.
        - A word with a digit and no adjacent word, which is usually the seller's stock code.
        - A word from the middle of a phrase, unless it has a digit, as a model number does.
        - A word of a phrase that shoppers type, but only within longer keywords.
    """
    tokens = spans.tokens
    first = spans.first_tokens
    is_after_word = _find_words_after_word(tokens)
    has_previous_word, has_next_word = is_after_word[first], np.roll(is_after_word, -1)[first]
    is_in_phrase = has_previous_word | has_next_word
    character_counts = spans.ends - spans.starts
    is_vague_word = (
        tokens.is_number[first]
        | (character_counts < _MIN_WORD_CHARACTERS)
        | np.where(tokens.has_digit[first], ~is_in_phrase, has_previous_word & has_next_word)
        | (is_in_phrase & (keyword_counts > 0))
    )
    is_word = (spans.token_counts == 1) & ~tokens.is_unspaced[first]
    return (character_counts == 1) | (has_previous_word & tokens.is_number[first]) | (is_word & is_vague_word)


def find_misplaced_numbers(spans: Spans, first_spans: np.ndarray, second_spans: np.ndarray) -> np.ndarray:
    """Marks the pairs that separate a number from the preceding words that it belongs to.

    "FIFA Soccer 13 - Xbox" gives "fifa 13", but neither "xbox 13" nor "13 xbox".

    Args:
        spans: Spans of a batch of titles.
        first_spans: [pairs] span indices.
        second_spans: [pairs] The indices of the spans that are appended to them.

    Returns:
        A Boolean array of shape [pairs].
    """
    tokens = spans.tokens
    segments = np.cumsum(tokens.left_separators == Separator.BREAK)
    left, right = spans.last_tokens[first_spans], spans.first_tokens[second_spans]
    is_later_in_segment = (right > left) & (segments[right] == segments[left])
    is_word_number = tokens.is_number & _find_words_after_word(tokens)
    return is_word_number[spans.first_tokens[first_spans]] | (is_word_number[right] & ~is_later_in_segment)


def _find_words_after_word(tokens: Tokens) -> np.ndarray:
    """[tokens] True for a word that only a space separates from the preceding word."""
    return (tokens.left_separators == Separator.SPACE) & ~tokens.is_unspaced & ~np.roll(tokens.is_unspaced, 1)
