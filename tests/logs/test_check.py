"""`check_logs`, and the text that `hetmatch check` prints."""

from datetime import datetime

import pytest

from hetmatch_tf.cli.check_formatting import format_check_result
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.logs import ReadOptions
from hetmatch_tf.logs.check import check_logs
from hetmatch_tf.logs.check_result import Problem, ProblemCode, TableSummary
from tests.support import run_in_subprocess

CLICKS_CSV = "ad_id,keyword\n1,kettle\n"


@pytest.fixture
def result_with_problems(write_files):
    clicks = "ad_id,keyword,count\n1,Kettle,2\n1,kettle,3\n9,café,1\n1,tea,lots\n".encode("cp1252")
    files = {"ads.csv": "ad_id,title\n1,\n1,\n", "ad_clicks.csv": clicks, "bidz.csv": CLICKS_CSV}
    return check_logs(write_files(files), ReadOptions(max_damaged_share=0.5))


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({}, {}, "no such directory"),
        ({"ads.csv": "ad_id\n1\n"}, {}, "neither ad_clicks nor bids"),
        ({"bids.csv": "ad_id,keyword\n"}, {}, "bids.csv: has no rows"),
        ({"bids.csv": CLICKS_CSV, "bids/0.csv": CLICKS_CSV}, {}, "both bids and bids.csv"),
        ({"bids/0.csv": CLICKS_CSV, "bids/1.avro": "x"}, {}, "1.avro: is not a parquet"),
        ({"bids.csv": CLICKS_CSV, "ads.csv": "ad_id\n001\n"}, {}, "bids.csv: none of its ad_id.*'1'.* ads"),
        ({"bids.csv": CLICKS_CSV, "ads.csv": "ad_id\n"}, {}, "none of its ad_id values"),
        ({"bids.csv": CLICKS_CSV + "2,\n"}, {}, r"1 of 2 rows are damaged.*--max_damaged_share.*\n.*csv:3"),
        ({"bids.csv": CLICKS_CSV}, {"since": "2026-01-01"}, "need a time column"),
        ({"ad_clicks.csv": "ad_id,keyword,time\n1,k,2025-01-01"}, {"since": "2026-01-01"}, "no rows between"),
        ({}, {"since": "last week"}, "--since"),
        ({}, {"columns": "query=keywrod"}, "--columns"),
        ({}, {"encoding": "klingon"}, "--encoding"),
    ],
)
def test_check_raises_for_fatal_problem(write_files, files, options, message):
    with pytest.raises(InputError, match=message):
        check_logs(write_files(files), ReadOptions(**options))


def test_damaged_share_equal_to_limit_is_accepted(write_files):
    result = check_logs(write_files({"bids.csv": CLICKS_CSV + "2,\n"}), ReadOptions(max_damaged_share=0.5))

    assert result.problems == [Problem(ProblemCode.DAMAGED_ROWS, count=1)]


def test_damaged_share_counts_rows_outside_window(write_files):
    text = "ad_id,keyword,time\n" + "1,k,2025-01-01\n" * 30 + "1,k,2026-01-01\nbroken\n"

    result = check_logs(write_files({"ad_clicks.csv": text}), ReadOptions(since="2026-01-01"))

    assert result.tables["ad_clicks"].row_count == 1
    assert result.damaged["line"].to_list() == [33]


def test_check_accumulates_statistics_over_files(write_files):
    files = {
        "ad_clicks/0.csv": "ad_id,keyword,time,count,cost\n1,a,2026-03-02 10:00,2,\n2,a,2026-03-09,3,\n",
        "ad_clicks/1.csv": "ad_id,keyword,time\n2,b,2026-03-01\n",
        "ad_clicks/2.csv": "ad_id,keyword\n3,b\n",
    }

    result = check_logs(write_files(files), ReadOptions())

    assert result.tables == {
        "ad_clicks": TableSummary(
            row_count=4,
            file_count=3,
            click_count=7,
            distinct_counts={"ad_id": 3, "keyword": 2},
            time_range=(datetime(2026, 3, 1), datetime(2026, 3, 9)),
            absent_columns=["page_id", "session_id", "impressions", "conversions", "quality"],
            empty_columns=["cost"],
        )
    }
    assert result.problems == []
    text = format_check_result(result)
    assert "4 rows in 3 files, 7 clicks, 3 ads, 2 keywords, 2026-03-01 00:00 to 2026-03-09 00:00 UTC" in text
    assert text.endswith("\n\nNo problems.")


def test_check_returns_problem_codes(result_with_problems):
    clicks_path = f"{result_with_problems.path}/ad_clicks.csv"

    assert result_with_problems.problems == [
        Problem(ProblemCode.DUPLICATE_IDS, source="ads", column="ad_id", count=1),
        Problem(ProblemCode.UNKNOWN_IDS, source="ad_clicks", column="ad_id", count=1, values=("9",)),
        Problem(ProblemCode.DAMAGED_ROWS, count=1),
        Problem(ProblemCode.GUESSED_ENCODING, source=clicks_path, values=("cp1252",)),
        Problem(ProblemCode.IGNORED_NAMES, values=("bidz.csv",)),
    ]


def test_format_check_result_describes_tables_and_problems(result_with_problems):
    text = " ".join(format_check_result(result_with_problems).split())

    for expected in [
        "ad_clicks 3 rows, 6 clicks, 2 ads, 2 keywords",
        "bids absent",
        "empty columns: title",
        "ads: an earlier row's ad_id is repeated in 1 row.",
        "1 of 2 ad_id values, such as '9', are not in ads",
        "ad_clicks.csv:5: count is not a number",
        "read as cp1252",
        "such a name: bidz.csv",
    ]:
        assert expected in text
    assert "No problems" not in text


@pytest.mark.slow
def test_readers_import_neither_tensorflow_nor_beam(write_files):
    code = """
        import sys
        import hetmatch_tf.platforms
        from hetmatch_tf.logs import ReadOptions
        from hetmatch_tf.logs.check import check_logs
        check_logs(sys.argv[1], ReadOptions())
        print(sorted({"tensorflow", "apache_beam"} & set(sys.modules)))
    """

    assert run_in_subprocess(code, write_files({"bids.csv": CLICKS_CSV})).strip() == "[]"


def test_updated_ad_is_not_a_problem(write_files):
    files = {f"ads/{day}.csv": f"ad_id,title\n1,title {day}\n" for day in (1, 2)}

    assert check_logs(write_files(files | {"bids.csv": CLICKS_CSV}), ReadOptions()).problems == []
