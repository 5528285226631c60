"""Runs an audit, from report files to the tables of its workbook."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

import polars as pl

from hetmatch_tf.audit.history import History, read_history, withhold_decided_rows
from hetmatch_tf.audit.metrics import ACCOUNT_COLUMNS, add_excess_cost
from hetmatch_tf.audit.phrases import summarize_phrases
from hetmatch_tf.audit.queries import find_competing_queries, summarize_term_classes
from hetmatch_tf.audit.result import Audit
from hetmatch_tf.audit.results import RESULTS_NOTICE, measure_results
from hetmatch_tf.audit.sheet_reading import is_audit_workbook
from hetmatch_tf.audit.summary import summarize_accounts, total_accounts
from hetmatch_tf.audit.training import decide_training, train_recommender
from hetmatch_tf.audit.unread_data import list_import_notices, list_unread_data
from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.read_options import ReadOptions
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.plan.accounts import select_ads
from hetmatch_tf.plan.notices import format_notices
from hetmatch_tf.plan.planner import BatchPlan, Planner
from hetmatch_tf.plan.protected import read_protected_keywords
from hetmatch_tf.plan.review import format_review
from hetmatch_tf.plan.settings import PlanSettings
from hetmatch_tf.plan.source import AccountSource
from hetmatch_tf.platforms import read_reports

_TRAFFIC_TABLES = {"ad_clicks", "product_terms", "bids", "ad_targets"}
_EVIDENCE_COLUMNS = ["clicks", "cost", "conversions", "sales"]
_AD_COLUMNS = ["campaign", "ad_group"]


def run_audit(
    paths: Sequence[str],
    settings: PlanSettings,
    read_options: ReadOptions,
    previous: str | None = None,
    *,
    train: bool | None = None,
    model_settings: Settings | None = None,
    display_names: Mapping[str, str] | None = None,
) -> Audit:
    """Audits the accounts in ad-platform reports.

    Args:
        paths: The report files, in any order.
        settings: The target, and the plan's thresholds and limits.
        read_options: How to read the reports.
        previous: An earlier audit's workbook, with the analyst's decisions.
        train: Whether to train the towers. None decides by the size of the accounts.
        model_settings: The settings of that training. None selects the defaults.
        display_names: The user's own name for each of `paths` that is a temporary copy.

    Returns:
        The audit.

    Raises:
        InputError: A file or a setting is invalid, or the reports have no search terms and no keywords.
    """
    _validate_report_paths(paths)
    protected_keywords = read_protected_keywords(settings.protected)
    history = read_history(storage.resolve_path(previous)) if previous else History()
    imported = read_reports(list(paths), read_options, display_names)
    if not imported.tables.keys() & _TRAFFIC_TABLES:
        report_names = ", ".join(report.name for report in imported.reports)
        raise InputError(f"{report_names}: has no traffic to audit. Add a search-term or keyword report.")
    source = AccountSource.from_tables(imported.tables)
    ads = select_ads(source, settings)
    training = decide_training(source, ads, train)

    with ExitStack() as stack:
        planner, planned_ads = Planner(source, settings, None, protected_keywords), ads
        if training.should_train:
            from hetmatch_tf.plan.graph_source import read_graph_source

            recommender = stack.enter_context(
                train_recommender(imported.tables, model_settings or Settings())
            )
            graph_source = read_graph_source(recommender.graph)
            planner = Planner(graph_source, settings, recommender, protected_keywords)
            planned_ads = select_ads(graph_source, settings)
        plans = list(planner.plan_batches(planned_ads))

    batch_tables = [_build_tables(plan, history) for plan in plans]
    tables = {
        name: pl.concat((batch[name] for batch in batch_tables), how="vertical_relaxed")
        for name in batch_tables[0]
    }
    tables["summary"] = tables["summary"].sort("cost", descending=True, nulls_last=True, maintain_order=True)
    results = measure_results(history.accepted, source, ads, tables["summary"])
    notices = [
        *format_notices(pl.concat(plan.account_summaries for plan in plans), settings),
        *dict.fromkeys(notice for plan in plans for notice in plan.addition_notices),
        *_list_refusal_notices(tables["rows"]),
        *list_import_notices(imported),
        training.notice,
    ]
    if previous:
        withheld_count = sum(plan.rows.height for plan in plans) - tables["rows"].height
        notices += _list_history_notices(history, withheld_count, results)
    return Audit(
        **tables,
        unread_data=list_unread_data(imported),
        results=results,
        rejections=history.rejected,
        notices=notices,
        is_trained=training.should_train,
    )


def _validate_report_paths(paths: Sequence[str]) -> None:
    """The importer would read an audit's sheets as keyword reports."""
    for path in paths:
        if is_audit_workbook(storage.resolve_path(path)):
            raise InputError(f"{path}: is an audit's workbook, not a report. Name it with --previous.")


def _build_tables(plan: BatchPlan, history: History) -> dict[str, pl.DataFrame]:
    """Builds the tables of `Audit` that come from one batch of accounts, by attribute name."""
    batch, model = plan.batch, plan.model
    totals = total_accounts(batch)
    rows = withhold_decided_rows(plan.rows, history, totals)
    rejections = replace(history, accepted=history.accepted.clear())
    unrejected_rows = withhold_decided_rows(plan.rows, rejections, totals)
    competing_queries = find_competing_queries(model.terms, batch.ads)
    summary = summarize_accounts(totals, batch, model.accounts, rows, unrejected_rows, competing_queries)
    account_tables = {
        "phrases": summarize_phrases(add_excess_cost(model.terms, model.accounts)),
        "competing_queries": competing_queries,
        "term_classes": summarize_term_classes(model.terms),
    }
    accounts = totals.select("account", *ACCOUNT_COLUMNS)
    tables = {
        name: table.join(accounts, "account", maintain_order="left").drop("account")
        for name, table in account_tables.items()
    }
    ad_tables = {
        "bid_advice": (
            plan.bid_advice,
            ["keyword", "match_type"],
            ["reason", "money_at_stake", *_EVIDENCE_COLUMNS],
        ),
        "watch_list": (plan.watch_list, ["keyword"], ["reason", *_EVIDENCE_COLUMNS]),
        "harmful_negatives": (
            plan.harmful_negatives,
            ["negative", "match_type"],
            ["blocked_text", "blocked_kind", "conversions", "reason"],
        ),
    }
    ad_names = batch.ads.select("ad", *_AD_COLUMNS, *ACCOUNT_COLUMNS)
    for name, (table, subject_columns, detail_columns) in ad_tables.items():
        table = table.select("ad", *subject_columns, *detail_columns).join(
            ad_names, "ad", maintain_order="left"
        )
        tables[name] = table.select(*subject_columns, *_AD_COLUMNS, *detail_columns, *ACCOUNT_COLUMNS)
    return {"summary": summary.drop("account"), "rows": format_review(rows), **tables}


def _list_refusal_notices(rows: pl.DataFrame) -> list[str]:
    """Warns before the review, so that the analyst does not accept rows that `apply` must refuse."""
    refusals = rows["refused"].drop_nulls()
    if refusals.is_empty():
        return []
    return [
        f"{len(refusals):,} of {rows.height:,} changes cannot go in an upload file. Their refused column "
        f"says why. The commonest cause: {refusals.mode().min()!s}."
    ]


def _list_history_notices(history: History, withheld_count: int, results: pl.DataFrame) -> list[str]:
    if not history.decision_count:
        return [
            "The previous workbook has no decisions. Was it saved after its accept columns were filled in?"
        ]
    notice = (
        f"Earlier decisions: {history.accepted.height:,} accepted and {history.rejected.height:,} rejected. "
        f"Rows that are not proposed again because of them: {withheld_count:,}."
    )
    return [notice, RESULTS_NOTICE] if results.height else [notice]
