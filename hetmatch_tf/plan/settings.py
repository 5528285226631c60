"""The settings of a plan. Each one is also a flag of the `plan` command."""

import re
from collections.abc import Callable
from dataclasses import dataclass, fields

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.python_values import convert_fields
from hetmatch_tf.core.settings import MAX_TOP_K
from hetmatch_tf.core.validation import define_setting, validate_setting

MIN_BID = 0.01
# The settings that `parse_ratio` reads.
RATIO_SETTINGS = ("max_acos", "min_roas")
_TARGET_METRICS = {
    "max_cpa": ("cost", "conversions"),
    "max_acos": ("cost", "sales"),
    "min_roas": ("cost", "sales"),
}
# No target is this high as a ratio, so such a value is a percentage.
_MIN_PERCENTAGES = {"max_acos": 5, "min_roas": 100}
_DECIMAL_COMMA = re.compile(r",(?!\d{3})")  # Not in "1,000".


@dataclass(frozen=True)
class PlanSettings:
    """The thresholds and limits of a plan. The help text of each field documents it.

    Raises:
        InputError: A value has the wrong type or is out of range, or several targets are given.
    """

    max_add: int = define_setting(50, "Maximum number of keywords to add per ad.", maximum=MAX_TOP_K)
    max_pause: int = define_setting(10, "Maximum number of keywords to pause per ad.")
    protected: str = define_setting("", "A text file of keywords that are never paused, one per line.")
    budget: float = define_setting(0.0, "Daily budget of each ad that has none in the logs. 0 sets no limit.")
    log_days: int = define_setting(0, "Number of days that the logs cover. 0 derives it from click times.")
    max_bid: float = define_setting(0.0, "Maximum starting bid. 0 sets no limit.")
    max_cpa: float = define_setting(0.0, "The target: the maximum cost per conversion.")
    max_acos: float = define_setting(
        0.0, "The target: the maximum cost as a share of sales, such as 0.3 or 30%."
    )
    min_roas: float = define_setting(
        0.0, "The target: the minimum sales per unit of cost, such as 4 or 400%."
    )
    attribution_days: int = define_setting(
        -1,
        "Days after a click in which its conversion may be reported. -1 takes the reports' own.",
        minimum=-1,
    )
    brand: str = define_setting("", "Your own brand names, separated by commas.")
    rival_brands: str = define_setting("", "Other brands' names, separated by commas.")
    min_conversions: float = define_setting(
        2.0, "Minimum conversions to add a query. Others are only watched."
    )
    ad_group_map: str = define_setting("", "A table of the ad group that receives each ad group's queries.")
    max_bid_change: float = define_setting(
        0.25, "Maximum change of a bid, as a fraction of it. 0 changes no bid.", maximum=0.9
    )
    max_negatives: int = define_setting(200, "Maximum number of negatives to add per ad.")
    match_type: str = define_setting(
        "exact", "The match type of new keywords.", choices=("exact", "phrase", "broad")
    )
    min_clicks: int = define_setting(
        3, "Minimum clicks to add a query in an account that records no conversions.", minimum=1
    )
    min_score: float = define_setting(
        0.05, "Minimum probability of a click to add a keyword that is new to the ad.", maximum=1
    )
    poor_ratio: float = define_setting(
        0.33,
        "Without a target, a keyword is paused below this fraction of the usual conversions per cost. "
        "The same holds for click-through.",
        minimum=0.01,
        maximum=1,
    )
    confidence: float = define_setting(
        0.9,
        "Pauses are chosen so that this share of them is expected to be right.",
        minimum=0.5,
        maximum=0.9999,
    )
    advertiser: str = define_setting("", "Plan only for this advertiser_id or account.")
    campaign: str = define_setting("", "The campaign name of each ad that has none in the logs.")
    ad_group: str = define_setting("", "The ad group name of each ad that has none in the logs.")

    def __post_init__(self) -> None:
        convert_fields(self)
        for definition in fields(self):
            validate_setting(definition, getattr(self, definition.name))
        if 0 < self.max_bid < MIN_BID:
            raise InputError(f"--max_bid must be at least {MIN_BID}, not {self.max_bid!r}.")
        flags = [f"--{name}" for name in _TARGET_METRICS if getattr(self, name)]
        if len(flags) > 1:
            raise InputError(f"Give one target, not {' and '.join(flags)}.")
        for name, min_percentage in _MIN_PERCENTAGES.items():
            if (value := getattr(self, name)) >= min_percentage:
                raise InputError(
                    f"--{name} must be below {min_percentage} ({min_percentage:,.0%}), not {value:g} "
                    f"({value:,.0%}). For {value:g}%, give {value / 100:g}."
                )


def parse_ratio(name: str, text: str) -> float:
    """Reads a target as an analyst types it.

    Example:
        parse_ratio("max_acos", "30%")  # 0.3, as for "30" and "0.3"

    Args:
        name: One of `RATIO_SETTINGS`.
        text: A ratio or a percentage. An empty string is 0, which sets no target.

    Returns:
        The ratio.

    Raises:
        InputError: `text` is not a number, or is a `max_acos` that could be either a ratio or a percentage.
    """
    number = text.strip().removesuffix("%")
    try:
        value = float(_DECIMAL_COMMA.sub(".", number) if text.strip() else 0)
    except ValueError:
        raise InputError(f"--{name} must be a number or a percentage, not {text!r}.") from None
    if "%" in text or value >= _MIN_PERCENTAGES[name]:
        return value / 100
    if name == "max_acos" and value > 1:
        raise InputError(f"--max_acos {value:g} is ambiguous. Give {value:g}% or {100 * value:g}%.")
    return value


def validate_target_metrics(settings: PlanSettings, has_metric: Callable[[str], bool]) -> None:
    """Checks that the logs have the metrics that the target is defined by.

    Args:
        settings: The target, if any.
        has_metric: Tells whether the logs have a metric, such as "sales".

    Raises:
        InputError: The logs lack one.
    """
    for name, metrics in _TARGET_METRICS.items():
        absent_metrics = [metric for metric in metrics if getattr(settings, name) and not has_metric(metric)]
        if absent_metrics:
            alternative = "--max_cpa" if absent_metrics == ["sales"] else "no target"
            raise InputError(
                f"--{name} needs {' and '.join(metrics)}, but the logs have no "
                f"{' or '.join(absent_metrics)}. Export the report with those columns, or give {alternative}."
            )
