"""Table discovery, the date window, and the fingerprint."""

import shutil
from datetime import datetime

import pytest

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.logs import ReadOptions, open_logs

CLICKS_CSV = "ad_id,keyword\n1,kettle\n"


def test_columns_option_applies_to_one_table_or_all(write_files, read_table):
    directory = write_files(
        {"Ad Clicks.CSV": "ad_id,keyword,Query\n1,bid,typed\n", "items.csv": "SKU,extra\nx,y\n"}
    )
    columns = "ad_clicks.query=keyword, sku=item_id"

    logs = open_logs(directory, ReadOptions(columns=columns))

    assert logs.columns == {"items": {"item_id"}, "ad_clicks": {"ad_id", "keyword"}}
    assert read_table(f"{directory}/Ad Clicks.CSV", columns=columns).rows["keyword"].item() == "typed"


@pytest.mark.parametrize(
    "partition", ["dt=2026-03-0{}", "2026030{}", "year=2026/month=3/day={}", "2026/03/0{}"]
)
def test_window_does_not_open_partitions_outside_it(write_files, read_table, partition):
    files = {f"ad_clicks/{partition.format(day)}/part-0.csv": CLICKS_CSV for day in (2, 3)}
    files |= {f"ad_clicks/{partition.format(day)}/part-0.parquet": "invalid" for day in (1, 4)}
    files |= {"ad_clicks/_SUCCESS": "", "ad_clicks/.part.crc": "x", "ad_clicks/_temporary/0.csv": "x"}

    batch = read_table(f"{write_files(files)}/ad_clicks", since="2026-03-02", until="2026-03-03")

    assert batch.rows["time"].to_list() == [datetime(2026, 3, 2), datetime(2026, 3, 3)]


def test_partition_date_provides_time_column(write_files):
    directory = write_files(
        {"ad_clicks/dt=2026-03-01/0.csv": CLICKS_CSV, "ad_clicks/dt=2026-03-01/1.csv": ""}
    )

    assert open_logs(directory, ReadOptions()).columns == {"ad_clicks": {"ad_id", "keyword", "time"}}


@pytest.mark.parametrize(
    ("table", "expected"), [("ad_clicks", ["inside", "undated"]), ("bids", ["old", "inside", "undated"])]
)
def test_until_includes_its_day_and_since_filters_only_events(read_content, table, expected):
    text = "ad_id,keyword,time\n1,old,2026-03-01\n1,inside,2026-03-02 23:59\n1,new,2026-03-03\n1,undated,\n"

    batch = read_content(text, f"{table}.csv", since="2026-03-02", until="2026-03-02")

    assert batch.rows["keyword"].to_list() == expected


def test_ambiguous_shard_uses_date_order_of_other_shards(write_files, read_table):
    files = {f"ad_clicks/{day}.csv": f"ad_id,keyword,time\n1,k,{day}/04/2026\n" for day in ("03", "25")}

    batch = read_table(f"{write_files(files)}/ad_clicks")

    assert batch.rows["time"].to_list() == [datetime(2026, 4, 3), datetime(2026, 4, 25)]


def test_fingerprint_depends_only_on_content_and_options(write_files, tmp_path):
    directory = write_files({"bids.csv": CLICKS_CSV})
    original = open_logs(directory, ReadOptions()).fingerprint

    write_files({"notes.txt": "x"})
    copy = shutil.copytree(directory, tmp_path / "copy", copy_function=shutil.copy)
    assert open_logs(str(copy), ReadOptions()).fingerprint == original
    assert open_logs(directory, ReadOptions(decimal="comma")).fingerprint != original

    write_files({"bids.csv": CLICKS_CSV.replace("1", "2")})
    assert open_logs(directory, ReadOptions()).fingerprint != original


def test_notes_report_guessed_encoding_and_ignored_names(write_files):
    directory = write_files({"bids.csv": "ad_id,keyword\n1,café\n".encode("cp1252"), "bidz.csv": CLICKS_CSV})
    encoding_note = f"{directory}/bids.csv: read as cp1252. If its letters come out wrong, pass --encoding."
    ignored_note = "Not read, because no table has such a name: bidz.csv"

    assert open_logs(directory, ReadOptions()).notes == [encoding_note, ignored_note]
    assert open_logs(directory, ReadOptions(encoding="cp1252")).notes == [ignored_note]


def test_ambiguous_shard_raises_if_other_shards_disagree(write_files, read_table):
    dates = {"day_first": "25/04/2026", "month_first": "04/25/2026", "ambiguous": "03/04/2026"}
    files = {f"ad_clicks/{name}.csv": f"ad_id,keyword,time\n1,k,{date}\n" for name, date in dates.items()}

    with pytest.raises(InputError, match=r"ambiguous\.csv: the date 03/04/2026"):
        read_table(f"{write_files(files)}/ad_clicks")
