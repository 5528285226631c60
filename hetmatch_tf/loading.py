"""Loads a stored version, for the commands and for `hetmatch_tf.load`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hetmatch_tf.recommender import Recommender


def load_recommender(model_path: str, version_number: int | None = None) -> "Recommender":
    """Returns a recommender that opens each file on first use, so that a known ad needs no towers."""
    from hetmatch_tf.registry.versions import Version

    # Looked up first, so that a wrong path fails without waiting for the imports.
    version = Version.load(model_path, version_number)
    from hetmatch_tf.recommender import Recommender

    return Recommender.from_version(version)
