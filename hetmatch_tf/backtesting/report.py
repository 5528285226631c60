"""Renders the HTML report of a backtest."""

import itertools
import math

from hetmatch_tf.backtesting.metrics import HETMATCH
from hetmatch_tf.backtesting.pair_ranks import CUTOFFS, MAIN_CUTOFF
from hetmatch_tf.backtesting.result import MAIN_METRIC, METRIC_LABELS, BacktestResult, format_estimate
from hetmatch_tf.backtesting.slices import ALL_ADS, COVERED_ADS
from hetmatch_tf.core.version import __version__
from hetmatch_tf.report import charts
from hetmatch_tf.report.templates import load_template

_MAX_LISTED_SLICES = 30
_GENERAL_SLICE_LABELS = {
    ALL_ADS: "All ads",
    "warm": "Ads with earlier keywords",
    "cold": "Ads without earlier keywords",
    "new_ads": "Ads that the version has not seen",
    COVERED_ADS: "Ads that every method covers",
}


def render_report(result: BacktestResult) -> str:
    """Renders the report.

    Args:
        result: The result of a backtest.

    Returns:
        A self-contained HTML page.
    """
    metric_labels = {
        metric: label
        for metric, label in METRIC_LABELS.items()
        if not math.isnan(result.get_estimate(metric).value)
    }
    slice_groups = _group_slices(result)
    return load_template("backtest.html").render(
        result=result,
        package_version=__version__,
        main_metric=MAIN_METRIC,
        cutoff=MAIN_CUTOFF,
        metric_labels=metric_labels,
        format_estimate=format_estimate,
        recall_charts=[_plot_recall_by_cutoff(result), _plot_differences(result, metric_labels)],
        forecast_chart=_plot_forecast(result),
        slice_groups=slice_groups,
        max_listed_slices=_MAX_LISTED_SLICES,
        bar_scale=_compute_bar_scale(result, slice_groups),
        colors=dict(zip(result.methods, charts.COLORS, strict=False)),
    )


def _group_slices(result: BacktestResult) -> dict[str, dict[str, str]]:
    """Returns, for each table's title, the label of each slice that has new pairs."""
    groups: dict[str, dict[str, str]] = {}
    for name in result.table.filter(method=HETMATCH, metric=MAIN_METRIC)["slice"]:
        if name in _GENERAL_SLICE_LABELS:
            groups.setdefault("By history", {})[name] = _GENERAL_SLICE_LABELS[name]
        else:
            column, _, label = name.partition("=")
            groups.setdefault(f"By {column}", {})[name] = label
    return groups


def _compute_bar_scale(result: BacktestResult, slice_groups: dict[str, dict[str, str]]) -> float:
    """Returns the recall that fills a cell: the largest that the slice tables show."""
    names = [name for group in slice_groups.values() for name in list(group)[:_MAX_LISTED_SLICES]]
    cells = itertools.product(result.methods, names)
    return max(result.get_estimate(MAIN_METRIC, method, name).value for method, name in cells) or 1.0


def _plot_recall_by_cutoff(result: BacktestResult) -> charts.Chart | None:
    lines = {}
    for method in result.methods:
        estimates = [result.get_estimate(f"recall@{cutoff}", method) for cutoff in CUTOFFS]
        band = [(estimate.low, estimate.high) for estimate in estimates]
        lines[method] = charts.Line(CUTOFFS, [estimate.value for estimate in estimates], band)
    return charts.plot_lines(
        "Recall by list length",
        "The fraction of the new pairs that are in the top K of their ad's list, with its 95% interval.",
        lines,
        x_label="K",
        y_label="Recall@K",
        log_ticks=CUTOFFS,
        width_inches=charts.HALF_WIDTH_INCHES,
    )


def _plot_differences(result: BacktestResult, metric_labels: dict[str, str]) -> charts.Chart | None:
    # Coverage can differ by far more than recall does, and would compress the other intervals.
    labels = {metric: label for metric, label in metric_labels.items() if metric != "coverage"}
    series = {
        method: [result.get_estimate(metric, minus=method) for metric in labels]
        for method in result.methods[1:]
    }
    return charts.plot_intervals(
        "HetMatch's lead" if len(series) > 1 else f"HetMatch's lead over {result.methods[1]}",
        "The paired difference with its 95% interval. An interval that crosses zero shows no difference.",
        list(labels.values()),
        series,
        first_color_index=1,
    )


def _plot_forecast(result: BacktestResult) -> charts.Chart | None:
    bins = result.forecast_bins
    if bins.is_empty():
        return None
    minimums = bins["minimum"].to_list()
    labels = [
        *(f"{low:g} to {high:g}" for low, high in itertools.pairwise(minimums)),
        f"{minimums[-1]:g} or more",
    ]
    return charts.plot_grouped_columns(
        "Forecast and actual clicks",
        "All rows of the lists, grouped by the clicks that each was forecast to bring in this period.",
        labels,
        {"Forecast": bins["forecast"].to_list(), "Actual": bins["actual"].to_list()},
        y_label="Clicks",
    )
