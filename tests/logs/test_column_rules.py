"""Columns outside a table's definition are read correctly, stop the command, or are named."""

import polars as pl
import pytest

from hetmatch_tf.cli.check_formatting import format_check_result
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.logs import ReadOptions, open_logs
from hetmatch_tf.logs.check import check_logs


def format_csv(columns, values):
    rows = [f"d{index},oak desk,{value}\n" for index, value in enumerate(values)]
    return f"ad_id,keyword,{columns}\n" + "".join(rows)


@pytest.mark.parametrize(
    ("columns", "values", "expected_counts"),
    [
        ("impressions,clicks", ["80,7", "20,0", "5,"], [7, 0, 0]),
        ("Num Clicks", ["3", "4"], [3, 4]),
        ("clicked", ["False", "True", "FALSE"], [0, 1, 0]),
        ("is_click", ["1", "0", "1.0"], [1, 0, 1]),
        ("clicked,count", ["yes,3", "no,40", "yes,"], [3, 0, 1]),
        ("event", ["Impression", "Click", "Impression"], [0, 1, 0]),
        ("event_type", ["ad_view", "AD_CLICK"], [0, 1]),
        ("action", ["click", "click"], [1, 1]),
    ],
)
def test_certain_click_column_sets_count(write_files, read_table, columns, values, expected_counts):
    directory = write_files({"ad_clicks.csv": format_csv(columns, values)})

    result = check_logs(directory, ReadOptions())

    assert read_table(f"{directory}/ad_clicks.csv").rows["count"].to_list() == expected_counts
    assert result.tables["ad_clicks"].click_count == sum(expected_counts)
    assert result.problems == []


def test_boolean_parquet_column_is_click_flag(tmp_path, read_table):
    rows = pl.DataFrame({"item_id": [1, 2], "keyword": "rug", "clicked": [True, False], "count": [4, 9]})
    rows.write_parquet(tmp_path / "clicks.parquet")

    assert read_table(tmp_path / "clicks.parquet", "item_clicks").rows["count"].to_list() == [4, 0]


@pytest.mark.parametrize(
    ("table", "column", "values"),
    [
        ("ad_clicks", "event", ["click", "purchase"]),
        ("ad_clicks", "action", ["click", "2"]),
        ("ad_clicks", "click", ["1", "3"]),
        ("ad_clicks", "clicked", ["1", ""]),
        ("ad_clicks", "label", ["1", "0"]),
        ("ad_clicks", "type", ["click", "impression"]),
        ("ad_clicks", "is_bot", ["false", "true"]),
        ("bids", "is_negative", ["false", "true"]),
        ("bids", "criterion_type", ["Keyword", "Campaign negative keyword"]),
        ("bids", "match_type", ["exact", "Negative exact"]),
        ("bids", "state", ["enabled", "archived"]),
        ("bids", "is_active", ["1", "0"]),
    ],
)
def test_value_that_changes_row_meaning_stops_unless_ignored(write_files, table, column, values):
    files = {"0.csv": format_csv(column, values[:1] * 2), "1.csv": format_csv(column, values)}
    directory = write_files({f"{table}/{name}": text for name, text in files.items()})

    with pytest.raises(InputError, match=rf"1\.csv:3: the value '{values[1]}' .*{table}\.{column}=ignore"):
        check_logs(directory, ReadOptions())
    assert check_logs(directory, ReadOptions(columns=f"{table}.{column}=ignore")).tables[table].row_count


def test_column_mapped_to_clicked_counts_only_clicks(read_content):
    text = format_csv("outcome", ["1", "0", "Click", "purchase", ""])

    assert read_content(text, columns="outcome=clicked").rows["count"].to_list() == [1, 0, 1, 0, 0]


def test_count_beside_clicks_requires_columns_option(read_content):
    text = format_csv("count,clicks", ["90,4"])

    with pytest.raises(InputError, match=r"ad_clicks\.clicks=count or .*ad_clicks\.clicks=ignore"):
        read_content(text)
    assert read_content(text, columns="clicks=count").rows["count"].item() == 4
    assert read_content(text, columns="clicks=ignore").rows["count"].item() == 90


@pytest.mark.parametrize("columns", ["", "cost_micros=cost"])
def test_micros_are_converted_to_currency_units(read_content, columns):
    text = format_csv("cost_micros,cpc_bid_micros", ["2350000,700000", ",10000"])

    rows = read_content(text, "bids.csv", columns=columns).rows

    assert rows.select("cost", "bid").rows() == [(2.35, 0.7), (None, 0.01)]


def test_check_and_run_name_every_unread_column(write_files):
    files = {
        "ad_clicks/0.csv": format_csv("label,device", ["spring sale,phone"]),
        "ad_clicks/1.jsonl": '{"ad_id": "d1", "keyword": "rug", "type": "text", "device": "tablet"}\n',
        "bids.csv": format_csv("state,is_negative", ["Ohio,false"]),
    }
    directory = write_files(files)

    notes = open_logs(directory, ReadOptions()).notes
    text = format_check_result(check_logs(directory, ReadOptions()))

    assert notes[0].startswith("ad_clicks: these columns are not read: 'label', 'device', 'type'. ")
    assert notes[1].startswith("bids: these columns are not read: 'state', 'is_negative'. ")
    assert text.endswith("\n".join(notes))


@pytest.mark.parametrize(
    ("columns", "values"),
    [
        ("label", ["0", "1", "2"]),
        ("y", ["0", "120"]),
        ("type", ["M", "F"]),
        ("outcome", ["purchase", "bounce"]),
        ("action", ["call", "visit"]),
        ("event", ["spring sale", ""]),
        ("click", ["c123", "c456"]),
        ("impression", ["1", "5"]),
        ("clicks", ["left", "right"]),
        ("count,clicks", ["1,1", "1,1"]),
        ("count,total_clicks", ["1,200", "1,300"]),
        ("sales", ["12", "team a"]),
        ("bid_match_type", ["exact", "near"]),
        ("period_start", ["03/04/2026"]),
    ],
)
def test_column_of_other_data_is_named_and_changes_no_count(write_files, columns, values):
    result = check_logs(write_files({"ad_clicks.csv": format_csv(columns, values)}), ReadOptions())

    (problem,) = result.problems
    assert result.tables["ad_clicks"].click_count == len(values)
    assert columns.split(",")[-1] in (problem.column, *problem.values)


def test_not_available_cost_keeps_clicks(read_content):
    rows = read_content(format_csv("count,cost", ["3,#N/A", "4,1.5"])).rows

    assert rows.select("count", "cost").rows() == [(3, None), (4, 1.5)]


def test_invalid_sales_after_sample_keeps_clicks(read_content):
    rows = read_content(format_csv("sales", ["2"] * 20_000 + ["team a"])).rows

    assert (rows["count"].sum(), rows["sales"].sum()) == (20_001, 40_000)


def test_not_available_count_damages_row(read_content):
    batch = read_content(format_csv("count", ["#N/A", "4"]))

    assert batch.damaged["reason"].to_list() == ["count is a spreadsheet error"]
