"""The changes between two nights' logs that hold a model back."""

from collections.abc import Iterator
from datetime import date, timedelta

from hetmatch_tf.core.tables import TABLES
from hetmatch_tf.evaluate.input_volume import (
    CLICK_TABLES,
    ZERO_COUNTS,
    Counts,
    InputVolume,
    compute_typical_volume,
    get_volume,
)

# A smaller difference, in rows, clicks or ids, never counts.
MIN_DIFFERENCE = 20
# A total collapses if it falls by this factor. It jumps if it rises by this factor more than the period did.
_COLLAPSE_FACTOR = 2
_JUMP_FACTOR = 3
# A day's clicks change a lot if they rise or fall by this factor.
_DAY_CHANGE_FACTOR = 1.5
# A new day jumps if it has this many times a typical day's clicks.
_DAY_JUMP_FACTOR = 4
# The clicks that an older day's jump must add, as a fraction of all others, to go on holding models back.
_LASTING_JUMP_FRACTION = 0.25
# Logs of less than a week vary with the day of the week, so one wider factor applies to them.
_WEEK_DAYS = 7
_SHORT_PERIOD_FACTOR = 6
# Rows may still arrive for this many of the latest days.
_LATE_ARRIVAL_DAYS = 3

# The table of nodes that each node type comes from, and the counts that repeated snapshots do not change.
_NODE_TYPES = {"ads": "ad", "items": "item", "keywords": "keyword"}
_DISTINCT_COUNTS = {"ads": ("ads",), "keywords": ("keywords",), "bids": ("ads", "keywords")}
# Without one of these columns, every ad loses its owner, its text or its category.
_ESSENTIAL_AD_COLUMNS = ("advertiser_id", "title", "category")
_MAX_LISTED_DAYS = 3


def list_input_anomalies(new: InputVolume, old: InputVolume) -> list[str]:
    """Compares a night's logs with earlier ones.

    Args:
        new: The logs to judge.
        old: The logs of a version that was in service.

    Returns:
        One sentence for each reason to hold the new logs back. It is empty for an ordinary night.
    """
    if not old.has_profile:
        new = new.drop_profile()
    reasons: list[str] = []
    for table in old.totals:
        # Feedback may start, grow and be pruned. Without the table, every rejected keyword would return.
        if TABLES[table].auxiliary and (table != "feedback" or table in new.totals):
            continue
        if table not in new.totals:
            reasons += _check_missing_table(table, old)
        elif not TABLES[table].events:
            reasons += _check_state_table(table, new, old)
        elif table in CLICK_TABLES and _is_dated(table, old):
            reasons += _check_dated_clicks(table, new, old)
        else:
            reasons += _check_undated_events(table, new, old)

    old_ad_count, new_ad_count = old.node_counts["ad"], new.node_counts["ad"]
    if _has_fallen(old_ad_count, new_ad_count, _get_collapse_factor(old.day_count)):
        reasons.append(f"The number of ads fell from {old_ad_count:,} to {new_ad_count:,}.")
    return reasons


def _check_missing_table(table: str, old: InputVolume) -> Iterator[str]:
    row_count = old.totals[table].rows
    # The few rows of a tiny event table may have left the date window.
    if row_count >= (MIN_DIFFERENCE if TABLES[table].events else 1):
        yield f"The {table} table is missing. It had {row_count:,} rows."


def _check_state_table(table: str, new: InputVolume, old: InputVolume) -> Iterator[str]:
    """Compares distinct ids where they are known, because each daily snapshot repeats the rows."""
    if table == "negatives":  # A negative keyword holds after its row is gone.
        return
    if table == "ads":
        for column in _ESSENTIAL_AD_COLUMNS:
            if column in old.ad_columns and column not in new.ad_columns:
                yield f"The ads table has lost its {column} column."

    old_counts, new_counts = old.totals[table], new.totals[table]
    if table not in _DISTINCT_COUNTS or not old.has_profile:
        max_distinct_count = old.node_counts.get(_NODE_TYPES.get(table, ""), old_counts.rows)
        if _has_fallen(min(old_counts.rows, max_distinct_count), new_counts.rows, _COLLAPSE_FACTOR):
            yield _format_change(table, "rows", old_counts.rows, new_counts.rows)
        return
    for name in _DISTINCT_COUNTS[table]:
        before, after = getattr(old_counts, name), getattr(new_counts, name) or 0
        if _has_fallen(before, after, _COLLAPSE_FACTOR) or _has_jumped(before, after, new, old):
            yield _format_change(table, name, before, after)


def _check_undated_events(table: str, new: InputVolume, old: InputVolume) -> Iterator[str]:
    old_counts, new_counts = old.totals[table], new.totals[table]
    before, after = get_volume(table, old_counts), get_volume(table, new_counts)
    unit = "clicks" if table in CLICK_TABLES and old.has_profile else "rows"
    period_ratio = _compute_period_ratio(new, old)
    # A narrower --since explains a loss of rows. Fewer days without it do not.
    expected = before * min(period_ratio, 1) if new.since or new.until else before

    if period_ratio <= 1 and _is_repetition(old_counts, new_counts):
        yield f"{_format_change(table, unit, before, after)} Every row seems to be repeated."
    elif _is_repetition(new_counts, old_counts):
        return
    elif _has_fallen(expected, after, _get_collapse_factor(old.day_count)) or _has_jumped(
        before, after, new, old
    ):
        yield _format_change(table, unit, before, after)


def _check_dated_clicks(table: str, new: InputVolume, old: InputVolume) -> Iterator[str]:
    old_clicks, new_clicks = old.get_daily_volumes(table), new.get_daily_volumes(table)
    typical_clicks = compute_typical_volume(old_clicks.values())
    kept_days = [day for day in old_clicks if new.is_in_window(day)]
    if kept_days:
        # A jump that leaves the logs is no collapse.
        before = sum(min(old_clicks[day], _DAY_CHANGE_FACTOR * typical_clicks) for day in kept_days)
        reported_clicks = sum(old_clicks[day] for day in kept_days)
    else:
        before = reported_clicks = typical_clicks
    after = sum(new_clicks.values())
    is_deduplicated = _is_repetition(new.totals[table], old.totals[table])
    if _has_fallen(before, after, _get_collapse_factor(len(kept_days))) and not is_deduplicated:
        yield _format_change(table, "dated clicks", reported_clicks, after)
        return

    for change, days in (
        ("changed on past days", _find_changed_days(table, new, old)),
        (f"jumped above the usual {typical_clicks:,.0f} a day", _find_jumped_days(table, new, old)),
    ):
        if days:
            yield f"{table}: clicks {change}: {_format_days(days, old_clicks, new_clicks)}."


def _find_changed_days(table: str, new: InputVolume, old: InputVolume) -> list[date]:
    """Finds the days of the old logs that were lost, cut or delivered again."""
    old_clicks = old.get_daily_volumes(table)
    old_days, new_days = old.list_active_days(table), new.list_active_days(table)
    if not new_days:
        return []
    typical_clicks = compute_typical_volume(old_clicks.values())

    changed_days, repeated_days = [], []
    # Days before the first new one have expired, through --since or a retention period.
    for day in (day for day in old_days if day >= new_days[0] and new.is_in_window(day)):
        old_counts = old.daily_counts[table][day]
        new_counts = new.daily_counts[table].get(day, ZERO_COUNTS)
        before, after = old_clicks[day], get_volume(table, new_counts)
        if _is_multiple(old_counts, new_counts):
            repeated_days.append(day)
        elif _has_risen(before, after, _DAY_CHANGE_FACTOR):
            was_partial = day == old_days[0] or _is_recent(day, old_days[-1])
            is_backfill = _COLLAPSE_FACTOR * before < typical_clicks and not _has_risen(
                typical_clicks, after, _DAY_CHANGE_FACTOR
            )
            if not was_partial and not is_backfill:
                changed_days.append(day)
        elif _has_fallen(before, after, _DAY_CHANGE_FACTOR):
            is_partial = day in (new_days[0], new.until)
            is_correction = _is_multiple(new_counts, old_counts) or (
                _has_risen(typical_clicks, before, _DAY_CHANGE_FACTOR)
                and not _has_fallen(typical_clicks, after, _COLLAPSE_FACTOR)
            )
            if not is_partial and not is_correction:
                changed_days.append(day)

    if sum(old_clicks[day] for day in repeated_days) >= MIN_DIFFERENCE:
        changed_days += repeated_days
    return sorted(changed_days)


def _find_jumped_days(table: str, new: InputVolume, old: InputVolume) -> list[date]:
    """Finds the new and the recent days that have many times the usual clicks."""
    old_clicks, new_clicks = old.get_daily_volumes(table), new.get_daily_volumes(table)
    old_days, new_days = old.list_active_days(table), new.list_active_days(table)
    if not new_days:
        return []
    if len(old_days) >= _WEEK_DAYS:
        max_clicks = _DAY_JUMP_FACTOR * compute_typical_volume(old_clicks.values())
    else:
        # The old logs may have had only a part of each day.
        max_clicks = _SHORT_PERIOD_FACTOR * max(
            max(old_clicks[day], new_clicks.get(day, 0)) for day in old_days
        )

    jumped_days = sorted(
        day
        for day, clicks in new_clicks.items()
        if _is_recent(day, old_days[-1])
        and _has_risen(max_clicks, clicks, 1)
        and _has_risen(old_clicks.get(day, 0), clicks, _DAY_CHANGE_FACTOR)
    )
    # One busy day stays in the logs. It must not hold back every later night, unless it distorts them.
    jumped_clicks = sum(new_clicks[day] for day in jumped_days)
    is_distorting = jumped_clicks > _LASTING_JUMP_FRACTION * (sum(new_clicks.values()) - jumped_clicks)
    return jumped_days if is_distorting or new_days[-1] in jumped_days else []


def _is_dated(table: str, volume: InputVolume) -> bool:
    """Returns whether most clicks of `table` have a time."""
    return 2 * sum(volume.get_daily_volumes(table).values()) > get_volume(table, volume.totals[table])


def _is_recent(day: date, last_day: date) -> bool:
    return last_day - day < timedelta(days=_LATE_ARRIVAL_DAYS)


def _is_multiple(counts: Counts, larger_counts: Counts) -> bool:
    """Returns whether `larger_counts` are those of several copies of the rows behind `counts`."""
    if not counts.rows or larger_counts.rows <= counts.rows or larger_counts.rows % counts.rows:
        return False
    copy_count = larger_counts.rows // counts.rows
    click_error = abs((larger_counts.clicks or 0) - copy_count * (counts.clicks or 0))
    return click_error < 1 and (counts.ads, counts.keywords) == (larger_counts.ads, larger_counts.keywords)


def _is_repetition(counts: Counts, larger_counts: Counts) -> bool:
    """Like `_is_multiple`, for enough rows to rule out chance."""
    return counts.rows >= MIN_DIFFERENCE and _is_multiple(counts, larger_counts)


def _has_risen(before: float, after: float, factor: float) -> bool:
    return after >= factor * before and after - before >= MIN_DIFFERENCE


def _has_fallen(before: float, after: float, factor: float) -> bool:
    return _has_risen(after, before, factor)


def _has_jumped(before: float, after: float, new: InputVolume, old: InputVolume) -> bool:
    """Allows for a growing history. Without times, it may have grown by its own size every day."""
    elapsed_days = (new.build_day - old.build_day).days
    growth = _compute_period_ratio(new, old) if old.day_count else elapsed_days
    return _has_risen(max(before, MIN_DIFFERENCE), after, _JUMP_FACTOR * max(growth, 1))


def _compute_period_ratio(new: InputVolume, old: InputVolume) -> float:
    return new.day_count / old.day_count if new.day_count and old.day_count else 1


def _get_collapse_factor(day_count: int | None) -> float:
    return _SHORT_PERIOD_FACTOR if day_count is not None and day_count < _WEEK_DAYS else _COLLAPSE_FACTOR


def _format_change(table: str, unit: str, before: float, after: float) -> str:
    return f"{table}: {unit} {'rose' if after > before else 'fell'} from {before:,.0f} to {after:,.0f}."


def _format_days(days: list[date], old_clicks: dict[date, float], new_clicks: dict[date, float]) -> str:
    changes = [
        f"{day} from {old_clicks.get(day, 0):,.0f} to {new_clicks.get(day, 0):,.0f}"
        for day in days[:_MAX_LISTED_DAYS]
    ]
    if len(days) > _MAX_LISTED_DAYS:
        changes.append(f"and {len(days) - _MAX_LISTED_DAYS:,} more")
    return ", ".join(changes)
