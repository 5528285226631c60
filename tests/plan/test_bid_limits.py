"""The minimum, maximum and unit of a bid."""

import polars as pl

from hetmatch_tf.plan.bid_limits import limit_bids

SCHEMA = {"platform": pl.String, "currency": pl.String, "bid": pl.Float64, "expected": pl.Float64}


def test_bids_are_rounded_and_clipped_by_platform_and_currency():
    cases = [
        ("amazon", "USD", 0.004, 0.02),
        ("Microsoft", "USD", 0.03, 0.05),
        ("microsoft", "AUD", 0.03, 0.03),
        ("microsoft", "$", 0.03, 0.05),
        ("amazon", "INR", 0.4, 1.0),
        ("amazon", "INR", 6000.0, 5000.0),
        ("amazon", "JPY", 34.44, 34.0),
        ("amazon", "¥", 1.2, 2.0),
        ("google", "JPY", 0.2, 1.0),
        ("google", "EUR", 1.236, 1.24),
        ("amazon", None, 4000.0, 4000.0),
        (None, None, 0.001, 0.01),
        ("amazon", "USD", None, None),
    ]
    rows = pl.DataFrame(cases, SCHEMA, orient="row")
    assert limit_bids(rows).to_list() == rows["expected"].to_list()


def test_rounding_down_keeps_exact_multiples():
    cases = [("google", "USD", 0.29, 0.29), ("google", "USD", 0.299, 0.29), ("google", "JPY", 28.57, 28.0)]
    rows = pl.DataFrame(cases, SCHEMA, orient="row")
    assert limit_bids(rows, round_down=True).to_list() == rows["expected"].to_list()
