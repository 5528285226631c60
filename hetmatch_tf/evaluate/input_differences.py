"""Lists the differences between two nights' logs, for `metrics.json`, the report and the terminal."""

from typing import Any

from hetmatch_tf.evaluate.input_volume import ZERO_COUNTS, Counts, InputVolume


def list_input_differences(new: InputVolume, old: InputVolume) -> dict[str, list[dict[str, Any]]]:
    """Pairs the counts of two nights' logs.

    Args:
        new: The new logs.
        old: The logs to compare with.

    Returns:
        `tables`, with an entry for each table of either night, and `days`, with an entry for each table and
        day whose counts differ. An entry has `table`, and the `Counts` as dictionaries in `old` and `new`.
        In `tables`, those of an absent table are None. An entry of `days` also has the ISO `day`.
    """
    tables = [
        {"table": table, "old": _to_dict(old.totals.get(table)), "new": _to_dict(new.totals.get(table))}
        for table in sorted(old.totals.keys() | new.totals.keys())
    ]
    days = []
    for table in sorted(old.daily_counts.keys() | new.daily_counts.keys()) if old.has_profile else ():
        old_days, new_days = old.daily_counts.get(table, {}), new.daily_counts.get(table, {})
        for day in sorted(old_days.keys() | new_days.keys()):
            before, after = _to_dict(old_days.get(day, ZERO_COUNTS)), _to_dict(new_days.get(day, ZERO_COUNTS))
            if before != after:
                days.append({"table": table, "day": day.isoformat(), "old": before, "new": after})
    return {"tables": tables, "days": days}


def _to_dict(counts: Counts | None) -> dict[str, Any] | None:
    """Rounds the clicks, whose sum depends on the order of the rows if they are fractional."""
    if counts is None:
        return None
    return {name: None if value is None else round(value) for name, value in counts._asdict().items()}
