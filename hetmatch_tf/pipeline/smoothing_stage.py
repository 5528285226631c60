"""The smooth stage: converts the previous version's suggestions to the node indices of a new graph."""

import numpy as np
import polars as pl
import scipy.special

from hetmatch_tf.core import ragged_ops, storage
from hetmatch_tf.core.indexing import MISSING_INDEX, SortedVocabulary, find_indices
from hetmatch_tf.core.manifests import MANIFEST_FILE, Artifacts
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.graph.click_history import Activity
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.match.variant_groups import VariantGroups
from hetmatch_tf.pipeline.smoothing_source import SMOOTH_STAGE, SmoothingSource, StoredSmoothing
from hetmatch_tf.rank.forecast import compute_staleness
from hetmatch_tf.rank.smoothing import PreviousLists, write_smoother
from hetmatch_tf.registry.versions import SUGGESTIONS

# The most scores that are stored for one ad, at 8 bytes each.
MAX_STORED_KEYWORDS = 64
# A keyword is not smoothed if its `Activity.trend`, a log ratio of click shares, changes by more than this.
MAX_TREND_CHANGE = 0.7

# An ad is not smoothed if one of these has changed.
_AD_COLUMNS = ("advertiser_id", "item_id")
# A broad negative keyword can exclude thousands of keywords for each ad.
_ADS_PER_EXCLUSION_CHUNK = 256
_ADS_PER_TEXT_CHUNK = 200_000
# Keeps the log-odds of a float32 probability finite.
_PROBABILITY_BOUNDS = (1e-12, 1 - 1e-7)


def write_smooth_stage(source: SmoothingSource, artifacts: Artifacts, target_directory: str) -> None:
    """Writes the stage that `ScoreSmoother.load` reads. The stage does not refer to any other version.

    Args:
        source: The result of `find_smoothing_source`.
        artifacts: The new model's stage directories.
        target_directory: The directory to fill.
    """
    if isinstance(source, StoredSmoothing):
        storage.copy_directory(f"{source.directory}/{SMOOTH_STAGE}", target_directory, use_hard_links=True)
        storage.remove_file(f"{target_directory}/{MANIFEST_FILE}")
        return

    graph = Graph.from_artifacts(artifacts)
    groups = np.arange(graph.counts["keyword"], dtype=np.int32)
    if source.version.settings.suggest.fold_variants:
        groups = VariantGroups.load(graph, artifacts.embed).heads
    previous_graph = Graph.from_artifacts(Artifacts.from_directory(source.version.directory))
    converter = ListConverter(previous_graph, graph, groups, source.weight)

    files = storage.list_files(f"{source.version.directory}/score/{SUGGESTIONS}")
    paths = [file.path for file in files if file.path.endswith(".parquet")]
    tables = (storage.read_table(path, ["ad_id", "keyword", "score"]) for path in paths)
    shards = map(converter.convert_lists, tables)
    write_smoother(target_directory, shards, graph.counts["ad"], groups, converter.find_exempt_groups())


class ListConverter:
    """Matches the ads and keywords of two graphs by their ids.

    Args:
        previous_graph: The full graph of the previous version, with its business rules.
        graph: The full graph of the new model.
        groups: See `ScoreSmoother`.
        weight: The weight of the previous scores, for an ad whose own keywords have not changed.
    """

    def __init__(self, previous_graph: Graph, graph: Graph, groups: np.ndarray, weight: float) -> None:
        self._previous_graph = previous_graph
        self._graph = graph
        self._groups = groups
        self._weight = weight
        previous_ad_ids = previous_graph.read_ids("ad")
        self._previous_ad_ids = SortedVocabulary(previous_ad_ids)
        self._keyword_texts = SortedVocabulary(graph.read_ids("keyword"))
        # These two are indexed by the nodes of `previous_graph`.
        self._keyword_nodes = self._keyword_texts.find_indices(previous_graph.read_ids("keyword"))
        self._ad_nodes = find_indices(previous_ad_ids, graph.read_ids("ad"))
        is_edited = _hash_ads(previous_graph) != _hash_ads(graph)[self._ad_nodes]
        self._ad_nodes[is_edited] = MISSING_INDEX

    def find_exempt_groups(self) -> np.ndarray:
        """Returns `ScoreSmoother.is_exempt_group`: the groups that are new, or whose traffic has changed."""
        is_known = self._keyword_nodes != MISSING_INDEX
        shared_nodes = self._keyword_nodes[is_known & self._previous_graph.policy.is_shared]
        is_exempt = np.ones(len(self._groups), bool)
        is_exempt[self._groups[shared_nodes]] = False

        previous_history = self._previous_graph.click_history
        history = self._graph.click_history
        if previous_history and history:
            nodes = self._keyword_nodes[is_known]
            previous_activity = previous_history.get_activity("keyword", np.flatnonzero(is_known))
            # A group's node is its commonest spelling, so the traffic of the others has no effect.
            is_exempt[nodes] |= find_traffic_changes(
                previous_activity, history.get_activity("keyword", nodes)
            )
        return is_exempt

    def convert_lists(self, suggestions: pl.DataFrame) -> PreviousLists:
        """Converts one shard of suggestions.

        Args:
            suggestions: The columns `ad_id`, `keyword` and `score`. An ad's rows are adjacent, best first.

        Returns:
            The lists of the ads that both graphs have and that were not edited.
        """
        runs = suggestions["ad_id"].rle().struct.unnest()
        previous_ads = self._previous_ad_ids.find_indices(runs["value"])
        scores = suggestions["score"].to_numpy().astype(np.float64)
        lists = RaggedArray.from_lengths(
            runs["len"].to_numpy(),
            self._keyword_texts.find_indices(suggestions["keyword"]),
            scipy.special.logit(scores.clip(*_PROBABILITY_BOUNDS)),
        )
        rows = np.flatnonzero(self._ad_nodes[previous_ads] != MISSING_INDEX)
        previous_ads = previous_ads[rows]
        lists = lists.take_rows(rows)

        entries = self._convert_to_groups(lists)
        bounds = lists.weights[lists.starts[1:] - 1]
        is_truncated = entries.lengths > MAX_STORED_KEYWORDS
        bounds[is_truncated] = entries.weights[entries.starts[:-1][is_truncated] + MAX_STORED_KEYWORDS]
        # A business rule can remove or lower a keyword whatever its score is.
        if ad_rules := self._previous_graph.policy.create_scope(previous_ads).business_rules:
            bounds[ad_rules.lengths > 0] = np.inf

        chunks = np.array_split(previous_ads, len(previous_ads) // _ADS_PER_EXCLUSION_CHUNK + 1)
        released = RaggedArray.concat_rows([self._find_released_groups(chunk) for chunk in chunks])
        weights = self._weight * self._compute_link_overlap(previous_ads)
        weights[released.lengths > MAX_STORED_KEYWORDS] = 0
        released = released.replace_weights(np.full(len(released.values), np.nan))
        entries = RaggedArray.concat_columns(released, entries.truncate_rows(MAX_STORED_KEYWORDS))
        return PreviousLists(self._ad_nodes[previous_ads], entries, bounds, weights)

    def _find_released_groups(self, previous_ads: np.ndarray) -> RaggedArray:
        """Lists the groups that were an ad's own, rejected or negative keywords, and no longer are.

        The previous list says nothing about their scores as new keywords.
        """
        previous_keywords = _list_seen_and_refused_keywords(self._previous_graph, previous_ads)
        keywords = _list_seen_and_refused_keywords(self._graph, self._ad_nodes[previous_ads])
        released = ragged_ops.exclude_values(
            self._convert_to_nodes(previous_keywords), keywords, len(self._groups)
        )
        return self._convert_to_groups(released).truncate_rows(MAX_STORED_KEYWORDS + 1)

    def _convert_to_nodes(self, previous_keywords: RaggedArray) -> RaggedArray:
        nodes = previous_keywords.replace_values(self._keyword_nodes[previous_keywords.values])
        return nodes.filter_values(nodes.values != MISSING_INDEX)

    def _convert_to_groups(self, keywords: RaggedArray) -> RaggedArray:
        nodes = keywords.filter_values(keywords.values != MISSING_INDEX)
        return nodes.replace_values(self._groups[nodes.values])

    def _compute_link_overlap(self, previous_ads: np.ndarray) -> np.ndarray:
        """The Jaccard index of each ad's own keywords in the two graphs, with 1 added to both counts."""
        previous_links = self._previous_graph.get_edges("ad_link").take_rows(previous_ads)
        links = self._graph.get_edges("ad_link").take_rows(self._ad_nodes[previous_ads])
        added_links = ragged_ops.exclude_values(
            links, self._convert_to_nodes(previous_links), len(self._groups)
        )
        return (links.lengths - added_links.lengths + 1) / (previous_links.lengths + added_links.lengths + 1)


def find_traffic_changes(previous_activity: Activity, activity: Activity) -> np.ndarray:
    """Marks the keywords whose traffic has stopped, resumed, surged or collapsed.

    Args:
        previous_activity: The keywords' click history in the previous graph.
        activity: That of the same keywords in the new graph.

    Returns:
        [keywords] Boolean.
    """
    is_changed = np.abs(activity.trend - previous_activity.trend) > MAX_TREND_CHANGE
    for history in (previous_activity, activity):
        is_changed |= compute_staleness(history.clicks * history.inactivity) > 0
    return is_changed


def _list_seen_and_refused_keywords(graph: Graph, ad_nodes: np.ndarray) -> RaggedArray:
    return graph.policy.get_excluded_keywords(graph.policy.create_scope(ad_nodes), "seen")


def _hash_ads(graph: Graph) -> np.ndarray:
    """Hashes each ad's texts, category and `_AD_COLUMNS`. The hashes are comparable within one process."""
    category_names = pl.Series("category", graph.classifier.names, pl.String)
    nodes = np.arange(graph.counts["ad"])
    hashes = []
    for chunk in np.array_split(nodes, len(nodes) // _ADS_PER_TEXT_CHUNK + 1):
        ads = graph.read_raw_texts("ad", chunk).hstack(graph.ads.select(_AD_COLUMNS)[chunk])
        hashes.append(ads.with_columns(category_names[graph.ad_categories[chunk]]).hash_rows().to_numpy())
    return np.concatenate(hashes)
