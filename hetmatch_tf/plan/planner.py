"""Joins the conversion model and the four actions into a plan, one batch of accounts at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import polars as pl

from hetmatch_tf.core import progress
from hetmatch_tf.plan.ad_group_map import validate_ad_group_map
from hetmatch_tf.plan.additions import find_additions
from hetmatch_tf.plan.batches import AccountBatch, read_account_batches
from hetmatch_tf.plan.bids import find_bid_advice, find_bid_changes
from hetmatch_tf.plan.brands import add_term_classes
from hetmatch_tf.plan.conflicts import remove_conflicts
from hetmatch_tf.plan.conversion import ConversionModel, fit_conversion_model
from hetmatch_tf.plan.negative_conflicts import find_harmful_negatives
from hetmatch_tf.plan.negatives import find_negatives
from hetmatch_tf.plan.notices import format_notices, summarize_accounts
from hetmatch_tf.plan.pauses import find_pauses
from hetmatch_tf.plan.settings import PlanSettings, validate_target_metrics
from hetmatch_tf.plan.source import AccountSource

if TYPE_CHECKING:
    from hetmatch_tf.recommender import Recommender

# A sum of floats depends on their order in its last digits, which must not change the order of the rows.
_SORT_SIGNIFICANT_DIGITS = 6


@dataclass(frozen=True)
class BatchPlan:
    """The plan of one batch of accounts.

    Attributes:
        batch: The accounts' data, with `term_class`.
        model: Their conversion model.
        rows: The proposed changes, in descending order of `money_at_stake`. Columns: `ROW_SCHEMA`, those of
            `batch.ads`, rank (from 1, within the ad and action), is_daily_forecast, existing_keyword_count
            and existing_negative_count.
        watch_list: The queries whose evidence is too thin to add them. See `Additions`.
        harmful_negatives: The result of `find_harmful_negatives`.
        omitted_queries: The other clicked queries that are not added. See `Additions`.
        notices: Sentences on the target, the assumptions and the data that the logs lack.
        bid_advice: The result of `find_bid_advice`: targets that need another bid, whose bid is unknown.
        account_summaries: The result of `summarize_accounts`.
        addition_notices: Those of `notices` that do not follow from `account_summaries`.
    """

    batch: AccountBatch
    model: ConversionModel
    rows: pl.DataFrame
    watch_list: pl.DataFrame
    harmful_negatives: pl.DataFrame
    omitted_queries: pl.DataFrame
    notices: list[str]
    bid_advice: pl.DataFrame
    account_summaries: pl.DataFrame
    addition_notices: list[str]


class Planner:
    """Plans additions, negatives, bid changes and pauses.

    Example:
        settings = PlanSettings(max_acos=0.3)
        for plan in Planner(source, settings).plan_batches(select_ads(source, settings)):
            print(plan.rows.select("ad_id", "action", "keyword", "reason"))
    """

    def __init__(
        self,
        source: AccountSource,
        settings: PlanSettings,
        recommender: "Recommender | None" = None,
        protected_keywords: Sequence[str] = (),
    ) -> None:
        """Creates a planner.

        Args:
            source: The accounts' tables.
            settings: The target, the thresholds and the limits.
            recommender: The model that suggests new keywords. None adds only the accounts' own queries.
            protected_keywords: Normalized keywords that must not be paused.
        """
        self._source = source
        self._settings = settings
        self._recommender = recommender
        self._protected_keywords = protected_keywords

    def plan_batches(self, ads: pl.DataFrame) -> Iterator[BatchPlan]:
        """Plans one batch of accounts at a time, so that memory does not grow with the logs.

        Args:
            ads: Rows of `select_ads`.

        Yields:
            The plan of each batch.

        Raises:
            InputError: The logs lack a metric that the target needs, or the ad group map is invalid.
        """
        validate_target_metrics(self._settings, lambda metric: self._source.has_metric(metric, ads["ad_id"]))
        validate_ad_group_map(self._settings.ad_group_map, ads)
        batches = read_account_batches(self._source, ads, self._settings.log_days)
        for batch in progress.create_progress_bar(batches, "batches of ads"):
            yield self._plan_batch(batch)

    def _plan_batch(self, batch: AccountBatch) -> BatchPlan:
        settings = self._settings
        batch = add_term_classes(batch, settings)
        model = fit_conversion_model(batch, settings)
        pauses = find_pauses(model, batch, settings, self._protected_keywords)
        negatives = find_negatives(model, batch, settings, pauses)
        cuts = pl.concat([pauses, negatives])
        additions = find_additions(model, batch, settings, cuts, self._recommender)
        other_rows = pl.concat([cuts, additions.rows])
        bid_changes = find_bid_changes(model, batch, settings, other_rows)

        rows = remove_conflicts(pl.concat([other_rows, bid_changes]), batch.ads)
        rows = _rank_rows(_add_ad_columns(rows, batch))
        bid_advice = find_bid_advice(model, batch, settings, other_rows)
        account_summaries = summarize_accounts(batch, model, bid_advice)
        return BatchPlan(
            batch=batch,
            model=model,
            rows=rows,
            watch_list=additions.watch_list,
            harmful_negatives=find_harmful_negatives(batch),
            omitted_queries=additions.omitted_queries,
            notices=format_notices(account_summaries, settings) + additions.notices,
            bid_advice=bid_advice,
            account_summaries=account_summaries,
            addition_notices=additions.notices,
        )


def _add_ad_columns(rows: pl.DataFrame, batch: AccountBatch) -> pl.DataFrame:
    keywords = batch.targets.filter(
        pl.col("target_kind") == "keyword", pl.col("status").ne_missing("removed")
    )
    keyword_counts = keywords.group_by("ad").len("existing_keyword_count")
    negative_counts = batch.negatives.group_by("ad").len("existing_negative_count")
    rows = rows.join(batch.ads, "ad").join(keyword_counts, "ad", "left").join(negative_counts, "ad", "left")
    return rows.with_columns(
        pl.col("existing_keyword_count", "existing_negative_count").fill_null(0),
        is_daily_forecast=bool(batch.day_count),
    )


def _rank_rows(rows: pl.DataFrame) -> pl.DataFrame:
    descending_keys = [
        pl.col(column).round_sig_figs(_SORT_SIGNIFICANT_DIGITS)
        for column in ("money_at_stake", "conversions", "clicks", "expected_clicks", "score")
    ]
    ascending_keys = ["ad_id", "action", "keyword", "match_type"]
    is_descending = [True] * len(descending_keys) + [False] * len(ascending_keys)
    rows = rows.sort(*descending_keys, *ascending_keys, descending=is_descending, nulls_last=True)
    return rows.with_columns(rank=pl.int_range(1, pl.len() + 1).over("ad", "action"))
