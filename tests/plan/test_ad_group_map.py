"""`--ad_group_map`, as people save it."""

import pytest
import xlsxwriter

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.plan import ad_group_map
from hetmatch_tf.plan.addition_codes import WatchReason
from tests.plan.addition_support import (
    AUTOMATIC,
    build_batch,
    define_ad,
    get_watch_codes,
    list_changes,
    plan_additions,
)

HEADER = "source_campaign,source_ad_group,destination_campaign,destination_ad_group\n"
ADS = [
    define_ad("Auto > All", ["shelter", "B0RIVAL001"], **AUTOMATIC),
    define_ad("Auto > 2024", ["beach tent"], **AUTOMATIC),
    define_ad("Manual > Küche", keywords=["pan"], match_type="broad"),
    define_ad("Manual > All", keywords=["tent"]),
    define_ad("Old > Tents", status="paused"),
    define_ad("Other > Pans", advertiser_id="other"),
]


@pytest.fixture(scope="module")
def ads():
    return build_batch(*ADS).ads


def read_map(directory, ads, content):
    path = directory / "map.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    ad_group_map.validate_ad_group_map(str(path), ads)
    return ad_group_map.resolve_ad_group_map(str(path), ads)


@pytest.mark.parametrize(
    "content",
    [
        HEADER + "Auto,All,Manual,Küche\n,,,\n",
        (HEADER + "Auto,All,Manual,Küche").encode("utf-8-sig"),
        (HEADER + "Auto,All,Manual,Küche").replace(",", "\t").encode("utf-16"),
        "My map\r\n\r\nNote;To ad group;From Campaign;FROM AD GROUP\r\nx; küche ;AUTO;all\r\n".encode(
            "cp1252"
        ),
        'Source, Target\n"Auto > All", Manual > Küche\n',
    ],
)
def test_saved_forms_give_same_map(tmp_path, ads, content):
    assert read_map(tmp_path, ads, content) == {0: [2]}


def test_workbook_with_title_and_numeric_name(tmp_path, ads):
    with xlsxwriter.Workbook(tmp_path / "map.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        for row_index, row in enumerate(
            [["Map"], ["Source ad group", "Destination ad group"], [2024, "Küche"]]
        ):
            sheet.write_row(row_index, 1, row)
    assert ad_group_map.resolve_ad_group_map(str(tmp_path / "map.xlsx"), ads) == {1: [2]}


def test_row_for_ad_group_replaces_row_for_campaign(tmp_path, ads):
    assert read_map(tmp_path, ads, HEADER + "Auto,All,,Küche\nAuto,,Manual,\n") == {0: [2], 1: [2, 3]}


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("a,b\nAuto,Manual\n", "Name the columns source_campaign"),
        (HEADER + "Auto,All,Manual,Kuche\n", "row 2: the destination .* Did you mean 'Manual > Küche'"),
        (HEADER + "\n,All,Manual,Küche\n", "row 3: several ad groups .* source_campaign"),
        (HEADER + "Auto,All\n", "row 2: the destination is empty"),
        (HEADER + "Auto,All,Other,Pans\n", "different accounts"),
        pytest.param("x" * (8 * 2**20 + 1), "at most 8 MiB", id="too large"),
    ],
)
def test_error_names_cause(tmp_path, ads, content, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_map(tmp_path, ads, content)


def test_missing_file_is_input_error(tmp_path, ads):
    with pytest.raises(InputError, match="--ad_group_map must name a table"):
        ad_group_map.validate_ad_group_map(str(tmp_path / "absent.csv"), ads)


def test_map_overrides_evidence_but_not_platform_rules(tmp_path):
    path = tmp_path / "map.csv"
    path.write_text(HEADER + "Auto,All,Manual,Küche\nAuto,2024,Old,Tents\n", encoding="utf-8")
    additions = plan_additions(*ADS, ad_group_map=str(path))
    assert list_changes(additions) == {("add", 2, "shelter"), ("negative", 0, "shelter")}
    assert get_watch_codes(additions) == dict.fromkeys(
        ["beach tent", "B0RIVAL001"], WatchReason.NO_MAPPED_AD_GROUP
    )
