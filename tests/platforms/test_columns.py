"""`import --columns`."""

from datetime import datetime

import pytest

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.read_options import ReadOptions
from hetmatch_tf.platforms.column_mapping import ColumnMapping
from hetmatch_tf.platforms.result import WarningCode, WarningRecord
from hetmatch_tf.platforms.vocabulary import ReportKind

SWEDISH_ROWS = [
    ["Rapport om söktermer"],
    ["Dygn", "Sökterm", "Sökord", "Kampanj", "Grupp", "Klick", "Utgifter (EUR)"],
    ["2026-05-02", "Wollen sokken", "[sokken]", "Winter", "Sokken", "3", "1.50"],
    ["2026-05-03", "laarzen", "schoenen", "Winter", "Laarzen", "5", "2.25"],
]
SWEDISH_CSV = "\n".join(",".join(row) for row in SWEDISH_ROWS)
SWEDISH_COLUMNS = (
    "Dygn=time,sökterm=keyword,bids.Sökord=keyword,Kampanj=campaign,Grupp=ad_group,Klick=count,Utgifter=cost"
)


@pytest.mark.parametrize("content", [SWEDISH_CSV, {"Blad1": SWEDISH_ROWS}], ids=["csv", "workbook"])
def test_columns_imports_search_terms_with_unknown_header(run_import, content):
    with pytest.raises(InputError, match=r"'Sökterm'.*--columns"):
        run_import(content)

    imported = run_import(content, columns=SWEDISH_COLUMNS)

    assert imported.read_rows("ad_clicks", "ad_id", "keyword", "time", "count", "cost") == [
        ("google/Winter/Laarzen", "laarzen", datetime(2026, 5, 3), 5, 2.25),
        ("google/Winter/Sokken", "wollen sokken", datetime(2026, 5, 2), 3, 1.5),
    ]
    assert imported.read_rows("bids", "keyword", "match_type") == [("schoenen", "broad"), ("sokken", "exact")]
    assert imported.result.warnings == []


@pytest.mark.parametrize(
    ("columns", "expected_kind"),
    [
        ("Woord=keyword,Aantal=count", ReportKind.SEARCH_TERMS),
        ("Woord=keyword,Aantal=clicks", ReportKind.SEARCH_TERMS),
        ("Woord=keyword,Aantal=count,Soort=match_type", ReportKind.SEARCH_TERMS),
        ("ad_clicks.Woord=keyword,Aantal=clicks,Soort=match_type", ReportKind.SEARCH_TERMS),
        ("Woord=keyword,Aantal=clicks,Soort=match_type", ReportKind.KEYWORDS),
        ("bids.Woord=keyword,Aantal=clicks", ReportKind.KEYWORD_METRICS),
        ("Woord=keyword_text,Aantal=clicks", ReportKind.KEYWORD_METRICS),
    ],
)
def test_columns_determine_report_kind(run_import, columns, expected_kind):
    assert run_import("Woord,Soort,Aantal\nsokken,Exact,4\n", columns=columns).report.kind == expected_kind


def test_columns_imports_keywords_and_negatives(run_import):
    keywords = "Sökord,Grupp,Soort,Bod\nsokken,Sokken,Phrase,0.40\n"
    negatives = "Undantag,Grupp\n[gratis],Sokken\n"
    columns = "Sökord=keyword,negatives.Undantag=keyword,Grupp=ad_group,Soort=match_type,Bod=bid"

    imported = run_import(keywords, negatives, columns=columns)

    assert imported.read_rows("bids", "keyword", "match_type", "bid") == [("sokken", "phrase", 0.4)]
    assert imported.read_rows("negatives", "ad_id", "keyword", "match_type") == [
        ("google/Sokken", "gratis", "exact")
    ]


def test_columns_imports_product_feed(run_import):
    imported = run_import("SKU,Naam,brand\n007,Sok,Acme\n", columns="SKU=item_id,Naam=title")

    assert imported.report.platform == "merchant"
    assert imported.read_rows("items", "item_id", "title", "brand") == [("007", "Sok", "Acme")]


def test_mapped_column_overrides_known_name(run_import):
    report = "Search term,Clicks,Valid clicks,Cost (USD),Cost (EUR)\nsocks,9,7,1.10,1.00\n"

    imported = run_import(report, columns="Valid clicks=count,Cost (EUR)=cost")

    assert imported.read_rows("ad_clicks", "count", "cost") == [(7, 1)]


def test_mapped_column_loses_its_default_meaning(run_import):
    imported = run_import("Keyword,Clicks\nsocks,7\n", columns="Keyword=keyword")

    assert imported.read_rows("ad_clicks", "keyword", "count") == [("socks", 7)]
    assert imported.read_rows("bids", "keyword") == []


def test_mapped_known_names_still_identify_platform(run_import):
    imported = run_import("Search query,Clicks\nsocks,7\n", columns="Search query=keyword")

    assert imported.report.platform == "microsoft"


def test_unmatched_column_gives_warning(run_import):
    imported = run_import("Search term,Clicks,Utgifter\nsocks,7,1\n", columns="Utgift=cost")

    assert imported.result.warnings == [WarningRecord(WarningCode.UNMATCHED_COLUMNS, values=("Utgift",))]
    assert "WARNING: --columns names 'Utgift', which no report has." in imported.text


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("Grupp=ad_id", "cannot map 'Grupp' to ad_id.*ad_group"),
        ("ads.Grupp=title", "cannot map 'Grupp' to title"),
        ("Sökterm=keyword,Sökord=keyword,Klick=count", "'Sökterm' and 'Sökord' the same meaning"),
        ("ads.Grupp=ad_group,items.Grupp=title", "maps 'Grupp' twice"),
    ],
)
def test_invalid_columns_raise(run_import, columns, message):
    with pytest.raises(InputError, match=message):
        run_import(SWEDISH_CSV, columns=columns)


@pytest.mark.parametrize("target", ["ignore", "clicked"])
def test_columns_rejects_target_that_only_logs_have(target):
    with pytest.raises(InputError, match=f"import cannot map 'Klick' to {target}"):
        ColumnMapping.from_options(ReadOptions(columns=f"Klick={target}"))
