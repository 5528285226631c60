"""The shrunk conversions and sales of a click."""

import numpy as np
import polars as pl
import pytest
import scipy.sparse

from hetmatch_tf.rank.click_values import estimate_click_values

KEYWORD_COUNT = 100


def draw_outcomes(keyword_rates, order_sizes=50.0, seed=0):
    """Each keyword has 20 of 200 ads, with 50 clicks each."""
    random = np.random.default_rng(seed)
    keywords = np.arange(KEYWORD_COUNT).repeat(20)
    ads = np.concatenate([random.choice(200, 20, replace=False) for _ in range(KEYWORD_COUNT)])
    conversions = random.binomial(50, np.broadcast_to(keyword_rates, KEYWORD_COUNT)[keywords]).astype(float)
    sales = conversions * np.broadcast_to(order_sizes, KEYWORD_COUNT)[keywords]
    return pl.DataFrame(
        {"ad": ads, "keyword": keywords, "clicks": 50.0, "conversions": conversions, "sales": sales}
    )


def estimate_values(outcomes, objective, words=None):
    words = scipy.sparse.eye_array(KEYWORD_COUNT + 1) if words is None else words
    return estimate_click_values(outcomes, objective, scipy.sparse.csr_array(words))


def test_planted_conversion_rates_are_recovered():
    values = estimate_values(draw_outcomes(np.tile([0.02, 0.08], 50)), "conversions")
    assert values.keywords[0:100:2].mean() == pytest.approx(0.4, abs=0.1)
    assert values.keywords[1:100:2].mean() == pytest.approx(1.6, abs=0.1)
    assert values.keywords[KEYWORD_COUNT] == 1


def test_equal_rates_give_nearly_equal_values():
    values = estimate_values(draw_outcomes(0.05), "conversions")
    assert values.keywords.std() < 0.05
    assert values.pairs.std() < 0.05


@pytest.mark.parametrize("has_conversions", [True, False])
def test_only_sales_follow_the_size_of_orders(has_conversions):
    outcomes = draw_outcomes(0.02, np.tile([20.0, 60.0], 50))
    assert estimate_values(outcomes, "conversions").keywords.std() < 0.1
    values = estimate_values(outcomes.with_columns(pl.col("conversions") * has_conversions), "sales").keywords
    assert 1.7 < values[1:100:2].mean() / values[0:100:2].mean() < 3.2


@pytest.mark.parametrize("objective", ["conversions", "sales"])
def test_one_lucky_order_stays_below_a_proven_keyword(objective):
    lucky_pair = {"ad": 0, "keyword": KEYWORD_COUNT, "clicks": 1.0, "conversions": 1.0, "sales": 1e6}
    outcomes = draw_outcomes(np.tile([0.01, 0.01, 0.01, 0.2], 25))
    values = estimate_values(pl.concat([outcomes, pl.DataFrame([lucky_pair])]), objective)
    assert values.keywords[KEYWORD_COUNT] * values.pairs[-1] < 0.75 * np.median(values.keywords[3:100:4])


def test_keyword_without_clicks_takes_the_value_of_its_words():
    has_word_free = np.arange(KEYWORD_COUNT + 1) % 2 == 0
    outcomes = draw_outcomes(np.tile([0.01, 0.09], 50))
    assert (
        estimate_values(outcomes, "conversions", has_word_free[:, np.newaxis]).keywords[KEYWORD_COUNT] < 0.5
    )


def test_keyword_is_not_credited_for_the_price_of_its_ads():
    outcomes = draw_outcomes(0.05).with_columns(ad=pl.col("ad") + 200 * (pl.col("keyword") % 2))
    outcomes = outcomes.with_columns(sales=pl.col("sales") * (1 + 9 * (pl.col("ad") >= 200)))
    values = estimate_values(outcomes, "sales").keywords
    assert values[1:100:2].mean() / values[0:100:2].mean() < 1.6
