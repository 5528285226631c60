"""Finds duplicates: rows for which another report has the same ad and term on any of the same days."""

import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

import polars as pl

from hetmatch_tf.platforms.accounts import ACCOUNT_KEYS
from hetmatch_tf.platforms.ads import AD_GROUP_LEVELS, LEVELS
from hetmatch_tf.platforms.combination import CombinedReports
from hetmatch_tf.platforms.grouping import hash_rows, list_non_empty_columns, mark_repeated_keys
from hetmatch_tf.platforms.periods import UNKNOWN_PERIOD
from hetmatch_tf.platforms.report import Report
from hetmatch_tf.platforms.vocabulary import DETAIL_ROLES, PATTERNS, Role

_COMPARED_METRICS = ["clicks", "impressions", "cost"]
_COMPARED_DECIMALS = 2
_TARGET_ROLES = [Role.KEYWORD, Role.PRODUCT_TARGET, Role.AUTOMATIC_TARGET]


class _PrecedenceKey(NamedTuple):
    """The sort key of a report. The smallest key has the highest precedence."""

    lacks_ad_groups: bool
    is_covered: bool
    # A sum over a period cannot be split, but daily rows can supply the days around it.
    is_daily: bool
    negated_duration: timedelta
    negated_last_day: int
    negated_clicks: float
    name: str


class _Granularity(NamedTuple):
    """What the rows of a report state. There are few distinct values, however many reports there are."""

    levels: frozenset[str]
    is_undated: bool


@dataclass(frozen=True)
class Overlap:
    """The result of `find_overlap`.

    Attributes:
        duplicate_indices: The indices in `CombinedReports.rows` of the rows that must not be counted.
        summed_undated_ranks: The ranks of the undated reports that are counted although an undated report of
            higher precedence has some of their terms.
    """

    duplicate_indices: list[int]
    summed_undated_ranks: list[int]


def rank_reports(reports: list[Report]) -> list[int]:
    """Orders reports by precedence. Where several have the same row, the first one is counted.

    Args:
        reports: The reports, in any order. The precedence does not depend on that order.

    Returns:
        Indices into `reports`, highest precedence first.
    """
    if len(reports) == 1:
        return [0]
    daily_flags = [bool((report.rows["start"] == report.rows["end"]).all()) for report in reports]
    covered_indices = _find_covered_reports(reports, daily_flags)
    keys = [
        _compute_precedence_key(report, index in covered_indices, daily_flags[index])
        for index, report in enumerate(reports)
    ]
    return sorted(range(len(reports)), key=lambda index: keys[index])


def find_overlap(combined: CombinedReports, ranked_reports: list[Report]) -> Overlap:
    """Finds the rows that a report of higher precedence already counts, in time linear in the rows.

    Args:
        combined: The rows of all reports.
        ranked_reports: The reports, in order of `report_rank`.

    Returns:
        The duplicates.
    """
    entities = _select_competing_entities(combined.entities)
    if entities.is_empty():
        return Overlap([], [])
    level_flags = entities.group_by("report_rank").agg(pl.col(LEVELS).is_not_null().any())
    granularities = {
        flags["report_rank"]: _Granularity(
            frozenset(level for level in LEVELS if flags[level]),
            _is_undated(ranked_reports[flags["report_rank"]]),
        )
        for flags in level_flags.iter_rows(named=True)
    }
    rows = _select_compared_rows(combined, entities)

    undated_ranks = defaultdict(list)
    for rank, granularity in granularities.items():
        if granularity.is_undated:
            undated_ranks[granularity].append(rank)
    copies = [
        _find_undated_copies(rows.filter(pl.col("report_rank").is_in(ranks)))
        for ranks in undated_ranks.values()
    ]
    copy_indices = [index for overlap in copies for index in overlap.duplicate_indices]
    rows = rows.filter(~pl.col("row_index").is_in(copy_indices))
    return Overlap(
        duplicate_indices=copy_indices + _find_overlapping_rows(rows, granularities),
        summed_undated_ranks=sorted(rank for overlap in copies for rank in overlap.summed_undated_ranks),
    )


def _compute_precedence_key(report: Report, is_covered: bool, is_daily: bool) -> _PrecedenceKey:
    rows = report.rows
    columns = list_non_empty_columns(rows, [*AD_GROUP_LEVELS, "clicks"])
    return _PrecedenceKey(
        lacks_ad_groups=all(level not in columns or rows[level].has_nulls() for level in AD_GROUP_LEVELS),
        is_covered=is_covered,
        is_daily=is_daily,
        negated_duration=report.period.first_day - report.period.last_day,
        negated_last_day=-report.period.last_day.toordinal(),
        negated_clicks=-float(rows["clicks"].sum()) if "clicks" in columns else 0.0,
        name=report.sheet.name,
    )


def _find_covered_reports(reports: list[Report], daily_flags: list[bool]) -> set[int]:
    """Finds each report for which another of its kind has all its days, and more days or finer detail."""

    def get_sort_key(index: int) -> tuple[datetime, int, bool]:
        first_day, last_day = reports[index].period
        return first_day, -last_day.toordinal(), not daily_flags[index]

    covered_indices = set()
    # For each platform and kind, the first report in sort order among those with the latest last day so far.
    covering_indices: dict[tuple[str, str], int] = {}
    for index in sorted(range(len(reports)), key=get_sort_key):
        layout = reports[index].sheet.layout
        covering_index = covering_indices.setdefault((layout.platform, layout.kind), index)
        if reports[index].period.last_day > reports[covering_index].period.last_day:
            covering_indices[layout.platform, layout.kind] = index
        elif get_sort_key(index) != get_sort_key(covering_index):
            covered_indices.add(index)
    return covered_indices


def _is_undated(report: Report) -> bool:
    """A report of all time has `UNKNOWN_PERIOD` too, but it is known to overlap every other."""
    is_all_time = any(re.search(PATTERNS["all_time"], line) for line in report.sheet.title_lines)
    return report.period == UNKNOWN_PERIOD and not is_all_time


def _select_competing_entities(entities: pl.DataFrame) -> pl.DataFrame:
    """Keeps the entities whose report shares an account, a role and a day with another report."""
    if entities["report_rank"].n_unique() <= 1:
        return entities.clear()
    keys = [*ACCOUNT_KEYS, "role"]
    entities = entities.filter(pl.col("role").is_in([*DETAIL_ROLES, Role.ORGANIC_QUERY]))
    periods = entities.group_by(*keys, "report_rank").agg(pl.min("start"), pl.max("end")).sort("start")
    overlaps_earlier = pl.col("start") <= pl.col("end").cum_max().shift(1).over(keys)
    overlaps_later = pl.col("end") >= pl.col("start").shift(-1).over(keys)
    competing_periods = periods.filter(overlaps_earlier | overlaps_later)
    return entities.join(competing_periods, [*keys, "report_rank"], "semi", nulls_equal=True)


def _select_compared_rows(combined: CombinedReports, entities: pl.DataFrame) -> pl.DataFrame:
    """Returns the rows of `entities` that have metrics, with `term`: a hash of their account and term."""
    target = pl.concat_str(
        pl.coalesce("bid_keyword", "keyword"), pl.col("match_type").fill_null(""), separator="\t"
    )
    entities = entities.with_columns(target=pl.when(pl.col("role").is_in(_TARGET_ROLES)).then(target))
    entities = entities.select(
        "entity",
        "report_rank",
        *LEVELS,
        "ad_id",
        scope=hash_rows(entities, [*ACCOUNT_KEYS, "role", "target"]),
    )
    rows = combined.rows.select("entity", "query", "page", "start", "end", *_COMPARED_METRICS)
    rows = rows.with_row_index("row_index").filter(pl.any_horizontal(pl.col(_COMPARED_METRICS).is_not_null()))
    rows = rows.join(entities, "entity", maintain_order="left")
    return rows.with_columns(term=hash_rows(rows, ["scope", "query", "page"]))


def _find_undated_copies(rows: pl.DataFrame) -> Overlap:
    """Compares undated reports of one granularity. They are different periods unless their metrics agree.

    A report repeats an ad if earlier reports have equal metrics for all of the ad's terms, and if no other
    term of the report contradicts an earlier one.
    """
    value_counts = rows.group_by("report_rank").agg(pl.col(_COMPARED_METRICS).count())
    metrics = [metric for metric in _COMPARED_METRICS if (value_counts[metric] > 0).all()]
    sums = rows.group_by("report_rank", "ad_id", "term").agg(pl.col(metrics).sum().round(_COMPARED_DECIMALS))
    sums = sums.sort("report_rank").with_columns(
        is_shared=~pl.struct("ad_id", "term").is_first_distinct(),
        is_repeated=~pl.struct("ad_id", "term", *metrics).is_first_distinct(),
    )
    has_contradiction = (pl.col("is_shared") & ~pl.col("is_repeated")).any().over("report_rank")
    sums = sums.with_columns(
        is_copy=pl.col("is_repeated").all().over("report_rank", "ad_id") & ~has_contradiction
    )
    copied_rows = rows.join(sums.filter("is_copy"), ["report_rank", "ad_id"], "semi")
    summed_ranks = sums.filter("is_shared", ~pl.col("is_copy"))["report_rank"].unique()
    return Overlap(copied_rows["row_index"].to_list(), summed_ranks.to_list())


def _find_overlapping_rows(rows: pl.DataFrame, granularities: dict[int, _Granularity]) -> list[int]:
    """Returns the `row_index` of each row that shares its ad, its term and a day with a counted row."""
    granularity, *other_granularities = set(granularities.values())
    if granularity.is_undated and not other_granularities:
        return []
    periods = rows.select("start", "end").unique().sort("start")
    has_partial_overlap = (periods["start"] <= periods["end"].shift(1)).any()
    if other_granularities or has_partial_overlap:
        return _compare_day_masks(rows, granularities)
    # Periods are equal or disjoint, as days are, so rows overlap only if they start on the same day.
    rows = rows.with_columns(key=hash_rows(rows, ["term", "start", *granularity.levels]))
    rows = rows.filter(mark_repeated_keys(rows, ["key"]))
    return rows.filter(pl.col("report_rank") != pl.min("report_rank").over("key"))["row_index"].to_list()


def _compare_day_masks(rows: pl.DataFrame, granularities: dict[int, _Granularity]) -> list[int]:
    """Visits the reports in order of precedence, and keeps a bit mask of the counted days of each key.

    Only the levels that both reports have are compared: a row without an ad group overlaps every ad group's.
    """
    distinct_granularities = set(granularities.values())
    rows = rows.filter((pl.min("report_rank") != pl.max("report_rank")).over("term"))
    level_sets = {
        first.levels & second.levels for first in distinct_granularities for second in distinct_granularities
    }
    key_columns = {levels: f"key_{index}" for index, levels in enumerate(level_sets)}
    # Bit i stands for the i-th distinct first or last day, so a mask is short even for `UNKNOWN_PERIOD`.
    days = pl.concat([rows["start"], rows["end"]]).unique().sort()
    rows = rows.select("report_rank", "row_index").with_columns(
        *(hash_rows(rows, ["term", *levels]).alias(column) for levels, column in key_columns.items()),
        first_bit=days.search_sorted(rows["start"]),
        last_bit=days.search_sorted(rows["end"]),
    )

    duplicate_indices: list[int] = []
    counted_days: dict[tuple[_Granularity, frozenset[str]], dict[int, int]] = defaultdict(dict)
    for report_rows in rows.partition_by("report_rank"):
        granularity = granularities[report_rows["report_rank"][0]]
        masks = [
            (2 << last) - (1 << first)
            for first, last in report_rows.select("first_bit", "last_bit").iter_rows()
        ]
        keys_by_levels = {levels: report_rows[column].to_list() for levels, column in key_columns.items()}

        duplicates: set[int] = set()
        for other in distinct_granularities - ({granularity} if granularity.is_undated else set()):
            levels = granularity.levels & other.levels
            masks_by_key = counted_days[other, levels]
            duplicates.update(
                index
                for index, key in enumerate(keys_by_levels[levels])
                if masks_by_key.get(key, 0) & masks[index]
            )
        for levels in {granularity.levels & other.levels for other in distinct_granularities}:
            masks_by_key = counted_days[granularity, levels]
            for index, key in enumerate(keys_by_levels[levels]):
                if index not in duplicates:
                    masks_by_key[key] = masks_by_key.get(key, 0) | masks[index]
        duplicate_indices += report_rows["row_index"].gather(list(duplicates)).to_list()
    return duplicate_indices
