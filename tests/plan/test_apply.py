"""The `apply` command, and review tables as spreadsheets save them."""

import csv
import io

import hypothesis
import polars as pl
import pytest
import xlsxwriter
from hypothesis import strategies as st

from hetmatch_tf.cli.apply import COMMANDS
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.plan.review import SHEET_COLUMNS, write_review_rows
from hetmatch_tf.plan.review_edits import parse_review
from hetmatch_tf.plan.review_files import read_review
from hetmatch_tf.plan.uploads import prepare_upload
from tests.plan.reviews import build_review, build_row, list_refusals, read_records, write_bytes
from tests.support import hypothesis_settings

IDS = {"campaign_id": "123456789012345", "ad_group_id": "0022"}
ROWS = [
    build_row("add", "größe 2", bid=1.25, cost=1234.5, **IDS),
    build_row("pause", "+oak +desk", match_type="broad", keyword_id="12345678901234567", **IDS),
    build_row("bid", "tea", **IDS),
    build_row("negative", "free", accept="no", **IDS),
]
EXPECTED_RECORDS = {
    ("123456789012345", "0022", None, "größe 2", 1.25),
    ("123456789012345", "0022", "12345678901234567", None, None),
    ("123456789012345", "0022", "33", "tea", 0.8),
}


def read_cells(table):
    content = write_bytes(lambda stream: write_review_rows(stream, table))
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def save_csv(path, rows, columns=None, delimiter=",", encoding="utf-8", title=""):
    with path.open("w", encoding=encoding, errors="replace", newline="") as stream:
        stream.write(title)
        writer = csv.DictWriter(stream, columns or list(rows[0]), delimiter=delimiter, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    return path


def run_apply(review_path, output_path, platform="amazon"):
    command = COMMANDS["apply"]
    command.action(
        command.parse_arguments("apply", [str(review_path), f"--format={platform}", f"--out={output_path}"])
    )


def apply_to_amazon(review_path):
    output_path = review_path.with_name("upload.xlsx")
    run_apply(review_path, output_path)
    columns = ["Campaign ID", "Ad Group ID", "Keyword ID", "Keyword Text", "Bid"]
    return {tuple(map(record.get, columns)) for record in read_records(output_path.read_bytes())}


def edit_row(row, platform="amazon", **edits):
    (cells,) = read_cells(build_review(platform, row))
    return prepare_upload(parse_review(pl.DataFrame([cells | edits])), platform)


def test_apply_writes_upload_undo_and_refusals(tmp_path, capsys):
    rows = read_cells(build_review("amazon", *ROWS, build_row("add", "1/2 inch")))
    assert apply_to_amazon(save_csv(tmp_path / "review.csv", rows)) == EXPECTED_RECORDS
    assert len(read_records((tmp_path / "upload.undo.xlsx").read_bytes())) == 2
    (refused_record,) = read_records((tmp_path / "upload.refused.csv").read_bytes())
    assert refused_record["refused"] == "has the character '/'"
    printed_text = capsys.readouterr().out
    assert "add 1, bid 1, pause 1" in printed_text
    assert "No file can undo 1 addition." in printed_text

    corrected_row = refused_record | {"keyword": "half inch", "accept": "x"}
    assert apply_to_amazon(save_csv(tmp_path / "second.csv", [corrected_row])) == {
        ("11", "22", None, "half inch", 0.5)
    }


@pytest.mark.parametrize(("delimiter", "encoding"), [(";", "cp1252"), ("\t", "utf-16"), (";", "ascii")])
def test_table_saved_by_spreadsheet_gives_same_upload(tmp_path, delimiter, encoding):
    rows = read_cells(build_review("amazon", *ROWS))[::-1]
    for row in rows:
        row.update({name: row[name].replace(".", ",") for name in ("bid", "cost", "current_bid")})
        row.update(campaign_id="1,23457E+14", ad_group_id="22", notes="checked")
        row["keyword_id"] = row["keyword_id"].replace("12345678901234567", "1,2E+16")
        row["accept"] = row["accept"].replace("yes", "WAHR")
    rows.append(dict.fromkeys(rows[0], ""))
    path = save_csv(tmp_path / "review.csv", rows, sorted(rows[0]), delimiter, encoding, "Week 12\r\n")
    assert apply_to_amazon(path) == EXPECTED_RECORDS


def test_workbook_is_read_from_every_action_sheet(tmp_path):
    table = build_review("amazon", *ROWS).with_columns(
        pl.col("accept") == "yes", pl.col("keyword_id", "ad_group_id").cast(pl.Float64)
    )
    with xlsxwriter.Workbook(tmp_path / "audit.xlsx") as workbook:
        workbook.add_worksheet("Summary").write_column(0, 0, ["action", "pause"])
        workbook.add_worksheet("Empty").write_row(0, 0, SHEET_COLUMNS)
        for rows in table.partition_by("action"):
            columns = [
                *SHEET_COLUMNS,
                *(["keyword_id", "ad_group_id"] if rows["action"][0] == "pause" else []),
            ]
            sheet = workbook.add_worksheet(rows["action"][0])
            sheet.write(0, 0, "Proposed changes")
            sheet.write_row(2, 1, [column.replace("_", " ").title() for column in columns])
            sheet.write_row(3, 1, rows.select(columns).row(0))
    assert apply_to_amazon(tmp_path / "audit.xlsx") == EXPECTED_RECORDS


@pytest.mark.parametrize(
    ("column", "original", "cell", "expected"),
    [
        ("keyword", "00123", "123", "00123"),
        ("keyword", "12345", "12346", "12346"),
        ("keyword", "3-4", "4-Mar", "3-4"),
        ("keyword", "3-4", "3-5", "3-5"),
        ("keyword", "marble 12", "marble 14", "marble 14"),
        ("campaign", "May 2026", "May 2027", "May 2027"),
        ("ad_group", "2026-01-05", "1/5/2026", "2026-01-05"),
        ("ad_group", "10%", "0.1", "10%"),
        ("ad_group", "$5", "$5.00", "$5"),
        ("keyword", "true", "TRUE", "true"),
        ("keyword", "größe", "grÃ¶ÃŸe", "größe"),
        ("keyword", "größe", "grüße", "grüße"),
        ("keyword", "ケトル", "???", "ケトル"),
        ("campaign", "Jan 2026", "Jan-26", "Jan 2026"),
        ("campaign", "+Brand", "#NAME?", "+Brand"),
        ("ad_group", "Kettles", "", "Kettles"),
        ("match_type", "exact", " Phrase ", "phrase"),
    ],
)
def test_conversion_is_restored_and_edit_is_kept(column, original, cell, expected):
    (cells,) = read_cells(build_review("google", build_row("add", "tea") | {column: original}))
    assert parse_review(pl.DataFrame([cells | {column: cell}]))[column].item() == expected


@pytest.mark.parametrize(("cell", "expected_bid"), [("0,75", 0.75), ("$2", 2.0), ("0.756", 0.76), ("", None)])
def test_edited_bid_is_uploaded(cell, expected_bid):
    upload = edit_row(build_row("add", "tea", bid=1.05, cost=10.5, clicks=3.0), bid=cell)
    assert upload.rows["bid"].to_list() == [expected_bid]


@pytest.mark.parametrize(
    ("action", "edits", "expected_text"),
    [
        ("add", {"bid": "cheap"}, "not a number"),
        ("add", {"bid": "01. Mai"}, "not a number"),
        ("add", {"bid": "75"}, "decimal mark"),
        ("add", {"bid": "-1"}, "minimum"),
        ("add", {"bid": "inf"}, "not a number"),
        ("add", {"keyword": "=1+1"}, "formula"),
        ("add", {"keyword": ""}, "no keyword"),
        ("add", {"match_type": "exatc"}, "match types"),
        ("add", {"ad_group": "Mugs"}, "ad_group_id"),
        ("add", {"action": "pause"}, "from add to pause"),
        ("pause", {"keyword": "mug"}, "existing target"),
        ("bid", {"match_type": "broad"}, "existing target"),
        ("bid", {"row_key": "key1.YmlK"}, "row_key is damaged"),
        ("bid", {"row_key": "key1" + "./w==" * 21 + ".end"}, "row_key is damaged"),
        ("bid", {"row_key": "", "keyword_id": "1.2E+15"}, "rounded its keyword_id"),
    ],
)
def test_invalid_edit_is_refused(action, edits, expected_text):
    (refusal,) = list_refusals(edit_row(build_row(action, "tea"), **edits))
    assert expected_text in refusal


def test_valid_edits_are_uploaded():
    uploads = [
        edit_row(build_row("pause", "tea"), action="bid", bid="0.6"),
        edit_row(build_row("pause", "tea", keyword_id=None), keyword_id="35"),
        edit_row(build_row("add", "tea"), "microsoft", ad_group="Mugs"),
    ]
    columns = ["action", "bid", "keyword_id", "ad_group", "ad_group_id"]
    assert [upload.rows.select(columns).row(0) for upload in uploads] == [
        ("bid", 0.6, "33", "Kettles", "22"),
        ("pause", None, "35", "Kettles", "22"),
        ("add", 0.5, None, "Mugs", None),
    ]


@hypothesis.settings(hypothesis_settings, max_examples=8)
@hypothesis.given(
    st.lists(st.text("a1=+-@'\",; \t\né＝", min_size=1).map(str.strip).filter(bool), min_size=1)
)
def test_review_table_round_trips(tmp_path_factory, texts):
    table = build_review("google", *(build_row("add", text, campaign=text) for text in texts))
    path = tmp_path_factory.mktemp("review") / "review.csv"
    path.write_bytes(write_bytes(lambda stream: write_review_rows(stream, table)))
    assert read_review(str(path)).select("keyword", "campaign").rows() == [(text, text) for text in texts]


@pytest.mark.parametrize(
    ("edits", "expected_message"),
    [
        ({"accept": ""}, "No row is accepted"),
        ({"accept": "maybe"}, "review.csv, line 2: accept is 'maybe'"),
        ({"action": "delete"}, "line 2: action is 'delete'"),
        ({"bid": "0.01"}, "Every accepted row is refused(.|\n)*minimum"),
        ({"Accept": "no"}, "two columns named 'accept'"),
    ],
)
def test_table_without_applicable_row_writes_no_upload(tmp_path, edits, expected_message):
    (cells,) = read_cells(build_review("amazon", build_row("add", "tea")))
    with pytest.raises(InputError, match=expected_message):
        apply_to_amazon(save_csv(tmp_path / "review.csv", [cells | edits]))
    assert not (tmp_path / "upload.xlsx").exists()


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("", "empty"),
        ("Search term,Clicks\ntea,3\n", "is not a review table"),
        ("ad_id,action,keyword\na,add,tea\n", "has no `accept` column"),
        ("accept,action,keyword\n", "No row is accepted"),
        ("accept,action,keyword\nyes,add,tea\nyes,add,a,b,c\n", "line 3"),
    ],
)
def test_other_file_is_an_error(tmp_path, content, expected_message):
    (tmp_path / "review.csv").write_text(content)
    with pytest.raises(InputError, match=expected_message):
        apply_to_amazon(tmp_path / "review.csv")


@pytest.mark.parametrize("name", ["upload.csv", "upload.refused.csv"])
def test_review_table_is_never_replaced(tmp_path, name):
    path = save_csv(tmp_path / name, read_cells(build_review("google", *ROWS)))
    with pytest.raises(InputError, match="would replace"):
        run_apply(path, tmp_path / "upload.csv", "google")
