"""Decides which rules file a job uses: the one that `--rules` names, or the one that a model stores."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from hetmatch_tf.core import progress, storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.manifests import Manifest
from hetmatch_tf.core.settings import NO_RULES
from hetmatch_tf.logs.text_files import TextFile
from hetmatch_tf.pipeline.fingerprints import compute_digest
from hetmatch_tf.policy.rules_file import BusinessRule, parse_rules

RULES_STAGE = "rules"
# The stage's copy of the file, and the key of its digest among the stage's inputs.
SOURCE_FILE = "rules.toml"
MAX_FILE_BYTES = 20_000_000


@dataclass(frozen=True)
class RulesSource:
    """A valid rules file.

    Attributes:
        path: Where it was read.
        text: Its content.
        rules: The parsed content.
        is_new: False if an earlier job accepted the same content. A scope without ads is then no error,
            because an advertiser's departure must not stop a scheduled run.
    """

    path: str
    text: str
    rules: list[BusinessRule]
    is_new: bool

    @property
    def digest(self) -> str:
        """Identifies the content."""
        return compute_digest(self.text)


def find_rules_source(
    setting: str, model_directory: str, other_directories: Sequence[str] = ()
) -> RulesSource | None:
    """Reads a job's rules.

    Args:
        setting: The value of `--rules`: a path, "none", or empty for the rules of `model_directory`.
        model_directory: The version or the output directory that the job follows.
        other_directories: More directories whose rules stage an earlier job accepted.

    Returns:
        The rules, or None if the job has none.

    Raises:
        InputError: The file is missing or invalid, or the stored copy that the job needs is damaged.
    """
    if setting == NO_RULES:
        if _has_rules(model_directory):
            progress.log_message(f"Dropping the business rules of {model_directory}.")
        return None
    if not setting:
        return _read_stored_source(model_directory) if _has_rules(model_directory) else None
    text = _read_text(setting)
    stored_digests = map(read_rules_digest, (model_directory, *other_directories))
    return RulesSource(setting, text, parse_rules(text, setting), compute_digest(text) not in stored_digests)


def read_rules_digest(directory: str) -> str | None:
    """Returns `RulesSource.digest` of a version or an output directory, or None if it has no rules."""
    manifest = Manifest.read_if_valid(f"{directory}/{RULES_STAGE}")
    return manifest.inputs.get(SOURCE_FILE) if manifest else None


def _has_rules(directory: str) -> bool:
    """A version's own manifest lists the stage even if the stage's files are lost."""
    manifest = Manifest.read_if_valid(directory)
    return RULES_STAGE in manifest.inputs if manifest else read_rules_digest(directory) is not None


def _read_stored_source(directory: str) -> RulesSource:
    path = f"{directory}/{RULES_STAGE}/{SOURCE_FILE}"
    text = storage.read_bytes(path).decode(errors="replace") if storage.path_exists(path) else ""
    if compute_digest(text) != read_rules_digest(directory):
        raise InputError(
            f"The model's business rules are lost, because {path} is missing or was edited. "
            "Give --rules=FILE, or --rules=none to continue without rules."
        )
    progress.log_message(f"Keeping the business rules in {path}. --rules=none removes them.")
    return RulesSource(path, text, parse_rules(text, path), is_new=False)


def _read_text(setting: str) -> str:
    path = storage.resolve_path(setting)
    if os.path.isdir(path):
        raise InputError(f"--rules={setting} is a directory. Give a TOML file.")
    if not storage.path_exists(path):
        raise InputError(f"--rules={setting} does not exist.")
    content = bytearray()
    for block in TextFile.from_path(path, encoding="").read_blocks():
        content += block
        if len(content) > MAX_FILE_BYTES:
            raise InputError(f"--rules={setting} is larger than the limit of {MAX_FILE_BYTES:,} bytes.")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"--rules={setting} is not valid text. Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
