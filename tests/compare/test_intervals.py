"""The intervals of a comparison."""

import numpy as np
import polars as pl
import pytest

from hetmatch_tf.compare.intervals import collect_samples

AD_COUNT = 100
PAIRS_PER_AD = 4
PAIRS = pl.DataFrame({"ad": np.repeat(np.arange(AD_COUNT), PAIRS_PER_AD), "cold": False, "head": True})


def create_ranks(is_hit):
    ranks = np.where(is_hit, 1, 1000)
    return pl.DataFrame({"list": ranks, "union": ranks})


def test_samples_average_seeds_and_omit_empty_slices():
    pair_indices = np.arange(len(PAIRS))
    samples = collect_samples([create_ranks(pair_indices < 100), create_ranks(pair_indices < 200)], PAIRS)
    assert samples["recall_at_20"].seed_values.tolist() == [0.25, 0.5]
    assert samples["recall_at_20"].estimate_mean().value == 0.375
    assert samples["precision_at_20"].estimate_mean().value == 150 / (20 * AD_COUNT)
    assert "cold_recall_at_20" not in samples


def test_gain_is_paired_by_ad():
    is_hit = np.repeat(np.arange(AD_COUNT) < 50, PAIRS_PER_AD)
    reference = collect_samples([create_ranks(is_hit)], PAIRS)["recall_at_20"]
    better = collect_samples([create_ranks(is_hit | (np.arange(len(PAIRS)) >= 368))], PAIRS)["recall_at_20"]
    assert better.estimate_mean().low < reference.estimate_mean().value
    # Eight of 100 ads gain 1: the standard error is sqrt(0.08 * 0.92 / 99), and Student's t is 1.984.
    gain = better.estimate_gain(reference)
    assert (gain.low, gain.high) == pytest.approx((0.0259, 0.1341), abs=1e-4)


@pytest.mark.parametrize("seed_deviation", [0.0, 0.05])
def test_interval_covers_true_recall_with_clustered_pairs_and_seed_noise(seed_deviation):
    generator = np.random.default_rng(0)
    covered_count = 0
    for _ in range(200):
        # An ad's pairs share one difficulty, and each seed shifts the recall of all ads from 0.5.
        difficulties = np.repeat(generator.random(AD_COUNT), PAIRS_PER_AD)
        recalls = generator.normal(0.5, seed_deviation, 3)
        samples = collect_samples([create_ranks(difficulties < recall) for recall in recalls], PAIRS)
        estimate = samples["recall_at_20"].estimate_mean()
        covered_count += estimate.low <= 0.5 <= estimate.high
    assert 182 <= covered_count <= 198
