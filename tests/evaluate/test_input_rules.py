"""Which changes between two nights' logs hold a model back, on volumes that a test chooses."""

import dataclasses
import random
from datetime import date, timedelta

import pytest

from hetmatch_tf.evaluate.input_differences import list_input_differences
from hetmatch_tf.evaluate.input_rules import list_input_anomalies
from hetmatch_tf.evaluate.input_volume import Counts, InputVolume
from hetmatch_tf.evaluate.outage import detect_outage

FIRST_DAY = date(2026, 3, 1)
TODAY = date(2027, 1, 1)
ADS = Counts(600, 600, 0, 0)


def get_day(index):
    return FIRST_DAY + timedelta(days=index)


def create_clicks(day_count, first_index=0):
    """Returns 1,000 clicks for each day index."""
    return dict.fromkeys(range(first_index, first_index + day_count), 1000)


def create_counts(clicks):
    """More clicks reach more keywords, unlike repeated rows."""
    return Counts(clicks, min(clicks, 300), clicks // 2, clicks)


def create_volume(clicks, since=None, until=None, tables=None, other_days=None, **fields):
    """`clicks` maps a day index to a number or to `Counts`. A table that is None in `tables` is absent."""
    days = {
        get_day(index): value if isinstance(value, Counts) else create_counts(value)
        for index, value in clicks.items()
    }
    total = Counts(sum(counts.rows for counts in days.values()), 300, len(days), 0)
    total = total._replace(clicks=sum(counts.clicks for counts in days.values()))
    totals = {"ads": ADS, "ad_clicks": total} | (tables or {})
    daily_counts = {"ad_clicks": days}
    for table, indices in (other_days or {}).items():
        daily_counts[table] = {get_day(index): create_counts(100) for index in indices}
    defaults = {
        "totals": {table: counts for table, counts in totals.items() if counts},
        "daily_counts": daily_counts,
        "node_counts": {"ad": 600, "item": 500, "keyword": 900},
        "day_count": len(days) or None,
        "ad_columns": ("ad_id", "title", "advertiser_id"),
        "since": None if since is None else get_day(since),
        "until": None if until is None else get_day(until),
        "build_day": TODAY,
        "fingerprint": "",
    }
    return InputVolume(**(defaults | fields))


MONTH = create_clicks(28)
NEXT_MONTH = create_clicks(29)
REPEATED_DAY = Counts(2000, 300, 500, 2000)

ORDINARY_NIGHTS = {
    "same logs": (MONTH, create_volume(MONTH)),
    "second night": ({0: 1000}, create_volume({0: 1000, 1: 1100})),
    "first night had two hours": ({0: 80}, create_volume({0: 1000, 1: 1100})),
    "month after the first night": ({0: 1000}, create_volume(MONTH)),
    "only yesterday, a weekend": ({0: 1000}, create_volume({1: 300})),
    "sliding window": (MONTH, create_volume(create_clicks(28, 1), since=1)),
    "narrower window": (MONTH, create_volume(create_clicks(7, 22), since=22)),
    "wider window": (create_clicks(7, 21), create_volume(NEXT_MONTH)),
    "disjoint window": (MONTH, create_volume(create_clicks(7, 40), since=40)),
    "earlier until": (MONTH, create_volume(create_clicks(10) | {10: 300}, until=10)),
    "retention cuts the first day": (MONTH, create_volume(create_clicks(28, 1) | {1: 200})),
    "partial last day": (MONTH, create_volume(MONTH | {28: 30})),
    "partial day completed": (MONTH | {27: 500}, create_volume(NEXT_MONTH)),
    "backfill": (MONTH | {10: 200}, create_volume(NEXT_MONTH)),
    "traffic resumes": (MONTH, create_volume(MONTH | {40: 1000})),
    "stray timestamp": (MONTH, create_volume(NEXT_MONTH | {-20513: 1})),
    "repeated day removed": (MONTH | {27: REPEATED_DAY}, create_volume(NEXT_MONTH)),
    "jump removed": (MONTH | {20: 100_000}, create_volume(NEXT_MONTH)),
    "jump expires": (MONTH | {0: 100_000}, create_volume(create_clicks(28, 1))),
    "jump is in service": (MONTH | {27: 100_000}, create_volume(NEXT_MONTH | {27: 100_000})),
    "day after a busy day": (MONTH, create_volume(MONTH | {28: 5000, 29: 1000})),
    "ads snapshots": (MONTH, create_volume(NEXT_MONTH, tables={"ads": Counts(6000, 610, 0, 0)})),
    "new table": (MONTH, create_volume(NEXT_MONTH, tables={"bids": Counts(900, 300, 400, 0)})),
    "tiny table": ({0: 2, 1: 9, 2: 1}, create_volume({0: 2, 2: 8, 3: 15})),
}

BAD_NIGHTS = {
    "ad_clicks: dated clicks fell from 28,000 to 10.": create_volume({27: 10}),
    "ad_clicks: dated clicks fell from 28,000 to 0.": create_volume({}),
    "ad_clicks: clicks changed on past days: 2026-03-11 from 1,000 to 0.": create_volume(
        {index: clicks for index, clicks in NEXT_MONTH.items() if index != 10}
    ),
    "ad_clicks: clicks changed on past days: 2026-03-11 from 1,000 to 1,900.": create_volume(
        NEXT_MONTH | {10: 1900}
    ),
    "ad_clicks: clicks changed on past days: 2026-03-28 from 1,000 to 2,000.": create_volume(
        NEXT_MONTH | {27: REPEATED_DAY}
    ),
    "ad_clicks: clicks changed on past days: 2026-03-28 from 1,000 to 0.": create_volume(create_clicks(27)),
    "ad_clicks: clicks jumped above the usual 1,000 a day: 2026-03-29 from 0 to 5,000.": create_volume(
        MONTH | {28: 5000}
    ),
    "ad_clicks: clicks jumped above the usual 1,000 a day: 2026-03-29 from 0 to 50,000.": create_volume(
        MONTH | {28: 50_000, 29: 1000}
    ),
    "The ads table is missing. It had 600 rows.": create_volume(MONTH, tables={"ads": None}),
    "ads: ads fell from 600 to 200.": create_volume(MONTH, tables={"ads": Counts(600, 200, 0, 0)}),
    "ads: ads rose from 600 to 6,000.": create_volume(MONTH, tables={"ads": Counts(6000, 6000, 0, 0)}),
    "The ads table has lost its advertiser_id column.": create_volume(MONTH, ad_columns=("ad_id", "title")),
    "The number of ads fell from 600 to 3.": create_volume(MONTH, node_counts={"ad": 3}),
}


@pytest.mark.parametrize("name", ORDINARY_NIGHTS)
def test_ordinary_night_has_no_anomaly(name):
    old_clicks, new = ORDINARY_NIGHTS[name]
    assert list_input_anomalies(new, create_volume(old_clicks)) == []


@pytest.mark.parametrize("reason", BAD_NIGHTS)
def test_bad_night_has_its_reason(reason):
    assert list_input_anomalies(BAD_NIGHTS[reason], create_volume(MONTH)) == [reason]


@pytest.mark.parametrize("seed", range(30))
def test_seasonal_growing_traffic_has_no_anomaly_or_outage(seed):
    generator = random.Random(seed)
    scale = generator.choice([3, 30, 1000, 1_000_000])
    window_days = generator.choice([7, 14, 28, 1000])
    weekday_factors = [1.3, 1, 1, 1, 0.9, 0.4, 0.5]
    clicks = [
        round(scale * weekday_factors[(index + seed) % 7] * 1.01**index * generator.uniform(0.8, 1.2))
        for index in range(60)
    ]
    history = []
    for night in sorted(generator.sample(range(1, 60), 40)):
        since = max(night - window_days, 0)
        days = {index: clicks[index] for index in range(since, night)}
        days[night] = max(round(clicks[night] * generator.random()), 1)
        volume = create_volume(days, since=since)
        assert not history or list_input_anomalies(volume, history[0]) == []
        assert detect_outage(volume, history, TODAY) is None
        history.insert(0, volume)


@pytest.mark.parametrize(
    ("table", "old_counts", "new_counts", "reason"),
    [
        ("co_clicks", Counts(500, 200, 0, 500), Counts(1000, 280, 0, 1000), None),
        ("co_clicks", Counts(1000, 200, 0, 1000), Counts(500, 200, 0, 500), None),
        (
            "co_clicks",
            Counts(500, 200, 0, 500),
            Counts(1000, 200, 0, 1000),
            "co_clicks: rows rose from 500 to 1,000. Every row seems to be repeated.",
        ),
        (
            "co_clicks",
            Counts(500, 200, 0, 500),
            Counts(5001, 300, 0, 5001),
            "co_clicks: rows rose from 500 to 5,001.",
        ),
        ("auctions", Counts(500, 0, 200, 0), Counts(90, 0, 70, 0), "auctions: rows fell from 500 to 90."),
        ("auctions", Counts(5, 0, 5, 0), None, None),
        ("negatives", Counts(90, 0, 90, 0), Counts(1, 0, 1, 0), None),
        ("negatives", Counts(3, 0, 3, 0), None, "The negatives table is missing. It had 3 rows."),
        ("items", Counts(7000, 0, 0, 0), Counts(500, 0, 0, 0), None),
        ("items", Counts(500, 0, 0, 0), Counts(10, 0, 0, 0), "items: rows fell from 500 to 10."),
        ("bids", Counts(900, 300, 400, 0), Counts(0, 0, 300, 0), "bids: ads fell from 300 to 0."),
    ],
)
def test_undated_table_is_compared_by_its_totals(table, old_counts, new_counts, reason):
    old, new = (create_volume(MONTH, tables={table: counts}) for counts in (old_counts, new_counts))
    assert list_input_anomalies(new, old) == ([reason] if reason else [])


def test_release_graph_is_compared_by_rows():
    old = create_volume(MONTH).drop_profile()
    assert list_input_anomalies(create_volume(create_clicks(56)), old) == []
    assert list_input_anomalies(create_volume({27: 11}), old) == ["ad_clicks: rows fell from 28,000 to 11."]
    assert list_input_differences(create_volume(NEXT_MONTH), old)["days"] == []


def test_differences_list_every_table_and_only_changed_days():
    differences = list_input_differences(
        create_volume(NEXT_MONTH, tables={"ads": None}), create_volume(MONTH)
    )
    assert differences["tables"][1] == {"table": "ads", "old": ADS._asdict(), "new": None}
    assert differences["days"] == [
        {
            "table": "ad_clicks",
            "day": "2026-03-29",
            "old": {"rows": 0, "ads": 0, "keywords": 0, "clicks": 0},
            "new": {"rows": 1000, "ads": 300, "keywords": 500, "clicks": 1000},
        }
    ]


@pytest.mark.parametrize(
    ("volume", "is_blocking"),
    [
        (create_volume(MONTH, other_days={"item_clicks": range(42)}), True),
        (create_volume(MONTH | dict.fromkeys(range(28, 42), Counts(500, 9, 9, 0))), True),
        (create_volume(MONTH | dict.fromkeys(range(28, 42), 5)), True),
        (create_volume(create_clicks(14, 14), since=14), True),
        (create_volume(MONTH, other_days={"ads": [41]}), False),
    ],
)
def test_outage_is_detected_once(volume, is_blocking):
    history = [create_volume(MONTH, since=0)]
    outage = detect_outage(volume, history, TODAY)
    assert outage == (14, get_day(27), is_blocking)
    assert outage.format_note().startswith("The last 14 days are empty")
    assert detect_outage(volume, [volume, *history], TODAY) is None


def test_outage_accumulates_over_nights_of_a_sliding_window():
    history = [create_volume(create_clicks(28 - since, since), since=since) for since in range(7, -1, -1)]
    assert detect_outage(history[0], history[1:], TODAY) == (7, get_day(27), False)
    assert detect_outage(create_volume(create_clicks(20, 8), since=8), history, TODAY) == (
        8,
        get_day(27),
        True,
    )


def test_calendar_reveals_outage_only_of_logs_that_were_current():
    historical = create_volume(MONTH, build_day=get_day(200))
    assert detect_outage(historical, [], TODAY) is None
    assert detect_outage(historical, [historical], TODAY) is None
    assert detect_outage(create_volume(create_clicks(8, 20), since=20), [historical], TODAY) is None
    current = dataclasses.replace(historical, build_day=get_day(28))
    assert detect_outage(current, [current], get_day(42)) == (14, get_day(27), False)


@pytest.mark.parametrize(
    ("old_rows", "new_rows", "expected"),
    [
        (None, 5000, []),
        (30, 500_000, []),
        (500_000, 30, []),
        (0, None, []),
        (30, None, ["The feedback table is missing. It had 30 rows."]),
    ],
)
def test_feedback_holds_back_only_when_table_is_lost(old_rows, new_rows, expected):
    old, new = (
        create_volume(MONTH, tables={"feedback": None if rows is None else Counts(rows, rows, rows, 0)})
        for rows in (old_rows, new_rows)
    )
    assert list_input_anomalies(new, old) == expected
