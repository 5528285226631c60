import random
from collections import Counter
from datetime import date

import polars as pl
import pytest

from hetmatch_tf.audit import run_audit
from hetmatch_tf.audit.phrases import summarize_phrases
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.read_options import ReadOptions
from hetmatch_tf.plan.settings import PlanSettings
from tests.audit.reports import TERMS, audit_files, list_changes, write_report

KEYWORD_REPORT = """Search keyword report
2026-05-01 - 2026-05-30
Keyword,Match type,Campaign,Ad group,Clicks,Cost,Conversions
kettle,Broad match,Kitchen,Kettles,900,820,90
"""


def test_summary_totals_the_report(kitchen_audit):
    account = kitchen_audit.summary.row(0, named=True)

    assert (account["first_day"], account["last_day"]) == (date(2026, 5, 1), date(2026, 5, 30))
    assert (account["day_count"], account["cost"], account["conversions"]) == (30, 1320, 108)
    assert account["sales"] is None
    assert account["target"] == "10.00 per order"
    assert account["competing_spend"] == 3


def test_wasted_spend_has_only_the_traffic_that_is_cut(kitchen_audit):
    # The repair queries and "bread oven". The 2 that "kitchen gift" spent without an order is not cut.
    assert ("pause", "bread oven") in list_changes(kitchen_audit)
    assert kitchen_audit.summary["wasted_spend"].item() == 200 + 100 + 370


def test_wasted_spend_excludes_what_the_target_allows(tmp_path):
    terms = [*TERMS[:2], ("bread oven", "Toasters", "[bread oven]", 900, 900, 2)]

    audit = audit_files(write_report(tmp_path / "terms.csv", terms))

    assert ("pause", "bread oven") in list_changes(audit)
    assert audit.summary["wasted_spend"].item() == 900 - 2 * 10


def test_keyword_report_adds_only_the_hidden_spend(tmp_path):
    (tmp_path / "keywords.csv").write_text(KEYWORD_REPORT)

    audit = audit_files(write_report(tmp_path / "terms.csv"), tmp_path / "keywords.csv")

    # Kettles has 701 in its search terms, and Toasters has 619.
    assert audit.summary.select("cost", "search_term_cost").row(0) == (820 + 619, 1320)


def test_accounts_and_currencies_are_not_summed(tmp_path):
    first_path = write_report(tmp_path / "first.csv", **{"Account name": "North", "Currency code": "SEK"})
    second_path = write_report(
        tmp_path / "second.csv", TERMS[:2], **{"Account name": "South", "Currency code": "EUR"}
    )

    audit = audit_files(first_path, second_path, max_cpa=0)

    assert audit.summary.select("currency", "cost").rows() == [("SEK", 1320), ("EUR", 400)]
    assert audit.summary["target"].str.ends_with("(assumed)").all()
    kettle_rows = audit.phrases.filter(phrase="kettle")
    assert dict(kettle_rows.select("currency", "cost").iter_rows()) == {"SEK": 700, "EUR": 400}


def test_report_without_conversions_states_no_waste(tmp_path):
    path = tmp_path / "terms.csv"
    path.write_text("Search term,Campaign,Ad group,Clicks,Cost\nred mug,A,B,90,80\nblue mug,A,B,5,4\n")

    audit = audit_files(path, max_cpa=0)

    assert audit.summary.select("cost", "wasted_spend", "target").row(0) == (84, None, None)
    assert audit.phrases.select("phrase", "verdict").rows() == [("mug", "unclear")]


def test_phrases_have_winners_and_losers(kitchen_audit):
    phrases = kitchen_audit.phrases.select("phrase", "verdict", "query_count", "excess_cost").rows()

    assert phrases == [
        ("kettle repair", "loser", 2, 300),
        ("repair", "loser", 2, 300),
        ("kettle", "unclear", 4, 700 - 80 * 10),
    ]


def test_phrase_far_below_the_target_is_a_winner(tmp_path):
    audit = audit_files(write_report(tmp_path / "terms.csv", TERMS[:2]))

    assert audit.phrases.select("phrase", "verdict", "excess_cost").rows() == [("kettle", "winner", -400)]


def test_phrase_totals_equal_a_direct_count():
    generator = random.Random(0)
    queries = {" ".join(generator.choices("wxyz", k=generator.randint(1, 5))) for _ in range(80)}
    costs = {query: float(generator.randint(1, 9)) for query in sorted(queries)}
    terms = pl.DataFrame({"term": list(costs), "cost": list(costs.values())}).with_columns(
        account=0,
        is_product=False,
        **dict.fromkeys(
            ["impressions", "clicks", "settled_clicks", "conversions", "sales", "max_cpa", "excess_cost"], 1.0
        ),
    )
    phrases = {
        " ".join(query.split()[start : start + size])
        for query in queries
        for start in range(5)
        for size in (1, 2, 3)
    }
    pairs = [
        (phrase, query) for phrase in phrases - {""} for query in queries if f" {phrase} " in f" {query} "
    ]
    query_counts = Counter(phrase for phrase, _ in pairs)
    expected = Counter()
    for phrase, query in pairs:
        if query_counts[phrase] > 1:
            expected[phrase] += costs[query]

    assert dict(summarize_phrases(terms).select("phrase", "cost").iter_rows()) == expected


def test_competing_query_names_its_best_and_costliest_ad_groups(kitchen_audit):
    (row,) = kitchen_audit.competing_queries.to_dicts()

    assert (row["query"], row["ad_group_count"], row["cost"]) == ("kitchen gift", 2, 3)
    assert (row["lowest_cpc"], row["highest_cpc"]) == (0.25, 0.5)
    assert (row["best_ad_group"], row["costliest_ad_group"]) == ("Kitchen > Kettles", "Kitchen > Toasters")


def test_term_classes_divide_the_spend(tmp_path):
    terms = [
        *TERMS,
        ("norvo kettle", "Kettles", "kettle", 9, 3, 4),
        ("zelmar kettle", "Kettles", "kettle", 5, 7, 0),
    ]

    audit = audit_files(write_report(tmp_path / "terms.csv", terms), brand="Norvo", rival_brands="Zelmar")

    assert audit.term_classes.select("term_class", "cost").rows() == [
        ("own brand", 3),
        ("rival brand", 7),
        ("generic", 1320),
    ]


def test_hidden_terms_are_listed_under_the_display_name(tmp_path):
    path = tmp_path / "upload-1"
    write_report(path)
    path.write_text(path.read_text() + "Total: Other search terms,,,70,55.50,1,,\n")

    audit = run_audit([str(path)], PlanSettings(), ReadOptions(), display_names={str(path): "may.csv"})

    assert audit.unread_data.row(0) == ("may.csv", "Search terms that the platform hides", None, 70, 55.5)
    assert any("70 more clicks, which cost 55.50" in notice for notice in audit.notices)


def test_product_feed_alone_is_refused(tmp_path):
    path = tmp_path / "feed.tsv"
    path.write_text("id\ttitle\tbrand\n1\tGlass kettle\tNorvo\n")

    with pytest.raises(InputError, match="has no traffic to audit"):
        audit_files(path)


def test_notice_says_that_amazon_rows_need_ids(tmp_path):
    path = tmp_path / "amazon.csv"
    path.write_text(
        "Campaign Name,Ad Group Name,Targeting,Match Type,Customer Search Term,"
        "Clicks,Spend,7 Day Total Orders (#)\n"
        "Kitchen,Kettles,kettle,BROAD,glass kettle,100,80,20\n"
    )

    notices = audit_files(path).notices

    assert any(notice.startswith("1 of 1 changes cannot") and "bulk download" in notice for notice in notices)
