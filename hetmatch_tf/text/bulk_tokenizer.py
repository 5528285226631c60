"""Applies the tokenizer to whole columns of text, at the cost of their distinct tokens.

A token is the text between two spaces. The tokenizer's result for a token does not depend on its neighbours,
and its string ops are about twenty times as slow as splitting and grouping in Polars.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from hetmatch_tf.core.indexing import find_indices
from hetmatch_tf.core.parallel import map_in_threads
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.text.tokenizer import MAX_CHARACTERS_PER_WORD, get_tokenizer, to_string_tensor

# These bound the strings that exist at once.
_BYTES_PER_CHUNK = 16 << 20
_TOKENS_PER_CALL = 50_000


def tokenize_columns(columns: Sequence[tuple[pl.Series, int]]) -> tuple[pl.Series, list[RaggedArray]]:
    """Finds the words that `Tokenizer.split_words` gives for each text.

    Args:
        columns: Pairs of texts and their word limit. A null is an empty text.

    Returns:
        Distinct words in no fixed order, and for each column, one row of indices into them for each text.
    """
    chunks_by_column = [_split_column(texts, word_limit) for texts, word_limit in columns]
    tokens = pl.concat([tokens for chunks in chunks_by_column for tokens, _ in chunks]).unique()
    tokens, words, token_words = _split_tokens(tokens, max(word_limit for _, word_limit in columns))

    results = []
    for chunks, (_, word_limit) in zip(chunks_by_column, columns, strict=True):
        parts = []
        for chunk_tokens, texts in chunks:
            chunk_token_words = token_words.take_rows(find_indices(chunk_tokens, tokens))
            parts.append(texts.expand_values(chunk_token_words).truncate_rows(word_limit))
        results.append(RaggedArray.concat_rows(parts))
    return words, results


def _split_column(texts: pl.Series, word_limit: int) -> list[tuple[pl.Series, RaggedArray]]:
    """Returns, for each of one or more chunks of texts, its distinct tokens and each text's indices."""
    texts = texts.fill_null("").alias("token")
    ends = texts.str.len_bytes().cast(pl.Int64).cum_sum().to_numpy()
    starts = np.flatnonzero(np.diff(ends // _BYTES_PER_CHUNK)) + 1

    def split_chunk(bounds: tuple[int, int]) -> tuple[pl.Series, RaggedArray]:
        chunk = texts[bounds[0] : bounds[1]].str.head(MAX_CHARACTERS_PER_WORD * word_limit)
        token_lists = chunk.str.split(" ")
        tokens = token_lists.explode()
        distinct_tokens = tokens.unique()
        indices = find_indices(tokens, distinct_tokens)
        return distinct_tokens, RaggedArray.from_lengths(token_lists.list.len().to_numpy(), indices)

    return list(map(split_chunk, zip([0, *starts], [*starts, len(texts)], strict=True)))


def _split_tokens(tokens: pl.Series, word_limit: int) -> tuple[pl.Series, pl.Series, RaggedArray]:
    """Returns `tokens` in another order, their distinct words, and each token's indices into those."""
    # The tokenizer folds a batch several times as fast if all of it is ASCII.
    is_ascii = tokens.str.len_bytes() == tokens.str.len_chars()
    batches = [
        group.slice(start, _TOKENS_PER_CALL)
        for group in (tokens.filter(is_ascii), tokens.filter(~is_ascii))
        for start in range(0, len(group), _TOKENS_PER_CALL)
    ] or [tokens]

    def split_batch(batch: pl.Series) -> tuple[pl.Series, np.ndarray]:
        words, row_splits = get_tokenizer().split_words(to_string_tensor(batch.to_numpy()), word_limit)
        word_array = pa.array(words.numpy(), pa.large_binary()).cast(pa.large_string())
        return pl.Series("word", word_array), np.diff(row_splits.numpy())

    word_parts, length_parts = zip(*map_in_threads(split_batch, batches), strict=True)
    words = pl.concat(word_parts)
    distinct_words = words.unique()
    token_words = RaggedArray.from_lengths(np.concatenate(length_parts), find_indices(words, distinct_words))
    return pl.concat(batches), distinct_words, token_words
