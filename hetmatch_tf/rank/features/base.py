"""The interface of a feature family, and the container of a batch's features."""

import difflib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.rank.candidates import Candidates
from hetmatch_tf.rank.context import RankingContext

# Feature name -> [pairs] float32 values.
FeatureColumns = dict[str, np.ndarray]


class UndeclaredFeatureError(InputError):
    """Code or a stored ranker uses a feature name that is not declared."""


def validate_feature_names(names: Iterable[str], declared_names: Collection[str], origin: str) -> None:
    """Checks that feature names are declared.

    Args:
        names: The names to check.
        declared_names: The valid names.
        origin: What uses `names`, as the subject of the error message.

    Raises:
        UndeclaredFeatureError: A name is not declared.
    """
    for name in names:
        if name not in declared_names:
            similar_names = difflib.get_close_matches(name, sorted(declared_names), n=1)
            hint = f" The closest declared name is {similar_names[0]!r}." if similar_names else ""
            raise UndeclaredFeatureError(f"{origin} uses the undeclared feature {name!r}.{hint}")


class FeatureFamily(ABC):
    """Computes related features. One instance serves all threads, so it must not change after `__init__`.

    Attributes:
        context: The data of the graph variant.
    """

    def __init__(self, context: RankingContext) -> None:
        """Creates the family of the graph variant in `context`."""
        self.context = context

    @classmethod
    @abstractmethod
    def list_feature_names(cls) -> Sequence[str]:
        """Declares every feature that the family can compute, on any logs.

        Returns:
            Names of the form `field/feature`. Stored rankers refer to them. The field groups features in the
            field-aware factorization machine.
        """

    @abstractmethod
    def compute_features(self, candidates: Candidates) -> FeatureColumns:
        """Computes the features of a batch. An ad's values must not depend on the other ads in the batch.

        Args:
            candidates: The pairs.

        Returns:
            [pairs] finite values for each declared feature that these logs have data for. The names must be
            the same for every batch.
        """


class Features:
    """The features of a batch of pairs. A declared feature that these logs lack reads as zeros.

    Attributes:
        pair_count: The length of each feature.
    """

    def __init__(self, columns: FeatureColumns, declared_names: Collection[str], pair_count: int) -> None:
        """Wraps computed features.

        Args:
            columns: The computed features.
            declared_names: The names that may be read.
            pair_count: The length of each feature.
        """
        self.pair_count = pair_count
        self._columns = columns
        self._declared_names = declared_names

    @property
    def computed_names(self) -> list[str]:
        """The sorted names of the features that these logs have."""
        return sorted(self._columns)

    def __getitem__(self, name: str) -> np.ndarray:
        """Reads one feature.

        Args:
            name: A declared name.

        Returns:
            [pairs] values.

        Raises:
            UndeclaredFeatureError: `name` is not declared.
        """
        if name in self._columns:
            return self._columns[name]
        validate_feature_names([name], self._declared_names, "The ranking code")
        return np.zeros(self.pair_count, np.float32)

    def to_matrix(self, names: Sequence[str]) -> np.ndarray:
        """Stacks features as the input of a ranker.

        Args:
            names: Declared names.

        Returns:
            [len(names), pairs] float32.

        Raises:
            UndeclaredFeatureError: A name is not declared.
        """
        return np.array([self[name] for name in names], np.float32)
