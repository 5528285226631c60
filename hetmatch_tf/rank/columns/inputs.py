"""Computes what the correction reads for each (ad, keyword) pair.

An ad's own value is the same for all its candidates, so it is compared with the values of the keyword's ads
or items. A keyword's value is compared with those of the ad's own keywords. The groups come from one graph
variant, so those of the training variant lack the held-out pairs.
"""

import functools
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.feature_specs import CATEGORICAL, NUMERIC
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.graph.feature_columns import FeatureColumn, FeatureColumns
from hetmatch_tf.graph.store import Graph, get_first_neighbours
from hetmatch_tf.match.matcher import AdBatch
from hetmatch_tf.rank.candidates import Candidates
from hetmatch_tf.rank.columns.comparisons import COMPARISONS, Arrays

COLUMNS_DIRECTORY = "columns"
# This many of a keyword column's commonest categories get a weight of their own.
MAX_WEIGHTED_CATEGORIES = 16

# The inputs that do not depend on a column's values. They recalibrate the ranker, whose evidence overlaps
# with the column's, and absorb what the comparisons reveal about the size of a group.
CONTROL_INPUT_NAMES = ("intercept", "log_odds", "log_group_size", "inverse_group_size")

# The weight of each input, by the column's qualified name and then by the input's name.
ColumnWeights = Mapping[str, Mapping[str, float]]


def write_keyword_summaries(graph: Graph, output_directory: str) -> None:
    """Stores the statistics of each keyword's ads or items, for the columns of those two tables.

    Args:
        graph: The graph variant.
        output_directory: That variant's directory of the evidence stage.
    """
    for index, column in enumerate(FeatureColumns(graph.directory).columns):
        if column.spec.table == "keywords":
            continue
        groups = graph.get_edges("keyword_link")
        if column.spec.table == "items":
            advertised_items = groups.expand_values(graph.get_direct_edges("ad_item"))
            groups = RaggedArray.concat_columns(advertised_items, graph.get_direct_edges("keyword_item"))
        # The last group is empty, and stands for text that is not a node.
        groups = RaggedArray.concat_rows([groups, RaggedArray.create_empty(1)])
        is_missing = column.find_missing_values(column.values)[groups.values]
        for name, array in _summarize_groups(column, groups.filter_values(~is_missing)).items():
            storage.write_array(f"{output_directory}/{COLUMNS_DIRECTORY}/{index}/{name}.npy", array)


class ColumnInputs:
    """Computes the inputs of one graph variant. It is thread-safe.

    Args:
        graph: The graph variant.
        evidence_directory: The output of the evidence stage.

    Attributes:
        stored: The graph's columns.
    """

    def __init__(self, graph: Graph, evidence_directory: str) -> None:
        self.stored = FeatureColumns(graph.directory)
        self._graph = graph
        self._summaries: dict[str, Arrays] = {}
        for index, column in enumerate(self.stored.columns):
            if column.spec.table != "keywords":
                variant_directory = storage.get_local_copy(f"{evidence_directory}/{graph.variant}")
                directory = f"{variant_directory}/{COLUMNS_DIRECTORY}/{index}"
                self._summaries[column.spec.name] = {
                    name.removesuffix(".npy"): storage.map_array(f"{directory}/{name}")
                    for name in storage.list_names(directory)
                }

    def compute_inputs(
        self, candidates: Candidates, log_odds: np.ndarray, column_names: Collection[str]
    ) -> dict[str, Arrays]:
        """Computes the inputs of some columns.

        Args:
            candidates: The pairs.
            log_odds: [pairs] The ranker's calibrated log-odds.
            column_names: Qualified names.

        Returns:
            For each column, [pairs] float32 values by input name. They are zero for an ad without a value,
            and for an ad's own keyword, whose group contains the pair itself.
        """
        ads = candidates.profiles.ads
        given_values = [
            self.stored.encode_values(row.get("features") or {}) if row else {} for row in ads.new_ad_rows
        ]
        inputs = {}
        for column in self.stored.columns:
            if column.spec.name not in column_names:
                continue
            is_active = ~candidates.is_own
            if column.spec.table == "keywords":
                column_inputs = _compare_keyword_values(column, candidates)
            else:
                ad_values = self._get_ad_values(column, ads, given_values)
                column_inputs = self._compare_ad_values(column, candidates, ad_values)
                is_active &= candidates.repeat_per_pair(~column.find_missing_values(ad_values))
            column_inputs |= {"intercept": np.ones_like(log_odds), "log_odds": log_odds}
            inputs[column.spec.name] = {
                name: np.where(is_active, values, 0).astype(np.float32)
                for name, values in column_inputs.items()
            }
        return inputs

    def correct_log_odds(
        self, candidates: Candidates, log_odds: np.ndarray, weights: ColumnWeights
    ) -> np.ndarray:
        """Applies the fitted correction.

        Args:
            candidates: The pairs.
            log_odds: [pairs] The ranker's calibrated log-odds.
            weights: The entry `feature_weights` of `ranking.json`.

        Returns:
            [pairs] float32 log-odds.
        """
        corrected = log_odds.astype(np.float32)
        for column_name, inputs in self.compute_inputs(candidates, log_odds, weights).items():
            for name, values in inputs.items():
                # Refreshed logs may have a common category that has no weight.
                corrected += np.float32(weights[column_name].get(name, 0)) * values
        return corrected

    def _get_ad_values(
        self, column: FeatureColumn, ads: AdBatch, given_values: list[dict[str, Any]]
    ) -> np.ndarray:
        """A new ad's own field, such as `advertiser_id` or `brand`, takes precedence over its `features`."""
        spec = column.spec
        values = column.values[ads.nodes if spec.table == "ads" else self._find_item_nodes(ads)]
        for index in np.flatnonzero(ads.nodes == MISSING_INDEX):
            field_value = ads.new_ad_rows[index].get(spec.column.lower())
            if field_value is not None and spec.table == "ads" and spec.column.lower() != "features":
                values[index] = _encode_field(column, field_value)
            elif spec.name in given_values[index]:
                values[index] = given_values[index][spec.name]
        return values

    def _find_item_nodes(self, ads: AdBatch) -> np.ndarray:
        """Each ad's item or, without one, the item that is most often clicked with it."""
        items = get_first_neighbours(self._graph.get_direct_edges("ad_item"), ads.nodes)
        co_clicked_items = get_first_neighbours(self._graph.get_direct_edges("ad_co_click"), ads.nodes)
        items = np.where(items == MISSING_INDEX, co_clicked_items, items)
        for index, row in enumerate(ads.new_ad_rows):
            if row and row.get("item_id") is not None:
                items[index] = self._item_indices.get(row["item_id"], MISSING_INDEX)
        return items

    @functools.cached_property
    def _item_indices(self) -> dict[str, int]:
        return {item_id: node for node, item_id in enumerate(self._graph.read_ids("item"))}

    def _compare_ad_values(self, column: FeatureColumn, candidates: Candidates, values: np.ndarray) -> Arrays:
        nodes = candidates.nodes
        groups = np.where(nodes.values == MISSING_INDEX, self._graph.counts["keyword"], nodes.values)
        summary = self._summaries[column.spec.name]
        return _compare_with_groups(column, summary, groups, values, nodes.row_indices)


def _encode_field(column: FeatureColumn, value: Any) -> Any:
    """A field such as `properties` may be any text, so one that is not of the column's kind is missing."""
    try:
        return column.encode_value(value)
    except InputError:
        return column.encode_value(None)


def _summarize_groups(column: FeatureColumn, groups: RaggedArray) -> Arrays:
    members = groups.replace_weights(np.ones(len(groups.values), np.float32))
    return COMPARISONS[column.spec.kind].summarize_groups(column, members) | {"sizes": groups.lengths}


def _compare_with_groups(
    column: FeatureColumn, summary: Arrays, groups: np.ndarray, values: np.ndarray, rows: np.ndarray
) -> Arrays:
    """Adds the sizes of the groups to the result of `Comparison.compare_values`."""
    inputs = COMPARISONS[column.spec.kind].compare_values(column, summary, groups, values, rows)
    sizes = summary["sizes"][groups]
    return inputs | {"log_group_size": np.log1p(sizes), "inverse_group_size": 1 / (1 + sizes)}


def _compare_keyword_values(column: FeatureColumn, candidates: Candidates) -> Arrays:
    """Also returns the keyword's value itself, which is all that applies to an ad without keywords."""
    own_keywords = candidates.profiles.own_keywords
    own_keywords = own_keywords.filter_values(~column.find_missing_values(column.values[own_keywords.values]))
    summary = _summarize_groups(column, own_keywords)
    nodes = candidates.nodes
    inputs = _compare_with_groups(column, summary, nodes.row_indices, column.values, nodes.values)
    if column.spec.kind == NUMERIC:
        values = np.nan_to_num(column.values[nodes.values])
        inputs |= {"value": values, "square": values**2}
    elif column.spec.kind == CATEGORICAL:
        categories = column.values[nodes.values]
        for index, category in enumerate(column.categories.head(MAX_WEIGHTED_CATEGORIES)):
            inputs[f"is_{category}"] = categories == index
    return inputs
