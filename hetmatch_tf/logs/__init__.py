"""Reads a logs directory into typed tables, one bounded split at a time.

The package never imports TensorFlow, and imports Beam only for a remote path.

Example:
    logs = open_logs("logs", ReadOptions())
    for split in logs.splits:
        batch = read_split(split)
"""

from hetmatch_tf.core.read_options import ReadOptions
from hetmatch_tf.core.tables import TABLES
from hetmatch_tf.logs.batch import Batch
from hetmatch_tf.logs.damage import DamageCollector
from hetmatch_tf.logs.directory import LogDirectory, open_logs
from hetmatch_tf.logs.splits import Split, read_split
from hetmatch_tf.logs.table_files import open_table
from hetmatch_tf.logs.validation import validate_damaged_share, validate_id_overlap

__all__ = [
    "TABLES",
    "Batch",
    "DamageCollector",
    "LogDirectory",
    "ReadOptions",
    "Split",
    "open_logs",
    "open_table",
    "read_split",
    "validate_damaged_share",
    "validate_id_overlap",
]
