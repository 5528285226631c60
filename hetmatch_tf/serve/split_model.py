"""Serves an experiment: each advertiser's requests go to the model of their arm."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.pipeline.table_answers import answer_from_table
from hetmatch_tf.query import OPERATOR, Principal, Query
from hetmatch_tf.registry.experiments import TABLE_FILE, AdRouter, Experiment
from hetmatch_tf.serve.messages import FoundAds, ModelFacts
from hetmatch_tf.serve.metrics import ServerMetrics
from hetmatch_tf.serve.model import QueryResult, ServingModel

if TYPE_CHECKING:
    from hetmatch_tf.recommender import Answer, Recommender


class TableModel(ServingModel):
    """Answers from an outside table. A model version provides the ads, their owners and the policy."""

    def __init__(
        self,
        recommender: "Recommender",
        table: pl.DataFrame,
        version: int,
        metrics: ServerMetrics | None = None,
    ) -> None:
        """Indexes the table.

        Args:
            recommender: The version of the other arm.
            table: `ad_id` and `keyword`, with each ad's rows together and best first.
            version: The table's version number.
            metrics: Counts the lists.
        """
        self._table = table
        runs = table["ad_id"].rle().struct.unnest()
        starts = itertools.accumulate(runs["len"], initial=0)
        self._row_ranges = dict(zip(runs["value"], zip(starts, runs["len"], strict=False), strict=True))
        super().__init__(recommender, metrics)
        self.metadata = self.metadata.model_copy(update={"version": version, "click_period": None})

    def _answer_queries(self, queries: Sequence[Query], principal: Principal) -> list["Answer"]:
        return [self._answer_query(query, principal) for query in queries]

    def _answer_query(self, query: Query, principal: Principal) -> "Answer":
        node = self._recommender.find_ad_node(query.ad_id, principal=principal)
        start, length = (0, 0) if node == MISSING_INDEX else self._row_ranges.get(query.ad_id, (0, 0))
        rows = self._table.slice(start, length)
        return answer_from_table(self._recommender, query, node, rows, self.metadata.version)


class SplitModel(ServingModel):
    """Routes each query to an arm. Inherited operations use the newest model version among the arms."""

    def __init__(
        self,
        experiment: Experiment,
        recommenders: Mapping[int, "Recommender"],
        router: AdRouter,
        metrics: ServerMetrics | None = None,
    ) -> None:
        """Prepares both arms.

        Args:
            experiment: The running experiment.
            recommenders: The loaded version of each of `experiment.model_numbers`.
            router: Selects the arm of the operator's queries.
            metrics: Counts the lists.
        """
        self._experiment = experiment
        self._router = router
        self._models = {
            number: ServingModel(recommenders[number], metrics) for number in experiment.model_numbers
        }
        newest_recommender = recommenders[experiment.model_numbers[-1]]
        if arm := experiment.table_arm:
            table = storage.read_table(f"{experiment.directory}/{TABLE_FILE}")
            self._models[arm.version] = TableModel(newest_recommender, table, arm.version, metrics)
        super().__init__(newest_recommender)

    def get_metadata(self, principal: Principal) -> ModelFacts:
        """Describes an advertiser's arm or, for the operator, the newest version. See the base class."""
        if principal.is_operator:
            return self.metadata
        return self._select_model(None, principal).get_metadata(principal)

    def get_recommender(self, principal: Principal) -> "Recommender":
        """Returns an advertiser's arm or, for the operator, the newest version. See the base class."""
        if principal.is_operator:
            return super().get_recommender(principal)
        return self._select_model(None, principal).get_recommender(principal)

    def has_ad(self, ad_id: str, principal: Principal) -> bool:
        """Asks the ad's arm. See the base class."""
        return self._select_model(ad_id, principal).has_ad(ad_id, principal)

    def get_ad_version(self, ad_id: str, principal: Principal) -> int:
        """Returns the version of the ad's arm. See the base class."""
        return self._select_model(ad_id, principal).metadata.version

    def find_ads(self, search_text: str, limit: int, principal: Principal = OPERATOR) -> FoundAds:
        """Searches an advertiser's arm or, for the operator, the newest version. See the base class."""
        if principal.is_operator:
            return super().find_ads(search_text, limit, principal)
        return self._select_model(None, principal).find_ads(search_text, limit, principal)

    def process_queries(self, queries: Sequence[Query], principal: Principal = OPERATOR) -> list[QueryResult]:
        """Answers each query from its arm. See the base class."""
        indices_by_model: dict[ServingModel, list[int]] = defaultdict(list)
        for index, query in enumerate(queries):
            indices_by_model[self._select_model(query.ad_id, principal)].append(index)
        results: dict[int, QueryResult] = {}
        for model, indices in indices_by_model.items():
            arm_results = model.process_queries([queries[index] for index in indices], principal)
            results.update(zip(indices, arm_results, strict=True))
        return [results[index] for index in range(len(queries))]

    def _run_warm_up_queries(self) -> None:
        """The arms are warmed up already."""

    def _select_model(self, ad_id: str | None, principal: Principal) -> ServingModel:
        # An advertiser's arm must not depend on `ad_id`, or it would reveal that another's ad exists.
        if not principal.is_operator:
            return self._models[self._experiment.select_arm(principal.advertiser_id).version]
        return self._models[self._router.select_version(ad_id)]
