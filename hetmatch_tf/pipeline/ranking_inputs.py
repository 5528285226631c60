"""Checks `--features` and `--objective` against a graph, before any time is spent on later stages."""

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.graph.feature_columns import read_feature_specs
from hetmatch_tf.graph.outcomes import DEFAULT_OBJECTIVE, read_objective_outcomes
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.registry.versions import Version, get_trained_directory


def validate_ranking_inputs(settings: Settings, graph_directory: str) -> None:
    """Checks that a run can apply its `--features` and its `--objective`.

    Args:
        settings: The run's settings.
        graph_directory: Its graph.

    Raises:
        InputError: Either is combined with `--ranker=none`, or the logs cannot support the objective.
    """
    objective = settings.rank.objective
    if settings.rank.ranker == "none" and (settings.read.features or objective != DEFAULT_OBJECTIVE):
        flag = "--features" if settings.read.features else f"--objective={objective}"
        raise InputError(f"{flag} applies to the ranker, so it cannot be combined with --ranker=none.")
    if objective != DEFAULT_OBJECTIVE:
        read_objective_outcomes(Graph(graph_directory), objective)


def validate_unchanged_ranking(settings: Settings, graph_directory: str, version: Version) -> None:
    """Checks that scoring uses the objective and the columns that a model was trained with.

    Args:
        settings: The settings of the scoring command.
        graph_directory: The graph to score, which may be of refreshed logs.
        version: The model.

    Raises:
        InputError: The objective or the columns differ, or a column of refreshed logs has another kind.
    """
    if settings.rank.objective != version.settings.rank.objective:
        raise InputError(
            f"The model was built with --objective={version.settings.rank.objective}. `hetmatch run` builds "
            f"and validates one with --objective={settings.rank.objective}."
        )
    trained_specs = read_feature_specs(f"{get_trained_directory(version.directory)}/graph")
    flag = "--features=" + ",".join(f"{spec.name}:{spec.kind}" for spec in trained_specs)
    if {spec.name for spec in settings.read.feature_specs} != {spec.name for spec in trained_specs}:
        raise InputError(
            f"The model was built {f'with {flag}' if trained_specs else 'without --features'}, and scoring "
            f"does not train. `hetmatch run` builds one with --features={settings.read.features}."
        )
    for spec in read_feature_specs(graph_directory):
        if spec not in trained_specs:
            raise InputError(
                f"{spec.name} is {spec.kind} in the refreshed logs, but the model was built with {flag}. "
                "Pass that flag to read the column as before, or train again with `hetmatch run`."
            )
