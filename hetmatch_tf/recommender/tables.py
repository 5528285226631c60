"""Converts ranked keywords to the rows of a suggestion table."""

import numpy as np
import polars as pl
import pyarrow as pa

from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.rank.ranking import RankedKeywords

SCORE_DECIMALS = 6
_CLICK_DECIMALS = 4
_BID_SIGNIFICANT_DIGITS = 2
_SOURCES = pl.Series("source", ["logs", "composed"])


class SuggestionTableBuilder:
    """Adds the statistics of one graph variant to ranked keywords.

    Args:
        graph: The graph variant.
        keyword_texts: The text of each keyword node, in one chunk.
    """

    def __init__(self, graph: Graph, keyword_texts: pl.Series) -> None:
        self._keyword_texts = keyword_texts
        self._statistics = _build_keyword_statistics(graph)

    def build_table(
        self, ranked: RankedKeywords, variants: RaggedArray | None, is_rival: np.ndarray | None
    ) -> pl.DataFrame:
        """Implements `BatchRecommender.build_suggestion_table`."""
        keywords = ranked.keywords
        if ranked.expected_clicks is None:
            expected_clicks = np.full(len(keywords.values), np.nan)
        else:
            expected_clicks = ranked.expected_clicks.astype(np.float64).round(_CLICK_DECIMALS)
            expected_clicks[keywords.values == MISSING_INDEX] = np.nan
        if variants is None:
            variants = RaggedArray.create_empty(len(keywords.values))
        statistics = self._statistics[keywords.values].to_dict()
        if len(variants.values):
            variant_searches = self._statistics["searches"][variants.values]
            statistics["searches"] = _add_by_row(
                statistics["searches"], variant_searches, variants.row_indices
            )
        variant_texts = self._keyword_texts[variants.values].to_arrow()
        rival_brand = pl.Series("rival_brand", is_rival, pl.Boolean)
        return pl.DataFrame(
            [
                ranked.texts.alias("keyword"),
                pl.Series("rank", keywords.column_indices + 1, pl.Int32),
                pl.Series("score", keywords.weights.astype(np.float64).round(SCORE_DECIMALS)),
                pl.Series("expected_clicks", expected_clicks, nan_to_null=True),
                *statistics.values(),
                ranked.reasons.alias("reason"),
                _SOURCES[(keywords.values == MISSING_INDEX).astype(np.int64)],
                pl.Series("variants", pa.LargeListArray.from_arrays(variants.starts, variant_texts)),
                rival_brand.clear(len(keywords.values)) if is_rival is None else rival_brand,
            ]
        )


def _add_by_row(totals: pl.Series, values: pl.Series, rows: np.ndarray) -> pl.Series:
    """Adds each of `values` to the total that `rows` names. A sum of nulls alone is null."""
    all_values = np.concatenate([totals.to_numpy(), values.to_numpy()]).astype(np.float64)
    is_known = ~np.isnan(all_values)
    all_rows = np.concatenate([np.arange(len(totals)), rows])[is_known]
    sums = np.bincount(all_rows, all_values[is_known], len(totals))
    has_value = np.bincount(all_rows, minlength=len(totals)) > 0
    return pl.Series(totals.name, np.where(has_value, sums, np.nan), nan_to_null=True).cast(totals.dtype)


def _build_keyword_statistics(graph: Graph) -> pl.DataFrame:
    """Returns the statistics columns of a suggestion, in node order. Index -1 reads a final row of nulls."""
    # Without a `bids` table, the number of bidders is unknown, not zero.
    bidder_count = pl.col("bidders").fill_null(0) if graph.has_column("bids") else pl.lit(None)
    statistics = graph.keywords.select(
        "searches",
        bidder_count.cast(pl.Int32).alias("competition"),
        pl.col("bid_low", "bid_high").cast(pl.Float64).round_sig_figs(_BID_SIGNIFICANT_DIGITS),
    )
    null_row = statistics.clear(n=1)
    return pl.concat([statistics, null_row], rechunk=True)
