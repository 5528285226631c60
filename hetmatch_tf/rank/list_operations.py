"""Filters, sorts and joins the lists of a batch. An "entry" is one suggestion of one ad."""

import numpy as np
import polars as pl

from hetmatch_tf.core import ragged_ops
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.rank.folding import FoldedKeywords, take_ranked_entries
from hetmatch_tf.rank.ranking import RankedKeywords


def filter_entries(lists: FoldedKeywords, is_kept: np.ndarray) -> FoldedKeywords:
    """Returns the lists with only the entries where the [entries] mask `is_kept` is true."""
    return _take_entries(lists, _index_entries(lists).filter_values(is_kept))


def sort_entries(lists: FoldedKeywords, priorities: np.ndarray) -> FoldedKeywords:
    """Returns the lists by descending [entries] `priorities`. Ties keep their order."""
    entries = _index_entries(lists).replace_weights(priorities)
    return _take_entries(lists, ragged_ops.select_top_k(entries, int(entries.lengths.max(initial=1))))


def scatter_lists(lists: FoldedKeywords, rows: np.ndarray, ad_count: int) -> FoldedKeywords:
    """Returns `ad_count` lists: those of `lists` at the indices `rows`, and empty ones elsewhere."""
    source_rows = np.full(ad_count, MISSING_INDEX)
    source_rows[rows] = np.arange(len(rows))
    return _take_entries(lists, _index_entries(lists).take_rows(source_rows))


def append_new_entries(first: FoldedKeywords, second: FoldedKeywords) -> FoldedKeywords:
    """Appends to each list of `first` the entries of the same ad in `second` whose text it lacks."""
    parts = (first.ranked, second.ranked)
    click_parts = [part.expected_clicks for part in parts if part.expected_clicks is not None]
    ranked = RankedKeywords(
        keywords=RaggedArray.concat_rows([part.keywords for part in parts]),
        expected_clicks=np.concatenate(click_parts) if click_parts else None,
        reasons=pl.concat([part.reasons for part in parts], rechunk=True),
        texts=pl.concat([part.texts for part in parts], rechunk=True),
    )
    combined = FoldedKeywords(ranked, RaggedArray.concat_rows([first.variants, second.variants]))
    second_entries = _index_entries(second, first_index=len(first.ranked.texts))
    entries = RaggedArray.concat_columns(_index_entries(first), second_entries)
    pairs = pl.DataFrame({"row": entries.row_indices, "text": ranked.texts[entries.values]})
    is_first = pairs.select(pl.struct(pl.all()).is_first_distinct()).to_series().to_numpy()
    return _take_entries(combined, entries.filter_values(is_first))


def _index_entries(lists: FoldedKeywords, first_index: int = 0) -> RaggedArray:
    keywords = lists.ranked.keywords
    return keywords.replace_values(first_index + np.arange(len(keywords.values)))


def _take_entries(lists: FoldedKeywords, entries: RaggedArray) -> FoldedKeywords:
    return FoldedKeywords(
        take_ranked_entries(lists.ranked, entries), lists.variants.take_rows(entries.values)
    )
