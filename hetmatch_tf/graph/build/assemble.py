"""Concatenates the pipelines' shards into the stored graph, and adds what needs all nodes at once."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.ragged_files import save_row_chunks
from hetmatch_tf.core.schema import NODE_TYPES
from hetmatch_tf.graph.build.candidate_sets import CandidateSetBuilder
from hetmatch_tf.graph.build.nodes import NodeTables
from hetmatch_tf.graph.build.scratch_directory import ScratchDirectory
from hetmatch_tf.graph.store import FULL, TRAIN, VARIANTS, get_source_type
from hetmatch_tf.graph.text_features import TEXT_FIELDS, TextFeatures
from hetmatch_tf.graph.vocabulary import NodeTexts, Vocabulary
from hetmatch_tf.policy.keyword_flags import add_eligibility_flags
from hetmatch_tf.policy.negatives import Negatives
from hetmatch_tf.policy.rule_tables import GRAPH_RULES_FILE, IS_COMPILED, normalize_rules


def assemble_graph(
    scratch: ScratchDirectory, nodes: NodeTables, held_out: pl.DataFrame, graph_directory: str
) -> dict[str, int]:
    """Writes every part of the graph that is not sharded, except `facts.json` and the damaged rows.

    Args:
        scratch: The directory with the output of the pipelines.
        nodes: The graph's nodes.
        held_out: The columns of `Graph.held_out`, except `known`.
        graph_directory: A local directory for the graph.

    Returns:
        The number of edges in the full variant, for each relation that has any.
    """
    edge_counts = _write_logged_relations(scratch, nodes, graph_directory)
    edge_counts |= _write_ad_attribute_relations(nodes, "advertiser_bid" in edge_counts, graph_directory)

    is_blocked = _write_negatives(scratch, nodes, graph_directory)
    known_keywords = {}
    for variant in VARIANTS:
        keywords = _build_keyword_table(scratch, nodes, is_blocked, variant)
        storage.write_table(f"{graph_directory}/{variant}/keywords.parquet", keywords)
        known_keywords[variant] = keywords["known"].to_numpy()

    held_out = held_out.with_columns(known=known_keywords[TRAIN][held_out["keyword"].to_numpy()])
    storage.write_table(f"{graph_directory}/held_out.parquet", held_out)

    vocabulary = _build_vocabulary(scratch)
    vocabulary.save(f"{graph_directory}/vocabulary")
    texts = _write_texts(scratch, nodes, vocabulary, graph_directory)

    candidate_sets = CandidateSetBuilder(nodes, vocabulary, texts, list(edge_counts), graph_directory)
    candidate_sets.write_categories()
    # The validation pairs must not influence anything that they later measure.
    tuning_pairs = held_out.filter("target", "known", ~pl.col("validation"))
    candidate_sets.write_candidate_sets(known_keywords, tuning_pairs)
    nodes.save(graph_directory, candidate_sets.keyword_categories)
    return edge_counts


def _write_logged_relations(
    scratch: ScratchDirectory, nodes: NodeTables, graph_directory: str
) -> dict[str, int]:
    """Writes the relations of the last pipeline, and returns their edge counts."""
    edge_counts = {}
    for relation in storage.list_names(f"{scratch.path}/{FULL}/edges"):
        source_count = nodes.counts[get_source_type(relation)]
        for variant in VARIANTS:
            shard_paths = scratch.list_shards(f"{variant}/edges/{relation}")
            chunks = _iterate_edge_rows(shard_paths, source_count)
            edge_count = save_row_chunks(f"{graph_directory}/{variant}/{relation}", chunks)
            if variant == FULL:
                edge_counts[relation] = edge_count
    return edge_counts


def _iterate_edge_rows(shard_paths: Sequence[str], source_count: int) -> Iterator[RaggedArray]:
    """Yields a row for every source node, shard by shard. A shard omits the nodes without edges."""
    first_source = 0
    for path in shard_paths:
        edges = storage.read_table(path)
        degrees = np.bincount(edges["source"].to_numpy() - first_source)
        yield RaggedArray.from_lengths(degrees, edges["target"].to_numpy(), edges["weight"].to_numpy())
        first_source += len(degrees)
    yield RaggedArray.create_empty(source_count - first_source)


def _write_ad_attribute_relations(
    nodes: NodeTables, has_advertiser_bids: bool, graph_directory: str
) -> dict[str, int]:
    """Writes the relations from an ad to its item and to its advertiser, and returns their edge counts."""
    targets_by_relation = {}
    if (nodes.ad_items != MISSING_INDEX).any():
        targets_by_relation["ad_item"] = nodes.ad_items
    if has_advertiser_bids:
        targets_by_relation["ad_advertiser"] = nodes.ad_advertisers

    edge_counts = {}
    for relation, targets in targets_by_relation.items():
        has_target = targets != MISSING_INDEX
        edges = RaggedArray.from_lengths(has_target, targets[has_target])
        for variant in VARIANTS:
            edges.save(f"{graph_directory}/{variant}/{relation}")
        edge_counts[relation] = len(edges.values)
    return edge_counts


def _write_negatives(scratch: ScratchDirectory, nodes: NodeTables, graph_directory: str) -> np.ndarray:
    """Writes the compiled negatives. Returns, for each keyword, whether it is blocked for every ad."""
    rules = normalize_rules(scratch.read_table("negatives") if scratch.has_table("negatives") else None)
    storage.write_table(f"{graph_directory}/{GRAPH_RULES_FILE}", rules)
    negatives = Negatives.from_table(
        rules.filter(IS_COMPILED), nodes.tables["ad"]["ad_id"], nodes.tables["keyword"]["keyword"]
    )
    negatives.save(graph_directory)
    return negatives.find_globally_blocked(nodes.counts["keyword"])


def _build_keyword_table(
    scratch: ScratchDirectory, nodes: NodeTables, is_blocked: np.ndarray, variant: str
) -> pl.DataFrame:
    """Returns the statistics and the eligibility flags of each keyword node in one variant."""
    keywords = nodes.tables["keyword"].select(
        "listed",
        text="keyword",
        keyword=pl.int_range(pl.len(), dtype=pl.Int32),
        blocked=is_blocked,
    )
    statistics = scratch.read_table(f"{variant}/statistics").with_columns(has_pairs=True)
    keywords = keywords.join(statistics, "keyword", "left", maintain_order="left")
    ads = nodes.tables["ad"]
    if "currency" in ads.columns and ads["currency"].drop_nulls().n_unique() > 1:
        # A mean of bids in several currencies is no price in any of them.
        keywords = keywords.with_columns(pl.when(False).then(pl.col("bid_low", "bid_high")))
    return add_eligibility_flags(keywords).drop("keyword", "text", "listed", "has_pairs")


def _build_vocabulary(scratch: ScratchDirectory) -> Vocabulary:
    return Vocabulary.from_text_features(
        (node_type, features)
        for node_type in NODE_TYPES
        for features in _iterate_text_features(scratch, node_type)
    )


def _iterate_text_features(scratch: ScratchDirectory, node_type: str) -> Iterator[TextFeatures]:
    directory = f"{scratch.path}/text_features/{node_type}"
    for name in storage.list_names(directory):
        yield TextFeatures.load(f"{directory}/{name}")


def _write_texts(
    scratch: ScratchDirectory, nodes: NodeTables, vocabulary: Vocabulary, graph_directory: str
) -> dict[str, NodeTexts]:
    """Encodes and writes the text features, and returns them memory-mapped, by node type."""
    fields: dict[str, dict[str, RaggedArray]] = {}
    # An ad's empty fields are filled from its item's, so items come first.
    for node_type in ("item", "ad", "keyword"):
        fields[node_type] = {}
        for field in TEXT_FIELDS:
            chunks = _iterate_encoded_rows(scratch, node_type, field, vocabulary)
            if node_type == "ad":
                chunks = _fill_empty_rows(chunks, fields["item"][field], nodes.ad_items)
            prefix = f"{graph_directory}/texts/{node_type}_{field}"
            save_row_chunks(prefix, chunks)
            fields[node_type][field] = RaggedArray.load(prefix)
    return {
        node_type: NodeTexts(**node_fields, word_terms=vocabulary.word_terms)
        for node_type, node_fields in fields.items()
    }


def _iterate_encoded_rows(
    scratch: ScratchDirectory, node_type: str, field: str, vocabulary: Vocabulary
) -> Iterator[RaggedArray]:
    for features in _iterate_text_features(scratch, node_type):
        yield vocabulary.encode_field(features, field)


def _fill_empty_rows(
    ad_chunks: Iterator[RaggedArray], item_rows: RaggedArray, ad_items: np.ndarray
) -> Iterator[RaggedArray]:
    """Replaces each empty row of an ad with that of its item."""
    start = 0
    for chunk in ad_chunks:
        fallback_items = np.where(chunk.lengths == 0, ad_items[start : start + len(chunk)], MISSING_INDEX)
        yield RaggedArray.concat_columns(chunk, item_rows.take_rows(fallback_items))
        start += len(chunk)
