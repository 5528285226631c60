"""Renders charts as inline SVG.

Text from the logs must not be drawn in a chart, because Matplotlib's font lacks most scripts. Titles,
captions and legends are HTML.
"""

import io
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, MaxNLocator, NullLocator

from hetmatch_tf.core.intervals import Estimate

# The Okabe-Ito palette, which color-blind readers can distinguish.
COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#555555")

# The widths are proportional to a half and a third of the page, so that text has the same size in both.
HALF_WIDTH_INCHES = 5.6
THIRD_WIDTH_INCHES = 3.5
_HEIGHT_INCHES = 2.8

# The margins are fixed, because a layout engine would draw each chart twice.
_LEFT_MARGIN_INCHES = 0.6
_BAR_LABEL_MARGIN_INCHES = 1.35
_INTERVAL_LABEL_MARGIN_INCHES = 1.7
_AXES_RIGHT_FRACTION = 0.97
_AXES_BOTTOM_FRACTION = 0.16
_AXES_HEIGHT_FRACTION = 0.81

_MAX_TICK_INTERVALS = 5
_MIN_ABBREVIATED_VALUE = 10_000  # A longer tick label would overlap the axis label.
_BAND_OPACITY = 0.15
_MAX_POINTS_WITH_MARKERS = 12
_GROUP_WIDTH = 0.8  # The fraction of the distance between groups that a group's columns occupy.
_COLUMN_FILL_FRACTION = 0.9
_BAR_LABEL_CHARACTERS = 17
_BAR_AXIS_SCALE = 1.3  # Leaves space for the value at the end of the longest bar.
_MIN_BAR_SLOTS = 4  # Keeps the bars thin in a chart that has few.

_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "hetmatch",
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#c5cad1",
    "axes.labelcolor": "#59626e",
    "axes.axisbelow": True,
    "grid.color": "#e8eaee",
    "xtick.labelcolor": "#59626e",
    "ytick.labelcolor": "#59626e",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
}
# Matplotlib omits a metadata entry whose value is None.
_OMITTED_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
# Inline SVG needs no namespace declarations, and group ids would be duplicated across the page's charts.
_UNNEEDED_ATTRIBUTES = re.compile(r' xmlns(:xlink)?="[^"]*"|(?<=<g) id="[^"]*"')


class Line(NamedTuple):
    """One series of a line chart.

    Attributes:
        x: The x coordinates.
        y: The y coordinate for each x. None leaves a gap.
        band: Empty, or the lower and the upper bound for each x.
    """

    x: Sequence[float]
    y: Sequence[float | None]
    band: Sequence[tuple[float, float]] = ()


@dataclass(frozen=True)
class Chart:
    """A rendered chart.

    Attributes:
        title: The heading above the chart.
        caption: The explanation below the chart.
        svg: The `<svg>` element.
        legend: The CSS color of each series, by name.
    """

    title: str
    caption: str
    svg: Markup
    legend: dict[str, str]


def plot_lines(
    title: str,
    caption: str,
    series: Mapping[str, Line],
    *,
    x_label: str,
    y_label: str,
    log_ticks: Sequence[float] = (),
    width_inches: float = THIRD_WIDTH_INCHES,
) -> Chart | None:
    """Renders a line chart.

    Args:
        title: The heading.
        caption: The explanation.
        series: The lines by name. A line without any y value is omitted.
        x_label: The label of the x axis.
        y_label: The label of the y axis.
        log_ticks: If not empty, the x axis is logarithmic and has these ticks.
        width_inches: The width of the chart.

    Returns:
        The chart, or None if no line has a y value.
    """
    lines = {name: line for name, line in series.items() if any(y is not None for y in line.y)}
    if not lines:
        return None
    colors = _assign_colors(lines)

    def draw_lines(axes: Axes) -> None:
        for name, line in lines.items():
            marker = "o" if len(line.x) <= _MAX_POINTS_WITH_MARKERS else ""
            y_values = np.array(line.y, float)  # None becomes NaN, which Matplotlib skips.
            axes.plot(line.x, y_values, color=colors[name], linewidth=2, marker=marker, markersize=3.5)
            if line.band:
                lows, highs = np.transpose(line.band)
                axes.fill_between(line.x, lows, highs, color=colors[name], alpha=_BAND_OPACITY, linewidth=0)
        if log_ticks:
            axes.set_xscale("log")
            axes.set_xticks(log_ticks)
            axes.xaxis.set_minor_locator(NullLocator())
        else:
            axes.xaxis.set_major_locator(MaxNLocator(_MAX_TICK_INTERVALS, integer=True))
        _configure_y_axis(axes, y_label)
        axes.xaxis.set_major_formatter(FuncFormatter(_format_tick))
        axes.yaxis.set_major_formatter(FuncFormatter(_format_tick))
        axes.set_xlabel(x_label)

    return Chart(title, caption, _render_svg(draw_lines, width_inches), colors)


def plot_grouped_columns(
    title: str, caption: str, groups: Sequence[str], series: Mapping[str, Sequence[float]], *, y_label: str
) -> Chart | None:
    """Renders a column chart with one column for each series in each group.

    Args:
        title: The heading.
        caption: The explanation.
        groups: The label of each group.
        series: One value for each group, by series name.
        y_label: The label of the y axis.

    Returns:
        The chart, or None if `groups` or `series` is empty.
    """
    if not series or not groups:
        return None
    colors = _assign_colors(series)

    def draw_columns(axes: Axes) -> None:
        group_centers = np.arange(len(groups))
        slot_width = _GROUP_WIDTH / len(series)
        for index, (name, values) in enumerate(series.items()):
            column_centers = group_centers - _GROUP_WIDTH / 2 + (index + 0.5) * slot_width
            axes.bar(column_centers, values, slot_width * _COLUMN_FILL_FRACTION, color=colors[name])
        axes.set_xticks(group_centers, groups)
        _configure_y_axis(axes, y_label)
        axes.set_ylim(bottom=0)
        if axes.get_ylim()[1] >= _MIN_ABBREVIATED_VALUE:
            axes.yaxis.set_major_formatter(EngFormatter(sep=""))

    return Chart(title, caption, _render_svg(draw_columns, HALF_WIDTH_INCHES), colors)


def plot_bars(title: str, caption: str, values: Mapping[str, float], *, value_format: str) -> Chart | None:
    """Renders a horizontal bar chart, with each value at the end of its bar.

    Args:
        title: The heading.
        caption: The explanation.
        values: Non-negative values by label, from top to bottom.
        value_format: A `str.format` template for a value, such as "{:.2f}".

    Returns:
        The chart, or None if `values` is empty.
    """
    if not values:
        return None

    def draw_bars(axes: Axes) -> None:
        labels = [textwrap.fill(name, _BAR_LABEL_CHARACTERS) for name in values]
        bars = axes.barh(labels, list(values.values()), height=0.6, color=COLORS[0])
        axes.bar_label(bars, fmt=value_format, padding=4)
        axes.set_xticks([])
        axes.set_xlim(0, _BAR_AXIS_SCALE * max(values.values()) or 1)
        slot_count = max(len(values), _MIN_BAR_SLOTS)
        axes.set_ylim(slot_count - 0.5, -0.5)  # Inverted, so that the first bar is at the top.
        axes.spines["bottom"].set_visible(False)

    return Chart(title, caption, _render_svg(draw_bars, THIRD_WIDTH_INCHES, _BAR_LABEL_MARGIN_INCHES), {})


def plot_intervals(
    title: str,
    caption: str,
    labels: Sequence[str],
    series: Mapping[str, Sequence[Estimate]],
    *,
    first_color_index: int = 0,
) -> Chart:
    """Renders differences as points with horizontal intervals, beside a line at zero.

    Args:
        title: The heading.
        caption: The explanation.
        labels: The label of each row, from top to bottom.
        series: One estimate for each row, by series name.
        first_color_index: The index in `COLORS` of the first series, to agree with another chart.

    Returns:
        The chart.
    """
    colors = _assign_colors(series, first_color_index)

    def draw_intervals(axes: Axes) -> None:
        row_centers = np.arange(len(labels))
        slot_height = _GROUP_WIDTH / len(series)
        axes.axvline(0, color=COLORS[-1], linewidth=1)
        for index, (name, estimates) in enumerate(series.items()):
            centers = row_centers - _GROUP_WIDTH / 2 + (index + 0.5) * slot_height
            values, lows, highs = np.transpose([(each.value, each.low, each.high) for each in estimates])
            axes.hlines(centers, lows, highs, color=colors[name], linewidth=2)
            axes.plot(values, centers, "o", color=colors[name], markersize=4.5)
        axes.set_yticks(row_centers, labels)
        axes.set_ylim(len(labels) - 0.5, -0.5)  # Inverted, so that the first row is at the top.
        axes.xaxis.set_major_locator(MaxNLocator(_MAX_TICK_INTERVALS, steps=[1, 2, 5, 10]))
        axes.grid(axis="x")

    svg = _render_svg(draw_intervals, HALF_WIDTH_INCHES, _INTERVAL_LABEL_MARGIN_INCHES)
    return Chart(title, caption, svg, colors)


def _render_svg(
    draw: Callable[[Axes], None], width_inches: float, left_margin_inches: float = _LEFT_MARGIN_INCHES
) -> Markup:
    left_fraction = left_margin_inches / width_inches
    width_fraction = _AXES_RIGHT_FRACTION - left_fraction
    buffer = io.StringIO()
    with matplotlib.rc_context(_STYLE):
        figure = Figure((width_inches, _HEIGHT_INCHES))
        draw(figure.add_axes((left_fraction, _AXES_BOTTOM_FRACTION, width_fraction, _AXES_HEIGHT_FRACTION)))
        figure.savefig(buffer, format="svg", metadata=_OMITTED_METADATA, transparent=True)
    document = buffer.getvalue()
    svg_element = document[document.index("<svg") :]
    return Markup(_UNNEEDED_ATTRIBUTES.sub("", svg_element))


def _configure_y_axis(axes: Axes, label: str) -> None:
    axes.yaxis.set_major_locator(MaxNLocator(_MAX_TICK_INTERVALS, steps=[1, 2, 5, 10]))
    axes.set_ylabel(label)
    axes.grid(axis="y")


def _assign_colors(names: Iterable[str], first_index: int = 0) -> dict[str, str]:
    return {name: COLORS[index % len(COLORS)] for index, name in enumerate(names, first_index)}


def _format_tick(value: float, _position: int) -> str:
    """Uses thousands separators in place of scientific notation."""
    return f"{value:,.0f}" if value >= 1000 else f"{value:g}"
