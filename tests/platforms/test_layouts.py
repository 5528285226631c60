"""The layouts that `import` recognizes, and the meaning that it gives to each row."""

import random
import re
from datetime import datetime

import polars as pl
import pytest

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.logs import ReadOptions
from hetmatch_tf.platforms import vocabulary
from hetmatch_tf.platforms.column_mapping import ColumnMapping
from hetmatch_tf.platforms.layout import detect_layout
from hetmatch_tf.platforms.periods import Period, find_stated_dates, parse_period
from hetmatch_tf.platforms.report import read_report
from hetmatch_tf.platforms.report_files import read_report_file
from hetmatch_tf.platforms.result import SkipReason, WarningCode, WarningRecord
from hetmatch_tf.platforms.vocabulary import Role

EDITOR_EXPORT = """\
Campaign,Campaign Type,Bid Strategy Type,Ad Group,Max CPC,Keyword,Criterion Type,Shared set name,Headline 1,\
Campaign Status,Ad Group Status,Status
Run,Search,Target CPA,,,,,,,Paused,,
Run,,,Socks,0.40,,,,,Paused,Enabled,
Run,,,Socks,0.90,wool socks,Exact,,,Paused,Enabled,Enabled
Run,,,Socks,,darn,Negative,,,Paused,Enabled,Enabled
Run,,,Socks,,puppet,Exact Negative,,,Paused,Enabled,Enabled
Run,,,,,[free socks],Campaign negative,,,Paused,,Enabled
Run,,,Socks,,jobs,Campaign Negative Phrase,,,Paused,,Enabled
Run,,,Socks,,-knit,,,,Paused,Enabled,Enabled
,,,,,cheap,Phrase,Bargains,,,,
Run,,,,,,,Bargains,,Paused,,Enabled
Run,,,Socks,,,,,Warm feet,Paused,Enabled,Enabled
"""
MICROSOFT_BULK = """\
Type,Status,Id,Parent Id,Campaign,Ad Group,Keyword,Match Type,Bid,Cpc Bid,Bid Strategy Type,Name
Format Version,,,,,,,,,,,6.0
Account,,1,9,,,,,,,,
Campaign,Active,10,1,Run,,,,,,MaxClicks,
Ad Group,Paused,20,10,,Socks,,,,0.30,InheritFromParent,
Keyword,Active,31,20,,,wool socks,Exact,0.90,,,
Keyword Best Position Bid,,31,20,,,wool socks,,7.00,,,
Ad Group Negative Keyword,Active,32,20,,,darn,Phrase,,,,
Campaign Negative Keyword,Active,33,10,,,free,Exact,,,,
Negative Keyword List,Active,40,,,,,,,,,Bargains
Shared Negative Keyword,Active,41,40,,,cheap,Phrase,,,,
Campaign Negative Keyword List Association,Active,40,10,,,,,,,,
Responsive Search Ad,Active,50,20,,,,,,,,
"""
AMAZON_BULK = """\
Product,Entity,Campaign ID,Ad Group ID,Keyword ID,Product Targeting ID,State,SKU,ASIN (Informational only),\
Keyword Text,Match Type,Bidding Strategy,Product Targeting Expression
Sponsored Products,Campaign,1,,,,paused,,,,,Dynamic bids - down only,
Sponsored Products,Bidding Adjustment,1,,,,,,,,,Fixed bid,
Sponsored Products,Product Ad,1,2,,,enabled,SOCK-1,B0SOCK0001,,,,
Sponsored Products,Product Ad,1,2,,,enabled,SOCK-2, --,,,,
Sponsored Products,Keyword,1,2,3,,enabled,,,substitutes,Exact,,
Sponsored Products,Product Targeting,1,2,,4,enabled,,,,,,loose-match
Sponsored Products,Product Targeting,1,2,,5,enabled,,,,,,"asin=""B0RIVAL001\"""
Sponsored Products,Negative Product Targeting,1,2,,6,enabled,,,,,,"asin=""B0RIVAL002\"""
Sponsored Products,Negative Keyword,1,2,7,,enabled,,,darn,negativePhrase,,
Sponsored Display,Contextual Targeting,8,9,,,enabled,,,,,,
"""


@pytest.fixture
def read_text(tmp_path):
    """A function that reads CSV text as a `Report`, and checks that each row is accounted for."""

    def write_and_read(text, file_name="report.csv", **options):
        path = tmp_path / file_name
        path.write_text(text, encoding="utf-8")
        read_options = ReadOptions(**options)
        (sheet,) = read_report_file(str(path), "", ColumnMapping.from_options(read_options)).sheets
        report = read_report(sheet, read_options)
        row_count = report.rows.height + report.damaged.height + sum(count_skipped_rows(report).values())
        assert row_count == report.input_row_count
        return report

    return write_and_read


def count_skipped_rows(report):
    return {reason: rows.height for reason, rows in report.skipped.items()}


def select_rows(report, *columns):
    return report.rows.select(columns).rows()


def detect_header(header):
    return detect_layout(header.split(","), ColumnMapping({}))


@pytest.mark.parametrize(
    ("header", "platform", "kind"),
    [
        ("segments.date,search_term_view.search_term,metrics.clicks", "google", "search terms"),
        ("campaign_name,ad_group_name,search_term,clicks,cost_micros", "google", "search terms"),
        ("Search term,Campaign,Ad group,Clicks,Cost,Orders", "google", "search terms"),
        ("adGroupCriterion.keyword.text,adGroupCriterion.keyword.matchType", "google", "keywords"),
        ("campaign.name,campaign_criterion.keyword.text", "google", "negative keywords"),
        ("campaign.id,shared_set.name", "google", "shared lists"),
        ("Keyword,Currency,Avg. monthly searches,Competition", "google", "keyword ideas"),
        ("Top queries,Clicks,Impressions", "search_console", "organic queries"),
        ("date,query,country,clicks,impressions,ctr,position", "search_console", "organic queries"),
        ("query,campaignName,clicks,cost,position", "amazon", "search terms"),
        ("searchTerm,keyword,matchType,clicks,cost,purchases7d", "amazon", "search terms"),
        ("advertiserAccount.id,searchTerm.value,metric.clicks", "amazon", "search terms"),
        ("Campaign Name,Advertised SKU,Advertised ASIN,Clicks", "amazon", "advertised products"),
        ("Product,Entity,Portfolio ID,Portfolio Name", "amazon", "portfolios"),
        ("Search Query,Search Query Volume,Clicks: Total Count", "amazon", "keyword ideas"),
        ("Record Type,Campaign ID,Campaign,Keyword or Product Targeting", "amazon", "bulk download"),
        ("ad_group_name,keyword,match_type,search_term_text,taps", "apple", "search terms"),
        ("Keyword,Match Type,Ad Group Name,Spend,Impressions,Taps", "apple", "keywords"),
        ("Type,Id,Parent Id,Keyword,Match Type", "microsoft", "bulk download"),
        ("URL handle,Title,Description,Vendor", "shopify", "product feed"),
        ("id,name,vendor", "merchant", "product feed"),
    ],
)
def test_header_identifies_platform_and_kind(header, platform, kind):
    layout = detect_header(header)

    assert (layout.platform, layout.kind, layout.is_platform_assumed) == (platform, kind, False)


@pytest.mark.parametrize(
    "header", ["id,name,clicks", "Campaign,Clicks", "search_term_text,keyword,match_type"]
)
def test_other_tables_are_not_recognized(header):
    assert detect_header(header) is None


def test_platform_is_assumed_without_distinguishing_column(run_import):
    imported = run_import("Fras,Antal\nsockor,2\n", columns="Fras=keyword,Antal=count")

    assert imported.report.is_platform_assumed
    assert imported.read_rows("ad_clicks", "ad_id") == [("google",)]


@pytest.mark.parametrize(
    ("text", "file_name", "message", "columns", "role"),
    [
        ("Query,Clicks\nsocks,1\n", "a.csv", "fit both", "Query=keyword", Role.SEARCH_TERM),
        ("Query,Clicks\nsocks,1\n", "a.csv", "fit both", "report.Query=organic_query", Role.ORGANIC_QUERY),
        (
            "Keyword,Match type,User search term,Clicks\nsocks,Exact,red socks,1\n",
            "a.csv",
            "'User search term' seems to hold search terms",
            "ad_clicks.User search term=keyword",
            Role.SEARCH_TERM,
        ),
        (
            "Keyword,Match type\nx,Exact\n",
            "negatives.csv",
            "name",
            "negatives.Keyword=keyword",
            Role.NEGATIVE,
        ),
        ("Keyword,Match type\nx,Exact\n", "negatives.csv", "name", "bids.Keyword=keyword", Role.KEYWORD),
    ],
)
def test_ambiguous_report_raises_until_it_is_mapped(read_text, text, file_name, message, columns, role):
    with pytest.raises(InputError, match=f"is ambiguous, because .*{message}"):
        read_text(text, file_name)

    assert select_rows(read_text(text, file_name, columns=columns), "role") == [(role,)]


def test_editor_export_has_a_role_for_each_row(read_text):
    report = read_text(EDITOR_EXPORT)

    assert select_rows(report, "role", "ad_group", "keyword", "match_type", "shared_list") == [
        (Role.CAMPAIGN, None, None, None, None),
        (Role.AD_GROUP, "Socks", None, None, None),
        (Role.KEYWORD, "Socks", "wool socks", "exact", None),
        (Role.NEGATIVE, "Socks", "darn", "broad", None),
        (Role.NEGATIVE, "Socks", "puppet", "exact", None),
        (Role.NEGATIVE, None, "[free socks]", None, None),
        (Role.NEGATIVE, None, "jobs", "phrase", None),
        (Role.NEGATIVE, "Socks", "knit", "broad", None),
        (Role.NEGATIVE, None, "cheap", "phrase", "Bargains"),
        (Role.LIST_LINK, None, None, None, "Bargains"),
    ]
    assert select_rows(report, "campaign_type", "bid_strategy", "campaign_status", "default_bid")[:2] == [
        ("search", "automated", "paused", None),
        (None, None, "paused", 0.4),
    ]
    assert count_skipped_rows(report) == {SkipReason.OTHER_RECORD: 1}


@pytest.mark.parametrize(
    ("text", "expected_negatives"),
    [
        (EDITOR_EXPORT, ["cheap", "darn", "free socks", "jobs", "knit", "puppet"]),
        (MICROSOFT_BULK, ["cheap", "darn", "free"]),
    ],
    ids=["editor", "microsoft"],
)
def test_negatives_and_shared_lists_reach_their_ad(run_import, text, expected_negatives):
    imported = run_import(text)

    assert imported.read_rows("bids", "keyword", "bid") == [("wool socks", 0.9)]
    ad_id = f"{imported.report.platform}/Run/Socks"
    assert imported.read_rows("negatives", "keyword", "ad_id") == [
        (text, ad_id) for text in expected_negatives
    ]


def test_microsoft_parent_ids_give_names_and_ids(read_text):
    report = read_text(MICROSOFT_BULK)

    assert select_rows(
        report, "role", "campaign", "campaign_id", "ad_group", "ad_group_id", "keyword_id"
    ) == [
        (Role.CAMPAIGN, "Run", "10", None, None, None),
        (Role.AD_GROUP, "Run", "10", "Socks", "20", None),
        (Role.KEYWORD, "Run", "10", "Socks", "20", "31"),
        (Role.NEGATIVE, "Run", "10", "Socks", "20", "32"),
        (Role.NEGATIVE, "Run", "10", None, None, "33"),
        (Role.NEGATIVE, None, None, None, None, None),
        (Role.LIST_LINK, "Run", "10", None, None, None),
    ]
    assert select_rows(report, "bid_strategy", "ad_group_status", "default_bid")[:2] == [
        ("automated", None, None),
        (None, "paused", 0.3),
    ]
    assert count_skipped_rows(report) == {SkipReason.OTHER_RECORD: 5}


def test_amazon_bulk_download_keeps_targets_and_products(read_text):
    report = read_text(AMAZON_BULK)

    assert select_rows(report, "role", "keyword", "keyword_id", "advertised_product") == [
        (Role.CAMPAIGN, None, None, None),
        (Role.PRODUCT_AD, None, None, "B0SOCK0001"),
        (Role.PRODUCT_AD, None, None, "SOCK-2"),
        (Role.KEYWORD, "substitutes", "3", None),
        (Role.AUTOMATIC_TARGET, "loose-match", "4", None),
        (Role.PRODUCT_TARGET, 'asin="B0RIVAL001"', "5", None),
        (Role.NEGATIVE_PRODUCT, 'asin="B0RIVAL002"', "6", None),
        (Role.NEGATIVE, "darn", "7", None),
    ]
    expected_settings = ("sponsored products", "manual", "paused")
    assert select_rows(report, "campaign_type", "bid_strategy", "campaign_status")[0] == expected_settings
    assert count_skipped_rows(report) == {SkipReason.OTHER_RECORD: 1, SkipReason.OTHER_AD_PRODUCT: 1}


def test_amazon_search_terms_have_sales_and_attribution_window(read_text):
    report = read_text(
        "Date range,Portfolio name,Customer Search Term,Clicks,14 Day Total Sales (€),"
        "14 Day Advertised SKU Sales (€),14 Day Other SKU Sales (€)\n"
        '"May 1, 2026 - May 9, 2026",Feet,Weiße Socken,3,9.50,7,2.50\n'
        '"May 2, 2026 - May 2, 2026",Not grouped,B0RIVAL001,1,0,0,0\n'
        '"May 2, 2026 - May 2, 2026",Not grouped,*,4,0,0,0\n'
    )

    assert select_rows(
        report, "role", "query_text", "portfolio", "sales", "advertised_sales", "other_sales"
    ) == [
        (Role.SEARCH_TERM, "Weiße Socken", "Feet", 9.5, 7, 2.5),
        (Role.PRODUCT_TERM, "B0RIVAL001", None, 0, 0, 0),
    ]
    expected = ("EUR", 14, datetime(2026, 5, 1), datetime(2026, 5, 9))
    assert select_rows(report, "currency", "attribution_days", "start", "end")[0] == expected
    assert report.skipped[SkipReason.NO_TERM]["clicks"].to_list() == [4]


def test_only_amazon_has_targets(run_import):
    amazon = 'Targeting,Match Type,Clicks,Spend\nsocks,BROAD,1,1\ncomplements,-,2,1\n"category=""9""",-,4,1\n'

    imported = run_import(amazon, "Keyword,Campaign,Clicks,Cost\ncomplements,Run,8,1\n")

    assert imported.read_rows("bids", "keyword", "clicks") == [("complements", 8), ("socks", 1)]
    assert imported.read_rows("ad_targets", "target_type", "clicks") == [("automatic", 2), ("product", 4)]


def test_warehouse_keywords_have_micros_and_negative_flag(read_text):
    report = read_text(
        "ad_group_id,ad_group_criterion_keyword_text,ad_group_criterion_keyword_match_type,"
        "ad_group_criterion_negative,ad_group_criterion_cpc_bid_micros,metrics_cost_micros\n"
        "1,socks,EXACT,false,450000,12340000\n1,free,PHRASE,true,0,0\n1,,UNSPECIFIED,false,0,0\n"
    )

    assert select_rows(report, "role", "match_type", "bid", "cost") == [
        (Role.KEYWORD, "exact", 0.45, 12.34),
        (Role.NEGATIVE, "phrase", None, 0),
    ]
    assert count_skipped_rows(report) == {SkipReason.NO_TERM: 1}


def test_warehouse_search_terms_have_added_status_and_no_default_match_type(read_text):
    report = read_text(
        "search_term,info_text,status,clicks,cost_micros\n"
        "a,socks,ADDED,1,1500\nb,socks,EXCLUDED,1,0\nc,socks,NONE,1,0\n"
    )

    assert select_rows(report, "added", "status", "match_type", "cost") == [
        ("added", None, None, 0.0015),
        ("excluded", None, None, 0),
        (None, None, None, 0),
    ]
    assert report.warnings == ()


def test_ids_written_as_floats_are_integers(read_text):
    report = read_text("customer_id,campaign_id,search_term,clicks,cost_micros\n7.0,11.0,socks,1,0\n")

    assert select_rows(report, "account", "campaign_id") == [("7", "11")]


def test_shared_list_name_is_not_a_keyword(read_text):
    report = read_text(
        "Negative keyword,Keyword or list,Campaign,Match type\n"
        "Bargains,List,Run, --\nfree,Keyword,Run,Broad match\n,,Run,UNSPECIFIED\n"
    )

    assert select_rows(report, "role", "keyword", "shared_list") == [
        (Role.LIST_LINK, None, "Bargains"),
        (Role.NEGATIVE, "free", None),
    ]


def test_title_makes_keywords_negative(read_text):
    report = read_text(
        "Negative keyword details report\nAll time\nkeyword_text,match_type\nfree,Broad match\n"
    )

    assert select_rows(report, "role", "keyword") == [(Role.NEGATIVE, "free")]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("Keyword,Match type,Keyword status\nx,Exact,Vilande\n", "status 'Vilande'"),
        ("Keyword,Match type,Status\nx,Exact,Borttagen\n", "status 'Borttagen'"),
        ("Keyword,Match type\nx,Utesluten\n", "match type 'Utesluten'"),
        ("Keyword,Criterion Type\nx,Blocked\n", "criterion type 'Blocked'"),
        ("Keyword,Match type,is_negative\nx,Exact,maybe\n", "negative flag 'maybe'"),
        ("Type,Parent Id,Keyword,Match Type\nBlocked Word,1,x,Exact\n", "record type 'Blocked Word'"),
        ("Type,Parent Id,Keyword,Match Type\n,1,x,Exact\n", "record type is empty"),
        ("Targeting,Match Type,Spend\nx,Utesluten,1\n", "match type 'Utesluten'"),
        ("Negative keyword,Keyword or list\nx,Samling\n", "keyword or list 'Samling'"),
    ],
)
def test_unknown_value_damages_its_keyword(read_text, text, reason):
    report = read_text(text)

    assert report.rows.is_empty()
    assert reason in report.damaged["reason"].item()


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("Keyword,Match type,Läge\nx,Exact,Vilande\n", "Läge=status"),
        ("Negative keyword,Status\nx,Vilande\n", ""),
        ("Search term,Keyword status,Clicks\nx,Vilande,1\n", ""),
    ],
)
def test_unknown_value_of_other_row_gives_warning(read_text, text, columns):
    report = read_text(text, columns=columns)

    assert select_rows(report, "status") == [(None,)]
    assert report.warnings == (WarningRecord(WarningCode.UNKNOWN_VALUES, count=1, values=("Vilande",)),)


def test_serving_status_gives_status_of_campaign_and_ad_group(read_text):
    report = read_text(
        "Keyword,Match type,Status,Status reasons\n"
        "a,Exact,Campaign paused,\nb,Exact,Not eligible,low quality; ad group paused\n"
        "c,Exact,Eligible (Limited),\n"
    )

    assert select_rows(report, "status", "campaign_status", "ad_group_status") == [
        (None, "paused", None),
        (None, None, "paused"),
        ("enabled", None, None),
    ]


def test_bid_is_parsed_without_its_annotation(read_text):
    bids = [".75", "8.0E-01", "$.50", "auto: 1.20", "0.80 (enhanced)", "auto", "#DIV/0!", " --"]

    report = read_text("Keyword,Match type,Max. CPC\n" + "".join(f"x,Exact,{bid}\n" for bid in bids))

    assert report.rows["bid"].to_list() == [0.75, 0.8, 0.5, 1.2, 0.8, None, None, None]
    assert (report.rows["bid_strategy"] == "automated").arg_true().to_list() == [3, 5]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Search term,Clicks,Currency,Cost (EUR)\na,1,chf,1\nb,1,,1\n", ["CHF", "EUR"]),
        ("Search term,Clicks,Cost（円）\na,1,1\n", ["JPY"]),
        ("Currency: AUD\nSearch term,Taps,Spend\na,1,$1\n", ["AUD"]),
        ("Search term,Clicks,Cost\na,1,£1.50\nb,1,\n", ["GBP", "GBP"]),
        ("Search term,Clicks,Cost\na,1,R$ 1.50\nb,1,2.00 PLN\nc,1,$1\n", ["BRL", "PLN", "$"]),
        ("Search term,Clicks,Cost\na,1,1.5E-01\n", [None]),
    ],
)
def test_currency_comes_from_column_header_title_or_symbol(read_text, text, expected):
    assert read_text(text).rows["currency"].to_list() == expected


@pytest.mark.parametrize(
    "lines",
    [
        "1. März 2026 - 9. Mai 2026|Keyword-Status,Keyword,Keyword-Option,Kampagne,Klicks,Kosten|"
        "Pausiert,x,Passende Wortgruppe|Gesamt: Keywords",
        "1 de marzo de 2026 - 9 de mayo de 2026|"
        "Estado de las palabras clave,Palabra clave,Tipo de concordancia,Campaña,Clics,Coste|"
        "En pausa,x,Concordancia de frase|Total: Cuenta",
        "1er mars 2026 - 9 mai 2026|État du mot clé,Mot clé,Type de correspondance,Campagne,Clics,Coût|"
        "Mis en veille,x,Expression exacte|Total\u00a0: compte",
        "1 de março de 2026 - 9 de maio de 2026|"
        "Status da palavra-chave,Palavra-chave,Tipo de corresp.,Campanha,Cliques,Custo|"
        "Pausado,x,Correspondência de frase|Total: Conta",
        "1 marzo 2026 - 9 maggio 2026|"
        "Stato parola chiave,Parola chiave,Tipo di corrispondenza,Campagna,Clic,Costo|"
        "In pausa,x,Corrispondenza a frase|Totale: account",
        "1 maart 2026 - 9 mei 2026|Zoekwoordstatus,Zoekwoord,Zoektype,Campagne,Klikken,Kosten|"
        "Onderbroken,x,Woordgroep|Totaal: account",
        "2026年3月1日 - 2026年5月9日|"
        "关键字状态,关键字,匹配类型,广告系列,点击次数,费用|已暂停,x,词组匹配|总计：账号",
        "2026年3月1日 - 2026年5月9日|"
        "キーワードのステータス,キーワード,マッチタイプ,キャンペーン,クリック数,費用|"
        "一時停止,x,フレーズ一致|合計: アカウント",
    ],
    ids=["de", "es", "fr", "pt", "it", "nl", "zh", "ja"],
)
def test_languages_give_equal_rows(read_text, lines):
    title, header, row, total_label = lines.split("|")

    report = read_text(f"{title}\n{header}\n{row},Run,3,2\n{total_label},,,,3,2\n")

    assert select_rows(report, "platform", "status", "match_type", "campaign", "clicks", "cost") == [
        ("google", "paused", "phrase", "Run", 3, 2)
    ]
    assert report.period == Period(datetime(2026, 3, 1), datetime(2026, 5, 9))
    assert report.totals.rows() == [(total_label, 3, 2)]


def test_period_may_be_on_two_title_lines():
    dates = find_stated_dates("a.csv", ['"Start Date: May 1, 2026"', '"End Date: May 9, 2026"'])

    assert parse_period(dates, "") == Period(datetime(2026, 5, 1), datetime(2026, 5, 9))


@pytest.mark.parametrize(
    ("text", "role", "field"),
    [
        ("Keyword,Avg. monthly searches\nWool Socks,500\n", Role.KEYWORD_IDEA, "searches"),
        ("Search Query,Search Query Volume\nWool Socks,500\n", Role.KEYWORD_IDEA, "searches"),
        ("Top queries,Clicks,CTR\nWool Socks,500,8%\n", Role.ORGANIC_QUERY, "clicks"),
        ("Keyword,Search Term,Taps\nx,Wool Socks,500\nx,(Low volume terms),2\n", Role.SEARCH_TERM, "clicks"),
    ],
)
def test_query_sources_give_query_and_volume(read_text, text, role, field):
    assert select_rows(read_text(text), "role", "query", field) == [(role, "wool socks", 500)]


def test_shopify_variants_are_skipped_and_markup_is_removed(read_text):
    report = read_text(
        "Handle,Title,Body (HTML),Vendor,Type,Option1 Value\n"
        "sock,,,,,S\nsock,Sock &amp; lace,<p>Very <b>warm</b></p>,Acme,Feet,M\nhat,Hat,,,,S\nhat,Hat,,,,M\n"
    )

    assert select_rows(report, "item_id", "title", "description", "brand", "category") == [
        ("sock", "Sock & lace", "Very warm", "Acme", "Feet"),
        ("hat", "Hat", None, None, None),
    ]
    assert count_skipped_rows(report) == {SkipReason.ITEM_VARIANT: 2}


def test_rows_without_data_are_skipped_for_their_reason(read_text):
    header = "Day,Search term,Campaign,Clicks\n"

    report = read_text(
        f"{header}2026-05-01, socks ,Run,1\n{header},,,\n2026-05-01,hats,Run,\n2026-05-01, --,Run,2\n"
        "Exported by Ann,,,\n,Total,,3\n"
    )

    assert select_rows(report, "query", "clicks") == [("socks", 1), ("hats", None)]
    assert count_skipped_rows(report) == {
        SkipReason.REPEATED_HEADER: 1,
        SkipReason.BLANK: 1,
        SkipReason.NO_TERM: 2,
        SkipReason.TOTAL: 1,
    }


def test_columns_maps_logs_columns_and_report_fields(read_text):
    report = read_text(
        "A,B,C,D,E,F,G\nsocks,1,9.5,sek,Shopping,30,2500000\n",
        columns="A=keyword,B=count,C=sales,D=currency,E=campaign_type,F=attribution_days,report.G=cost_micros",
    )

    expected = [(9.5, "SEK", "shopping", 30, 2.5)]
    assert select_rows(report, "sales", "currency", "campaign_type", "attribution_days", "cost") == expected
    with pytest.raises(InputError, match=r"cannot map 'G' to micros.*cost_micros"):
        read_text("G\n", columns="report.G=micros")


@pytest.mark.parametrize("text", [EDITOR_EXPORT, MICROSOFT_BULK, AMAZON_BULK], ids=["editor", "ms", "amazon"])
def test_negative_never_becomes_keyword_in_any_column_and_row_order(read_text, text):
    table = pl.read_csv(text.encode(), infer_schema=False)
    expected = sorted(select_rows(read_text(text), "role", "keyword"), key=str)

    for seed in range(3):
        columns = random.Random(seed).sample(table.columns, table.width)
        shuffled = table.select(columns).sample(fraction=1, shuffle=True, seed=seed)
        assert sorted(select_rows(read_text(shuffled.write_csv()), "role", "keyword"), key=str) == expected


def test_schema_files_are_consistent():
    rules = vocabulary.KIND_RULES
    used_fields = {field for platform in vocabulary.PLATFORMS.values() for field in platform.fields}
    used_fields |= {field for rule in rules for field in (*rule.fields, *rule.without, *rule.ignored)}

    assert used_fields <= vocabulary.FIELD_KINDS.keys()
    assert {rule.name for rule in rules} == set(vocabulary.ReportKind)
    for pattern in vocabulary.PATTERNS.values():
        assert not re.search(pattern, "wool socks")
        assert not pl.Series(["wool socks"]).str.contains(pattern).item()
    # A value that an earlier one shadows would never apply.
    for table, spellings_by_value in vocabulary.VALUE_SPELLINGS.items():
        for value, spellings in spellings_by_value.items():
            for spelling in set(spellings) - {"*"}:
                assert vocabulary.translate_value(table, spelling.replace("*", "")) == value, spelling
