"""The conversion of keywords, choices, numbers and times."""

from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.text.normalization import normalize_category, normalize_keyword
from tests.support import hypothesis_settings


@pytest.fixture(scope="session")
def read_column(read_content):
    """A function that reads values as a column of `ad_clicks`, and returns those of the valid rows."""

    def read_values(column, values, **options):
        # Semicolons, because a comma-separated file implies a decimal point.
        lines = [f"ad_id;keyword;{column}", *(f"1;k;{value}" for value in values)]
        return read_content("\n".join(lines), **options).rows[column].to_list()

    return read_values


def test_normalization_folds_case_width_and_whitespace():
    assert normalize_keyword(" ＫＥＴＴＬＥ\u3000Straße\tCafe\u0301, 2L ") == "kettle strasse café, 2l"
    assert normalize_category("Home>Kitchen  tools > >Kettles ") == "Home > Kitchen tools > Kettles"


@pytest.mark.slow
@settings(hypothesis_settings, max_examples=200)
@given(st.text())
def test_normalize_keyword_is_idempotent(text):
    assert normalize_keyword(normalize_keyword(text)) == normalize_keyword(text)


def test_choice_columns_accept_aliases(read_content):
    text = "ad_id,keyword,match_type,status\n1,a,Exact match,ACTIVE\n1,b,-,Paused\n1,c,fuzzy,\n"

    batch = read_content(text, "bids.csv")

    assert batch.rows.select("match_type", "status").rows() == [("exact", "enabled"), (None, "paused")]
    assert batch.damaged["reason"].item() == "match_type is not one of exact, phrase, broad"


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1,234", "0.5", "$2", "1e3", "12,34,567", "1'000.5"], [1234, 0.5, 2, 1000, 1234567, 1000.5]),
        (["1,234", "0,5", "1.234", "2 €", "1\u202f000,5", "EUR 3"], [1.234, 0.5, 1234, 2, 1000.5, 3]),
        (["--", "NaN", "n/a", "", "4"], [None, None, None, None, 4]),
        (["0.5", "1.5", "1,5", "1.2.3", "inf", "1e999", "12 apples"], [0.5, 1.5]),
    ],
    ids=["decimal_point", "decimal_comma", "missing", "invalid"],
)
def test_numbers_are_parsed_with_inferred_decimal_mark(read_column, values, expected):
    assert read_column("cost", values) == expected


def test_negative_value_is_valid_only_in_number_column(read_column):
    assert read_column("quality", ["-0.5", "2"]) == [-0.5, 2]
    assert read_column("cost", ["-0.5", "2"]) == [2]


def test_ambiguous_amount_requires_decimal_option(read_column):
    with pytest.raises(InputError, match=r"1\.234 .*--decimal"):
        read_column("cost", ["1.234", "7"])
    assert read_column("cost", ["1.234", "7"], decimal="comma") == [1234, 7]
    assert read_column("cost", ["1.234", "7"], decimal="point") == [1.234, 7]


def test_ambiguous_tally_is_integer(read_column):
    assert read_column("impressions", ["1.234", "7"]) == [1234, 7]


def test_comma_separated_file_implies_decimal_point(read_content):
    assert read_content("ad_id,keyword,cost\n1,k,1.234\n").rows["cost"].to_list() == [1.234]


@pytest.mark.slow
@settings(hypothesis_settings, max_examples=25)
@given(
    cents=st.lists(st.integers(0, 10**11), min_size=1, max_size=5),
    group_and_decimal_marks=st.sampled_from([",.", ".,", " ,", "'."]),
)
def test_amounts_round_trip_in_every_locale(read_column, cents, group_and_decimal_marks):
    amounts = [value / 100 for value in cents]
    translation = str.maketrans(",.", group_and_decimal_marks)

    assert read_column("cost", [f"{amount:,.2f}".translate(translation) for amount in amounts]) == amounts


def test_time_formats_give_equal_times(read_column):
    expected = datetime(2026, 3, 14, 15, 30)
    unix_seconds = int(expected.replace(tzinfo=UTC).timestamp())
    values = [
        "2026-03-14 15:30:00",
        "2026-03-14T15:30Z",
        "2026-03-14T17:30:00.000+02:00",
        "2026/3/14 15:30",
        "14/03/2026 15:30",
        "14.03.26 15:30:00",
        "March 14, 2026 3:30 PM",
        "14-Mar-2026 15:30 UTC",
        "Sat, 14 Mar 2026 10:30:00 -0500",
        "Sat Mar 14 15:30:00 2026",
        "2026-03-14 07:30:00 PST",
        "20260314T153000Z",
        "20260314153000",
        "2026年3月14日 15:30",
        "46095.6458333333",
        *(unix_seconds * scale for scale in (1, 10**3, 10**6, 10**9)),
    ]

    assert read_column("time", values) == [expected] * len(values)


def test_twelve_hour_clock_handles_noon_and_midnight(read_column):
    values = ["Mar 14, 2026 12:05 AM", "Mar 14, 2026 12:05 PM"]

    assert read_column("time", values) == [datetime(2026, 3, 14, 0, 5), datetime(2026, 3, 14, 12, 5)]


def test_invalid_times_are_damaged(read_column):
    values = ["2026-02-30", "2026-03-01 25:00", "soon", "2026-03-01 10:00 IST", "2026-03-01 13:00 PM"]

    assert read_column("time", [*values, "20260302"]) == [datetime(2026, 3, 2)]


@pytest.mark.slow
@settings(hypothesis_settings, max_examples=25)
@given(
    times=st.lists(st.datetimes(datetime(1990, 1, 1), datetime(2060, 1, 1)), min_size=1, max_size=4),
    time_format=st.sampled_from(
        ["%Y-%m-%dT%H:%M:%S.%f%z", "%m/%d/%y %I:%M:%S.%f %p %z", "%d %B %Y %H:%M:%S.%f %Z"]
    ),
    offset_quarter_hours=st.integers(-48, 56),
)
def test_times_round_trip_in_every_zone(read_column, times, time_format, offset_quarter_hours):
    zone = timezone(timedelta(minutes=15 * offset_quarter_hours))
    values = [time.replace(tzinfo=UTC).astimezone(zone).strftime(time_format) for time in times]

    assert read_column("time", values, date_order="mdy") == times


def test_ambiguous_date_requires_date_order_option(read_column):
    with pytest.raises(InputError, match=r"03/04/2026 .*--date_order"):
        read_column("time", ["03/04/2026"])
    assert read_column("time", ["03/04/2026"], date_order="dmy") == [datetime(2026, 4, 3)]
    assert read_column("time", ["03/04/2026"], date_order="mdy") == [datetime(2026, 3, 4)]
    assert read_column("time", ["26/04/03"], date_order="ymd") == [datetime(2026, 4, 3)]


def test_conflicting_date_orders_raise(read_column):
    with pytest.raises(InputError, match="13/04/2026 has the day first and 04/13/2026 the month"):
        read_column("time", ["13/04/2026", "04/13/2026"])


def test_last_row_determines_formats_of_all_splits(read_column, small_splits):
    assert read_column("time", ["03/04/2026"] * 100 + ["04/25/2026"])[:100] == [datetime(2026, 3, 4)] * 100
    assert read_column("cost", ["1.234"] * 100 + ["0,5"])[:100] == [1234] * 100


def test_ambiguous_value_after_sample_raises(read_column, small_splits):
    with pytest.raises(InputError, match="--decimal"):
        read_column("cost", ["5"] * 100 + ["1.234"])


def test_two_digit_years_range_from_1970_to_2069(read_column):
    assert read_column("time", ["14.03.70", "14.03.69"]) == [datetime(1970, 3, 14), datetime(2069, 3, 14)]
