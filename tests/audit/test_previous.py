import shutil
from datetime import date

import polars as pl
import pytest

from hetmatch_tf.audit import audit_reports, write_workbook
from hetmatch_tf.audit.history import REJECTED_SCHEMA, History, read_history, withhold_decided_rows
from hetmatch_tf.audit.results import measure_results
from hetmatch_tf.audit.traffic import measure_traffic
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.read_options import ReadOptions
from hetmatch_tf.plan.accounts import select_ads
from hetmatch_tf.plan.review import conform_columns
from hetmatch_tf.plan.settings import PlanSettings
from hetmatch_tf.plan.source import AccountSource
from hetmatch_tf.platforms import read_reports
from tests.audit.reports import MAX_CPA, TERMS, audit_files, list_changes, save_decisions, write_report
from tests.plan.accounts import read_batch

ADDITION = ("add", "glass kettle")
PAUSE = ("pause", "bread oven")


@pytest.fixture(scope="module")
def decided_path(tmp_path_factory, kitchen_audit):
    """May's workbook, in which the addition is rejected and the pause is accepted."""
    path = tmp_path_factory.mktemp("previous") / "may.xlsx"
    with path.open("wb") as stream:
        write_workbook(kitchen_audit, stream)
    save_decisions(path, {("Add", "glass kettle"): "No", ("Pauses", "bread oven"): "yes"})
    return path


@pytest.fixture(scope="module")
def history(decided_path):
    return read_history(str(decided_path))


def measure_pause(history, report_path):
    source = AccountSource.from_tables(read_reports([report_path], ReadOptions()).tables)
    ads = select_ads(source, PlanSettings())
    summary = ads.with_columns(first_day=date(2026, 5, 31))
    return measure_results(history.accepted, source, ads, summary).row(0, named=True)


def test_decisions_are_carried_for_two_audits(tmp_path, decided_path):
    overlapping_report = write_report(tmp_path / "second.csv", first_day=date(2026, 5, 8))
    later_report = write_report(tmp_path / "third.csv", first_day=date(2026, 6, 1))

    second = audit_reports(
        overlapping_report, tmp_path / "second.xlsx", previous=decided_path, max_cpa=MAX_CPA
    )
    third = audit_files(later_report, previous=tmp_path / "second.xlsx")

    assert not {ADDITION, PAUSE} & list_changes(second)
    # The accepted pause is withheld, but its cost of 370 is still in the report.
    assert second.summary["wasted_spend"].item() == 300 + 370
    assert second.results["result"].item().startswith("Not measured: the reports mix")
    assert second.results["cost_since"].item() is None
    # The keyword wastes money on new days, so the accepted pause was not applied.
    assert {ADDITION, PAUSE} & list_changes(third) == {PAUSE}
    assert third.results["result"].item().startswith("Still had clicks")
    assert third.rejections["keyword"].to_list() == ["glass kettle"]


def test_rejected_pause_is_not_wasted_spend(tmp_path, decided_path):
    previous_path = shutil.copy(decided_path, tmp_path / "previous.xlsx")
    save_decisions(previous_path, {("Pauses", "bread oven"): "no"})

    audit = audit_files(write_report(tmp_path / "terms.csv"), previous=previous_path)

    assert audit.summary["wasted_spend"].item() == 300


def test_results_compare_daily_figures_of_the_later_days_only(tmp_path, history):
    path = tmp_path / "daily.csv"
    path.write_text(
        "Day,Search term,Match type,Campaign,Ad group,Keyword,Clicks,Cost,Conversions\n"
        "2026-05-30,bread oven,Exact match,Kitchen,Toasters,[bread oven],50,60,0\n"
        "2026-05-31,bread ovens,Exact match,Kitchen,Toasters,[bread oven],4,8,0\n"
        "2026-06-03,toaster,Broad match,Kitchen,Toasters,toaster,40,32,5\n"
    )

    result = measure_pause(history, str(path))

    assert (result["days_before"], result["days_since"]) == (30, 4)
    assert (result["daily_cost_before"], result["daily_cost_since"]) == pytest.approx((370 / 30, 8 / 4))
    assert (result["account_cpa_before"], result["account_cpa_since"]) == pytest.approx((1320 / 108, 40 / 5))


@pytest.mark.parametrize(
    ("terms", "first_day", "expected_result"),
    [
        (TERMS[:-1], date(2026, 5, 31), "No clicks since."),
        (TERMS[:2], date(2026, 5, 31), "Not measured: the ad group is not in these reports."),
        (TERMS, None, "Not measured: these reports have no dated traffic after the earlier audit."),
    ],
)
def test_result_says_what_the_reports_can_show(tmp_path, history, terms, first_day, expected_result):
    result = measure_pause(history, write_report(tmp_path / "june.csv", terms, first_day))

    assert result["result"] == expected_result


def test_each_action_is_measured_on_its_own_traffic(tmp_path):
    source = AccountSource.from_tables(
        read_reports([write_report(tmp_path / "terms.csv")], ReadOptions()).tables
    )
    batch = read_batch(source)
    changes = pl.DataFrame(
        [
            ("add", "Kitchen Gift", "exact"),
            ("negative", "repair", "phrase"),
            ("negative", "kettle repair", "exact"),
            ("bid", "kettle", "broad"),
            ("pause", "kettle", "exact"),
        ],
        ["action", "keyword", "match_type"],
        orient="row",
    )
    ad = batch.ads.filter(ad_group="Kettles").select("account", "ad", target_kind=pl.lit("keyword"))

    traffic = measure_traffic(changes.join(ad, how="cross"), batch)

    assert traffic["cost"].to_list() == [1 + 2, 200 + 100, 200, 701, 0]


def test_workbook_is_refused_as_a_report(decided_path):
    with pytest.raises(InputError, match="Name it with --previous"):
        audit_files(decided_path)


def test_rejected_addition_withholds_its_variants_and_source_negatives():
    columns = ["action", "keyword", "ad_group", "move_id"]
    rows = pl.DataFrame(
        [
            ("add", "Kettles Glass", "Other", "1"),
            ("negative", "kettles glass", "Automatic", "1"),
            ("add", "steel kettle", "Kettles", "2"),
            ("negative", "steel kettle", "Automatic", "2"),
        ],
        columns,
        orient="row",
    )
    rows = conform_columns(rows, pl.Schema({**REJECTED_SCHEMA, "move_id": pl.String()}))
    rejected = pl.DataFrame([("add", "glass kettle", "Kettles", None)], columns, orient="row")
    totals = rows.head(1).with_columns(first_day=date(2026, 6, 1))

    kept_rows = withhold_decided_rows(
        rows, History(rejected=conform_columns(rejected, REJECTED_SCHEMA)), totals
    )

    assert kept_rows["keyword"].to_list() == ["steel kettle", "steel kettle"]


def test_workbook_with_decisions_is_overwritten_only_on_request(tmp_path, decided_path):
    output_path = shutil.copy(decided_path, tmp_path / "audit.xlsx")
    report_path = write_report(tmp_path / "terms.csv")

    with pytest.raises(InputError, match=r"holds your decisions.*--replace"):
        audit_reports(report_path, output_path)
    assert output_path.read_bytes() == decided_path.read_bytes()

    audit_reports(report_path, output_path, replace=True)
    assert output_path.read_bytes() != decided_path.read_bytes()


def test_history_contains_only_its_own_decisions(history):
    assert history.contains_decisions(History(rejected=history.rejected))
    assert not History(rejected=history.rejected).contains_decisions(history)
