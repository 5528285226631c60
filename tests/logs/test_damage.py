"""Damaged rows of `negatives`, and the limit on recorded damaged rows."""

import pytest

from hetmatch_tf.cli.check_formatting import format_check_result
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.logs import ReadOptions, damage, open_logs
from hetmatch_tf.logs.check import check_logs

CLICKS_CSV = "ad_id,keyword\n1,kettle\n"
NEGATIVES_CSV = "keyword,match_type\n" + "".join(f"word{index},exact\n" for index in range(100))


@pytest.mark.parametrize(
    "row", ["vorx,exakt\n", "vorx,kettle,exact\n", '"vorx,exact\n', ",exact\n", '"vorx,exact\ntv 27",exact\n']
)
def test_damaged_negative_stops_with_its_line(write_files, row):
    directory = write_files({"bids.csv": CLICKS_CSV, "negatives.csv": NEGATIVES_CSV + row})

    with pytest.raises(InputError, match=r"would unblock its keyword\.\n.*negatives\.csv:102: "):
        check_logs(directory, ReadOptions(max_damaged_share=1))


@pytest.mark.slow
def test_graph_stage_stops_for_damaged_negative(write_files, tmp_path):
    from hetmatch_tf.graph.build.job import build_graph

    directory = write_files({"bids.csv": CLICKS_CSV, "negatives.csv": NEGATIVES_CSV + "vorx,exakt\n"})

    with pytest.raises(InputError, match=r"negatives\.csv:102: match_type"):
        build_graph(open_logs(directory, ReadOptions()), str(tmp_path / "graph"), Settings())


def test_all_damaged_rows_are_counted_and_only_first_are_recorded(write_files, small_splits, monkeypatch):
    monkeypatch.setattr(damage, "MAX_RECORDED_ROWS", 30)
    directory = write_files(
        {"bids/a.csv": CLICKS_CSV + "2,\n" * 200, "bids/b.csv": CLICKS_CSV + "2,\n" * 300}
    )

    result = check_logs(directory, ReadOptions(max_damaged_share=1))

    assert result.damaged["line"].to_list() == [*range(3, 33), *range(3, 8)]
    assert "Damaged rows, which are skipped: 500" in format_check_result(result)
    with pytest.raises(InputError, match=r"b\.csv: 300 of 301 rows are damaged.*\n.*b\.csv:3"):
        check_logs(directory, ReadOptions(max_damaged_share=0.996))
