"""The rules stage: stores the business rules with a model, and allocates the slots of their caps."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from hetmatch_tf.core import progress, storage
from hetmatch_tf.core.manifests import Artifacts
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.match.variant_groups import VariantGroups
from hetmatch_tf.pipeline.rules_check import describe_unlogged_keywords, validate_rules
from hetmatch_tf.pipeline.rules_source import SOURCE_FILE, RulesSource
from hetmatch_tf.policy.business_rules import write_rules


def write_rules_stage(
    source: RulesSource,
    artifacts: Artifacts,
    target_directory: str,
    settings: Settings,
    beam_options: Sequence[str],
) -> None:
    """Writes the stage that `BusinessRules.load` reads.

    Args:
        source: The rules.
        artifacts: The model's stage directories, without `rules`.
        target_directory: The directory to fill.
        settings: The run's settings.
        beam_options: Command-line options for Beam.

    Raises:
        InputError: `validate_rules` refuses the rules.
    """
    graph = Graph.from_artifacts(artifacts)
    warnings = validate_rules(source, graph, has_ranker=artifacts.rank is not None)
    groups = np.arange(graph.counts["keyword"], dtype=np.int32)
    if settings.suggest.fold_variants:
        groups = VariantGroups.load(graph, artifacts.embed).heads
    storage.write_text(f"{target_directory}/{SOURCE_FILE}", source.text)
    write_rules(target_directory, source.rules, groups)

    uncapped_directory = f"{target_directory}/uncapped"
    uncapped_rules = [dataclasses.replace(rule, max_ads_per_keyword=0) for rule in source.rules]
    write_rules(uncapped_directory, uncapped_rules, groups)
    uncapped_artifacts = dataclasses.replace(artifacts, rules=uncapped_directory)
    graph = Graph.from_artifacts(uncapped_artifacts)
    assert graph.policy.business_rules is not None
    for message in (*warnings, *describe_unlogged_keywords(graph.policy.business_rules, graph)):
        progress.log_message(f"  {message}")

    caps = np.array([rule.max_ads_per_keyword for rule in source.rules])
    if caps.any():
        from hetmatch_tf.score.cap_allocation import allocate_caps

        scratch_directory = f"{target_directory}/candidates"
        allocation = allocate_caps(graph, uncapped_artifacts, caps, scratch_directory, settings, beam_options)
        allocation.save(target_directory)
        storage.remove_directory(scratch_directory)
    storage.remove_directory(uncapped_directory)
