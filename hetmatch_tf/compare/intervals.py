"""Confidence intervals that cover both the sample of held-out ads and the seeds of training."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from hetmatch_tf.compare.metrics import count_hits_by_ad
from hetmatch_tf.core.intervals import Estimate, estimate_difference, estimate_ratio


@dataclass(frozen=True)
class MetricSample:
    """One metric of one method, over the ads and the seeds.

    Attributes:
        hits: [ads] hits, averaged over the seeds.
        trials: [ads] denominators, which are the same for every method.
        seed_values: [seeds] values of the metric.
    """

    hits: np.ndarray
    trials: np.ndarray
    seed_values: np.ndarray

    def estimate_mean(self) -> Estimate:
        """Returns the mean over the seeds, with an interval that lies between 0 and 1."""
        estimate = self._add_seed_variance(estimate_ratio(self.hits, self.trials))
        low, high = np.clip([estimate.low, estimate.high], 0, 1).tolist()
        return replace(estimate, low=low, high=high)

    def estimate_gain(self, reference: Self) -> Estimate:
        """Estimates this method's metric minus another's, paired by ad.

        Args:
            reference: The same metric of the other method.

        Returns:
            The difference, with its interval.
        """
        paired_gain = estimate_ratio(self.hits - reference.hits, self.trials)
        return reference._add_seed_variance(self._add_seed_variance(paired_gain))

    def _add_seed_variance(self, estimate: Estimate) -> Estimate:
        """Widens an interval over ads by the error of the mean over seeds, which shifts all ads alike."""
        if len(self.seed_values) == 1:
            return estimate
        seed_error = estimate_ratio(self.seed_values - self.seed_values.mean())
        return estimate_difference(estimate, replace(seed_error, value=0.0))


def collect_samples(ranks_by_seed: Sequence[pl.DataFrame], pairs: pl.DataFrame) -> dict[str, MetricSample]:
    """Combines the trials of one method.

    Args:
        ranks_by_seed: The ranks of at least one trial. See `compare.metrics`.
        pairs: The validation pairs.

    Returns:
        The sample of each metric whose slice has pairs, by column name.
    """
    totals_by_seed = [count_hits_by_ad(ranks, pairs) for ranks in ranks_by_seed]
    samples = {}
    for column, (_, trials) in totals_by_seed[0].items():
        if trials.any():
            hits = np.stack([totals[column].hits for totals in totals_by_seed])  # [seeds, ads]
            samples[column] = MetricSample(hits.mean(axis=0), trials, hits.sum(axis=1) / trials.sum())
    return samples
