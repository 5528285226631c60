"""Charts of the recall and the training of one or more methods."""

from collections.abc import Mapping, Sequence
from typing import Any

from hetmatch_tf.evaluate.blessing import BLESSING_CUTOFF
from hetmatch_tf.evaluate.recall import HEAD_FRACTION, RECALL_CUTOFFS
from hetmatch_tf.report import charts
from hetmatch_tf.report.charts import Chart, Line

# Recall by slice ("all", "warm", "cold", "head", "tail") and then by cutoff, as in `metrics.json`.
Recalls = Mapping[str, Mapping[str, float | None]]
# The content of a `training.json` file.
TrainingSummary = Mapping[str, Any]


def plot_recall_by_cutoff(recalls: Mapping[str, Recalls]) -> Chart | None:
    """Plots Recall@K against K, with one line for each method.

    Args:
        recalls: The recalls by method label.

    Returns:
        The chart, or None if no recall was computed.
    """
    series = {
        label: Line(RECALL_CUTOFFS, [recall["all"][str(cutoff)] for cutoff in RECALL_CUTOFFS])
        for label, recall in recalls.items()
    }
    return charts.plot_lines(
        "Recall against K",
        "The fraction of held-out pairs whose keyword is in the top K of its ad's list.",
        series,
        x_label="K, the length of the list",
        y_label="Recall@K",
        log_ticks=RECALL_CUTOFFS,
        width_inches=charts.HALF_WIDTH_INCHES,
    )


def plot_reliability(points: Sequence[Mapping[str, float]]) -> Chart | None:
    """Plots how often keywords with a given score were in fact held out for their ad, or clicked later.

    Args:
        points: The result of `compute_reliability`.

    Returns:
        The chart, or None without points.
    """
    scores = [100 * point["score"] for point in points]
    series = {
        "Observed": Line(scores, [100 * point["observed"] for point in points]),
        "Perfect calibration": Line(scores, scores),
    }
    return charts.plot_lines(
        "Reliability of the score",
        "The candidates of the validation ads, grouped by score, and the share of each that came true.",
        series,
        x_label="Score, %",
        y_label="Observed, %",
        width_inches=charts.HALF_WIDTH_INCHES,
    )


def plot_recall_by_slice(recalls: Mapping[str, Recalls], pair_counts: Mapping[str, int]) -> Chart | None:
    """Plots each method's recall on the warm, cold, head and tail slices.

    Args:
        recalls: The recalls by method label.
        pair_counts: The number of held-out pairs by slice. An empty slice is omitted.

    Returns:
        The chart, or None if there is no method or no pair.
    """
    slice_names = [name for name, pair_count in pair_counts.items() if pair_count and name != "all"]
    series = {
        label: [recall[name][str(BLESSING_CUTOFF)] or 0 for name in slice_names]
        for label, recall in recalls.items()
    }
    return charts.plot_grouped_columns(
        "Warm, cold, head and tail",
        f"A cold ad has no keyword in the training graph. Head keywords are the {HEAD_FRACTION:.0%} with the "
        "most ads.",
        [f"{name}\n{pair_counts[name]:,} pairs" for name in slice_names],
        series,
        y_label=f"Recall@{BLESSING_CUTOFF}",
    )


def plot_training(summaries: Mapping[str, TrainingSummary]) -> list[Chart]:
    """Plots the learning curves of all methods, and the attention weights of the first that has any.

    Args:
        summaries: The training summaries by method label.

    Returns:
        The charts of loss, recall and attention, without those that have no data.
    """
    loss_chart = charts.plot_lines(
        "Learning curve: loss",
        "The mean loss since the previous evaluation.",
        _get_learning_curves(summaries, "loss"),
        x_label="Step",
        y_label="Loss",
    )
    recall_chart = charts.plot_lines(
        "Learning curve: recall",
        "Measured on different held-out pairs than the recall above. The best checkpoint is kept. If the "
        "curve is still rising at its end, increase --steps.",
        _get_learning_curves(summaries, "recall"),
        x_label="Step",
        y_label=f"Recall@{BLESSING_CUTOFF}",
    )
    return [chart for chart in (loss_chart, recall_chart, _plot_attention(summaries)) if chart]


def _get_learning_curves(summaries: Mapping[str, TrainingSummary], metric_name: str) -> dict[str, Line]:
    curves = {}
    for label, summary in summaries.items():
        steps = [evaluation["step"] for evaluation in summary["history"]]
        values = [evaluation[metric_name] for evaluation in summary["history"]]
        curves[label] = Line(steps, values)
    return curves


def _plot_attention(summaries: Mapping[str, TrainingSummary]) -> Chart | None:
    for label, summary in summaries.items():
        if summary["steps"] and summary["attention"]:
            caption = f"{label}: the mean attention weight of each metapath, for ads and for keywords."
            return charts.plot_bars(
                "Attention by metapath", caption, summary["attention"], value_format="{:.2f}"
            )
    return None
