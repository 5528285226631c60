"""Adds the columns of `--features` to a graph."""

from hetmatch_tf.graph.build.nodes import NodeTables
from hetmatch_tf.graph.feature_columns import write_feature_columns
from hetmatch_tf.graph.store import ID_COLUMNS
from hetmatch_tf.logs import LogDirectory
from hetmatch_tf.logs.feature_tables import read_feature_values, validate_feature_values
from hetmatch_tf.logs.splits import unpack_splits


def write_features(
    logs: LogDirectory, nodes: NodeTables, scratch_directory: str, graph_directory: str
) -> list[str]:
    """Reads the columns and stores them. Without `--features` it reads and writes nothing.

    Args:
        logs: The opened logs.
        nodes: The graph's nodes.
        scratch_directory: A directory for decoded copies of compressed files.
        graph_directory: The graph's directory.

    Returns:
        Notes about invalid values.

    Raises:
        InputError: A column is empty, or has too many invalid values.
    """
    tables = {spec.table for spec in logs.options.feature_specs}
    if not tables:
        return []
    splits = [split for split in logs.splits if split.table in tables]
    columns = read_feature_values(unpack_splits(splits, f"{scratch_directory}/features"), logs.options)
    validate_feature_values(columns)
    node_ids = {node_type: nodes.tables[node_type][id_column] for node_type, id_column in ID_COLUMNS.items()}
    write_feature_columns(columns, node_ids, graph_directory)
    return [note for column in columns for note in column.notes]
