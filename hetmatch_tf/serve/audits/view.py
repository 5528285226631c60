"""Converts an audit to the messages that the page displays."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from hetmatch_tf.audit import Audit
from hetmatch_tf.audit.columns import HIDDEN_COLUMNS, ValueKind, format_column_label, get_value_kind
from hetmatch_tf.audit.figures import format_account_name, list_figures
from hetmatch_tf.audit.metrics import ACCOUNT_COLUMNS
from hetmatch_tf.audit.sheets import ACCOUNTS_TITLE, ACTION_TITLES, list_sheets
from hetmatch_tf.plan.reasons.numbers import format_ad_name
from hetmatch_tf.platforms.upload_formats import UPLOAD_FORMATS
from hetmatch_tf.serve.audits.messages import (
    AuditAccount,
    AuditChart,
    AuditColumn,
    AuditFigure,
    AuditResult,
    AuditTable,
)
from hetmatch_tf.serve.audits.rows import IS_BID_EDITABLE, IS_KEYWORD_EDITABLE, compute_row_ids

_CHANGE_COLUMNS = [
    *("action", "keyword", "match_type", "bid", "current_bid", "money_at_stake", "clicks", "cost"),
    *("conversions", "reason", "spend_change", "conversion_change", "expected_per", "refused"),
]
_PHRASES_PER_VERDICT = 3


def build_result(audit: Audit, revision: int) -> AuditResult:
    """Converts an audit.

    Args:
        audit: An audit without decisions.
        revision: The number of the run.

    Returns:
        The summaries, the changes and the other sheets.
    """
    # The table of changes replaces the action sheets, and one account's summary has all of its totals.
    omitted_titles = {*ACTION_TITLES.values(), *([ACCOUNTS_TITLE] if audit.summary.height == 1 else [])}
    sheets = [sheet for sheet in list_sheets(audit) if sheet.title not in omitted_titles]
    return AuditResult(
        revision=revision,
        accounts=[_build_account(audit, account) for account in audit.summary.iter_rows(named=True)],
        changes=convert_table("Changes", "The proposed changes.", _select_changes(audit)),
        sheets=[
            convert_table(sheet.title, sheet.description, sheet.table.drop(HIDDEN_COLUMNS, strict=False))
            for sheet in sheets
        ],
        notices=audit.notices,
    )


def convert_table(title: str, description: str, table: pl.DataFrame) -> AuditTable:
    """Converts a table, with the labels and the formats that the workbook gives its columns.

    Args:
        title: The table's name.
        description: What it lists.
        table: The rows.

    Returns:
        The message.
    """
    columns = [
        AuditColumn(name=column.name, label=format_column_label(column.name), kind=get_value_kind(column))
        for column in table.iter_columns()
    ]
    return AuditTable(
        title=title, description=description, columns=columns, rows=list(map(list, table.rows()))
    )


def select_account_rows(table: pl.DataFrame, account: Mapping[str, Any]) -> pl.DataFrame:
    """Selects one account's rows.

    Args:
        table: A table of an `Audit` that has `ACCOUNT_COLUMNS`.
        account: A row of `Audit.summary`.

    Returns:
        The rows, in their order.
    """
    return table.filter(pl.col(name).eq_missing(account[name]) for name in ACCOUNT_COLUMNS)


def _select_changes(audit: Audit) -> pl.DataFrame:
    accounts = audit.summary.select(ACCOUNT_COLUMNS).with_row_index("account_index")
    rows = audit.rows.with_columns(compute_row_ids(audit.rows))
    return rows.join(accounts, ACCOUNT_COLUMNS, "left", nulls_equal=True, maintain_order="left").select(
        "row_id",
        "account_index",
        *_CHANGE_COLUMNS,
        ad_name=format_ad_name(),
        is_bid_editable=IS_BID_EDITABLE,
        is_keyword_editable=IS_KEYWORD_EDITABLE,
        is_top_change=pl.col("row_key").is_in(audit.top_changes["row_key"].implode()),
    )


def _build_account(audit: Audit, account: Mapping[str, Any]) -> AuditAccount:
    charts = [
        _build_action_chart(select_account_rows(audit.rows, account)),
        _build_term_class_chart(select_account_rows(audit.term_classes, account)),
        _build_phrase_chart(select_account_rows(audit.phrases, account)),
    ]
    platform = account["platform"].lower()
    return AuditAccount(
        name=format_account_name(account),
        upload_format=platform if platform in UPLOAD_FORMATS else None,
        figures=[AuditFigure(**figure._asdict()) for figure in list_figures(account)],
        charts=[chart for chart in charts if len(chart.bars) > 1 and any(bar.value for bar in chart.bars)],
    )


def _build_action_chart(rows: pl.DataFrame) -> AuditChart:
    bars = []
    for action, title in ACTION_TITLES.items():
        amounts = rows.filter(action=action.value)["money_at_stake"]
        bars.append(_build_bar(title, float(amounts.sum()), _format_count(len(amounts), "change")))
    return AuditChart(title="Money at stake by kind of change", bars=bars, is_signed=False)


def _build_term_class_chart(term_classes: pl.DataFrame) -> AuditChart:
    bars = [
        _build_bar(row["term_class"].capitalize(), row["cost"], _format_orders(row))
        for row in term_classes.drop_nulls("cost").iter_rows(named=True)
    ]
    return AuditChart(title="Spend by kind of query", bars=bars, is_signed=False)


def _build_phrase_chart(phrases: pl.DataFrame) -> AuditChart:
    # The phrases of one set of queries have equal totals, and would fill the chart with one finding.
    phrases = phrases.filter(pl.struct("clicks", pl.col("excess_cost").round(2)).is_first_distinct())
    bars = [
        _build_bar(row["phrase"], row["excess_cost"], _format_orders(row))
        for verdict in ("loser", "winner")
        for row in phrases.filter(verdict=verdict).head(_PHRASES_PER_VERDICT).iter_rows(named=True)
    ]
    return AuditChart(title="Phrases: spend above or below the target", bars=bars, is_signed=True)


def _build_bar(label: str, amount: float, note: str) -> AuditFigure:
    return AuditFigure(label=label, value=amount, kind=ValueKind.MONEY, note=note)


def _format_orders(row: Mapping[str, Any]) -> str:
    if row["conversions"] is None:
        return ""
    unit_cost = "" if row["cpa"] is None else f" at {row['cpa']:,.2f}"
    return _format_count(row["conversions"], "order") + unit_cost


def _format_count(count: float, noun: str) -> str:
    return f"{count:,.1f}".removesuffix(".0") + f" {noun}{'' if count == 1 else 's'}"
