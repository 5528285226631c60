"""One model of conversion for each account, pooled over campaign, ad group, target, term and words.

Most terms have a click or two, so their own history says little. The model gives any group of clicks a
Gamma posterior for its conversions per click. Where the model predicts held-out clicks no better than the
account's mean, a group's posterior comes from that mean and from its own history alone.
"""

from collections.abc import Sequence

import polars as pl
from scipy import special

from hetmatch_tf.core.expressions import sum_or_null
from hetmatch_tf.plan import conversion_targets
from hetmatch_tf.plan.batches import SUMMED_COLUMNS, TARGET_KEY, AccountBatch
from hetmatch_tf.plan.conversion_observations import list_observations
from hetmatch_tf.plan.conversion_regression import RateRegression
from hetmatch_tf.plan.settings import PlanSettings

# An account with fewer conversions cannot show that a model beats its mean.
MIN_FITTING_CONVERSIONS = 20
# Without the model, a group starts from this many conversions at the account's mean rate.
_PRIOR_CONVERSIONS = 3.0
# A recent click counts once it has converted. Until then it is no failure.
_EXPOSURE = pl.min_horizontal(
    pl.col("settled_clicks") + pl.col("conversions") - pl.col("settled_conversions"), "clicks"
)
_IS_FITTED = (
    ~pl.col("is_duplicate")
    & pl.col("conversions").is_not_null()
    & (pl.col("conversions").filter("is_baseline").sum().over("account") >= MIN_FITTING_CONVERSIONS)
)


class ConversionModel:
    """The estimates for a batch of accounts. `fit_conversion_model` creates one.

    An estimate has the sums of `SUMMED_COLUMNS`, and these columns. They are null in an account without any
    conversion.

    - rate, rate_shape: The mean and the shape of the posterior of conversions per click.
    - expected_cpa: The cost per conversion at that rate.
    - max_cpa: The target, as money per conversion.
    - over_target_probability: The posterior probability that a conversion costs more than `max_cpa`.
    - is_pooled: Whether the estimate shares evidence with other rows.

    Attributes:
        accounts: One row for each account. Columns: records_conversions, is_predictive, held_out_gain (in
            log-likelihood), conversion_rate, usual_cpa and usual_acos (without own-brand terms), target_cpa
            or target_acos, is_target_assumed, attribution_days, settled_clicks and unsettled_clicks.
        observations: The result of `list_observations`, with `row`, its index.
        terms: The estimate of each ad and term, with term_text, is_product and term_class.
        targets: `AccountBatch.targets`, with the estimate of all the traffic that each one bought.
    """

    def __init__(self, batch: AccountBatch, settings: PlanSettings) -> None:
        """Fits and checks the model.

        Args:
            batch: The accounts, with `term_class`.
            settings: The target.
        """
        rows = list_observations(batch).with_columns(is_baseline=conversion_targets.mark_baseline_rows())
        self.accounts = conversion_targets.summarize_accounts(rows, batch.ads, settings)
        max_cpas = conversion_targets.compute_max_cpas(rows, batch.ads, self.accounts)
        self._ads = batch.ads.select("ad", "account", "campaign")
        rows = rows.join(max_cpas, "ad", "left", maintain_order="left").with_row_index("row")
        rows = rows.with_columns(exposure=_EXPOSURE)
        rows = rows.with_columns(fitted_row=pl.when(_IS_FITTED).then(_IS_FITTED.cum_sum() - 1))
        self._regression = RateRegression(rows.drop_nulls("fitted_row"))
        self.observations = self._add_rates(rows)

        self.terms = self.estimate_terms(["account", "ad", "term"])
        traffic = self.estimate_groups(self.observations.drop_nulls("target"), ["account", *TARGET_KEY])
        targets = batch.targets.join(
            traffic, ["account", *TARGET_KEY], "left", nulls_equal=True, suffix="_all"
        )
        self.targets = targets.with_columns(
            pl.coalesce(f"{column}_all", column).alias(column) for column in SUMMED_COLUMNS
        ).drop(f"{column}_all" for column in SUMMED_COLUMNS)

    def estimate_terms(self, keys: Sequence[str]) -> pl.DataFrame:
        """Estimates groups of search terms.

        Args:
            keys: Columns of `AccountBatch.terms`, such as ["account", "term"].

        Returns:
            One estimate for each group, with the term_text, is_product and term_class of its first row.
        """
        labels = [column for column in ("term_text", "is_product", "term_class") if column not in keys]
        return self.estimate_groups(self.observations.drop_nulls("term"), keys, [pl.first(*labels)])

    def estimate_groups(
        self, rows: pl.DataFrame, keys: Sequence[str], aggregations: Sequence[pl.Expr] = ()
    ) -> pl.DataFrame:
        """Estimates any groups of observations.

        Args:
            rows: Rows of `observations`, with `keys`. A row may occur in several groups.
            keys: The columns that identify a group. No group may span two accounts.
            aggregations: More columns to compute for each group.

        Returns:
            One estimate for each group, with `keys`, in order of first occurrence.
        """
        rows = rows.with_columns(modelled_conversions=pl.col("model_rate") * pl.col("clicks"))
        groups = rows.group_by(keys, maintain_order=True).agg(
            *map(sum_or_null, SUMMED_COLUMNS),
            *aggregations,
            pl.sum("exposure", "modelled_conversions"),
            pl.first("mean_rate"),
            pl.mean("max_cpa"),
            is_pooled=pl.col("model_rate").null_count() == 0,
            fitted_row="fitted_row",
        )
        # An own history of many conversions bounds the variance, which the diagonal approximation overstates.
        model_shape = pl.max_horizontal(pl.lit(self._compute_shapes(groups)), "conversions")
        own_shape = _PRIOR_CONVERSIONS + pl.col("conversions")
        is_pooled = pl.col("is_pooled") & (pl.col("clicks") > 0)
        groups = groups.with_columns(
            rate=pl.when(is_pooled)
            .then(pl.col("modelled_conversions") / pl.col("clicks"))
            .otherwise(own_shape / (_PRIOR_CONVERSIONS / pl.col("mean_rate") + pl.col("exposure"))),
            rate_shape=pl.when(is_pooled).then(model_shape).otherwise(own_shape),
            is_pooled=is_pooled,
        )
        expected_cpa = pl.when(pl.col("clicks") > 0).then(pl.col("cost") / pl.col("clicks") / pl.col("rate"))
        groups = groups.with_columns(expected_cpa=expected_cpa)
        arguments = groups.select(
            "rate_shape", pl.col("expected_cpa") / pl.col("max_cpa") * pl.col("rate_shape")
        )
        probabilities = pl.Series(special.gammainc(*arguments.to_numpy().T), nan_to_null=True)
        groups = groups.with_columns(over_target_probability=probabilities)
        return groups.drop("exposure", "modelled_conversions", "mean_rate", "fitted_row")

    def predict_rates(self, rows: pl.DataFrame) -> pl.Series:
        """Predicts the conversions per click of queries that an ad need not have had.

        Args:
            rows: A table with ad and term.

        Returns:
            The `rate` of each row. It is the account's mean where the model is not predictive.
        """
        rows = rows.select("ad", "term").join(self._ads, "ad", "left", maintain_order="left")
        rows = rows.join(self._levels, "account", "left", maintain_order="left").with_columns(
            *(pl.lit(None, pl.String).alias(column) for column in ("target", "match_type", "term_class")),
            *(pl.lit(None, pl.Float64).alias(column) for column in ("clicks", "cost")),
            is_product=False,
            target_kind=pl.lit("keyword"),
        )
        model_rate = pl.col("level") * pl.Series(self._regression.predict_ratios(rows))
        return rows.select(rate=pl.coalesce(model_rate, "mean_rate")).to_series()

    def _add_rates(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Adds each row's mean_rate, and its model_rate where the regression is predictive."""
        accounts = self.accounts.join(self._regression.checks, "account", "left", maintain_order="left")
        # The exposure favours recent conversions, so the account's own mean sets the level of the ratios.
        level = pl.when("is_predictive").then(pl.col("conversion_rate") / pl.col("mean_ratio"))
        self._levels = accounts.select("account", level=level, mean_rate="conversion_rate")
        self.accounts = accounts.with_columns(pl.col("is_predictive").fill_null(False)).drop("mean_ratio")

        rows = rows.join(self._levels, "account", "left", maintain_order="left")
        ratios = pl.Series(self._regression.ratios).gather(rows["fitted_row"])
        return rows.with_columns(model_rate=pl.col("level") * ratios).drop("level")

    def _compute_shapes(self, groups: pl.DataFrame) -> pl.Series:
        members = groups.select("fitted_row").with_row_index("group").explode("fitted_row").drop_nulls()
        return self._regression.compute_shapes(
            members["group"].to_numpy(), members["fitted_row"].to_numpy(), len(groups)
        )


def fit_conversion_model(batch: AccountBatch, settings: PlanSettings) -> ConversionModel:
    """Fits the model of each account of a batch, and checks it on held-out clicks.

    Args:
        batch: The accounts, with `term_class`.
        settings: The target.

    Returns:
        The model.
    """
    return ConversionModel(batch, settings)
