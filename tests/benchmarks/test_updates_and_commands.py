import polars as pl
import pytest

from experiments.benchmarks import commands, nightly
from hetmatch_tf.generate import generate
from tests.pipeline.support import SMALL_FLAGS


def parse_table(output):
    """Returns the cells of a printed Markdown table, by the first cell of each row."""
    rows = [line.strip("| ").split(" | ") for line in output.splitlines() if line.startswith("|")]
    return {label: cells for label, *cells in rows[2:]}


def test_previous_logs_lack_the_latest_clicks_and_every_row_of_some_ads():
    ad_ids = [f"ad-{index}" for index in range(10)]
    tables = {
        "ads": pl.LazyFrame({"ad_id": ad_ids}),
        "ad_clicks": pl.LazyFrame({"ad_id": ad_ids * 2, "time": range(20)}),
        "item_clicks": pl.LazyFrame({"time": [9, 10]}),
        "negatives": pl.LazyFrame({"ad_id": [None, *ad_ids]}),
    }

    previous_tables = nightly.drop_ads(nightly.drop_latest_clicks(tables, 0.5), 0.2)

    ads, ad_clicks, item_clicks, negatives = (table.collect() for table in previous_tables.values())
    kept_ids = ads["ad_id"].to_list()
    assert len(kept_ids) == 8
    assert ad_clicks["ad_id"].to_list() == kept_ids
    assert item_clicks["time"].to_list() == [9]
    assert negatives["ad_id"].to_list() == [None, *kept_ids]


@pytest.mark.slow
@pytest.mark.extended
def test_every_nightly_update_is_backtested(tmp_path, capsys):
    generate(500, str(tmp_path / "logs"))

    nightly.main([f"--logs={tmp_path}/logs", "--", *SMALL_FLAGS])

    recalls = [float(cells[-1]) for cells in parse_table(capsys.readouterr().out).values()]
    assert recalls == pytest.approx([recalls[0]] * 4, abs=0.1)


@pytest.mark.extended
def test_every_command_is_measured(logs_directory, model_directory, capsys):
    commands.main([f"--logs={logs_directory}", f"--model={model_directory}", "--report_rows=500"])

    labels = {label.partition(",")[0] for label in parse_table(capsys.readouterr().out)}
    assert labels == {"suggest", "check", "plan", "block", "import", "audit"}
