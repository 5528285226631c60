"""The report's statistics of the graph: sparsity, degree distributions and keyword coverage."""

from dataclasses import dataclass

import numpy as np

from hetmatch_tf.core.indexing import sample_evenly
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.report import charts
from hetmatch_tf.report.charts import Chart, Line
from hetmatch_tf.train.schedule import MIN_EDGES

# An ad is connected if it has this many keywords in common with other ads. Training masks some of an ad's
# keywords and reaches them through the remaining ones, which takes at least two.
_MIN_COMMON_KEYWORDS = 2
_MIN_CONNECTED_FRACTION = 1 / 3
_SPARSITY_SAMPLE_SIZE = 50_000

_DEGREE_POINT_COUNT = 40
_DEGREE_TICKS = (1, 3, 10, 30, 100, 1000, 10_000, 100_000)


@dataclass(frozen=True)
class SparsityStatistics:
    """How well the ads of a graph are connected.

    Attributes:
        pair_count: The number of ad-keyword pairs.
        median_degree: The median number of keywords of an ad.
        connected_fraction: The fraction of ads with at least two keywords that another ad also has.
    """

    pair_count: int
    median_degree: float
    connected_fraction: float

    @property
    def is_sparse(self) -> bool:
        """Whether the graph is too sparse for the graph layers to be useful. This is a heuristic."""
        return self.pair_count < MIN_EDGES or self.connected_fraction < _MIN_CONNECTED_FRACTION


def compute_sparsity(graph: Graph) -> SparsityStatistics:
    """Measures how well the ads are connected.

    Args:
        graph: The graph. In a large one, the median and the fraction are estimated from a sample of ads.

    Returns:
        The statistics.
    """
    links = graph.get_edges("ad_link")
    sampled_links = links.take_rows(sample_evenly(np.arange(len(links)), _SPARSITY_SAMPLE_SIZE))
    has_other_ads = graph.get_keyword_statistic("ads")[sampled_links.values] > 1
    common_keyword_counts = sampled_links.filter_values(has_other_ads).lengths
    return SparsityStatistics(
        pair_count=len(links.values),
        median_degree=float(np.median(sampled_links.lengths)),
        connected_fraction=float((common_keyword_counts >= _MIN_COMMON_KEYWORDS).mean()),
    )


def plot_degree_distributions(graph: Graph) -> Chart | None:
    """Plots, for each node type, the fraction of nodes that have at least a given degree.

    Args:
        graph: The graph.

    Returns:
        A line chart with a logarithmic degree axis.
    """
    degrees_by_label = {
        "keywords of an ad": graph.get_edges("ad_link").lengths,
        "ads of a keyword": graph.get_keyword_statistic("ads"),
    }
    if "item_click" in graph.relations:
        degrees_by_label["keywords of an item"] = graph.get_edges("item_click").lengths
    max_degree = max(int(degrees.max()) for degrees in degrees_by_label.values())
    thresholds = np.unique(np.geomspace(1, max_degree + 1, _DEGREE_POINT_COUNT).round()).tolist()

    series = {}
    for label, degrees in degrees_by_label.items():
        fractions = [np.count_nonzero(degrees >= threshold) / len(degrees) for threshold in thresholds]
        series[label] = Line(thresholds, fractions)
    max_tick = max(max_degree, _DEGREE_TICKS[1])  # An axis needs at least two ticks.
    return charts.plot_lines(
        "Degree distributions",
        "If a line starts below 1, the remaining nodes have no such edge.",
        series,
        x_label="Degree",
        y_label="Fraction with at least this degree",
        log_ticks=[tick for tick in _DEGREE_TICKS if tick <= max_tick],
    )


def plot_eligible_keywords(graph: Graph) -> Chart | None:
    """Plots how many keywords any ad may be offered, and how many of those have edges to ads.

    Args:
        graph: The graph.

    Returns:
        A bar chart of four counts.
    """
    is_shared = graph.policy.is_shared
    ad_counts = graph.get_keyword_statistic("ads")
    keyword_counts = {
        "in the logs": len(is_shared),
        "may be suggested": int(is_shared.sum()),
        "… on some ad": int((is_shared & (ad_counts > 0)).sum()),
        "… on several ads": int((is_shared & (ad_counts > 1)).sum()),
    }
    caption = "A keyword that no ad has is found only through its text, its items or its sessions."
    return charts.plot_bars("Keyword coverage: the logs", caption, keyword_counts, value_format="{:,.0f}")
