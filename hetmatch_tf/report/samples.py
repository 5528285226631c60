"""A model's suggestions for a sample of ads: a few examples, and the diversity of all their lists."""

from typing import Any, TypedDict

import numpy as np

from hetmatch_tf.core import storage
from hetmatch_tf.core.indexing import sample_evenly
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.evaluate.blessing import BLESSING_CUTOFF
from hetmatch_tf.recommender import Recommender
from hetmatch_tf.report import charts
from hetmatch_tf.report.charts import Chart, Line

_SAMPLE_SIZE = 200
_SHUFFLE_SEED = 0
_EXAMPLE_COUNT = 6
_KEYWORDS_PER_EXAMPLE = 6


class SuggestionSamples(TypedDict):
    """JSON-serializable samples. A comparison stores them, so the keys must not change.

    Attributes:
        ads: The example ads, in descending order of degree. Each has `ad_id`, `title`, `category`, `degree`
            (its number of keywords), `has` (some of those keywords) and `suggestions` (dictionaries of
            `keyword` and `reason`).
        distinct: By legend label, the number of distinct keywords in the lists of the first 1, 2, ... ads.
    """

    ads: list[dict[str, Any]]
    distinct: dict[str, list[int]]


def sample_suggestions(recommender: Recommender) -> SuggestionSamples:
    """Computes the new keywords that a model suggests for a deterministic sample of its ads.

    Args:
        recommender: The model.

    Returns:
        The examples and the diversity counts.
    """
    graph = recommender.graph
    sampled_nodes = sample_evenly(np.arange(graph.counts["ad"]), _SAMPLE_SIZE)
    ad_nodes = np.random.default_rng(_SHUFFLE_SEED).permutation(sampled_nodes)
    ad_table = storage.read_table(f"{graph.directory}/ads.parquet", ["ad_id", "title", "category"])[ad_nodes]

    ads = recommender.matcher.build_known_ad_batch(ad_nodes)
    ranked = recommender.build_lists(ads, BLESSING_CUTOFF, "seen").ranked
    suggested = ranked.keywords
    suggestion_table = recommender.build_suggestion_table(ranked).select("keyword", "reason")

    existing = graph.get_edges("ad_link").take_rows(ad_nodes)
    # Users share reports, so the examples omit the queries that are private to an ad.
    shared_existing = graph.policy.filter_shared(existing)

    examples = []
    for index in _select_example_indices(existing.lengths):
        suggestions = suggestion_table.slice(suggested.starts[index], suggested.lengths[index])
        shown_nodes = shared_existing[index][:_KEYWORDS_PER_EXAMPLE]
        example = ad_table.row(index, named=True)
        example["degree"] = len(existing[index])
        example["has"] = graph.keywords["keyword"][shown_nodes].to_list()
        example["suggestions"] = suggestions.head(_KEYWORDS_PER_EXAMPLE).to_dicts()
        examples.append(example)

    distinct_counts = {
        f"new ones in the top {BLESSING_CUTOFF}": _count_cumulative_distinct(suggested),
        "already bid on or clicked": _count_cumulative_distinct(existing),
    }
    return {"ads": examples, "distinct": distinct_counts}


def plot_keyword_coverage(samples: SuggestionSamples) -> Chart | None:
    """Plots the number of distinct keywords against the number of sampled ads.

    Args:
        samples: The result of `sample_suggestions`.

    Returns:
        The chart, or None if the sample has no ads.
    """
    series = {label: Line(range(1, len(counts) + 1), counts) for label, counts in samples["distinct"].items()}
    return charts.plot_lines(
        "Keyword coverage: the suggestions",
        "Distinct keywords over a sample of ads. A flat line would mean that all ads get the same list.",
        series,
        x_label="Ads",
        y_label="Distinct keywords",
    )


def _select_example_indices(degrees: np.ndarray) -> list[int]:
    """Selects ads at evenly spaced quantiles of degree, from the highest to the lowest."""
    order = np.argsort(-degrees, kind="stable")
    positions = np.unique(np.linspace(0, len(order) - 1, _EXAMPLE_COUNT).astype(int))
    return order[positions].tolist()


def _count_cumulative_distinct(rows: RaggedArray) -> list[int]:
    distinct_values: set[int] = set()
    counts = []
    for index in range(len(rows)):
        distinct_values.update(rows[index].tolist())
        counts.append(len(distinct_values))
    return counts
