"""Imports the TensorFlow libraries with Keras 2, which TF-GNN and TensorFlow Recommenders require."""

import gc
import os

from hetmatch_tf.core.parallel import get_cpu_count
from hetmatch_tf.core.process import is_process_configured, silence_native_logs

os.environ["TF_USE_LEGACY_KERAS"] = "1"
# With oneDNN, TensorFlow never releases memory, so the stages' peaks would add up.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
# A training step waits for its input on one of these threads, so with only one it would hang.
os.environ.setdefault("TF_NUM_INTEROP_THREADS", str(max(get_cpu_count(), 2)))


with silence_native_logs():
    import tensorflow as tf
    import tf_keras as keras

    # A program that used Keras 3 first has bound `tf.keras` to it, and the next imports read it.
    _previous_keras = tf.keras
    tf.keras = keras
    import tensorflow_gnn as tfgnn
    import tensorflow_recommenders as tfrs
    from tensorflow_gnn.models import gat_v2, graph_sage

    tf.keras = _previous_keras

if is_process_configured():
    tf.get_logger().setLevel("ERROR")
    gc.freeze()  # Later collections skip the libraries' objects, which are most of all objects.


__all__ = [
    "gat_v2",
    "graph_sage",
    "keras",
    "tf",
    "tfgnn",
    "tfrs",
]
