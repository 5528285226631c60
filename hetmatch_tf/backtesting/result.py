"""The result of a backtest, and its conclusions as text."""

import functools
import math
from dataclasses import dataclass

import polars as pl

from hetmatch_tf.backtesting.metrics import HETMATCH, format_difference_metric
from hetmatch_tf.backtesting.pair_ranks import MAIN_CUTOFF
from hetmatch_tf.backtesting.slices import ALL_ADS, COVERED_ADS
from hetmatch_tf.core.intervals import Estimate

MAIN_METRIC = f"recall@{MAIN_CUTOFF}"
# The metrics that the terminal and the report show.
METRIC_LABELS = {
    MAIN_METRIC: f"Recall@{MAIN_CUTOFF}",
    f"click_weighted_recall@{MAIN_CUTOFF}": "Weighted by clicks",
    f"conversion_weighted_recall@{MAIN_CUTOFF}": "Weighted by conversions",
    f"known_keyword_recall@{MAIN_CUTOFF}": "Earlier keywords only",
    f"new_keyword_recall@{MAIN_CUTOFF}": "New keywords only",
    f"variant_recall@{MAIN_CUTOFF}": "Close variants merged",
    f"ndcg@{MAIN_CUTOFF}": f"nDCG@{MAIN_CUTOFF}",
    "coverage": "Coverage",
}
# With fewer ads, the intervals of skewed totals are too narrow to conclude from.
MIN_ADS_FOR_VERDICT = 20


@dataclass(frozen=True)
class BacktestResult:
    """The result of `hetmatch_tf.backtest`.

    Attributes:
        table: The content of `backtest.csv`: `method`, `slice`, `metric`, `value`, `low` and `high`.
        version: The number of the measured version.
        period: The dates of the later clicks, such as "2026-03-01 to 2026-03-14". None if they have no times.
        notes: Sentences about ignored rows, and about anything that makes the methods unequal.
        forecast_bins: The `forecast` and the `actual` clicks of the rows whose forecast is from `minimum` to
            the next row's. It is empty without forecasts.
    """

    table: pl.DataFrame
    version: int
    period: str | None
    notes: list[str]
    forecast_bins: pl.DataFrame

    @property
    def methods(self) -> list[str]:
        """The names of the methods. The first is "hetmatch"."""
        return self.table["method"].unique(maintain_order=True).to_list()

    def get_estimate(
        self, metric: str, method: str = HETMATCH, slice_name: str = ALL_ADS, *, minus: str | None = None
    ) -> Estimate:
        """Looks up one row of `table`.

        Args:
            metric: The metric, such as "recall@20".
            method: The method.
            slice_name: The slice, such as "category=Kitchen".
            minus: Another method, for the paired difference from it.

        Returns:
            The `value`, `low` and `high`. Each is NaN if the table lacks it.
        """
        name = metric if minus is None else format_difference_metric(metric, minus)
        return self._estimates.get((method, slice_name, name), Estimate(math.nan))

    def get_count(self, metric: str, slice_name: str = ALL_ADS) -> int:
        """Returns a `metric` that is a count, such as "pairs", in the slice `slice_name`."""
        return int(self.get_estimate(metric, HETMATCH, slice_name).value)

    def has_enough_ads(self, slice_name: str = ALL_ADS) -> bool:
        """Returns whether enough ads of the slice `slice_name` have a new pair to draw a conclusion."""
        return self.get_count("ads_with_pairs", slice_name) >= MIN_ADS_FOR_VERDICT

    @property
    def is_hetmatch_best(self) -> bool:
        """Whether the interval of its lead in `MAIN_METRIC` over every other method is above 0."""
        leads = [self.get_estimate(MAIN_METRIC, minus=method) for method in self.methods[1:]]
        return self.has_enough_ads() and all(lead.low > 0 for lead in leads)

    def format_conclusions(self) -> list[str]:
        """Returns one sentence for each other method, which compares the version with it."""
        if not self.has_enough_ads():
            ad_count = self.get_count("ads_with_pairs")
            return [f"Only {ad_count} ad(s) have a new pair: too few to compare the methods."]
        conclusions = []
        for method in self.methods[1:]:
            lead = self.get_estimate(MAIN_METRIC, minus=method)
            relation = "does not differ significantly from"
            if lead.excludes_zero:
                relation = "beats" if lead.value > 0 else "is behind"
            conclusions.append(
                f"HetMatch {relation} {method}: {METRIC_LABELS[MAIN_METRIC]} is "
                f"{self.get_estimate(MAIN_METRIC).value:.3f} against "
                f"{self.get_estimate(MAIN_METRIC, method).value:.3f}."
            )
        return conclusions

    def format_exceptions(self) -> list[str]:
        """Returns a sentence for each significant difference that depends on omitted ads or on spellings."""
        sentences = []
        for method in self.methods[1:]:
            lead = self.get_estimate(MAIN_METRIC, minus=method)
            if not lead.excludes_zero or not self.has_enough_ads():
                continue
            other_leads = {
                "On the ads that every method covers": self.get_estimate(
                    MAIN_METRIC, HETMATCH, COVERED_ADS, minus=method
                ),
                "With close variants merged": self.get_estimate(f"variant_{MAIN_METRIC}", minus=method),
            }
            for condition, other_lead in other_leads.items():
                is_confirmed = other_lead.excludes_zero and other_lead.value * lead.value > 0
                if not is_confirmed and not math.isnan(other_lead.value):
                    difference = format_estimate(other_lead, "+.3f")
                    sentences.append(
                        f"{condition}, the difference from {method} does not hold: {difference}."
                    )
        return sentences

    def describe_pairs(self) -> str:
        """Returns sentences that state which pairs each recall counts and leaves out."""
        pair_count = self.get_count("pairs")
        new_keyword_count = self.get_count("new_keyword_pairs")
        text = f"Recall counts all {pair_count:,} later pairs that are new to their ad, and leaves out none. "
        if new_keyword_count:
            text += (
                f'"Earlier keywords only" leaves out the {new_keyword_count:,} whose keyword no earlier log '
                f'held, and "New keywords only" the other {pair_count - new_keyword_count:,}. '
            )
        return f"{text}With close variants merged, {self.get_count('variant_pairs'):,} pairs are new."

    def describe_forecast(self) -> str:
        """Returns a sentence that compares the forecast with the actual clicks; empty without forecasts."""
        ratio = self.get_estimate("actual_to_forecast")
        if math.isnan(ratio.value):
            return ""
        return (
            f"The suggestions were forecast to bring {self.get_estimate('forecast_clicks').value:,.0f} "
            f"clicks, and brought {self.get_estimate('actual_clicks').value:,.0f}: a ratio of "
            f"{format_estimate(ratio, '.2f')}."
        )

    @functools.cached_property
    def _estimates(self) -> dict[tuple[str, str, str], Estimate]:
        rows = self.table.fill_null(math.nan).iter_rows()
        return {
            (method, slice_name, metric): Estimate(*values) for method, slice_name, metric, *values in rows
        }


def format_estimate(estimate: Estimate, format_spec: str = ".3f") -> str:
    """Formats a value with its interval.

    Args:
        estimate: The estimate.
        format_spec: The format of each number.

    Returns:
        For example "0.120 [0.100, 0.143]"; only the value without an interval; "-" without a value.
    """
    if math.isnan(estimate.value):
        return "-"
    value = format(estimate.value, format_spec)
    if math.isnan(estimate.low):
        return value
    return f"{value} [{estimate.low:{format_spec}}, {estimate.high:{format_spec}}]"
