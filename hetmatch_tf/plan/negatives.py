"""Finds the search terms and phrases to exclude. None blocks a converting query or an active keyword."""

import polars as pl

from hetmatch_tf.plan import significance
from hetmatch_tf.plan.accounts import is_active_status
from hetmatch_tf.plan.batches import TARGET_KEY, AccountBatch
from hetmatch_tf.plan.brands import TermClass
from hetmatch_tf.plan.codes import Action
from hetmatch_tf.plan.conversion import ConversionModel
from hetmatch_tf.plan.cuts import add_cut_effects, select_by_own_history
from hetmatch_tf.plan.negative_conflicts import find_conflicts, match_negatives
from hetmatch_tf.plan.reasons.cuts import NegativeReason, format_negative_reason
from hetmatch_tf.plan.rows import conform_rows
from hetmatch_tf.plan.settings import PlanSettings
from hetmatch_tf.plan.upload_validation import is_text_refused
from hetmatch_tf.text.stop_words import STOP_WORDS

# With fewer terms in the account, the others say too little about a term, so it needs evidence of its own.
MIN_POOLED_TERMS = 100
# A phrase also blocks terms that the logs have not seen, so it needs more evidence.
MIN_PHRASE_PROBABILITY = 0.8
MIN_PHRASE_TERMS = 3
# A phrase in more of an ad's clicks than this names what the ad sells.
MAX_PHRASE_CLICK_SHARE = 0.5
_WORD_PATTERN = r"^\p{L}[\p{L}\p{M}]+$"
_IS_UNCONVERTED = pl.col("conversions") == 0


def find_negatives(
    model: ConversionModel, batch: AccountBatch, settings: PlanSettings, pauses: pl.DataFrame
) -> pl.DataFrame:
    """Finds the terms and phrases that have not converted and are expected to miss the target.

    Args:
        model: The batch's conversion model.
        batch: The accounts.
        settings: `confidence` and `max_negatives`.
        pauses: The result of `find_pauses`. Their traffic needs no negative.

    Returns:
        Rows with `ROW_SCHEMA`, one for each ad that a negative applies to, by descending money at stake.
    """
    traffic = _select_continuing_traffic(model, batch, pauses)
    phrases = _remove_conflicts(_find_phrases(model, batch, traffic, settings), batch)
    terms = _find_terms(model, _remove_blocked_terms(traffic, phrases, batch), settings)
    negatives = pl.concat([phrases, _remove_conflicts(terms, batch)], how="diagonal")

    negatives = add_cut_effects(_remove_refused_texts(negatives, batch.ads), batch.day_count)
    negatives = negatives.sort("money_at_stake", "text", descending=[True, False])
    negatives = negatives.filter(pl.int_range(pl.len()).over("ad") < settings.max_negatives)
    return conform_rows(
        negatives.with_columns(
            action=pl.lit(Action.NEGATIVE.value),
            keyword=pl.coalesce("term_text", "text"),
            target_kind=pl.when("is_product").then(pl.lit("product")).otherwise(pl.lit("keyword")),
            reason=format_negative_reason(),
        )
    )


def _select_continuing_traffic(
    model: ConversionModel, batch: AccountBatch, pauses: pl.DataFrame
) -> pl.DataFrame:
    """Returns the observations of the terms that will still be bought, and that a negative can exclude."""
    paused_targets = batch.targets.join(
        pauses,
        left_on=["ad", "target_text", "match_type"],
        right_on=["ad", "keyword", "match_type"],
        how="semi",
        nulls_equal=True,
    )
    stopped_targets = pl.concat([paused_targets, batch.targets.filter(~is_active_status(pl.col("status")))])
    # An ad group with product targets takes only negative products, and one with keywords the converse.
    unsupported_kind = pl.when("is_product").then(pl.lit("keyword")).otherwise(pl.lit("product"))
    traffic = model.observations.filter(
        pl.col("term").is_not_null(),
        pl.col("conversions").is_not_null(),
        pl.col("target_kind").ne_missing(unsupported_kind),
        pl.col("term_class").ne_missing(TermClass.OWN_BRAND.value),
    )
    traffic = traffic.join(batch.ads.filter("is_enabled"), "ad", "semi", maintain_order="left")
    traffic = traffic.join(stopped_targets, TARGET_KEY, "anti", nulls_equal=True, maintain_order="left")
    return _remove_blocked_terms(traffic, batch.negatives, batch)


def _find_terms(model: ConversionModel, traffic: pl.DataFrame, settings: PlanSettings) -> pl.DataFrame:
    terms = model.estimate_groups(traffic, ["account", "ad", "term", "is_product"], [pl.first("term_text")])
    # An exact negative blocks one term and is easily undone, so an expected loss is reason enough.
    is_likely_wasteful = pl.col("expected_cpa") > pl.col("max_cpa")
    # Most of its clicks must have had their time to convert.
    is_settled = 2 * pl.col("settled_clicks") >= pl.col("clicks")
    has_own_evidence = (pl.col("cost") >= pl.col("max_cpa")) & (
        pl.col("over_target_probability") >= settings.confidence
    )
    has_enough_evidence = has_own_evidence | (pl.len().over("account") >= MIN_POOLED_TERMS)
    pooled_terms = terms.filter("is_pooled", has_enough_evidence, is_likely_wasteful, is_settled)
    terms = pl.concat([pooled_terms, select_by_own_history(terms.filter(~pl.col("is_pooled")), settings)])
    terms = terms.filter(_IS_UNCONVERTED).rename({"term": "text"})
    return terms.with_columns(
        match_type=pl.lit("exact"), reason_code=pl.lit(NegativeReason.WASTEFUL_TERM.value)
    )


def _find_phrases(
    model: ConversionModel, batch: AccountBatch, traffic: pl.DataFrame, settings: PlanSettings
) -> pl.DataFrame:
    """Tests each phrase within each ad and over the account, and applies it to the ads that had it."""
    ad_clicks = batch.terms.group_by("ad").agg(ad_clicks=pl.sum("clicks"))
    occurrences = _list_phrases(traffic.filter(~pl.col("is_product")))
    account_phrases = _select_wasteful_phrases(model, occurrences, ["account", "text"], settings)
    ad_phrases = _select_wasteful_phrases(model, occurrences, ["account", "ad", "text"], settings)
    # Among many phrases, some fail in one ad by chance. Those usually do well in the rest of the account.
    totals = model.estimate_groups(
        occurrences.join(ad_phrases, ["account", "text"], "semi"), ["account", "text"]
    )
    ad_phrases = ad_phrases.join(
        totals.filter(pl.col("expected_cpa") > pl.col("max_cpa")), ["account", "text"], "semi"
    )
    occurrences = pl.concat(
        [
            occurrences.join(account_phrases, ["account", "text"], "semi"),
            occurrences.join(ad_phrases, ["ad", "text"], "semi"),
        ]
    ).unique(["row", "text"])
    occurrences = occurrences.join(ad_clicks, "ad")
    occurrences = occurrences.filter(
        pl.sum("clicks").over("ad", "text") <= MAX_PHRASE_CLICK_SHARE * pl.col("ad_clicks")
    )

    # A term counts for one phrase only, so that no saving is counted twice. The shorter phrase blocks more.
    priority = [
        pl.col("text").str.count_matches(" "),
        -pl.sum("cost").over("ad", "text").round(significance.COMPARISON_DECIMALS),
        "text",
    ]
    occurrences = occurrences.sort(priority).unique("row", keep="first", maintain_order=True)
    phrases = model.estimate_groups(
        occurrences, ["account", "ad", "text"], [pl.n_unique("term").alias("term_count")]
    )
    return phrases.filter(pl.col("expected_cpa") > pl.col("max_cpa")).with_columns(
        match_type=pl.lit("phrase"),
        is_product=False,
        reason_code=pl.lit(NegativeReason.WASTEFUL_PHRASE.value),
    )


def _list_phrases(traffic: pl.DataFrame) -> pl.DataFrame:
    """Repeats each observation for each of its words and word pairs, as `text`, in the shoppers' spelling."""
    words = traffic.select("row", word=pl.col("term_text").str.to_lowercase().str.split(" ")).explode("word")
    is_usable = pl.col("word").str.contains(_WORD_PATTERN) & ~pl.col("word").is_in(list(STOP_WORDS))
    words = words.with_columns(word=pl.when(is_usable).then("word"))
    pairs = words.with_columns(
        word=pl.col("word")
        + " "
        + pl.when(pl.col("row") == pl.col("row").shift(-1)).then(pl.col("word").shift(-1))
    )
    phrases = (
        pl.concat([words, pairs]).drop_nulls("word").unique(maintain_order=True).rename({"word": "text"})
    )
    return phrases.join(traffic, "row", maintain_order="left")


def _select_wasteful_phrases(
    model: ConversionModel, occurrences: pl.DataFrame, keys: list[str], settings: PlanSettings
) -> pl.DataFrame:
    settled_cost = (pl.col("cost") * pl.col("settled_clicks") / pl.col("clicks")).fill_nan(0)
    totals = occurrences.group_by(keys).agg(
        pl.sum("conversions"),
        is_costly=settled_cost.sum() >= pl.mean("max_cpa"),
        term_count=pl.n_unique("term"),
    )
    totals = totals.filter("is_costly", pl.col("term_count") >= MIN_PHRASE_TERMS)
    phrases = model.estimate_groups(occurrences.join(totals, keys, "semi"), keys)
    pooled_phrases = phrases.filter("is_pooled", pl.col("over_target_probability") >= MIN_PHRASE_PROBABILITY)
    other_phrases = select_by_own_history(phrases.filter(~pl.col("is_pooled")), settings)
    return pl.concat([pooled_phrases, other_phrases]).filter(_IS_UNCONVERTED)


def _remove_refused_texts(negatives: pl.DataFrame, ads: pl.DataFrame) -> pl.DataFrame:
    """Omits the negative keywords that their platform would not take."""
    rows = negatives.join(ads.select("ad", "platform"), "ad", maintain_order="left")
    is_refused = is_text_refused(pl.coalesce("term_text", "text"), pl.col("platform"))
    return rows.filter(pl.col("is_product") | ~is_refused.fill_null(False))


def _remove_conflicts(negatives: pl.DataFrame, batch: AccountBatch) -> pl.DataFrame:
    conflicts = find_conflicts(negatives, batch)
    return (
        negatives.with_row_index("rule").join(conflicts, "rule", "anti", maintain_order="left").drop("rule")
    )


def _remove_blocked_terms(
    traffic: pl.DataFrame, negatives: pl.DataFrame, batch: AccountBatch
) -> pl.DataFrame:
    matches = match_negatives(negatives, traffic.select("ad", "is_product", text="term"), batch.ads)
    return traffic.filter(~pl.int_range(pl.len(), dtype=pl.UInt32).is_in(matches["text_index"].implode()))
