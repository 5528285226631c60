"""Explains each suggestion with one short, true sentence about its strongest evidence."""

import functools
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

# That module imports TensorFlow, which `hetmatch block` must not need.
if TYPE_CHECKING:
    from hetmatch_tf.rank.features.base import Features

MODEL_REASON = "The model places it close to this ad"
COMPOSED_REASON = "Composed from words of the title"


@dataclass(frozen=True)
class ReasonTemplate:
    """The wording and the strength of one kind of evidence. The strongest kind is reported.

    In a template, `{n}` is the count, and `{use}` and `{uses}` are the verbs that fit the logs.

    Attributes:
        singular: The template for a count of 1.
        plural: The template for any other count; None if `singular` serves.
        strength: For a source, a factor on its `relative` feature, which is at most 1. Otherwise a constant.
    """

    singular: str
    plural: str | None = None
    strength: float = 1.0


# Reported only where there is no other evidence.
_MODEL_TEMPLATE = ReasonTemplate(MODEL_REASON, strength=1e-9)
# Reported wherever it applies.
_OWN_CLICKS_TEMPLATE = ReasonTemplate(
    "Already brought this ad a click", "Already brought this ad {n} clicks", strength=9
)
_IN_TITLE_TEMPLATE = ReasonTemplate("All its words are in the title", strength=0.7)

# By source name; an earlier entry wins a tie. A shared word is weaker evidence than shoppers' behavior.
SOURCE_TEMPLATES = {
    "rivals": ReasonTemplate(
        "An ad that shares its keywords {uses} it", "{n} ads that share its keywords {use} it"
    ),
    "rival_clicks": ReasonTemplate("A similar ad gets clicks from it", "{n} similar ads get clicks from it"),
    "similar_titles": ReasonTemplate(
        "An ad with a similar title {uses} it", "{n} ads with similar titles {use} it"
    ),
    "similar_items": ReasonTemplate(
        "An item with a similar title gets clicks from it", "{n} items with similar titles get clicks from it"
    ),
    "co_clicks": ReasonTemplate(
        "An item clicked along with this ad gets clicks from it",
        "{n} items clicked along with this ad get clicks from it",
    ),
    "own_item": ReasonTemplate("Its own item gets organic clicks from it"),
    "same_auction": ReasonTemplate(
        "Enters auctions with one of its keywords", "Enters auctions with {n} of its keywords"
    ),
    "same_session": ReasonTemplate(
        "Searched next to one of its keywords", "Searched next to {n} of its keywords"
    ),
    "same_click": ReasonTemplate(
        "Clicked on the same ads as one of its keywords",
        "Clicked on the same ads as {n} of its keywords",
        strength=0.6,
    ),
    "term_match": ReasonTemplate(
        "Shares a word with the title", "Shares {n} words with the title", strength=0.5
    ),
    "keyword_words": ReasonTemplate(
        "Shares a word with its keywords", "Shares {n} words with its keywords", strength=0.4
    ),
}

# The sources that read only the ad's own text, keywords and item. A reason from any other source can reveal
# what one competitor bids on: "An ad with a similar title bids on it", for a request with that ad's title.
_OWN_EVIDENCE_SOURCES = ("own_item", "term_match", "keyword_words")

# Counts may be fractional, and a smaller one would be reported as zero clicks.
_MIN_OWN_CLICKS = 0.5
_VERBS_BY_RELATION = {"ad_bid": "bid{s} on", "ad_click": "get{s} clicks from"}
_CACHE_SIZE = 4096


def format_own_clicks_reason(click_count: float) -> str | None:
    """Words the reason of a keyword that has brought the ad clicks.

    Args:
        click_count: The logged clicks.

    Returns:
        The sentence, or None if `click_count` rounds to zero.
    """
    if click_count < _MIN_OWN_CLICKS:
        return None
    count = max(round(click_count), 1)
    template = _OWN_CLICKS_TEMPLATE.plural if count != 1 else None
    return (template or _OWN_CLICKS_TEMPLATE.singular).format(n=f"{count:,}")


class ReasonWriter:
    """Chooses and formats the reason of each suggestion."""

    def __init__(self, relations: Collection[str], own_evidence_only: bool = False) -> None:
        """Creates a writer.

        Args:
            relations: The relations that the graph has. They select the verbs.
            own_evidence_only: True for a caller who is an advertiser. Evidence from other ads is then not
                read, so neither a reason nor its absence depends on it.
        """
        self._source_templates = {
            source: template
            for source, template in SOURCE_TEMPLATES.items()
            if source in _OWN_EVIDENCE_SOURCES or not own_evidence_only
        }
        verb = " or ".join(verb for relation, verb in _VERBS_BY_RELATION.items() if relation in relations)
        verbs = {"use": verb.format(s=""), "uses": verb.format(s="s")}
        templates = [_MODEL_TEMPLATE, _OWN_CLICKS_TEMPLATE, _IN_TITLE_TEMPLATE]
        templates += self._source_templates.values()

        @functools.lru_cache(maxsize=_CACHE_SIZE)
        def format_reason(code: int) -> str:
            count, template_index = divmod(code, len(templates))
            template = templates[template_index]
            text = template.plural if count != 1 and template.plural else template.singular
            return text.format(n=f"{count:,}", **verbs)

        self._format_reason = format_reason

    def write_reasons(self, features: "Features", pairs: np.ndarray, own_clicks: np.ndarray) -> pl.Series:
        """Explains some of a batch's pairs.

        Args:
            features: The features of the batch.
            pairs: [suggestions] The indices of the pairs to explain.
            own_clicks: [suggestions] The logged clicks of those pairs.

        Returns:
            The String series "reason", with one sentence for each of `pairs`.
        """
        strengths, counts = _collect_evidence(features, pairs, own_clicks, self._source_templates)
        template_indices = np.argmax(strengths, axis=0)
        chosen_counts = np.rint(counts[template_indices, np.arange(len(pairs))]).astype(np.int64)
        # One code for each (count, template), so that each distinct sentence is formatted once.
        codes = chosen_counts * len(strengths) + template_indices
        distinct_codes, code_indices = np.unique(codes, return_inverse=True)
        sentences = [self._format_reason(code) for code in distinct_codes.tolist()]
        return pl.Series("reason", sentences, pl.String)[code_indices]


def _collect_evidence(
    features: "Features",
    pairs: np.ndarray,
    own_clicks: np.ndarray,
    source_templates: dict[str, ReasonTemplate],
) -> tuple[np.ndarray, np.ndarray]:
    """The strengths and the counts, each [templates, suggestions], in the order of the writer's templates."""
    zeros = np.zeros(len(pairs), np.float32)
    # Without titles no word is counted as missing, so the last word must also be found.
    has_last_word = features["terms/last_word_found"][pairs] > 0
    is_in_title = has_last_word & (features["terms/missing_words"][pairs] == 0)
    strengths = [
        zeros + _MODEL_TEMPLATE.strength,
        (own_clicks >= _MIN_OWN_CLICKS) * np.float32(_OWN_CLICKS_TEMPLATE.strength),
        is_in_title * np.float32(_IN_TITLE_TEMPLATE.strength),
    ]
    counts = [zeros, own_clicks, zeros]
    for source, template in source_templates.items():
        strengths.append(features[f"paths/{source}_relative"][pairs] * template.strength)
        counts.append(np.expm1(features[f"paths/{source}_support"][pairs]))
    return np.array(strengths), np.array(counts)
