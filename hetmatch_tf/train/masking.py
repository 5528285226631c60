"""Masks a random part of a block's edges and text, anew at each training step.

Masks are drawn for owners. An owner is an item with its ads, or an ad without an item. An item's keywords
would reveal those of its ads, so their edges are masked together.
"""

from collections.abc import Sequence

from hetmatch_tf.core import schema
from hetmatch_tf.core.ragged_tensors import compute_row_indices
from hetmatch_tf.core.settings import TrainSettings
from hetmatch_tf.core.tensorflow_imports import tf, tfgnn
from hetmatch_tf.model.pooling import Edges
from hetmatch_tf.train.block_indexing import AD_LABEL_RELATIONS, count_nodes
from hetmatch_tf.train.step_random import StepRandom

# However small the graph is, most of its ads must keep their edges in the input.
_MAX_ACTIVE_FRACTION = 0.5
# An ad with so few labels has little to predict from, so it is trained as a cold-start ad more often.
_LOW_DEGREE_MAX_LABELS = 2
_LOW_DEGREE_COLD_PROBABILITY = 0.5
# A keyword without clicks resembles one with few, so such keywords are trained without edges, id and bias.
_LOW_DEGREE_MAX_EDGES = 5
# A new ad may have only a title, so the description and the tags are dropped with this probability.
_OPTIONAL_FIELD_DROPOUT = 0.3
_LABEL_RELATIONS = (*AD_LABEL_RELATIONS, "item_labels", "lone_item_labels")


class Masker:
    """Draws and applies the masks of one step.

    Args:
        block: A graph of `schemas/graph_schema.pbtxt`.
        relations: The edge sets that the towers read.
        settings: The batch size and the fractions to mask.
        term_dropout: The probability of dropping each word, term and tag.
        random: The step's random numbers. The order of the draws is part of the training result.
        keyword_degrees: The number of ads and items of each keyword of the training graph. None masks no
            keyword.

    Attributes:
        is_active: For "ad" and "item", a boolean tensor of shape [nodes] that marks the seeds whose keywords
            this step predicts.
    """

    def __init__(
        self,
        block: tfgnn.GraphTensor,
        relations: Sequence[str],
        settings: TrainSettings,
        term_dropout: float,
        random: StepRandom,
        keyword_degrees: tf.Tensor | None = None,
    ) -> None:
        self._block = block
        self._relations = relations
        self._settings = settings
        self._term_dropout = term_dropout
        self._random = random
        self._owners = {node_type: block.node_sets[node_type]["owner"] for node_type in ("ad", "item")}
        self._owner_count = count_nodes(block, "ad") + count_nodes(block, "item")

        self.is_active = self._draw_active_seeds()

        # These tensors have shape [owners].
        has_active_ad = self._mark_owners("ad", self.is_active["ad"])
        is_low_degree = self._find_low_degree_owners()
        self._is_cold = self._draw_cold_owners(has_active_ad, is_low_degree)
        warm_fractions = tf.where(has_active_ad, float(settings.hide), 0.0)
        self._masked_edge_fractions = tf.where(self._is_cold, 1.0, warm_fractions)
        self._is_text_masked = self._draw_text_masks(has_active_ad & ~self._is_cold & ~is_low_degree)

        self._owner_offsets = random.draw_uniform(self._owner_count)
        self._keyword_offsets = random.draw_uniform(count_nodes(block, "keyword"))
        self._is_cold_keyword, self._is_unlabeled_keyword = self._draw_cold_keywords(keyword_degrees)

    def find_masked_edges(self, relation: str) -> tf.Tensor:
        """Finds the edges that this step removes from the input.

        The result depends only on an edge's endpoints, so a pair is masked in every relation and direction.

        Args:
            relation: An edge set of the block.

        Returns:
            A boolean tensor of shape [edges].
        """
        adjacency = self._block.edge_sets[relation].adjacency
        source_type, target_type = schema.get_endpoint_types(relation)
        endpoints = {source_type: adjacency.source, target_type: adjacency.target}
        if "keyword" not in endpoints:
            # A co-click joins an ad and an item, and a cold-start ad has none.
            return tf.gather(self._is_cold, tf.gather(self._owners["ad"], endpoints["ad"]))
        if source_type == target_type:
            return tf.zeros_like(adjacency.source, tf.bool)

        node_type = target_type if source_type == "keyword" else source_type
        owners = tf.gather(self._owners[node_type], endpoints[node_type])
        # The fractional part of the sum of two uniform offsets is a uniform value for the pair.
        sums = tf.gather(self._owner_offsets, owners) + tf.gather(self._keyword_offsets, endpoints["keyword"])
        is_masked_pair = sums - tf.floor(sums) < tf.gather(self._masked_edge_fractions, owners)
        return is_masked_pair | tf.gather(self._is_cold_keyword, endpoints["keyword"])

    def build_masked_block(self) -> tfgnn.GraphTensor:
        """Returns the towers' input: the block's nodes and `relations`, without the masked edges and text."""
        edge_sets = {}
        for relation in self._relations:
            edges = Edges.from_edge_set(self._block.edge_sets[relation])
            visible_edges = edges.filter_edges(~self.find_masked_edges(relation))
            edge_sets[relation] = visible_edges.to_edge_set(*schema.get_endpoint_types(relation))

        node_sets = {}
        # Sorted, because the schema's order differs between processes and would reorder the random draws.
        for node_type, node_set in sorted(self._block.node_sets.items()):
            features = self._mask_features(node_type)
            node_sets[node_type] = tfgnn.NodeSet.from_fields(
                sizes=node_set.sizes, features=features, validate=False
            )
        return tfgnn.GraphTensor.from_pieces(node_sets=node_sets, edge_sets=edge_sets, validate=False)

    def _draw_active_seeds(self) -> dict[str, tf.Tensor]:
        """Selects about `batch_ads` seed ads, and at most about as many seed items."""
        is_seed = {node_type: self._block.node_sets[node_type]["seed"] > 0 for node_type in self._owners}
        seed_ad_count = tf.reduce_sum(tf.cast(is_seed["ad"], tf.float32))
        seed_item_count = tf.reduce_sum(tf.cast(is_seed["item"], tf.float32))
        population_sizes = {"ad": seed_ad_count, "item": tf.maximum(seed_ad_count, seed_item_count)}

        # In a block of a large graph, most ads are only neighbours, so all its seeds may be active.
        ad_count = tf.cast(count_nodes(self._block, "ad"), tf.float32)
        max_fractions = {
            "ad": _MAX_ACTIVE_FRACTION * ad_count / tf.maximum(seed_ad_count, 1.0),
            "item": _MAX_ACTIVE_FRACTION,
        }
        owner_draws = self._random.draw_uniform(self._owner_count)
        is_active = {}
        for node_type, owners in self._owners.items():
            batch_fraction = self._settings.batch_ads / tf.maximum(population_sizes[node_type], 1.0)
            probability = tf.minimum(batch_fraction, max_fractions[node_type])
            is_active[node_type] = is_seed[node_type] & (tf.gather(owner_draws, owners) < probability)
        return is_active

    def _find_low_degree_owners(self) -> tf.Tensor:
        edge_sets = self._block.edge_sets
        labeled_ads = tf.concat([edge_sets[name].adjacency.source for name in AD_LABEL_RELATIONS], 0)
        label_counts = tf.math.bincount(labeled_ads, minlength=count_nodes(self._block, "ad"))
        return self._mark_owners("ad", label_counts <= _LOW_DEGREE_MAX_LABELS)

    def _draw_cold_owners(self, has_active_ad: tf.Tensor, is_low_degree: tf.Tensor) -> tf.Tensor:
        """Selects the owners that lose all their edges, as a new ad has none."""
        probability = float(self._settings.cold_share)
        low_degree_probability = max(probability, _LOW_DEGREE_COLD_PROBABILITY) if probability else 0.0
        probabilities = tf.where(is_low_degree, low_degree_probability, probability)
        has_cold_ad = has_active_ad & (self._random.draw_uniform(self._owner_count) < probabilities)
        # An active item is always trained as an ad without edges.
        has_active_item = self._mark_owners("item", self.is_active["item"])
        return (has_cold_ad | has_active_item) & (self._settings.hide > 0)

    def _draw_cold_keywords(self, keyword_degrees: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor]:
        """Selects the keywords that lose all their edges, and finds those that never had any."""
        keyword_ids = self._block.node_sets["keyword"]["id"]
        if keyword_degrees is None or not self._settings.hide:
            no_keywords = tf.zeros_like(keyword_ids, tf.bool)
            return no_keywords, no_keywords
        degrees = tf.gather(keyword_degrees, keyword_ids)
        is_drawn = self._random.draw_uniform(tf.size(degrees)) < self._settings.cold_share

        # In the refit, a keyword without edges in the training graph can have labels.
        edge_sets = self._block.edge_sets
        labeled_keywords = tf.concat([edge_sets[name].adjacency.target for name in _LABEL_RELATIONS], 0)
        has_label = tf.math.bincount(labeled_keywords, minlength=tf.size(degrees)) > 0
        return is_drawn & (degrees <= _LOW_DEGREE_MAX_EDGES), (degrees == 0) & ~has_label

    def _draw_text_masks(self, is_eligible: tf.Tensor) -> tf.Tensor:
        """Selects the owners that lose their text.

        Given the text, the towers can memorize an ad's keywords and would learn to ignore the graph.
        Towers that read no relation have only the text, so they keep it.
        """
        probability = self._settings.mute_share if self._relations else 0.0
        return is_eligible & (self._random.draw_uniform(self._owner_count) < probability)

    def _mark_owners(self, node_type: str, is_marked: tf.Tensor) -> tf.Tensor:
        """Returns, for each owner, whether any of its nodes of one type is marked."""
        marks = tf.cast(is_marked, tf.int32)
        return tf.math.unsorted_segment_max(marks, self._owners[node_type], self._owner_count) > 0

    def _mask_features(self, node_type: str) -> dict[str, tf.Tensor]:
        features = dict(self._block.node_sets[node_type].features)
        if node_type == "word":
            return {"terms": self._apply_dropout(features["terms"])}
        if node_type == "keyword":
            # An unlabeled keyword is only ever a negative, so an id and a bias could only learn to bury it.
            features["id_weight"] = tf.cast(~self._is_cold_keyword & ~self._is_unlabeled_keyword, tf.float32)
            features["is_unlabeled"] = self._is_unlabeled_keyword
            return features | self._compute_visible_bid_features()

        is_text_masked = tf.gather(self._is_text_masked, self._owners[node_type])
        title_only_probability = _OPTIONAL_FIELD_DROPOUT if self._term_dropout else 0.0
        is_title_only = self._random.draw_uniform(tf.size(is_text_masked)) < title_only_probability
        if "vector" in features:
            features["vector_weight"] = tf.cast(~is_text_masked, tf.float32)
        return features | {
            "title": self._apply_dropout(features["title"], is_text_masked),
            "description": self._apply_dropout(features["description"], is_text_masked | is_title_only),
            "tags": self._apply_dropout(features["tags"], is_text_masked | is_title_only),
        }

    def _compute_visible_bid_features(self) -> dict[str, tf.Tensor]:
        """Subtracts the masked bids from `bid_count`, which would otherwise reveal them."""
        keywords = self._block.node_sets["keyword"]
        masked_counts = tf.math.unsorted_segment_sum(
            tf.cast(self.find_masked_edges("bid_labels"), tf.float32),
            self._block.edge_sets["bid_labels"].adjacency.target,
            count_nodes(self._block, "keyword"),
        )
        bid_counts = keywords["bid_count"] - masked_counts
        return {"bid_count": bid_counts, "bid_price": tf.where(bid_counts > 0, keywords["bid_price"], 0.0)}

    def _apply_dropout(self, lists: tf.RaggedTensor, is_cleared: tf.Tensor | None = None) -> tf.RaggedTensor:
        """Drops each value with probability `term_dropout`, and all values of the rows in `is_cleared`."""
        is_kept = self._random.draw_uniform(tf.size(lists.values)) >= self._term_dropout
        if is_cleared is not None:
            is_kept &= ~tf.gather(is_cleared, compute_row_indices(lists.row_lengths()))
        kept_counts = tf.concat([[0], tf.cumsum(tf.cast(is_kept, lists.row_splits.dtype))], 0)
        values = tf.gather(lists.values, tf.where(is_kept)[:, 0])
        row_splits = tf.gather(kept_counts, lists.row_splits)
        return tf.RaggedTensor.from_row_splits(values, row_splits, validate=False)
