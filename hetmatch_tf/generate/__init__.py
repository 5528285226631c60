"""Generates the logs of a synthetic marketplace of any size, with a known signal in each relation.

Leaf categories are simulated one at a time, so the largest one determines peak memory. The data flows
catalog -> listings -> vocabulary -> demand -> clicks, bids, co_clicks, keywords -> output.

A seed must always give the same logs. All modules draw from one random generator per category, so a change
in the order of their draws changes the result.
"""

from hetmatch_tf.generate.output import generate
from hetmatch_tf.generate.planted import planted_pairs

__all__ = ["generate", "planted_pairs"]
