"""Finds keywords to add that an account has no traffic from: the model's suggestions, where reliable."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.parallel import map_in_threads
from hetmatch_tf.plan.addition_codes import AdditionReason
from hetmatch_tf.plan.batches import AccountBatch
from hetmatch_tf.plan.conversion import ConversionModel
from hetmatch_tf.plan.exclusions import apply_exclusions
from hetmatch_tf.plan.own_queries import IS_CANDIDATE, list_existing_targets
from hetmatch_tf.plan.query_variants import find_variant_groups
from hetmatch_tf.plan.settings import PlanSettings
from hetmatch_tf.plan.stems import add_known_stem_fraction

if TYPE_CHECKING:
    from hetmatch_tf.recommender import Recommender

_ADS_PER_REQUEST = 128
# Suggestions to request beyond `max_add`, because the account's other ads get some of them.
_EXTRA_SUGGESTION_COUNT = 30
# Replaces `min_score` where the scores are not probabilities.
_MIN_KNOWN_STEM_FRACTION = 0.5
_SUGGESTION_SCHEMA = pl.Schema(
    {
        "ad": pl.Int32,
        "keyword": pl.Int32,
        "score": pl.Float64,
        "expected_clicks": pl.Float64,
        "model_reason": pl.String,
    }
)


def find_model_suggestions(
    recommender: "Recommender",
    model: ConversionModel,
    batch: AccountBatch,
    ads: pl.DataFrame,
    settings: PlanSettings,
    cuts: pl.DataFrame,
) -> pl.DataFrame:
    """Requests suggestions for the ads that take keywords, and keeps those that are new to the account.

    Args:
        recommender: The model of keywords.
        model: The conversion model of `batch`.
        batch: The accounts.
        ads: The result of `add_ad_roles`.
        settings: `min_score`, `max_add` and `advertiser`.
        cuts: The plan's pauses and negatives.

    Returns:
        At most one row for each account and group of variants. Columns: ad, account, term, keyword,
        is_product, score, model_reason, reason_code, rate, max_cpa, market_bid (the low end of advertisers'
        bids), and expected_clicks and bought_clicks, for the whole period of the logs.
    """
    # Such an account gives no sign yet that any traffic is worth buying.
    is_unconverted = pl.col("records_conversions") & (pl.col("conversion_rate").fill_null(0) == 0)
    ads = ads.filter("keeps_keywords").join(model.accounts.filter(is_unconverted), "account", "anti")
    rows = _request_suggestions(recommender, ads["ad"].to_numpy(), settings)
    keywords = recommender.graph.keywords
    rows = rows.join(ads.select("ad", "account", "ad_id"), "ad", maintain_order="left")
    texts = keywords["keyword"].gather(rows["keyword"])
    market_bids = keywords["bid_low"].gather(rows["keyword"]).cast(pl.Float64)
    rows = rows.with_columns(term=texts, keyword=texts, market_bid=market_bids, is_product=False)
    if not _has_probability_scores(recommender):
        rows = add_known_stem_fraction(rows, batch)
        rows = rows.filter(pl.col("known_stem_fraction") >= _MIN_KNOWN_STEM_FRACTION)
    rows = apply_exclusions(rows, batch, cuts, recommender).filter(IS_CANDIDATE)
    rows = _select_new_keywords(rows.sort("score", "ad_id", "term", descending=[True, False, False]), batch)

    max_cpas = model.observations.group_by("ad").agg(pl.mean("max_cpa"))
    rows = rows.join(max_cpas, "ad", "left").join(model.accounts.select("account", "target_cpa"), "account")
    return rows.drop("ad_id").with_columns(
        rate=model.predict_rates(rows),
        max_cpa=pl.coalesce("max_cpa", "target_cpa"),
        bought_clicks=0.0,
        reason_code=pl.lit(AdditionReason.MODEL_SUGGESTION.value),
    )


def _select_new_keywords(suggestions: pl.DataFrame, batch: AccountBatch) -> pl.DataFrame:
    """Keeps the first suggestion of each group of variants in which the account has no keyword or query.

    If the account was already shown for a query, its metrics decide and the model does not.
    """
    targets = list_existing_targets(batch)
    known_texts = pl.concat([targets, batch.terms.select(targets.columns)]).filter(~pl.col("is_product"))
    known_texts = known_texts.join(suggestions, "account", "semi").unique(maintain_order=True)
    texts = pl.concat(table.select("account", text="term") for table in (known_texts, suggestions))
    leaders = find_variant_groups(texts.with_columns(can_lead=True))
    is_leader = leaders == pl.int_range(len(texts), eager=True)
    return suggestions.filter(is_leader[len(known_texts) :])


def _has_probability_scores(recommender: "Recommender") -> bool:
    """Only a trained ranker gives probabilities. The towers give a similarity, and the blend a heuristic."""
    return recommender.ranking is not None and recommender.ranking.summary["order"] not in ("blend", "towers")


def _request_suggestions(
    recommender: "Recommender", ad_nodes: np.ndarray, settings: PlanSettings
) -> pl.DataFrame:
    """Returns the suggestions that reach `min_score`, as a table with `_SUGGESTION_SCHEMA`."""
    if settings.max_add == 0:
        return _SUGGESTION_SCHEMA.to_frame()

    # The graph imports Numba, which a plan without a recommender must not load.
    from hetmatch_tf.rank import clicks

    graph = recommender.graph
    period_count = clicks.count_logged_periods(graph)
    if clicks.get_click_period(graph):
        keyword_mean_clicks = clicks.compute_keyword_mean_clicks(graph)
    else:
        keyword_mean_clicks = np.full(len(graph.keywords), np.nan)
    min_score = settings.min_score if _has_probability_scores(recommender) else -np.inf

    def request_batch(batch_nodes: np.ndarray) -> pl.DataFrame:
        ads = recommender.matcher.build_known_ad_batch(batch_nodes)
        top_k = settings.max_add + _EXTRA_SUGGESTION_COUNT
        # A composed keyword has no expected clicks, so a plan could neither forecast nor budget it.
        lists = recommender.build_lists(
            ads, top_k, "seen", own_evidence_only=bool(settings.advertiser), composes_keywords=False
        )
        ranked = lists.ranked
        clicks_per_period = ranked.expected_clicks
        if clicks_per_period is None:
            clicks_per_period = keyword_mean_clicks[ranked.keywords.values]
        columns = {
            "ad": batch_nodes[ranked.keywords.row_indices],
            "keyword": ranked.keywords.values,
            "score": ranked.keywords.weights,
            "expected_clicks": clicks_per_period * period_count,
            "model_reason": ranked.reasons,
        }
        table = pl.DataFrame(columns, _SUGGESTION_SCHEMA, nan_to_null=True)
        # An unlikely keyword can have a high score under an objective, through its clicks or their value.
        is_likely = recommender.compute_click_scores(ads, lists, "seen") >= min_score
        # A plan checks each keyword against the account's history, which exists only for nodes.
        return table.filter(is_likely, pl.col("keyword") != MISSING_INDEX)

    # The ads of a category read the same keywords and edges, which then stay in the processor's cache.
    category_order = np.argsort(graph.ad_categories[ad_nodes], kind="stable")
    sorted_nodes = ad_nodes[category_order].astype(np.int64)
    batch_starts = range(0, len(sorted_nodes), _ADS_PER_REQUEST)
    batches = (sorted_nodes[start : start + _ADS_PER_REQUEST] for start in batch_starts)
    return pl.concat([_SUGGESTION_SCHEMA.to_frame(), *map_in_threads(request_batch, batches)])
