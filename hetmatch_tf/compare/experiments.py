"""Combines methods with recipes, and finds the combinations that need no training on the given logs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from hetmatch_tf.compare.methods import FIXED_FLAGS, IDENTITY_FLAGS, Flags, Method
from hetmatch_tf.core import schema
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.train.schedule import Schedule

NO_RECIPE = "none"


@dataclass(frozen=True)
class Experiment:
    """One method under one recipe. It is one row of `comparison.csv`.

    Attributes:
        method: The method.
        recipe: The recipe's name; `NO_RECIPE` for a classical method.
        settings: The complete settings; None for a classical method.
        unsupported_reason: Why the logs cannot support the experiment; empty if they can.
        duplicate_of: Another method that is equivalent on these logs, and whose results this one reuses.
    """

    method: Method
    recipe: str
    settings: Settings | None
    unsupported_reason: str = ""
    duplicate_of: Method | None = None

    @property
    def is_classical(self) -> bool:
        """Whether the method has no towers."""
        return self.settings is None

    @property
    def has_ranker(self) -> bool:
        """Whether a ranker orders the method's candidates."""
        return self.settings is not None and self.settings.rank.ranker != "none"


def merge_settings(method_flags: Flags, recipe_flags: Flags, user_flags: Flags) -> Settings:
    """Merges the three sources of an experiment's settings.

    The recipe overrides the method's tuned values, and the user overrides both. Neither overrides the flags
    that define the method: `IDENTITY_FLAGS`, and `--siamese=0`, which removes a layer.

    Args:
        method_flags: The settings in the method's file.
        recipe_flags: The settings in the recipe's file.
        user_flags: The settings on the command line.

    Returns:
        The complete settings, including `FIXED_FLAGS`.

    Raises:
        InputError: The merged values are invalid.
    """
    identity_flags = {name: value for name, value in method_flags.items() if name in IDENTITY_FLAGS}
    if method_flags.get("siamese") == 0:
        identity_flags["siamese"] = 0
    return Settings.from_values(**(method_flags | recipe_flags | user_flags | identity_flags | FIXED_FLAGS))


def plan_experiments(
    methods: Sequence[Method], recipes: Mapping[str, Flags], user_flags: Flags, graph: Graph
) -> list[Experiment]:
    """Lists the experiments of a comparison. The methods of a recipe get the same limit of steps.

    Args:
        methods: The selected methods.
        recipes: The settings of each selected recipe, by name.
        user_flags: The settings on the command line.
        graph: The training variant of the graph.

    Returns:
        The classical methods, and then the trained methods under each recipe, with unsupported and duplicate
        experiments marked. Rankers are not in the HetMatch paper, so they run only under the first recipe.
    """
    experiments = [Experiment(method, NO_RECIPE, None) for method in methods if method.flags is None]
    for recipe_index, (recipe, recipe_flags) in enumerate(recipes.items()):
        settings = Settings.from_values(**(recipe_flags | user_flags))
        schedule = Schedule.from_graph(graph, settings, has_train_blocks=True, has_full_blocks=False)
        common_flags = user_flags | {"steps": schedule.steps}
        for method in methods:
            if method.flags is None:
                continue
            experiment = Experiment(method, recipe, merge_settings(method.flags, recipe_flags, common_flags))
            if recipe_index == 0 or not experiment.has_ranker:
                experiments.append(experiment)

    checked_experiments = [
        replace(experiment, unsupported_reason=_find_unsupported_reason(experiment, graph))
        for experiment in experiments
    ]
    return _mark_duplicates(checked_experiments, graph)


def _find_unsupported_reason(experiment: Experiment, graph: Graph) -> str:
    """Returns an empty string if the logs support the experiment."""
    if graph.get_target_pairs(validation=True).is_empty():
        return "The logs are too small to hold out any pairs."

    ad_texts = graph.get_texts("ad")
    if experiment.settings is None:
        if experiment.method.name == "term_match" and not len(ad_texts.title.values):
            return "The ads have no titles."
        return ""

    if not experiment.settings.train.steps and not experiment.has_ranker:
        return "There are too few pairs to train towers."
    towers = experiment.settings.towers
    if towers.convolution == "none":
        has_text = any(len(field.values) for field in (ad_texts.title, ad_texts.description, ad_texts.tags))
        if not (has_text or towers.siamese or towers.ad_ids):
            return "The ads have no text, and the method has no other input that distinguishes them."
    elif not schema.get_tower_metapaths(graph.relations, towers.metapaths):
        return f"The logs have no data for the {towers.metapaths} metapaths."
    if towers.views == "click" and "ad_click" not in graph.relations:
        return "The logs have no ad clicks."
    return ""


def _mark_duplicates(experiments: Sequence[Experiment], graph: Graph) -> list[Experiment]:
    """Among equivalent experiments, keeps the method with the fewest flags and marks the others."""
    marked_experiments = list(experiments)
    originals: dict[tuple[str, str], Method] = {}
    by_flag_count = sorted(enumerate(experiments), key=lambda item: len(item[1].method.flags or {}))
    for index, experiment in by_flag_count:
        if experiment.settings is None or experiment.unsupported_reason:
            continue
        # Some values are lists, which are not hashable.
        key = (experiment.recipe, repr(_resolve_effective_settings(experiment.settings, graph)))
        if key in originals:
            marked_experiments[index] = replace(experiment, duplicate_of=originals[key])
        else:
            originals[key] = experiment.method
    return marked_experiments


def _resolve_effective_settings(settings: Settings, graph: Graph) -> Flags:
    """Replaces `--metapaths` and `--views` with the metapaths and views that they select in this graph."""
    available_views = list(schema.get_view_weights(graph.relations))
    return settings.to_flat_dict() | {
        "metapaths": schema.get_tower_metapaths(graph.relations, settings.towers.metapaths),
        "views": available_views if settings.towers.views == "all" else available_views[:1],
    }
