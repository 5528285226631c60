"""The ads that imported negative keywords apply to."""

from types import SimpleNamespace

import polars as pl

from hetmatch_tf.platforms.combination import combine_reports
from hetmatch_tf.platforms.negatives import assign_negatives
from hetmatch_tf.platforms.periods import UNKNOWN_PERIOD
from hetmatch_tf.platforms.result import WarningCode, WarningRecord
from hetmatch_tf.platforms.vocabulary import Role

NEGATIVES = "Negative keyword,Campaign,Ad group\n[cheap],Run,\n[used socks],Run,Socks\n"


def assign_row_negatives(*rows):
    """Assigns the negatives of one report, whose rows are given as dicts."""
    defaults = {"platform": "google", "start": UNKNOWN_PERIOD.first_day, "end": UNKNOWN_PERIOD.last_day}
    report = SimpleNamespace(rows=pl.DataFrame([defaults | row for row in rows]))
    return assign_negatives(combine_reports([report]))


def test_negatives_alone_are_kept_and_reported(run_import):
    imported = run_import(NEGATIVES)

    expected = [("google/Run", "cheap"), ("google/Run/Socks", "used socks")]
    assert imported.read_rows("negatives", "ad_id", "keyword") == expected
    assert imported.result.warnings == [
        WarningRecord(WarningCode.UNMATCHED_NEGATIVES, 2, ("google/Run", "google/Run/Socks")),
        WarningRecord(WarningCode.NO_CLICKS_OR_BIDS),
    ]
    assert "2 negatives cannot block anything" in imported.text


def test_negatives_apply_to_ad_of_report_without_campaigns(run_import):
    imported = run_import(NEGATIVES, "Search term,Clicks\nused socks,3\n")

    assert imported.read_rows("negatives", "ad_id", "keyword") == [
        ("google", "cheap"),
        ("google", "used socks"),
    ]
    assert [warning.code for warning in imported.result.warnings] == [WarningCode.WIDENED_NEGATIVES]


def test_negatives_do_not_reach_other_account(run_import):
    imported = run_import(
        "Negative keyword,Account,Campaign\ncheap,Acme,Run\n",
        "Search term,Account,Campaign,Ad group,Clicks\nsocks,Acme,Run,Socks,1\nhats,Bolt,Run,Hats,1\n",
    )

    assert imported.read_rows("negatives", "ad_id") == [("google/Acme/Run/Socks",)]


def test_list_members_reach_only_linking_campaigns():
    negatives = assign_row_negatives(
        {"role": Role.AD_GROUP, "campaign": "Run", "ad_group": "Socks"},
        {"role": Role.AD_GROUP, "campaign": "Run", "ad_group": "Hats"},
        {"role": Role.AD_GROUP, "campaign": "Ski", "ad_group": "Poles"},
        {"role": Role.LIST_LINK, "campaign": "Run", "shared_list": "Bargains"},
        {"role": Role.LIST_LINK, "campaign": "Ski", "shared_list": "Absent"},
        {"role": Role.NEGATIVE, "keyword": "cheap", "shared_list": "Bargains"},
        {"role": Role.NEGATIVE, "keyword": "jobs", "shared_list": "Unused"},
    )

    expected = [("google/Run/Hats", "cheap"), ("google/Run/Socks", "cheap")]
    assert sorted(negatives.rows.select("ad_id", "bid_keyword").rows()) == expected
    assert negatives.unlinked_entities.to_list() == [6]
    assert negatives.warnings == [
        WarningRecord(WarningCode.EMPTY_SHARED_LISTS, 1, ("Absent",)),
        WarningRecord(WarningCode.UNLINKED_SHARED_LISTS, 1, ("Unused",)),
    ]


def test_lists_of_one_name_stay_in_their_accounts():
    rows = []
    for account, keyword in (("Acme", "cheap"), ("Bolt", "jobs")):
        rows += [
            {"role": Role.AD_GROUP, "account": account, "campaign": "Run", "ad_group": "Socks"},
            {"role": Role.LIST_LINK, "account": account, "campaign": "Run", "shared_list": "Main"},
            {"role": Role.NEGATIVE, "account": account, "keyword": keyword, "shared_list": "Main"},
        ]

    negatives = assign_row_negatives(*rows)

    expected = [("google/Acme/Run/Socks", "cheap"), ("google/Bolt/Run/Socks", "jobs")]
    assert sorted(negatives.rows.select("ad_id", "bid_keyword").rows()) == expected
