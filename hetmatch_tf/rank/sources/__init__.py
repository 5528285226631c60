"""The registry of candidate sources. `docs/extending.md` shows how to add one."""

from collections.abc import Sequence

from hetmatch_tf.core import schema
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.rank.context import RankingContext
from hetmatch_tf.rank.sources.base import CandidateSource
from hetmatch_tf.rank.sources.keyword_words import KeywordWordsSource
from hetmatch_tf.rank.sources.likely_rivals import LikelyRivalsSource
from hetmatch_tf.rank.sources.linear import LinearSource
from hetmatch_tf.rank.sources.meaning import MeaningMatchSource, SimilarMeaningsSource
from hetmatch_tf.rank.sources.metapath_walk import MetapathWalkSource
from hetmatch_tf.rank.sources.similar_titles import SimilarAdsSource, SimilarItemsSource
from hetmatch_tf.rank.sources.term_match import TermMatchSource
from hetmatch_tf.rank.sources.title_words import TitleWordsSource

# Every source but the walks of `schemas/metapaths.toml`. Stored models refer to these names.
SOURCES: dict[str, type[CandidateSource]] = {
    "keyword_words": KeywordWordsSource,
    "term_match": TermMatchSource,
    "title_words": TitleWordsSource,
    "similar_titles": SimilarAdsSource,
    "similar_items": SimilarItemsSource,
    "likely_rivals": LikelyRivalsSource,
    "linear": LinearSource,
    "similar_meanings": SimilarMeaningsSource,
    "meaning_match": MeaningMatchSource,
}

# The sources of a model that does not list its own. Never edit this.
FORMAT_1_SOURCE_NAMES = (
    "rivals",
    "rival_clicks",
    "co_clicks",
    "co_clicked_ads",
    "organic",
    "own_item",
    "own_advertiser",
    "rival_advertisers",
    "same_auction",
    "same_click",
    "same_session",
    "click_then_auction",
    "keyword_words",
    "term_match",
    "title_words",
    "similar_titles",
    "similar_items",
    "likely_rivals",
)


def list_source_names() -> list[str]:
    """Lists the sources that a new model is fitted with.

    Returns:
        The names of the walks, followed by the keys of `SOURCES`.

    Raises:
        InputError: A walk has the name of another source.
    """
    walk_names = list(schema.METAPATHS["walks"])
    for name in walk_names:
        if name in SOURCES:
            raise InputError(f"The walk {name} in schemas/metapaths.toml has a source's name. Rename it.")
    return [*walk_names, *SOURCES]


def create_sources(context: RankingContext, names: Sequence[str]) -> dict[str, CandidateSource]:
    """Creates the named sources that these logs have data for.

    Args:
        context: The data of the graph variant.
        names: The sources. Their order breaks ties between candidates.

    Returns:
        The available sources by name. Of walks that fallbacks make identical, only the first is kept.

    Raises:
        InputError: A name is not registered, or a walk is invalid.
    """
    registered_names = list_source_names()
    sources = {}
    metapaths = set()
    for name in names:
        if name not in registered_names:
            raise InputError(
                f"The model was fitted with the candidate source {name!r}, which is neither in SOURCES nor "
                "under [walks] in schemas/metapaths.toml. Restore the source, or train a new model."
            )
        source = SOURCES[name](context) if name in SOURCES else MetapathWalkSource(context, name)
        if isinstance(source, MetapathWalkSource):
            if source.metapath in metapaths:
                continue
            metapaths.add(source.metapath)
        if source.is_available():
            sources[name] = source
    return sources
