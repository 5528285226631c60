"""Makes a pending version the serving version."""

from hetmatch_tf.core import progress, storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.pipeline import block_rules, publisher, repair, service
from hetmatch_tf.pipeline.output_directory import PUBLISHED_NAMES, OutputDirectory
from hetmatch_tf.pipeline.publication_lock import lock_publication
from hetmatch_tf.registry import experiments, versions
from hetmatch_tf.registry.versions import MODELS, Version


def promote_version(output_path: str, number: int | None = None) -> int:
    """Moves a version from `models/pending/` to `models/`, and publishes it.

    Repeating an interrupted call completes it.

    Args:
        output_path: The `--out` of a run.
        number: The pending version. None or 0 selects the latest one, if the serving version is older.

    Returns:
        The number of the new serving version. It is a new number if a later version was in service.

    Raises:
        InputError: There is no such pending version, it cannot be repaired, a file of another program would
            be replaced, or another run holds the lock.
    """
    output_directory = OutputDirectory(output_path)
    path = output_directory.path
    # Locking writes to the directory, so one without a model is rejected first.
    if not versions.list_pending_versions(path):
        versions.resolve_version_directory(path)

    with output_directory.acquire_lock(PUBLISHED_NAMES):
        serving_number = max(versions.list_versions(path), default=0)
        pending_numbers = [version.number for version in versions.list_pending_versions(path)]
        version = Version.load(path, number or max([*pending_numbers, serving_number]))
        if version.is_pending:
            serving_number = _move_version(output_directory, version, serving_number)
        elif version.number != serving_number:
            raise InputError(
                f"Version {version.number} is not pending. `hetmatch rollback` returns to an earlier version."
            )
        elif pending_numbers and not number:
            progress.log_message(
                f"No pending version is newer than version {serving_number}. "
                f"To promote an older one, give its number, as in --version {pending_numbers[-1]}."
            )
        else:
            progress.log_message(f"Nothing to promote: version {serving_number} is already in service.")
        service.publish_versions(output_directory)
    return serving_number


def _move_version(output_directory: OutputDirectory, version: Version, serving_number: int) -> int:
    """Returns the version's number in `models/`."""
    path = output_directory.path
    is_superseded = version.number < serving_number
    if is_superseded:
        experiments.validate_not_arm(path, version.number, "promoted under a new number")
    service.validate_saved_model_copies(path)
    repair.repair_version(output_directory, version)
    block_rules.initialize_store(path)
    with lock_publication(path):
        # The serving version is the one with the highest number.
        number = publisher.get_next_version_number(path) if is_superseded else version.number
        storage.move_directory(version.directory, f"{path}/{MODELS}/{number}")
    if is_superseded:
        progress.log_message(f"Version {version.number} is now version {number}, to follow {serving_number}.")
    return number
