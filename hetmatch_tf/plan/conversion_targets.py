"""Summarizes each account, and converts the user's target to a cost per conversion for each ad."""

import polars as pl

from hetmatch_tf.plan.settings import PlanSettings

# Without a target, a conversion may cost this many times the usual amount. Cutting at the usual amount
# itself would condemn half of any account.
ASSUMED_TARGET_RATIO = 1.5
# An ad's sales per conversion are smoothed with this many conversions at the account's value.
_PRIOR_CONVERSIONS = 3


def mark_baseline_rows() -> pl.Expr:
    """Marks the observations that set an account's usual rates.

    Returns:
        A Boolean expression. Own-brand terms are omitted, unless nothing else has converted.
    """
    is_counted = ~pl.col("is_duplicate") & pl.col("conversions").is_not_null()
    is_generic = is_counted & pl.col("term_class").ne_missing("own brand")
    has_generic_conversions = pl.col("conversions").filter(is_generic).sum().over("account") > 0
    return pl.when(has_generic_conversions).then(is_generic).otherwise(is_counted)


def summarize_accounts(observations: pl.DataFrame, ads: pl.DataFrame, settings: PlanSettings) -> pl.DataFrame:
    """Computes each account's usual rate and its target.

    Args:
        observations: The result of `list_observations`, with `is_baseline`.
        ads: `AccountBatch.ads`.
        settings: The user's target, if any.

    Returns:
        `ConversionModel.accounts`, without is_predictive and held_out_gain.
    """

    def sum_baseline(value: pl.Expr) -> pl.Expr:
        return value.filter("is_baseline").sum()

    conversions = sum_baseline(pl.col("conversions"))
    # Recent clicks lack some of their conversions, so the rate of all clicks is only a lower bound.
    rates = [
        _divide_totals(conversions, sum_baseline(pl.col("clicks"))),
        _divide_totals(sum_baseline(pl.col("settled_conversions")), sum_baseline(pl.col("settled_clicks"))),
    ]
    totals = observations.group_by("account").agg(
        records_conversions=pl.col("conversions").count() > 0,
        conversion_rate=pl.max_horizontal(rates),
        usual_cpa=_divide_totals(sum_baseline(pl.col("cost")), conversions),
        usual_acos=_divide_totals(sum_baseline(pl.col("cost")), sum_baseline(pl.col("sales"))),
        settled_clicks=pl.col("settled_clicks").filter(~pl.col("is_duplicate")).sum(),
        unsettled_clicks=(pl.col("clicks") - pl.col("settled_clicks")).filter(~pl.col("is_duplicate")).sum(),
    )
    accounts = ads.group_by("account").agg(pl.max("attribution_days")).join(totals, "account", "left")
    accounts = accounts.with_columns(
        pl.col("records_conversions").fill_null(False),
        pl.col("settled_clicks", "unsettled_clicks").fill_null(0),
        **_build_target_columns(settings),
    )
    return accounts.sort("account")


def compute_max_cpas(observations: pl.DataFrame, ads: pl.DataFrame, accounts: pl.DataFrame) -> pl.DataFrame:
    """Converts each account's target to money per conversion, because its products differ in price.

    Args:
        observations: The result of `list_observations`.
        ads: `AccountBatch.ads`.
        accounts: The result of `summarize_accounts`.

    Returns:
        Rows of (ad, max_cpa) for every ad. `max_cpa` is null if the target needs sales and there are none.
    """
    sales = observations.filter(~pl.col("is_duplicate"), pl.col("sales").is_not_null())
    totals = sales.group_by("ad").agg(pl.sum("sales", "conversions"))
    rows = ads.select("ad", "account").join(totals, "ad", "left").fill_null(0).join(accounts, "account")
    account_value = _divide_totals(pl.sum("sales"), pl.sum("conversions")).over("account")
    smoothed_sales = pl.col("sales") + _PRIOR_CONVERSIONS * account_value
    conversion_value = smoothed_sales / (pl.col("conversions") + _PRIOR_CONVERSIONS)
    return rows.select("ad", max_cpa=pl.coalesce("target_cpa", pl.col("target_acos") * conversion_value))


def _build_target_columns(settings: PlanSettings) -> dict[str, pl.Expr]:
    acos = settings.max_acos or (1 / settings.min_roas if settings.min_roas else None)
    if acos or settings.max_cpa:
        target_acos = pl.lit(acos, pl.Float64)
        target_cpa = pl.lit(settings.max_cpa or None, pl.Float64)
    else:
        target_acos = ASSUMED_TARGET_RATIO * pl.col("usual_acos")
        target_cpa = pl.when(target_acos.is_null()).then(ASSUMED_TARGET_RATIO * pl.col("usual_cpa"))
    is_assumed = pl.lit(not (acos or settings.max_cpa))
    return {"target_cpa": target_cpa, "target_acos": target_acos, "is_target_assumed": is_assumed}


def _divide_totals(numerator: pl.Expr, denominator: pl.Expr) -> pl.Expr:
    """Null unless both are positive."""
    return pl.when(numerator > 0, denominator > 0).then(numerator / denominator)
