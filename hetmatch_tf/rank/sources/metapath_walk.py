"""The source behind each entry of `[walks]` in `schemas/metapaths.toml`."""

from hetmatch_tf.core import schema
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.schema import RELATION_TARGETS
from hetmatch_tf.rank.context import AdProfiles, RankingContext
from hetmatch_tf.rank.sources.base import CandidateSource
from hetmatch_tf.rank.walks import Hop, WalkFrontier, walk_metapath


class MetapathWalkSource(CandidateSource):
    """Proposes the keywords at the end of a metapath from the ad.

    Attributes:
        metapath: The relations to follow, with fallbacks resolved; None if these logs lack one.
    """

    def __init__(self, context: RankingContext, name: str) -> None:
        """Creates the source of one walk.

        Args:
            context: The data of the graph variant.
            name: The walk's key under `[walks]`.

        Raises:
            InputError: The walk is not a chain of relations from an ad to keywords.
        """
        super().__init__(context)
        relations = schema.METAPATHS["walks"][name]
        _validate_walk(name, relations)
        self.metapath = schema.resolve_metapath(relations, context.graph.relations)
        resolved = self.metapath or ()
        self._hops: list[Hop] = []
        for index, relation in enumerate(resolved):
            leads_to_ads = index + 1 < len(resolved) and _get_source_type(resolved[index + 1]) == "ad"
            self._hops.append((context.graph.get_edges(relation), leads_to_ads))

    def is_available(self) -> bool:
        """Returns whether these logs have every relation of the walk, or a fallback for it."""
        return self.metapath is not None

    def propose_keywords(self, profiles: AdProfiles) -> WalkFrontier:
        """See `CandidateSource.propose_keywords`."""
        return walk_metapath(profiles.ads.nodes, self._hops, self.context.id_count)


def _get_source_type(relation: str) -> str:
    """A relation's name starts with the type of node whose neighbours it lists."""
    return relation.split("_")[0]


def _validate_walk(name: str, relations: list[str]) -> None:
    """A misspelled relation would otherwise switch the walk off, and a broken chain would mix up node ids."""
    prefix = f"The walk {name} in schemas/metapaths.toml"
    node_type = "ad"
    for relation in relations:
        if relation not in RELATION_TARGETS:
            raise InputError(f"{prefix} has the relation {relation!r}. Use {', '.join(RELATION_TARGETS)}.")
        if _get_source_type(relation) != node_type:
            raise InputError(f"{prefix} must continue from node type {node_type}, but has {relation!r}.")
        node_type = RELATION_TARGETS[relation]
    if node_type != "keyword":
        raise InputError(f"{prefix} must end at node type keyword, not {node_type}.")
