"""Makes the previous version the serving version again."""

from hetmatch_tf.core import progress, storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.pipeline import block_rules, ownership, repair, service
from hetmatch_tf.pipeline.output_directory import PUBLISHED_NAMES, OutputDirectory
from hetmatch_tf.pipeline.publication_lock import lock_publication
from hetmatch_tf.pipeline.rescoring_stages import RescoringStages
from hetmatch_tf.registry import experiments, versions
from hetmatch_tf.registry.versions import SERVING, WITHDRAWN, Version

# Exists while a rollback is unfinished, and names the version that it restores.
_JOURNAL_FILE = ".rollback.json"


def roll_back_version(output_path: str) -> int:
    """Moves the serving version to `models/withdrawn/`, and publishes the version before it.

    If an interrupted rollback has already moved its version, this call only finishes that rollback.

    Args:
        output_path: The `--out` of a run.

    Returns:
        The number of the new serving version.

    Raises:
        InputError: The directory has fewer than two versions, the serving version is an arm of the running
            experiment, the previous version cannot be repaired, a file of another program would be replaced,
            or another run holds the lock.
    """
    # Locking writes to the directory, so one without a model is rejected first.
    versions.resolve_version_directory(output_path)

    output_directory = OutputDirectory(output_path)
    journal_path = f"{output_directory.path}/{_JOURNAL_FILE}"
    with output_directory.acquire_lock(PUBLISHED_NAMES):
        version = Version.load(output_directory.path)
        if storage.read_json_object(journal_path) != {"restored_version": version.number}:
            previous_version = _prepare_previous_version(output_directory)
            block_rules.initialize_store(output_directory.path)
            storage.write_json(journal_path, {"restored_version": previous_version.number})
            with lock_publication(output_directory.path):
                storage.move_directory(
                    version.directory, f"{output_directory.path}/{WITHDRAWN}/{version.number}"
                )
            version = previous_version
        else:
            progress.log_message("Finishing an interrupted rollback. No further version is withdrawn.")
        service.publish_versions(output_directory)
        storage.remove_file(journal_path)
    return version.number


def _prepare_previous_version(output_directory: OutputDirectory) -> Version:
    """Repairs and scores the version before the serving version, without changing what is served."""
    path = output_directory.path
    *earlier_numbers, serving_number = versions.list_versions(path)
    if not earlier_numbers:
        raise InputError(f"{path} has no version before {serving_number} to roll back to.")
    experiments.validate_not_arm(path, serving_number, "withdrawn")
    version = Version.load(path, earlier_numbers[-1])
    # TensorFlow Serving would try to load a `serving/N` that a foreign file kept in existence.
    ownership.validate_replaceable(path, [f"{SERVING}/{serving_number}"])
    service.validate_saved_model_copies(path)

    repair.repair_version(output_directory, version)
    if not version.has_suggestions():
        stages = RescoringStages(output_directory, version, version.settings)
        service.add_scores(output_directory, stages, version)
    return version
