"""Fingerprints: digests of everything that a stage's result depends on."""

import functools
import hashlib
import json
from typing import Any

from hetmatch_tf.core.manifests import Manifest
from hetmatch_tf.core.schema_files import SCHEMA_DIRECTORY
from hetmatch_tf.core.version import __version__
from hetmatch_tf.logs import LogDirectory

_DIGEST_LENGTH = 20

# The files in `schemas/` that stages read.
_STAGE_SCHEMA_FILES = ("graph_schema.pbtxt", "metapaths.toml", "tables.toml")


def compute_digest(*values: Any) -> str:
    """Hashes values.

    Args:
        *values: Anything that JSON can represent. The order of a dictionary's keys has no effect.

    Returns:
        20 hexadecimal digits.
    """
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:_DIGEST_LENGTH]


def create_stage_manifest(
    name: str, settings: dict[str, Any], inputs: dict[str, str], fingerprint_salt: str = ""
) -> Manifest:
    """Describes the result that this version of HetMatch would build.

    Args:
        name: The stage's name.
        settings: The settings that the result depends on, by name.
        inputs: The fingerprint of each input, by name.
        fingerprint_salt: Anything that changes the result but is no reason to build it again.

    Returns:
        A manifest without `seconds` and `size`. Its inputs include the fingerprint of the program.
    """
    all_inputs = inputs | {"program": _compute_program_fingerprint()}
    fingerprint = compute_digest(name, settings, all_inputs, fingerprint_salt)
    return Manifest(name, fingerprint, settings, all_inputs)


def is_built_from(directory: str, logs: LogDirectory) -> bool:
    """Checks which logs a stored graph came from.

    Args:
        directory: An output directory or a version's directory.
        logs: The logs, with their read options.

    Returns:
        Whether the directory has a `graph` stage that any version of HetMatch built from `logs`.
    """
    graph_manifest = Manifest.read(f"{directory}/graph")
    return graph_manifest is not None and graph_manifest.inputs["logs"] == logs.fingerprint


@functools.cache
def _compute_program_fingerprint() -> str:
    """An upgrade or an edited schema changes what the stages would write."""
    schema_texts = [(SCHEMA_DIRECTORY / name).read_text("utf-8") for name in _STAGE_SCHEMA_FILES]
    return compute_digest(__version__, schema_texts)
