"""Detects that the latest days of the logs have no clicks.

The calendar alone cannot tell, because a historical data set also ends in the past. There must be evidence
that the logs should reach a later day.
"""

from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from typing import NamedTuple

from hetmatch_tf.core.tables import TABLES
from hetmatch_tf.evaluate.input_rules import MIN_DIFFERENCE
from hetmatch_tf.evaluate.input_volume import CLICK_TABLES, InputVolume

# A weekend may be empty, and the logs may lag.
_MIN_REPORTED_DAYS = 3
# Clicks may be delivered once a week.
_MAX_TOLERATED_DAYS = 7
# A day with fewer rows may be a stray timestamp.
_MIN_EVIDENCE_ROWS = 3
_CLICK_TABLE = "ad_clicks"


class Outage(NamedTuple):
    """Empty days at the end of the logs.

    Attributes:
        day_count: Their number.
        last_click_day: The last day with a normal number of clicks.
        is_blocking: Whether it is long enough to hold a model back, and is not already in service.
    """

    day_count: int
    last_click_day: date
    is_blocking: bool

    def format_note(self) -> str:
        """Returns the outage as a sentence for the user."""
        return (
            f"The last {self.day_count:,} days are empty: "
            f"{_CLICK_TABLE} has few or no clicks after {self.last_click_day}."
        )


def detect_outage(volume: InputVolume, history: Sequence[InputVolume], today: date) -> Outage | None:
    """Compares the last day that has clicks with the day that the logs should reach.

    Args:
        volume: The logs to judge.
        history: The logs of stored versions, latest first. See `is_history_sufficient`.
        today: The current day, in UTC.

    Returns:
        The outage. None if there is none, or if the serving version's logs had one at least as long.
    """
    click_days = volume.list_active_days(_CLICK_TABLE)
    if not click_days:
        return None
    last_click_day = click_days[-1]
    day_count, known_day_count = _count_new_and_known_empty_days(volume, history, today, TABLES)
    # A current catalogue may be used with old clicks, so the times of ads and bids hold nothing back.
    event_day_count, known_event_day_count = _count_new_and_known_empty_days(
        volume, history, today, CLICK_TABLES
    )
    is_blocking = bool(history) and known_event_day_count <= _MAX_TOLERATED_DAYS < event_day_count

    if history and _is_live(history[0]):
        # The same clicks give the same model, so the calendar is a reason to report but not to hold back.
        expected_day = history[0].list_active_days(_CLICK_TABLE)[-1] + (today - history[0].build_day)
        day_count = max(day_count, (min(expected_day, volume.until or today) - last_click_day).days)

    mean_clicks = sum(volume.get_daily_volumes(_CLICK_TABLE).values()) / (
        (last_click_day - click_days[0]).days + 1
    )
    is_significant = day_count >= _MIN_REPORTED_DAYS and day_count * mean_clicks >= MIN_DIFFERENCE
    if not is_significant or (day_count <= known_day_count and not is_blocking):
        return None
    return Outage(day_count, last_click_day, is_blocking)


def is_history_sufficient(history: Sequence[InputVolume]) -> bool:
    """Checks whether older versions could change the result of `detect_outage`.

    Args:
        history: The logs of the latest stored versions, latest first. It is not empty.

    Returns:
        Whether the clicks of the oldest one end on another day than those of the latest one.
    """
    return history[0].list_active_days(_CLICK_TABLE)[-1:] != history[-1].list_active_days(_CLICK_TABLE)[-1:]


def _count_new_and_known_empty_days(
    volume: InputVolume, history: Sequence[InputVolume], today: date, tables: Iterable[str]
) -> tuple[int, int]:
    """Returns the number of empty days in `volume`, and that in the serving version's logs."""
    known_day_count = _count_empty_days(history[0], history[1:], today, tables) if history else 0
    return _count_empty_days(volume, history, today, tables), known_day_count


def _count_empty_days(
    volume: InputVolume, history: Sequence[InputVolume], today: date, tables: Iterable[str]
) -> int:
    """Counts the days from the last click to the latest day that `tables` or the date window imply."""
    click_days = volume.list_active_days(_CLICK_TABLE)
    if not click_days:
        return 0
    last_possible_day = min(today, volume.until or today)
    expected_days = [
        day
        for table in tables
        for day, counts in volume.daily_counts.get(table, {}).items()
        if counts.rows >= _MIN_EVIDENCE_ROWS and day <= last_possible_day
    ]
    if volume.until and (not history or history[0].until):
        expected_days.append(last_possible_day)
    for earlier in history:
        earlier_days = earlier.list_active_days(_CLICK_TABLE)
        if earlier_days and earlier_days[-1] >= click_days[-1]:
            # No later click has arrived, although the end of a sliding window moves as far as its start.
            shift = volume.since - earlier.since if volume.since and earlier.since else timedelta()
            expected_days.append(min(earlier_days[-1] + shift, last_possible_day))
    return max((max(expected_days, default=date.min) - click_days[-1]).days, 0)


def _is_live(volume: InputVolume) -> bool:
    """Returns whether the clicks were up to date when the graph was built."""
    click_days = volume.list_active_days(_CLICK_TABLE)
    return bool(click_days) and 0 <= (volume.build_day - click_days[-1]).days <= _MIN_REPORTED_DAYS
