"""Words the summary of an account, for the workbook, the command and the page."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from hetmatch_tf.audit.columns import ValueKind
from hetmatch_tf.plan.codes import Action
from hetmatch_tf.platforms.vocabulary import PLATFORMS

_ACTION_LABELS = {
    Action.ADD: "to add",
    Action.NEGATIVE: "to negate",
    Action.BID: "to rebid",
    Action.PAUSE: "to pause",
}
_FORMAT_SPECS = {
    ValueKind.COUNT: ",.0f",
    ValueKind.DECIMAL: ",.2f",
    ValueKind.MONEY: ",.2f",
    ValueKind.PERCENT: ".1%",
}
_HALF_CENT = 0.005


class Figure(NamedTuple):
    """One line of an account's summary.

    Attributes:
        label: What it is.
        value: A number, or a string if `kind` is text.
        kind: The format of `value`.
        note: Its definition, if it needs one.
    """

    label: str
    value: float | str
    kind: ValueKind
    note: str = ""

    def format_value(self) -> str:
        """Returns `value` as text, such as "1,250.00"."""
        return format(self.value, _FORMAT_SPECS.get(self.kind, ""))


def format_account_name(account: Mapping[str, Any]) -> str:
    """Names an account.

    Args:
        account: A row of `Audit.summary`.

    Returns:
        A name such as "Google Ads: Outdoor shop, in EUR".
    """
    currency = f", in {account['currency']}" if account["currency"] else ""
    return f"{PLATFORMS[account['platform']].name}: {account['advertiser_id']}{currency}"


def list_figures(account: Mapping[str, Any]) -> list[Figure]:
    """Lists the lines of an account's summary.

    Args:
        account: A row of `Audit.summary`.

    Returns:
        The figures whose values are known.
    """
    conversions = account["conversions"]
    conversion_kind = ValueKind.DECIMAL if (conversions or 0) % 1 else ValueKind.COUNT
    unlisted_cost = (account["cost"] or 0) - (account["search_term_cost"] or 0)
    spend_note = (
        f"{unlisted_cost:,.2f} of it is not in the search terms." if unlisted_cost > _HALF_CENT else ""
    )
    waste_note = (
        "What the traffic that the negatives and pauses would stop has cost above the target. "
        "Part of that was chance, so their money at stake, the saving to expect, is usually lower."
    )
    competition_note = "Spend on queries that several of your ad groups bought."
    figures = [
        Figure("Period", _format_period(account), ValueKind.TEXT),
        Figure("Spend", account["cost"], ValueKind.MONEY, spend_note),
        Figure("Orders", conversions, conversion_kind, "The conversions in the reports."),
        Figure("Sales", account["sales"], ValueKind.MONEY),
        Figure("Cost per order", account["cpa"], ValueKind.MONEY),
        Figure("ACoS", account["acos"], ValueKind.PERCENT, "Spend as a share of sales."),
        Figure("Target", account["target"], ValueKind.TEXT),
        Figure("Wasted spend", account["wasted_spend"], ValueKind.MONEY, waste_note),
        Figure("Competing spend", account["competing_spend"], ValueKind.MONEY, competition_note),
        Figure("Changes", _format_action_counts(account), ValueKind.TEXT),
    ]
    return [figure for figure in figures if figure.value is not None]


def _format_period(account: Mapping[str, Any]) -> str:
    day_count = account["day_count"]
    length = f"{day_count:,.0f} {'day' if day_count == 1 else 'days'}" if day_count else None
    if account["first_day"] is None:
        return length or "not stated in the reports"
    return f"{account['first_day']} to {account['last_day']} ({length})"


def _format_action_counts(account: Mapping[str, Any]) -> str:
    return ", ".join(f"{account[f'{action}_count']:,} {label}" for action, label in _ACTION_LABELS.items())


def format_change(row: Mapping[str, Any]) -> str:
    """Describes what a row proposes, without its keyword.

    Args:
        row: A row of `Audit.rows`.

    Returns:
        A phrase such as "Add negative exact" or "Lower bid to 0.75".
    """
    if row["action"] == Action.BID:
        verb = (
            "Set" if row["current_bid"] is None else "Raise" if row["bid"] > row["current_bid"] else "Lower"
        )
        return f"{verb} bid to {row['bid']:,.2f}"
    verb = {Action.ADD: "Add", Action.NEGATIVE: "Add negative", Action.PAUSE: "Pause"}[row["action"]]
    return f"{verb} {row['match_type'] or ''}".rstrip()
