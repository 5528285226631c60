"""Total rows, blank rows and late headers in logs."""

import pytest

from hetmatch_tf.logs import ReadOptions, open_logs
from hetmatch_tf.logs.check import check_logs
from hetmatch_tf.logs.check_result import ProblemCode

HEADER = "ad_id,keyword,time,count,cost"
ROWS = ["d1,oak desk,2026-05-04,1200,640.25", "d2,total,2026-05-20,6,2.50"]


@pytest.mark.parametrize(
    "lines",
    [
        [HEADER, *ROWS, "Total,,,1206,642.75"],
        [HEADER, ROWS[0], ",,,,", "", ROWS[1], "", 'Grand total,--,--,"1,206",$642.75', ""],
        [HEADER, ",,,1206,642.75,Grand total", *ROWS],
        ["Total,,,1206,642.75", HEADER, *ROWS],
        [HEADER, *ROWS, "Total: account,1206,642.75"],
        [HEADER, *ROWS, ",,,1206,642.75"],
        [HEADER, ROWS[0], "Total,,,1200,640.25", HEADER, ROWS[1], "Total,,,6,2.50"],
        [*ROWS, HEADER],
        [ROWS[0], HEADER, ROWS[1]],
    ],
)
def test_layout_gives_result_of_clean_file(write_files, lines):
    result = check_logs(write_files({"ad_clicks.csv": "\n".join(lines)}), ReadOptions())

    assert (result.tables["ad_clicks"].row_count, result.tables["ad_clicks"].click_count) == (2, 1206)
    assert result.problems == []


def test_total_that_differs_from_sum_is_reported(write_files, small_splits):
    directory = write_files({"ad_clicks.csv": "\n".join([HEADER, *ROWS * 60, "Total,,,72366,38565.00"])})

    (note,) = open_logs(directory, ReadOptions()).notes

    assert "its total row has 72,366 for count, but its rows sum to 72,360." in note


def test_total_is_a_keyword_where_no_other_column_is_required(read_content):
    assert read_content("keyword,searches\nrug,5\nTotal,5\n", "keywords.csv").rows.height == 2


def test_title_line_with_width_of_row_is_reported(write_files):
    directory = write_files({"ad_clicks.csv": "Click report\nAccount,Acme\nad_id,keyword\nd1,rug\n"})

    (problem,) = check_logs(directory, ReadOptions()).problems

    assert (problem.code, problem.values) == (ProblemCode.SKIPPED_TITLE_LINES, ("Account,Acme",))
