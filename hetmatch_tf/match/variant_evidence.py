"""Checks with the logs whether two keywords that look alike mean the same."""

import numpy as np

from hetmatch_tf.graph.store import Graph
from hetmatch_tf.text.close_variants import VariantKind

# A pair is confirmed if it reaches either bound: of `_compute_overlap`, or of `_compute_title_cosine`.
_MIN_OVERLAPS_AND_COSINES = {
    VariantKind.SPACING: (0.25, 0.4),
    VariantKind.PLURAL: (0.25, 0.4),
    VariantKind.MISSPELLING: (0.25, 0.4),
    VariantKind.WORD_ORDER: (0.5, 0.9),
    VariantKind.GERMAN_PLURAL: (0.5, 0.9),
}
# In a keyword shorter than this, an edit often gives a related abbreviation: "sirna" and "snrna". Such a
# misspelling needs the same evidence as another word order.
_MIN_UNAMBIGUOUS_LENGTH = 6
# Fewer clicks and bids than this cannot refute a plural or a spacing.
_MIN_REFUTING_WEIGHT = 5
# An ad counts in the overlap up to this multiple of its share of the commoner keyword, so that one stray
# click on it confirms nothing.
_MAX_SHARE_RATIO = 4
_MAX_NEIGHBOURS = 100
_MAX_TITLES = 20
_RELATIONS_BY_NODE_TYPE = {"ad": "keyword_link", "item": "keyword_item"}

# For each of a keyword's ads and items, by (node type, node), the weight of their edge.
_Neighbours = dict[tuple[str, int], float]


class VariantEvidence:
    """Compares the ads and items that two keywords lead to. Each comparison takes bounded time.

    Args:
        graph: The graph variant.
    """

    def __init__(self, graph: Graph) -> None:
        self._text_vectors = graph.text_vectors
        self._text_lengths = graph.keywords["keyword"].str.len_chars().to_numpy()
        self._edges = {name: graph.get_edges(relation) for name, relation in _RELATIONS_BY_NODE_TYPE.items()}

    def is_confirmed(self, kind: VariantKind, common_node: int, rare_node: int) -> bool:
        """Decides a pair.

        A plural or a spacing is accepted unless the logs refute it. A misspelling needs evidence if both
        keywords have clicks or bids. Another word order and a German plural always need it.

        Args:
            kind: How the two texts differ.
            common_node: The commoner keyword.
            rare_node: The other.

        Returns:
            Whether the two may share a row.
        """
        if kind == VariantKind.MISSPELLING and self._text_lengths[common_node] < _MIN_UNAMBIGUOUS_LENGTH:
            kind = VariantKind.WORD_ORDER
        common = self._read_neighbours(common_node)
        rare = self._read_neighbours(rare_node)
        if not common or not rare:
            return kind < VariantKind.WORD_ORDER
        is_presumed = kind <= VariantKind.PLURAL
        if is_presumed and min(sum(common.values()), sum(rare.values())) < _MIN_REFUTING_WEIGHT:
            return True
        min_overlap, min_cosine = _MIN_OVERLAPS_AND_COSINES[kind]
        if _compute_overlap(common, rare) >= min_overlap:
            return True
        cosine = self._compute_title_cosine(common, rare)
        return is_presumed if cosine is None else cosine >= min_cosine

    def _read_neighbours(self, keyword: int) -> _Neighbours:
        neighbours: _Neighbours = {}
        for node_type, edges in self._edges.items():
            start, end = edges.starts[keyword : keyword + 2].tolist()
            entries = slice(start, min(end, start + _MAX_NEIGHBOURS))
            pairs = zip(edges.values[entries].tolist(), edges.weights[entries].tolist(), strict=True)
            neighbours |= {(node_type, node): weight for node, weight in pairs if weight > 0}
        return neighbours

    def _compute_title_cosine(self, first: _Neighbours, second: _Neighbours) -> float | None:
        """The cosine of the two keywords' mean titles. None without an encoder or without titles."""
        if self._text_vectors is None:
            return None
        sums = []
        for neighbours in (first, second):
            strongest = sorted(neighbours, key=neighbours.__getitem__, reverse=True)[:_MAX_TITLES]
            vectors = [self._text_vectors.take_vectors(name, np.array([node])) for name, node in strongest]
            sums.append(np.array([neighbours[key] for key in strongest]) @ np.concatenate(vectors))
        norm_product = np.linalg.norm(sums[0]) * np.linalg.norm(sums[1])
        return float(sums[0] @ sums[1] / norm_product) if norm_product else None


def _compute_overlap(common: _Neighbours, rare: _Neighbours) -> float:
    """The fraction of the rarer keyword's weight that goes where the commoner keyword's goes."""
    common_total = sum(common.values())
    rare_total = sum(rare.values())
    return sum(
        min(weight / rare_total, _MAX_SHARE_RATIO * common.get(key, 0) / common_total)
        for key, weight in rare.items()
    )
