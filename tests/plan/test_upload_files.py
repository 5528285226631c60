"""The records of each platform's upload file and undo file."""

import fastexcel
import hypothesis
import polars as pl
import pytest
from hypothesis import strategies as st

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.spreadsheet import unescape_formulas
from hetmatch_tf.plan import output
from hetmatch_tf.plan.codes import Action
from hetmatch_tf.platforms import upload_files
from tests.plan.reviews import build_review, build_row, build_upload, read_records, write_bytes
from tests.support import hypothesis_settings

ROWS = [
    build_row("add", "Weißer kettle"),
    build_row("negative", "free", match_type="phrase"),
    build_row("negative", "jobs", ad_group=None, ad_group_id=None),
    build_row("bid", "tea", match_type="broad"),
    build_row("pause", "mug", keyword_id="34"),
]


def write_records(upload):
    return read_records(write_bytes(upload.write_file)), read_records(write_bytes(upload.write_undo_file))


def test_google_file_and_undo_file():
    upload = build_upload("google", *ROWS)
    assert write_bytes(upload.write_file).decode().split("\r\n") == [
        "Campaign,Ad Group,Keyword,Criterion Type,Max CPC,Status",
        "Kitchen,Kettles,Weißer kettle,Exact,0.50,Enabled",
        "Kitchen,Kettles,free,Negative Phrase,,",
        "Kitchen,,jobs,Campaign Negative Exact,,",
        "Kitchen,Kettles,tea,Broad,0.80,",
        "Kitchen,Kettles,mug,Exact,,Paused",
        "",
    ]
    assert write_bytes(upload.write_undo_file).decode().splitlines()[1:] == [
        "Kitchen,Kettles,Weißer kettle,Exact,,Paused",
        "Kitchen,Kettles,free,Negative Phrase,,Removed",
        "Kitchen,,jobs,Campaign Negative Exact,,Removed",
        "Kitchen,Kettles,tea,Broad,1.00,",
        "Kitchen,Kettles,mug,Exact,,Enabled",
    ]
    assert upload.notices == []


def test_microsoft_file_and_undo_file_that_never_deletes_negatives():
    upload = build_upload("microsoft", *ROWS)
    assert write_bytes(upload.write_file).decode().splitlines() == [
        "\ufeffType,Status,Id,Parent Id,Campaign,Ad Group,Keyword,Match Type,Bid,Name,Account ID",
        "Format Version,,,,,,,,,6.0,",
        "Keyword,Active,,22,Kitchen,Kettles,Weißer kettle,Exact,0.50,,77",
        "Ad Group Negative Keyword,Active,,22,Kitchen,Kettles,free,Phrase,,,77",
        "Campaign Negative Keyword,Active,,11,Kitchen,,jobs,Exact,,,77",
        "Keyword,,33,22,Kitchen,Kettles,tea,Broad,0.80,,77",
        "Keyword,Paused,34,22,Kitchen,Kettles,mug,Exact,,,77",
    ]
    assert write_bytes(upload.write_undo_file).decode().splitlines()[2:] == [
        "Keyword,,33,22,Kitchen,Kettles,tea,Broad,1.00,,77",
        "Keyword,Active,34,22,Kitchen,Kettles,mug,Exact,,,77",
    ]
    assert "No file can undo 1 addition and 2 negatives" in upload.notices[0]


def test_microsoft_account_id_is_never_a_name_or_account_number():
    row = build_row("add", "kettle", advertiser_id="F1190XYZ")
    upload = build_upload("microsoft", row)
    assert "Account ID" not in write_records(upload)[0][0]
    assert "--account_id" in upload.notices[0]
    assert write_records(build_upload("microsoft", row, account_id="123"))[0][0]["Account ID"] == "123"
    with pytest.raises(InputError, match="--account_id must be a number"):
        build_upload("microsoft", row, account_id="F1190XYZ")


def test_amazon_keyword_records():
    upload = build_upload("amazon", *ROWS)
    records, undo_records = write_records(upload)
    columns = [
        "Entity",
        "Operation",
        "Ad Group ID",
        "Keyword ID",
        "State",
        "Bid",
        "Keyword Text",
        "Match Type",
    ]
    assert [[record.get(column) for column in columns] for record in records + undo_records] == [
        ["Keyword", "Create", "22", None, "enabled", 0.5, "Weißer kettle", "exact"],
        ["Negative keyword", "Create", "22", None, "enabled", None, "free", "negativePhrase"],
        ["Campaign negative keyword", "Create", None, None, "enabled", None, "jobs", "negativeExact"],
        ["Keyword", "Update", "22", "33", "enabled", 0.8, "tea", "broad"],
        ["Keyword", "Update", "22", "34", "paused", None, "mug", "exact"],
        ["Keyword", "Update", "22", "33", "enabled", 1.0, "tea", "broad"],
        ["Keyword", "Update", "22", "34", "enabled", None, "mug", "exact"],
    ]
    assert {(record["Product"], record["Campaign ID"]) for record in records} == {
        ("Sponsored Products", "11")
    }
    header = fastexcel.read_excel(write_bytes(upload.write_file)).load_sheet(0).to_polars().columns
    assert len(header) == 26
    assert {"Portfolio ID", "Ad ID", "Daily Budget", "Bidding Strategy", "Percentage"} < set(header)


def test_amazon_product_and_automatic_targets():
    product = {"target_kind": "product", "match_type": None}
    upload = build_upload(
        "amazon",
        build_row("add", "b0abcd1234", **product),
        build_row("negative", "B0WXYZ9876", **product),
        build_row("pause", 'category="123"', **product),
        build_row("bid", "loose-match", target_kind="automatic", match_type=None, keyword_id="35"),
    )
    records, _ = write_records(upload)
    columns = ["Entity", "Operation", "Product Targeting ID", "State", "Bid", "Product Targeting Expression"]
    assert [[record.get(column) for column in columns] for record in records] == [
        ["Product targeting", "Create", None, "enabled", 0.5, 'asin="B0ABCD1234"'],
        ["Negative product targeting", "Create", None, "enabled", None, 'asin="B0WXYZ9876"'],
        ["Product targeting", "Update", "33", "paused", None, 'category="123"'],
        ["Product targeting", "Update", "35", "enabled", 0.8, "loose-match"],
    ]
    assert not any({"Keyword ID", "Keyword Text", "Match Type"} & set(record) for record in records)


def test_amazon_bid_repeats_paused_state():
    records, undo_records = write_records(build_upload("amazon", build_row("bid", "tea", status="paused")))
    assert [record["State"] for record in records + undo_records] == ["paused", "paused"]


def test_yen_bids_have_no_decimals():
    records, _ = write_records(build_upload("google", build_row("add", "tea", currency="JPY", bid=34.44)))
    assert records[0]["Max CPC"] == "34"


def test_addition_under_automated_bidding_has_no_bid():
    records, _ = write_records(build_upload("google", build_row("add", "tea", bid_strategy="automated")))
    assert "Max CPC" not in records[0]


def test_modified_broad_keyword_is_paused_without_formula():
    row = build_row("pause", "+oak +desk", match_type="broad", ad_group="+oak")
    (google_record,), _ = write_records(build_upload("google", row))
    assert (google_record["Keyword"], google_record["Ad Group"]) == (" +oak +desk", " +oak")
    (microsoft_record,), _ = write_records(build_upload("microsoft", row))
    assert (microsoft_record["Id"], microsoft_record.get("Keyword")) == ("33", None)
    assert build_upload("google", build_row("pause", "+sum(1)", match_type="broad")).rows.is_empty()


@hypothesis.settings(hypothesis_settings, max_examples=8)
@hypothesis.given(
    st.lists(st.text('ab=+-@",; \t\né＝', min_size=1).map(str.strip).filter(bool), min_size=1),
    st.sampled_from(["C", "=C", 'a,"b"']),
)
def test_upload_preserves_text_and_never_writes_formula(keywords, campaign):
    upload = build_upload(
        "microsoft", *(build_row("add", keyword, campaign=campaign) for keyword in keywords)
    )
    records = read_records(write_bytes(upload.write_file))
    refused_records = read_records(write_bytes(upload.write_refusals))

    assert all(record["Campaign"] == campaign for record in records)
    refused_keywords = unescape_formulas(pl.DataFrame(refused_records, {"keyword": pl.String}))["keyword"]
    assert sorted([record["Keyword"] for record in records] + refused_keywords.to_list()) == sorted(keywords)
    cells = [cell for record in records + refused_records for cell in record.values()]
    assert not any(cell.lstrip().startswith(tuple("=+-@＝")) for cell in cells)


@pytest.mark.parametrize(("field", "delimiter"), [("keyword", ";"), ("campaign", "\t"), ("ad_group", "\n")])
def test_formula_after_delimiter_is_refused_and_escaped(tmp_path, field, delimiter):
    row = build_row("pause", "tent") | {field: f"a{delimiter}=1+1"}

    output.write_upload(f"{tmp_path}/upload.csv", build_upload("google", row))
    output.write_review(f"{tmp_path}/review.csv", [build_review("google", row)])

    assert read_records((tmp_path / "upload.csv").read_bytes()) == []
    for name in ("upload.refused.csv", "review.csv"):
        records = read_records((tmp_path / name).read_bytes())
        assert [record[field] for record in records] == [f"a{delimiter}'=1+1"]


def test_review_appends_batches_under_one_header(tmp_path):
    tables = [
        build_review("google", *(build_row("add", word) for word in words))
        for words in ("abcdefg", "hijklmn")
    ]
    summary = output.write_review(f"{tmp_path}/review.csv", tables)
    records = read_records((tmp_path / "review.csv").read_bytes())
    assert [record["keyword"] for record in records] == list("abcdefghijklmn")
    assert [summary.actions[action].row_count for action in Action] == [14, 0, 0, 0]
    assert [row["keyword"] for row in summary.actions[Action.ADD].examples] == list("abcdefghij")


def test_failed_upload_keeps_existing_file(tmp_path, monkeypatch):
    monkeypatch.setattr(upload_files, "MAX_SHEET_ROWS", 4)
    (tmp_path / "upload.xlsx").write_text("existing")
    with pytest.raises(InputError, match="a sheet holds 4"):
        output.write_upload(f"{tmp_path}/upload.xlsx", build_upload("amazon", *ROWS))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["existing"]


def test_upload_without_reversible_rows_removes_earlier_undo_file(tmp_path):
    output.write_upload(f"{tmp_path}/upload.xlsx", build_upload("amazon", *ROWS))
    assert (tmp_path / "upload.undo.xlsx").exists()
    output.write_upload(f"{tmp_path}/upload.xlsx", build_upload("amazon", ROWS[0]))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["upload.refused.csv", "upload.xlsx"]
