"""The registry of feature families. `docs/extending.md` shows how to add one.

Training, batch scoring and single requests all compute their features with `Featurizer`.
"""

from collections import Counter

from hetmatch_tf.rank.candidates import Candidates
from hetmatch_tf.rank.context import RankingContext
from hetmatch_tf.rank.features.base import FeatureFamily, Features, validate_feature_names
from hetmatch_tf.rank.features.embeddings import EmbeddingFeatures
from hetmatch_tf.rank.features.linear import LinearFeatures
from hetmatch_tf.rank.features.linked_titles import LinkedTitleFeatures
from hetmatch_tf.rank.features.meaning import MeaningFeatures
from hetmatch_tf.rank.features.missing_words import MissingWordFeatures
from hetmatch_tf.rank.features.paths import PathFeatures
from hetmatch_tf.rank.features.statistics import StatisticsFeatures
from hetmatch_tf.rank.features.terms import TermFeatures
from hetmatch_tf.rank.features.towers import TowerFeatures

FEATURE_FAMILIES: dict[str, type[FeatureFamily]] = {
    "towers": TowerFeatures,
    "paths": PathFeatures,
    "terms": TermFeatures,
    "missing_words": MissingWordFeatures,
    "embeddings": EmbeddingFeatures,
    "linked_titles": LinkedTitleFeatures,
    "statistics": StatisticsFeatures,
    "linear": LinearFeatures,
    "meaning": MeaningFeatures,
}


def collect_declared_names() -> frozenset[str]:
    """Collects the feature names of all registered families.

    Returns:
        The names.

    Raises:
        ValueError: A name is declared twice, so one feature would overwrite the other.
    """
    counts = Counter(name for family in FEATURE_FAMILIES.values() for name in family.list_feature_names())
    for name, count in counts.items():
        if count > 1:
            raise ValueError(f"The feature {name!r} must be declared once, not {count} times.")
    return frozenset(counts)


class Featurizer:
    """Computes the features of all registered families, and holds each family to its declaration."""

    def __init__(self, context: RankingContext) -> None:
        """Creates the families.

        Args:
            context: The data of the graph variant.

        Raises:
            ValueError: A feature name is declared twice.
        """
        self._declared_names = collect_declared_names()
        self._families = {name: family(context) for name, family in FEATURE_FAMILIES.items()}
        self._names_by_family = {
            name: frozenset(family.list_feature_names()) for name, family in FEATURE_FAMILIES.items()
        }

    def compute_features(self, candidates: Candidates) -> Features:
        """Computes the features of a batch.

        Args:
            candidates: The pairs.

        Returns:
            Their features.

        Raises:
            UndeclaredFeatureError: A family computed a feature that it does not declare.
            ValueError: A feature does not have shape [pairs].
        """
        columns = {}
        for family_name, family in self._families.items():
            family_columns = family.compute_features(candidates)
            declared_names = self._names_by_family[family_name]
            validate_feature_names(family_columns, declared_names, f"The feature family {family_name}")
            columns.update(family_columns)
        expected_shape = (candidates.pair_count,)
        for name, values in columns.items():
            if values.shape != expected_shape:
                raise ValueError(f"The feature {name} must have shape {expected_shape}, not {values.shape}.")
        return Features(columns, self._declared_names, candidates.pair_count)
