"""Checks that an experiment's advertisers were split as its definition says."""

import polars as pl
from scipy import stats

from hetmatch_tf.evaluate.experiment_logs import ExperimentLogs
from hetmatch_tf.registry.experiments import CONTROL, TREATMENT, Experiment

# A sample ratio mismatch invalidates the result, so the warning must rarely be false.
_MAX_MISMATCH_P_VALUE = 0.001
_MIN_ARM_SIZE = 20


def list_split_warnings(
    experiment: Experiment, assignments: pl.DataFrame, advertisers: pl.DataFrame, logs: ExperimentLogs
) -> list[str]:
    """Looks for evidence that the arms are not comparable.

    Args:
        experiment: The experiment.
        assignments: The result of `Experiment.read_assignments`.
        advertisers: One row for each advertiser, with its `arm`, `is_logged` and `has_feedback`.
        logs: The experiment's logs.

    Returns:
        One sentence for each problem.
    """
    warnings = []
    for arm in (CONTROL, TREATMENT):
        if (arm_size := advertisers.filter(arm=arm).height) < _MIN_ARM_SIZE:
            warnings.append(f"The {arm} arm has only {arm_size} advertisers, so the intervals are wide.")

    populations = {
        "advertisers": advertisers,
        "advertisers with clicks, bids or feedback": advertisers.filter("is_logged"),
        "advertisers with feedback": advertisers.filter("has_feedback"),
    }
    for description, population in populations.items():
        treated_count = population.filter(arm=TREATMENT).height
        if population.height and _is_mismatch(treated_count, population.height, experiment.treatment_share):
            warnings.append(
                f"Sample ratio mismatch: {treated_count / population.height:.1%} of the "
                f"{population.height:,} {description} are in the treatment arm, and the design is "
                f"{experiment.treatment_share:.1%}. Check that the logs cover both arms."
            )
            break

    feedback = logs.feedback.drop_nulls("version").join(assignments, "ad_id", suffix="_assigned")
    misassigned = feedback.filter(pl.col("version") != pl.col("version_assigned").cast(pl.String))
    if misassigned.height:
        warnings.append(
            f"{misassigned['ad_id'].n_unique():,} of {feedback['ad_id'].n_unique():,} ads have feedback on a "
            "version other than their arm's. They count in the arm that they were assigned to."
        )

    later_assignments = experiment.assign_ads(logs.owners).join(assignments, "ad_id", suffix="_assigned")
    if moved_count := later_assignments.filter(pl.col("arm") != pl.col("arm_assigned")).height:
        warnings.append(
            f"{moved_count:,} ads now belong to an advertiser of the other arm. They keep their first arm."
        )
    return warnings


def _is_mismatch(treated_count: int, total_count: int, treatment_share: float) -> bool:
    return bool(stats.binomtest(treated_count, total_count, treatment_share).pvalue < _MAX_MISMATCH_P_VALUE)
