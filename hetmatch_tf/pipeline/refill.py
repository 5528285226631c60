"""Scores again the ads that the block store affects, so that their published lists have the full length.

The `score` stage does not depend on the store, because lifting a block must restore its rows without a model.
A refill holds the lists under the rules of its time. It is used until one of those rules is lifted.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from hetmatch_tf.core import progress, storage
from hetmatch_tf.core.manifests import Artifacts, Manifest
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.pipeline.output_directory import OutputDirectory
from hetmatch_tf.pipeline.publication_lock import PUBLICATION, lock_publication
from hetmatch_tf.policy.block_list import BlockList
from hetmatch_tf.policy.match_types import find_blocked_keywords
from hetmatch_tf.policy.rule_tables import RULE_COLUMNS, read_graph_rules, subtract_rules
from hetmatch_tf.rank.composed.composer import COMPOSER_FILE_NAME
from hetmatch_tf.rank.composed.spans import prepare_titles
from hetmatch_tf.registry import versions
from hetmatch_tf.registry.blocks import BlockStore
from hetmatch_tf.registry.inventory import is_stage_intact, write_inventory
from hetmatch_tf.registry.versions import MODELS, SUGGESTIONS

# It has a subdirectory for each refill, named after the fingerprint of its `score` stage.
_REFILLS_DIRECTORY = f"{PUBLICATION}/refills"
_RULES_FILE = "rules.parquet"


def write_refill(
    output_directory: OutputDirectory,
    artifacts: Artifacts,
    score_fingerprint: str,
    settings: Settings,
    beam_options: Sequence[str],
) -> None:
    """Brings the refill of a `score` stage up to date, and deletes those that no version uses.

    Args:
        output_directory: The locked directory.
        artifacts: The model that the stage was scored with.
        score_fingerprint: The stage's fingerprint.
        settings: The stage's settings.
        beam_options: Command-line options for Beam.
    """
    path = output_directory.path
    store = BlockStore(path)
    if store.find_revision() is None:
        return
    _discard_unused_refills(path, score_fingerprint)
    graph_rules = read_graph_rules(artifacts.graph)

    def read_added_rules() -> pl.DataFrame:
        return subtract_rules(store.read_rules(), graph_rules).select(RULE_COLUMNS)

    rules = read_added_rules()
    refill_directory = f"{path}/{_REFILLS_DIRECTORY}/{score_fingerprint}"
    if rules.is_empty() or (
        is_stage_intact(refill_directory) and rules.equals(_read_rules(refill_directory))
    ):
        return
    graph = Graph.from_artifacts(artifacts)
    has_composed_keywords = bool(artifacts.rank) and storage.path_exists(
        f"{artifacts.rank}/{COMPOSER_FILE_NAME}"
    )
    ads = _select_affected_ads(graph, rules, has_composed_keywords)
    if ads.is_empty():
        return

    from hetmatch_tf.score.job import score_ads

    progress.log_message(
        f"Scoring {len(ads):,} of {graph.counts['ad']:,} ads again without their blocked keywords."
    )
    scratch_path = output_directory.create_scratch_path("refill")
    score_ads(artifacts, f"{scratch_path}/{SUGGESTIONS}", settings, beam_options, ads, path)
    # The job also applied any rule that was added while it ran.
    rules = pl.concat([rules, read_added_rules()]).unique(maintain_order=True)
    storage.write_table(f"{scratch_path}/{_RULES_FILE}", rules)
    write_inventory(scratch_path)
    Manifest("refill", score_fingerprint, {}, {}).write(scratch_path)
    with lock_publication(path):
        storage.remove_directory(refill_directory)
        storage.move_directory(scratch_path, refill_directory)


def list_refill_shards(
    output_path: str, score_fingerprint: str, stored_rules: pl.DataFrame
) -> list[storage.FileInfo]:
    """Finds the lists that replace those of a `score` stage. Use it under `lock_publication`.

    Args:
        output_path: The resolved path of an output directory.
        score_fingerprint: The stage's fingerprint.
        stored_rules: The table of the block store.

    Returns:
        Parquet files of suggestions. There are none if the refill is absent or damaged, or if one of its
        rules has been lifted.
    """
    directory = f"{output_path}/{_REFILLS_DIRECTORY}/{score_fingerprint}"
    if not is_stage_intact(directory) or not subtract_rules(_read_rules(directory), stored_rules).is_empty():
        return []
    return storage.list_files(f"{directory}/{SUGGESTIONS}")


def _read_rules(refill_directory: str) -> pl.DataFrame:
    return storage.read_table(f"{refill_directory}/{_RULES_FILE}")


def _select_affected_ads(graph: Graph, rules: pl.DataFrame, has_composed_keywords: bool) -> pl.DataFrame:
    """Returns an `ads` table of the ads for which a rule may block a candidate."""
    block_list = BlockList(rules, graph.keywords["keyword"], owner_ids={})
    candidates = graph.category_keywords
    blocked_candidates = candidates.filter_values(block_list.is_globally_blocked[candidates.values])
    is_affected = blocked_candidates.lengths[graph.ad_categories] > 0

    scope_index = block_list.scope_index
    if not scope_index.scopes.is_empty():
        scope_rules = scope_index.rules_by_scope
        is_effective = (
            scope_rules.filter_values(block_list.keywords_by_rule.lengths[scope_rules.values] > 0).lengths > 0
        )
        scopes = scope_index.find_scopes(graph.policy.ads.identify_known_ads(np.arange(graph.counts["ad"])))
        is_affected |= scopes.filter_values(is_effective[scopes.values]).lengths > 0
    if has_composed_keywords:
        # A composed keyword has the words of its title, in any order.
        broad_rules = rules.with_columns(match_type=pl.lit("broad"))
        is_affected[find_blocked_keywords(broad_rules, prepare_titles(graph.ads["title"])).values] = True
    if business_rules := graph.policy.business_rules:
        # An allowed keyword need not be a candidate.
        ad_rules = graph.policy.create_scope(np.arange(graph.counts["ad"])).business_rules
        assert ad_rules is not None
        is_affected |= (
            ad_rules.filter_values(business_rules.allow_lists.has_patterns[ad_rules.values]).lengths > 0
        )
    is_affected &= ~graph.policy.find_removed_ads(np.arange(graph.counts["ad"]))
    null_columns = dict.fromkeys(("title", "description", "status"), pl.lit(None, pl.String))
    return graph.ads.filter(is_affected).select("ad_id", **null_columns)


def _discard_unused_refills(output_path: str, score_fingerprint: str) -> None:
    manifests = (
        Manifest.read_if_valid(f"{output_path}/{MODELS}/{number}/score")
        for number in versions.list_versions(output_path)
    )
    used_names = {score_fingerprint, *(manifest.fingerprint for manifest in manifests if manifest)}
    for name in set(storage.list_names(f"{output_path}/{_REFILLS_DIRECTORY}")) - used_names:
        storage.remove_directory(f"{output_path}/{_REFILLS_DIRECTORY}/{name}")
