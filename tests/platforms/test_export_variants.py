"""AdWords API reports, history tables, shared list downloads, search volume ranges and serving statuses."""

import pytest

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.platforms.vocabulary import translate_value

SEARCH_TERMS = "Search term,Campaign,Ad group,Clicks\nwool socks,Run,Socks,2\nsun hat,Hike,Hats,1\n"
LINK_HEADER = "Negative keyword,Keyword or list,Campaign,Ad group,Match type\n"
BARGAINS_LINK = "Bargains,List,Run, --, --\n"
CAREERS_LINK = "Careers,List,Hike, --, --\n"


def build_list_download(keyword):
    return f"Negative keyword details report\nAll time\nkeyword_text,match_type\n{keyword},Broad match\n"


@pytest.mark.parametrize(
    ("costs", "columns", "expected_costs"),
    [
        (("1500000", "20000"), "", [1.5, 0.02]),
        (("1.50", "20000"), "", [1.5, 20000]),
        (("150", "20"), "", [150, 20]),
        (("1500000", "20000"), "Cost=cost", [1500000, 20000]),
        (("1512345", "20000"), "report.Cost=cost_micros", [1.512345, 0.02]),
    ],
)
def test_values_determine_unit_of_adwords_cost(run_import, costs, columns, expected_costs):
    imported = run_import(f"Query,Clicks,Cost\nboots,2,{costs[0]}\nsocks,1,{costs[1]}\n", columns=columns)

    assert [cost for _, cost in imported.read_rows("ad_clicks", "keyword", "cost")] == expected_costs


def test_ambiguous_unit_of_adwords_cost_is_rejected(run_import):
    with pytest.raises(InputError, match=r"report\.Cost=cost_micros"):
        run_import("Query,Clicks,Cost\nboots,2,151234\n")


@pytest.mark.parametrize(
    ("title", "expected_cost"), [("Search terms report", 150000), ("SEARCH_QUERY_PERFORMANCE_REPORT", 0.15)]
)
def test_only_api_report_has_implicit_micros(run_import, title, expected_cost):
    imported = run_import(f"{title}\nSearch term,Clicks,Cost\nboots,2,150000\n")

    assert imported.read_rows("ad_clicks", "cost") == [(expected_cost,)]


def test_adwords_query_report_gives_bids_and_negatives(run_import):
    imported = run_import(
        "Query,KeywordTextMatchingQuery,QueryTargetingStatus,CampaignName,AdGroupName,Clicks\n"
        "free socks,+socks,EXCLUDED,Run,Socks,1\n"
    )

    assert imported.read_rows("bids", "ad_id", "keyword") == [("google/Run/Socks", "socks")]
    assert imported.read_rows("negatives", "keyword") == [("free socks",)]


def test_adwords_keyword_table_gives_bids_and_negatives(run_import):
    imported = run_import(
        "AdGroupId,Criteria,KeywordMatchType,IsNegative,CpcBid\n3,socks,EXACT,false,900000\n3,free,BROAD,true,\n"
    )

    assert imported.read_rows("bids", "keyword", "match_type", "bid") == [("socks", "exact", 0.9)]
    assert imported.read_rows("negatives", "keyword") == [("free",)]


@pytest.mark.parametrize(
    "content", ["AdGroupId,Criteria,Clicks\n3,18-24,1\n", "adGroupId,text,matchType\n3,free,EXACT\n"]
)
def test_criterion_without_evidence_of_bid_is_rejected(run_import, content):
    with pytest.raises(InputError):
        run_import(content)


def test_history_table_gives_latest_version(run_import):
    imported = run_import(
        "modification_time,ad_group_id,bid_amount,match_type,status,text\n"
        "2026-05-02T18:00:00Z,3,0.6,EXACT,PAUSED,socks\n"
        "2026-05-02T09:00:00Z,3,0.8,EXACT,ACTIVE,socks\n"
        "2026-05-01T09:00:00Z,3,0.4,EXACT,ACTIVE,boots\n"
        "2026-05-03T09:00:00Z,3,0.2,EXACT,DELETED,hats\n"
        "2026-05-01T09:00:00Z,3,0.2,EXACT,ACTIVE,hats\n"
    )

    assert imported.read_rows("bids", "ad_id", "keyword", "bid", "status") == [
        ("apple/3", "boots", 0.4, "enabled"),
        ("apple/3", "socks", 0.6, "paused"),
    ]


def test_row_of_hidden_search_terms_is_not_a_term(run_import):
    imported = run_import("Match type,Search term,Clicks\nexact,socks,2\n --,Other search terms,5\n")

    assert imported.read_rows("ad_clicks", "keyword", "count") == [("socks", 2)]


@pytest.mark.parametrize(
    "header",
    [
        "Search Query,Search Query Volume,Clicks",
        "searchQueryData.searchQuery,searchQueryData.searchQueryVolume,clickData.asinClickCount",
    ],
)
def test_search_query_performance_has_no_paid_clicks(run_import, header):
    imported = run_import(f"{header}\nsocks,600,90\n")

    assert imported.read_rows("keywords", "keyword", "searches") == [("socks", 600)]
    assert imported.count_clicks() == 0


def test_search_volume_range_is_half_its_upper_bound(run_import):
    volumes = ["1K – 10K", "10 - 100", "100K – 1M", "1.000 – 10.000", "1 mil – 10 mil", "1000～1万", "720"]
    lines = [f"socks {index},{volume}\n" for index, volume in enumerate(volumes)]
    imported = run_import("".join(["Keyword,Avg. monthly searches\n", *lines]))

    searches = [count for _, count in imported.read_rows("keywords", "keyword", "searches")]
    assert searches == [5000, 50, 500_000, 5000, 5000, 5000, 720]


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        *(
            (status, "unstated")
            for status in (
                *("Not eligible", "Low search volume", "Under review", "Keyword disapproved", "Low bid"),
                *("Not delivering", "PORTFOLIO_OUT_OF_BUDGET", "UNKNOWN", "Abgelehnt", "En revisión"),
                "審査中",
            )
        ),
        ("Limited", "enabled"),
        ("TARGETING_CLAUSE_STATUS_LIVE", "enabled"),
        ("TARGETING_CLAUSE_PAUSED", "paused"),
        ("Keyword removed", "removed"),
    ],
)
def test_serving_status_is_known(status, expected):
    assert translate_value("status", status) == expected


@pytest.mark.parametrize(
    ("link_reports", "expected_ad_ids"),
    [([LINK_HEADER + BARGAINS_LINK], ["google/Run/Socks"]), ([], ["google/Hike/Hats", "google/Run/Socks"])],
)
def test_list_download_applies_to_linked_campaigns_or_account(run_import, link_reports, expected_ad_ids):
    imported = run_import(SEARCH_TERMS, build_list_download("free"), *link_reports)

    assert imported.read_rows("negatives", "ad_id", "keyword") == [
        (ad_id, "free") for ad_id in expected_ad_ids
    ]


def test_file_name_identifies_shared_list(run_import):
    # `run_import` names the first file report0.csv.
    links = LINK_HEADER + BARGAINS_LINK + "Report 0,List,Hike, --, --\n"
    imported = run_import(build_list_download("jobs"), build_list_download("free"), links, SEARCH_TERMS)

    assert imported.read_rows("negatives", "ad_id", "keyword") == [
        ("google/Hike/Hats", "jobs"),
        ("google/Run/Socks", "free"),
    ]


def test_download_that_fits_several_lists_is_rejected(run_import):
    with pytest.raises(InputError, match=r"report1\.csv: is ambiguous.*'Bargains', 'Careers'"):
        run_import(SEARCH_TERMS, build_list_download("free"), LINK_HEADER + BARGAINS_LINK + CAREERS_LINK)
