"""Which rows go into an upload file, and why the others are refused."""

import polars as pl
import pytest

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.plan.review_edits import parse_review
from hetmatch_tf.plan.upload_validation import is_text_refused
from hetmatch_tf.plan.uploads import (
    prepare_unreviewed_upload,
    prepare_upload,
    select_upload_ads,
    validate_single_account,
)
from hetmatch_tf.platforms.upload_formats import UPLOAD_FORMATS
from tests.plan.reviews import SOURCE_FIELDS, build_review, build_row, build_upload, list_refusals

SOURCE_NEGATIVE = build_row("negative", "glass kettle", move_id="1", **SOURCE_FIELDS)


def select_single_account(platform, ads):
    selection = select_upload_ads(UPLOAD_FORMATS[platform], ads)
    validate_single_account(UPLOAD_FORMATS[platform], selection)
    return selection.ads


@pytest.mark.parametrize(
    ("platform", "accepted_keyword", "refused_keyword", "expected_text"),
    [
        ("google", "é" * 80, "é" * 81, "more than 80 characters"),
        ("microsoft", "é" * 100, "é" * 101, "more than 100 characters"),
        ("amazon", "a " * 9 + "a", "a " * 10 + "a", "more than 10 words"),
        ("google", "men's t-shirt 1.5", "[tent]", "the character '['"),
        ("microsoft", "c++", "-tent", "formula"),
        ("google", "a+b", "+oak +desk", "formula"),
        ("microsoft", "kettle;1+1", "kettle;=1+1", "formula"),
        ("google", "te\u200cnt", "te\x07nt", "control"),
        ("microsoft", "tent", "tent\ufffc", "control"),
        ("amazon", "salt & pepper [2] a\\b men's", "1/2 inch", "the character '/'"),
        ("amazon", "größe żółć ケトル 薬缶 केतली غلاية", "чайник", "the character 'ч'"),
        ("amazon", "1.5 l", "2 oz.", "period"),
        ("amazon", "t-shirt a+b", "tea - mug", "hyphen"),
        ("amazon", 'the "big" mug', '40" screen', "quotation mark"),
    ],
)
def test_text_over_platform_limit_is_refused(platform, accepted_keyword, refused_keyword, expected_text):
    keywords = [accepted_keyword, refused_keyword]
    rows = [build_row(action, keyword) for action in ("add", "negative") for keyword in keywords]
    refusals = build_review(platform, *rows)["refused"].to_list()
    assert refusals[::2] == [None, None]
    assert all(expected_text in refusal for refusal in refusals[1::2])
    is_refused = pl.select(is_text_refused(pl.lit(pl.Series(keywords)), pl.lit(platform))).to_series()
    assert is_refused.to_list() == [False, True]


@pytest.mark.parametrize(
    ("platform", "row", "expected_text"),
    [
        ("amazon", build_row("negative", "a b c d", match_type="phrase"), None),
        ("amazon", build_row("negative", "a b c d e", match_type="phrase"), "more than 4 words"),
        ("amazon", build_row("negative", "a b c d e"), None),
        ("google", build_row("negative", "a b c d e", match_type="phrase"), None),
        ("microsoft", build_row("negative", "free", match_type="broad"), "exact, phrase"),
        ("google", build_row("pause", "tent, green", keyword_id=None), None),
        ("google", build_row("pause", "tent", match_type=None), "keyword report"),
        ("amazon", build_row("pause", "tent", match_type=None), None),
        ("amazon", build_row("pause", "tent", keyword_id=None), "keyword_id"),
        ("microsoft", build_row("pause", "tent", keyword_id=None), "keyword_id"),
        ("microsoft", build_row("bid", "tent", keyword_id=None), "keyword_id"),
        ("microsoft", build_row("bid", "tent", ad_group_id=None), None),
        ("amazon", build_row("add", "tent", campaign_id="A0412345XYZ67ABCDEFGH"), "console"),
        ("amazon", build_row("bid", "tent", status=None), "status"),
        ("google", build_row("bid", "tent", bid=None), "no bid"),
        ("google", build_row("bid", "tent", bid_strategy="automated"), "automated"),
        ("microsoft", build_row("bid", "tent", bid=0.04), "minimum of 0.05"),
        ("amazon", build_row("add", "tent", bid=1000.01), "maximum of 1000"),
        ("amazon", build_row("add", "tent", is_automatic=True), "automatic campaign"),
        ("amazon", build_row("negative", "tent", is_automatic=True), None),
        ("google", build_row("add", "tent", campaign_type="shopping"), "takes no keywords"),
        ("google", build_row("negative", "tent", campaign_type="shopping"), None),
        ("google", build_row("negative", "B0ABCD1234", target_kind="product"), "product target"),
        ("amazon", build_row("add", "tent", target_kind="product"), "neither an ASIN"),
        ("microsoft", build_row("negative", "tent", existing_negative_count=20_000), "20,000 negatives"),
        (
            "google",
            build_row("add", "a", existing_keyword_count=19_990, existing_negative_count=10),
            "20,000",
        ),
    ],
)
def test_row_is_checked_against_rules_of_its_platform(platform, row, expected_text):
    refusal = build_review(platform, row)["refused"].item()
    assert refusal is None if expected_text is None else expected_text in refusal


def test_ad_group_size_counts_only_accepted_additions():
    rows = [build_row("add", keyword, existing_keyword_count=999) for keyword in ("-a", "b", "c", "d")]
    upload = build_upload("amazon", rows[0], rows[1] | {"accept": "no"}, *rows[2:])
    assert upload.rows["keyword"].to_list() == ["c"]
    assert "1,000" in list_refusals(upload)[1]


def test_refusals_default_to_platform_of_each_ad():
    rows = [build_row("add", "tent, green", platform=name) for name in ("Google", "microsoft", "other", None)]
    assert build_review(None, *rows)["refused"].to_list() == ["has the character ','", None, None, None]


def test_each_target_has_at_most_one_row():
    upload = build_upload(
        "amazon",
        build_row("bid", "tea"),
        build_row("pause", "tea"),
        build_row("pause", "tea"),
        build_row("bid", "mug", keyword_id="34", bid=0.8),
        build_row("bid", "mug", keyword_id="34", bid=0.9),
        build_row("add", "Cup"),
        build_row("add", "cup"),
        build_row("add", "cup", match_type="phrase"),
    )
    expected_rows = [("pause", "tea", "exact"), ("add", "Cup", "exact"), ("add", "cup", "phrase")]
    assert upload.rows.select("action", "keyword", "match_type").rows() == expected_rows


@pytest.mark.parametrize(
    ("fields", "expected_actions"),
    [({}, ["add", "negative"]), ({"accept": "no"}, []), ({"accept": None}, []), ({"bid": 0.01}, [])],
)
def test_source_negative_needs_its_addition(fields, expected_actions):
    upload = build_upload("amazon", build_row("add", "glass kettle", move_id="1", **fields), SOURCE_NEGATIVE)
    assert upload.rows["action"].to_list() == expected_actions


@pytest.mark.parametrize(
    ("edits", "expected_actions"),
    [
        ({"keyword": "steel kettle"}, ["add"]),
        ({"keyword": "kettle"}, ["add"]),
        ({"keyword": "kettle", "match_type": "phrase"}, ["add", "negative"]),
        ({"campaign": "Auto", "ad_group": "All"}, ["add"]),
    ],
)
def test_source_negative_needs_edited_addition_to_receive_its_query(edits, expected_actions):
    table = build_review("google", build_row("add", "glass kettle", move_id="1"), SOURCE_NEGATIVE)
    upload = prepare_upload(
        parse_review(pl.DataFrame([table.row(0, named=True) | edits, table.row(1, named=True)])), "google"
    )
    assert upload.rows["action"].to_list() == expected_actions


def test_negative_that_blocks_active_keyword_is_refused():
    upload = build_upload(
        "amazon",
        build_row("bid", "red mugs", accept=None),
        build_row("add", "glass kettle"),
        build_row("negative", "mug", match_type="phrase"),
        build_row("negative", "glass", match_type="phrase", ad_group=None, ad_group_id=None),
        build_row("negative", "mug", match_type="phrase", **SOURCE_FIELDS),
    )
    assert list_refusals(upload) == [
        "would block the keyword 'red mugs'",
        "would block the keyword 'glass kettle'",
    ]


def test_unreviewed_upload_has_only_pauses_and_paused_additions():
    rows = [build_row("add", "glass kettle", move_id="1"), SOURCE_NEGATIVE, build_row("negative", "free")]
    table = build_review("google", *rows, build_row("bid", "tea"), build_row("pause", "mug", keyword_id="34"))
    upload = prepare_unreviewed_upload(table, "google")
    assert upload.rows["action"].to_list() == ["add", "pause"]
    assert upload.rows["status"][0] == "paused"
    assert ["hetmatch apply" in refusal for refusal in list_refusals(upload)] == [True] * 3


def test_rows_of_other_platform_are_copied_only_as_paused_additions_without_ids():
    table = build_review(
        "google", build_row("add", "glass kettle", move_id="1"), SOURCE_NEGATIVE, build_row("pause", "mug")
    )
    upload = prepare_upload(parse_review(table), "microsoft")
    assert upload.rows.select("keyword", "status", "ad_group_id", "account_id").rows() == [
        ("glass kettle", "paused", None, None)
    ]
    assert list_refusals(upload) == ["is for google, not microsoft"] * 2
    assert list_refusals(prepare_upload(parse_review(table), "amazon")) == ["is for google, not amazon"] * 3


def test_accepted_rows_must_be_of_one_account():
    rows = [build_row("add", "tea"), build_row("add", "mug", advertiser_id="78")]
    rows.append(build_row("add", "cup", advertiser_id="79", platform="amazon"))
    with pytest.raises(InputError, match=r"--advertiser: '77', '78'\."):
        build_upload("google", *rows)
    assert build_upload("google", *rows, advertiser="78").rows["keyword"].to_list() == ["mug"]
    with pytest.raises(InputError, match="No row has the advertiser '7'"):
        build_upload("google", *rows, advertiser="7")


def test_upload_selects_one_account_on_one_platform():
    accounts = [("google", "x"), ("microsoft", "x"), ("microsoft", "y")]
    ads = pl.DataFrame([build_row("add", "a", platform=name, advertiser_id=key) for name, key in accounts])
    assert select_single_account("google", ads)["platform"].to_list() == ["google"]
    with pytest.raises(InputError, match="--advertiser: 'x', 'y'"):
        select_single_account("microsoft", ads)
    with pytest.raises(InputError, match="no ads on Amazon"):
        select_single_account("amazon", ads.head(2))
    other_ads = select_single_account("microsoft", ads.head(1))
    assert other_ads.select("ad_group", "ad_group_id", "campaign_id").rows() == [("Kettles", None, None)]
