"""Changes the serving version.

`push_version` adds a version to `models/`. `publish_versions` then derives `serving/` and `suggestions/` from
`models/` and the block store.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hetmatch_tf.core import progress, storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.manifests import Artifacts, Manifest
from hetmatch_tf.pipeline import ownership, publisher
from hetmatch_tf.pipeline.fingerprints import compute_digest
from hetmatch_tf.pipeline.output_directory import OutputDirectory
from hetmatch_tf.pipeline.publication_lock import lock_publication
from hetmatch_tf.pipeline.refill import write_refill
from hetmatch_tf.pipeline.smoothing_source import SMOOTH_STAGE
from hetmatch_tf.pipeline.stages import MODEL_STAGES, Stages, get_fingerprints
from hetmatch_tf.registry import churn, experiments, inventory, versions
from hetmatch_tf.registry.blocks import find_store_revisions
from hetmatch_tf.registry.versions import MODELS, PENDING, SERVING, TRAINED, VERDICT, Version


def push_version(
    output_directory: OutputDirectory,
    stages: Stages,
    verdict: dict[str, Any],
    include_scores: bool,
    trained_directory: str | None = None,
) -> None:
    """Runs the stages and stores them as the next version, unless they are the serving or a pending version.

    With `--manual_promotion` the version is pending, and nothing reads it until `promote_version`.

    Args:
        output_directory: The locked directory that receives the version.
        stages: The stages of the model.
        verdict: The result of `decide_blessing`, which is stored with the version.
        include_scores: Whether to run the `score` stage too. It is added to a serving version that lacks it.
        trained_directory: The stages of the trained model, if `stages` were derived from them.
    """
    stages.run_stage("graph")
    stage_names = [*stages.model_stage_names, "evaluate", "export"]
    if include_scores:
        stages.run_stage("score")  # The export reuses its lists.
    # Scores are not part of a version's identity, because they can be added later.
    fingerprints = get_fingerprints(stages.run_stage(name) for name in stage_names)
    if include_scores:
        score_fingerprint = stages.run_stage("score").fingerprint
        write_refill(
            output_directory,
            stages.run_model_stages(),
            score_fingerprint,
            stages.settings,
            stages.beam_options,
        )
        stage_names.append("score")

    serving_version = versions.get_serving_version(output_directory.path)
    for version in [serving_version, *versions.list_pending_versions(output_directory.path)]:
        if version and version.manifest.inputs == fingerprints:
            if include_scores and not version.has_suggestions():
                add_scores(output_directory, stages, version)
            return

    version_directory = output_directory.create_scratch_path("version")
    for name in stage_names:
        storage.copy_directory(stages.get_path(name), f"{version_directory}/{name}", use_hard_links=True)
    if trained_directory and Artifacts.from_directory(trained_directory) != stages.run_model_stages():
        # Later runs compare with the model as it was trained, and warm-start from it.
        for name in (*MODEL_STAGES, SMOOTH_STAGE, "evaluate"):
            storage.copy_directory(
                f"{trained_directory}/{name}", f"{version_directory}/{TRAINED}/{name}", use_hard_links=True
            )
    if trained_directory:
        _copy_reports(trained_directory.removesuffix(f"/{TRAINED}"), version_directory)
    storage.write_json(f"{version_directory}/{VERDICT}", verdict)
    manifest = Manifest("model", compute_digest(fingerprints), stages.settings.to_flat_dict(), fingerprints)
    inventory.write_inventory(version_directory)
    manifest.write(version_directory)

    parent = PENDING if stages.settings.push.manual_promotion else MODELS
    with lock_publication(output_directory.path):
        number = publisher.get_next_version_number(output_directory.path)
        output_directory.replace_directory(version_directory, f"{parent}/{number}")
    churn.record_churn(Version.load(output_directory.path, number))


def add_scores(output_directory: OutputDirectory, stages: Stages, version: Version) -> None:
    """Runs the `score` stage, and copies it into a version that was pushed without it.

    Args:
        output_directory: The locked directory that holds the version.
        stages: The version's stages.
        version: The version.
    """
    stages.run_stage("score")
    output_directory.replace_with_copy(stages.get_path("score"), f"{version.relative_path}/score")
    churn.record_churn(version)


def find_last_scored_version(output_path: str) -> int | None:
    """Finds the version that `suggestions/` comes from. `hetmatch export` pushes one without scoring it.

    Args:
        output_path: The resolved path of an output directory.

    Returns:
        The highest number of a version with a `score` stage, or None if no version has one.
    """
    for number in reversed(versions.list_versions(output_path)):
        if Manifest.read(f"{output_path}/{MODELS}/{number}/score"):
            return number
    return None


def publish_versions(output_directory: OutputDirectory, keep_versions: int = 0) -> None:
    """Makes `serving/`, `suggestions/` and `service.json` agree with `models/`. It is idempotent.

    Args:
        output_directory: A locked directory.
        keep_versions: How many of the latest versions to keep, or 0 for all. Pending versions are counted
            separately. The version that `suggestions/` comes from is always kept, and so are the arms of the
            latest experiment.
    """
    experiment = experiments.read_latest_experiment(output_directory.path)
    arm_numbers = set(experiment.version_numbers if experiment else ())
    _discard_pending_versions(output_directory, keep_versions, arm_numbers)
    numbers = versions.list_versions(output_directory.path)
    if not numbers:
        return
    scored_number = find_last_scored_version(output_directory.path)
    kept_numbers = set(numbers[-keep_versions:] if keep_versions else numbers)
    if scored_number is not None:
        kept_numbers.add(scored_number)
    oldest_number = min(kept_numbers)
    kept_numbers |= arm_numbers.intersection(numbers)

    with lock_publication(output_directory.path):
        publication = publisher.Publisher(output_directory.path)
        publication.publish_saved_models(kept_numbers)
        _discard_other_versions(output_directory, kept_numbers)
        if keep_versions:
            _discard_retired_versions(output_directory, oldest_number, arm_numbers)
        publication.publish_suggestions(numbers[-1], scored_number)


def apply_blocks(output_path: str) -> None:
    """Makes `suggestions/` and `serving/` agree with the block store. It does not need the run's lock.

    Args:
        output_path: The resolved path of an output directory.

    Raises:
        InputError: A file of another program would be replaced, or the serving version is damaged.
    """
    if not versions.list_versions(output_path):
        return
    with lock_publication(output_path):
        numbers = versions.list_versions(output_path)
        publication = publisher.Publisher(output_path)
        try:
            publication.publish_suggestions(numbers[-1], find_last_scored_version(output_path))
        finally:
            # A problem in `suggestions/` must not keep the blocks out of the SavedModel.
            publication.publish_saved_models(numbers)


@contextmanager
def apply_blocks_on_exit(output_path: str) -> Iterator[None]:
    """Publishes the negatives and rejections that a command records, even if it stops early or fails.

    Args:
        output_path: The resolved path of an output directory.

    Yields:
        None.
    """
    initial_revisions = find_store_revisions(output_path)

    def apply_new_blocks() -> None:
        if find_store_revisions(output_path) != initial_revisions:
            apply_blocks(output_path)

    try:
        yield
    except Exception:
        try:
            apply_new_blocks()
        except (InputError, OSError) as error:  # The command's own error is the one to raise.
            progress.log_message(f"The new negative keywords are stored but not published: {error}")
        raise
    apply_new_blocks()


def validate_saved_model_copies(output_path: str) -> None:
    """Checks that `publish_versions` can renew `serving/`, before a command changes `models/`.

    Args:
        output_path: The resolved path of a locked output directory.

    Raises:
        InputError: A `serving/N` that needs a new copy contains a file of another program.
    """
    numbers = versions.list_versions(output_path)
    names = [
        f"{SERVING}/{number}"
        for number in numbers
        if not publisher.is_saved_model_published(output_path, Version.load(output_path, number), number)
    ]
    ownership.validate_replaceable(output_path, names)


def _discard_other_versions(output_directory: OutputDirectory, kept_numbers: set[int]) -> None:
    path = output_directory.path
    for number in set(versions.list_numbered_directories(f"{path}/{MODELS}")) - kept_numbers:
        name = f"{MODELS}/{number}"
        if publisher.has_lost_manifest(path, name):
            damaged_directory = f"{path}/{versions.DAMAGED}/{number}"
            storage.move_directory(f"{path}/{name}", damaged_directory)
            progress.log_message(f"Version {number} has no manifest. It was moved to {damaged_directory}.")
        else:
            output_directory.discard_directory(name)


def _discard_pending_versions(
    output_directory: OutputDirectory, keep_versions: int, arm_numbers: set[int]
) -> None:
    """Also deletes what an interrupted push or promotion left in an object store."""
    path = output_directory.path
    pending_numbers = [version.number for version in versions.list_pending_versions(path)]
    kept_numbers = {*pending_numbers[-keep_versions:], *arm_numbers.intersection(pending_numbers)}
    for number in set(versions.list_numbered_directories(f"{path}/{PENDING}")) - kept_numbers:
        output_directory.discard_directory(f"{PENDING}/{number}")


def _copy_reports(source_directory: str, version_directory: str) -> None:
    """A version that is derived without training has the metrics and the report of its source."""
    for name in (versions.METRICS_FILE, versions.REPORT_FILE):
        if storage.path_exists(f"{source_directory}/{name}"):
            with storage.create_file(f"{version_directory}/{name}") as stream:
                stream.write(storage.read_bytes(f"{source_directory}/{name}"))


def _discard_retired_versions(
    output_directory: OutputDirectory, below_number: int, arm_numbers: set[int]
) -> None:
    for parent in versions.RETIRED_DIRECTORIES:
        for number in versions.list_numbered_directories(f"{output_directory.path}/{parent}"):
            if number < below_number and number not in arm_numbers:
                output_directory.discard_directory(f"{parent}/{number}")
