"""The feature family `statistics` (SLPM section 3.1.4)."""

import numpy as np

from hetmatch_tf.rank.candidates import Candidates
from hetmatch_tf.rank.features.base import FeatureColumns, FeatureFamily
from hetmatch_tf.rank.keyword_statistics import STATISTIC_NAMES
from hetmatch_tf.rank.similarity import gather_columns

_AD_RELATIONS = ("ad_click", "ad_bid", "ad_co_click")


class StatisticsFeatures(FeatureFamily):
    """Counts and rates of the keyword alone and of the ad alone, as log(1 + value)."""

    @classmethod
    def list_feature_names(cls) -> list[str]:
        """See `FeatureFamily.list_feature_names`."""
        weight_names = [f"{relation}_weight" for relation in _AD_RELATIONS]
        return [f"statistics/{name}" for name in (*STATISTIC_NAMES, "title", *_AD_RELATIONS, *weight_names)]

    def compute_features(self, candidates: Candidates) -> FeatureColumns:
        """See `FeatureFamily.compute_features`."""
        table = candidates.table
        keyword_statistics = gather_columns(table.statistics, candidates.keywords.values)
        columns = {}
        for name, values in zip(table.statistic_names, keyword_statistics, strict=True):
            columns[f"statistics/{name}"] = values
        for name, values in self._compute_ad_statistics(candidates).items():
            columns[f"statistics/{name}"] = candidates.repeat_per_pair(np.log1p(values, dtype=np.float32))
        return columns

    def _compute_ad_statistics(self, candidates: Candidates) -> dict[str, np.ndarray]:
        """The length of each ad's title, and its degree and total edge weight in each relation."""
        graph = self.context.graph
        ads = candidates.profiles.ads
        statistics = {"title": ads.words.lengths}
        for relation in _AD_RELATIONS:
            if relation in graph.relations:
                edges = graph.get_edges(relation).take_rows(ads.nodes)
                statistics[relation] = edges.lengths
                statistics[f"{relation}_weight"] = edges.sum_weights()
        return statistics
