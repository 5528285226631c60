"""Tests many rows at once, and limits the share of false discoveries within each account."""

import polars as pl
from scipy import special

# Sums are rounded before they are compared, so that the order of summation cannot decide the result.
COMPARISON_DECIMALS = 6
# With fewer clicks in the rest of the ad, the baseline of click-through is the rest of the account.
_MIN_AD_BASELINE_CLICKS = 5


def select_by_p_values(p_value: pl.Expr, max_false_share: float) -> pl.Expr:
    """Applies the procedure of Benjamini and Hochberg (1995) to each account.

    Args:
        p_value: The p-value of each tested row, and null for any other row.
        max_false_share: The false discovery rate.

    Returns:
        A Boolean expression over a table with `account`. It has no nulls.
    """
    is_below_line = p_value <= max_false_share * p_value.rank("max") / p_value.count()
    return (p_value <= p_value.filter(is_below_line).max()).over("account").fill_null(False)


def select_by_probabilities(rows: pl.DataFrame, probability: pl.Expr, max_false_share: float) -> pl.DataFrame:
    """Keeps each account's most certain rows while the expected share of false ones stays within a limit.

    Args:
        rows: A table with `account`.
        probability: The posterior probability that a row is a true discovery.
        max_false_share: The false discovery rate.

    Returns:
        The selected rows.
    """
    # Certain rows would otherwise leave room for some that are very doubtful.
    rows = rows.filter(1 - probability <= 2 * max_false_share).sort(
        probability, descending=True, maintain_order=True
    )
    false_share = (1 - probability).cum_sum() / probability.cum_count()
    return rows.filter(false_share.over("account") <= max_false_share)


def compute_high_cost_p_values(rows: pl.DataFrame) -> pl.Series:
    """Tests by each row's own history whether its conversions cost more than the target.

    Args:
        rows: A table with clicks, settled_clicks, cost, conversions and max_cpa. Only the cost of the settled
            clicks counts.

    Returns:
        [rows] Poisson probabilities of at most the row's conversions; null where a value is unknown.
    """
    settled_cost = pl.col("cost") * pl.col("settled_clicks") / pl.col("clicks")
    arguments = rows.select(a=pl.col("conversions") + 1, x=settled_cost / pl.col("max_cpa"))
    return pl.Series(special.gammaincc(*arguments.to_numpy().T), nan_to_null=True)


def sum_baseline(column: str) -> pl.Expr:
    """Sums the rows that a row's click-through is compared with: the rest of its ad, or of its account.

    Args:
        column: "clicks" or "impressions". Rows without impressions are omitted.

    Returns:
        An expression over a table with both of those columns, `ad` and `account`.
    """

    def sum_other_rows(name: str, group_column: str) -> pl.Expr:
        value = pl.when(pl.col("impressions").is_not_null()).then(name)
        return value.sum().over(group_column) - value

    has_ad_baseline = sum_other_rows("clicks", "ad") >= _MIN_AD_BASELINE_CLICKS
    return (
        pl.when(has_ad_baseline)
        .then(sum_other_rows(column, "ad"))
        .otherwise(sum_other_rows(column, "account"))
    )


def compute_low_click_p_values(rows: pl.DataFrame, rate_ratio: float) -> pl.Series:
    """Tests whether each row's click-through rate is below `rate_ratio` times that of its baseline.

    Given their sum, one of two Poisson counts is binomial. Testing that count allows for the noise in the
    baseline too.

    Args:
        rows: A table with clicks, impressions, baseline_clicks and baseline_impressions.
        rate_ratio: The row's rate under the null hypothesis, as a multiple of the baseline rate.

    Returns:
        [rows] one-sided p-values; null where a value is unknown or the baseline has no clicks.
    """
    baseline_impressions = pl.col("baseline_impressions")
    # The probability that one click belongs to the baseline and not to the row.
    baseline_probability = pl.when(baseline_impressions > 0, pl.col("baseline_clicks") > 0).then(
        baseline_impressions / (pl.col("impressions") * rate_ratio + baseline_impressions)
    )
    arguments = rows.select(a="baseline_clicks", b=pl.col("clicks") + 1, x=baseline_probability)
    return pl.Series(special.betainc(*arguments.to_numpy().T), nan_to_null=True)
