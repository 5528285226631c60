"""Imports of reports from several accounts, currencies and marketplaces."""

import pytest

from hetmatch_tf.platforms.result import RowTotals, WarningCode

HEADER = "Search term,Campaign,Ad group,Clicks\n"
AMAZON_HEADER = "Date,Currency,Country,Campaign Name,Ad Group Name,Customer Search Term,Clicks,Spend\n"


def build_report(*paths, account=None):
    """Returns a report for 1 May with one click for each "campaign,ad group" in `paths`."""
    column, value = (",Account", f",{account}") if account else ("", "")
    rows = "".join(f"2026-05-01,socks,{path},1{value}\n" for path in paths)
    return f"Day,{HEADER.strip()}{column}\n{rows}"


def get_warning_codes(imported):
    return [warning.code for warning in imported.result.warnings]


@pytest.mark.parametrize(
    ("named_paths", "unnamed_paths"),
    [
        pytest.param(["Run,Socks"], ["Ski,Hats"], id="other_campaign"),
        pytest.param(["Run,Socks"], ["Run,Hats"], id="other_ad_group"),
        pytest.param(["Brand,Ad group 1"], ["Brand,Ad group 1"], id="common_names"),
        pytest.param(["Run,Socks", "Hike,Boots"], ["Run,Socks", "Ski,Hats"], id="half_of_campaigns"),
    ],
)
def test_report_without_account_stays_apart_without_evidence(run_import, named_paths, unnamed_paths):
    imported = run_import(build_report(*named_paths, account="Acme"), build_report(*unnamed_paths))

    expected = [("Acme",)] * len(named_paths) + [("account",)] * len(unnamed_paths)
    assert imported.read_rows("ads", "advertiser_id") == expected
    assert imported.count_clicks() == len(expected)
    assert get_warning_codes(imported) == [WarningCode.UNKNOWN_ACCOUNT]


def test_report_without_account_joins_account_with_its_campaigns(run_import):
    named = build_report("Run,Socks", "Hike,Boots", account="Acme")

    imported = run_import(named, build_report("Run,Socks", "Hike,Boots", "Ski,Hats"))

    assert imported.read_rows("ads", "advertiser_id") == [("Acme",)] * 3
    assert imported.count_clicks() == 3
    assert get_warning_codes(imported) == [WarningCode.INFERRED_ACCOUNT]


def test_campaign_id_decides_account(run_import):
    header = "Search term,Campaign,Campaign ID,Clicks"

    imported = run_import(
        f"{header},Account\nsocks,Run,1,1,Acme\n",
        f"{header}\nhats,Renamed,1,1\n",
        f"{header}\ncaps,Run,2,1\n",
    )

    assert imported.read_rows("ads", "campaign_id", "advertiser_id") == [("1", "Acme"), ("2", "account")]


@pytest.mark.parametrize(
    ("markets", "expected_advertiser_ids"),
    [
        (["GBP,United Kingdom", "SEK,Sweden"], ["account/GBP", "account/SEK"]),
        (["EUR,France", "EUR,Italy"], ["account/France", "account/Italy"]),
    ],
)
def test_marketplaces_are_separate_accounts(run_import, markets, expected_advertiser_ids):
    imported = run_import(
        *(f"{AMAZON_HEADER}2026-05-01,{market},Run,Socks,socks,2,3\n" for market in markets)
    )

    assert imported.read_rows("ad_clicks", "count", "cost") == [(2, 3), (2, 3)]
    assert imported.read_rows("ads", "advertiser_id", "currency", "country") == [
        (advertiser_id, *market.split(","))
        for advertiser_id, market in zip(expected_advertiser_ids, markets, strict=True)
    ]


def test_costs_of_one_report_are_summed_by_currency(run_import):
    imported = run_import(
        "Search term,Currency code,Clicks,Cost\nsocks,USD,1,2.00\nsocks,JPY,2,300.00\nTotal,,3,4.10\n"
    )

    assert imported.read_rows("ad_clicks", "ad_id", "cost") == [("google/JPY", 300), ("google/USD", 2)]
    expected = RowTotals(2, clicks=3, cost=None, costs_by_currency={"JPY": 300, "USD": 2})
    assert imported.report.totals == imported.report.written["ad_clicks"] == expected
    assert "3 clicks, cost 300.00 JPY and 2.00 USD\n  agrees with" in imported.text


@pytest.mark.parametrize(("code", "expected"), [("CAD", ["CAD", "CAD"]), ("EUR", ["$", "EUR"])])
def test_dollar_sign_joins_only_dollar_currency(run_import, code, expected):
    imported = run_import(
        f"Search term,Campaign,Currency code,Clicks,Cost\nsocks,Run,{code},1,2.00\n",
        "Search term,Campaign,Clicks,Cost\nhats,Ski,1,$3.00\n",
    )

    assert [currency for (currency,) in imported.read_rows("ads", "currency")] == expected


def test_report_without_currency_joins_market_with_its_campaigns(run_import):
    header = "Search term,Campaign,Currency code,Clicks\n"

    imported = run_import(
        f"{header}socks,Run,USD,1\nhats,Ski,CHF,1\n", "Keyword,Match type,Campaign\ncaps,Exact,Ski\n"
    )

    assert imported.read_rows("bids", "ad_id") == [("google/CHF/Ski",)]


@pytest.mark.parametrize(
    ("column", "values", "expected_ad_ids", "expected_codes"),
    [
        ("Account", ["Acme"], ["google/Acme/Brand"], []),
        ("Account", ["Acme", "Bolt"], ["google/Brand"], [WarningCode.UNMATCHED_NEGATIVES]),
        (
            "Currency code",
            ["CHF", "USD"],
            ["google/CHF/Brand", "google/USD/Brand"],
            [WarningCode.MIXED_CURRENCIES],
        ),
    ],
)
def test_negatives_without_account_apply_to_only_account(
    run_import, column, values, expected_ad_ids, expected_codes
):
    reports = [f"Search term,Campaign,Clicks,{column}\nsocks,Brand,1,{value}\n" for value in values]

    imported = run_import(*reports, "Negative keyword,Campaign,Match type\nfree,Brand,Broad match\n")

    assert [ad_id for (ad_id,) in imported.read_rows("negatives", "ad_id")] == expected_ad_ids
    assert get_warning_codes(imported) == expected_codes
