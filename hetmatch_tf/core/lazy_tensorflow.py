"""TensorFlow for the modules that a known ad's request reads, which runs no TensorFlow op.

The import takes three seconds and half a gigabyte. A module that imports `tf` from here defers it to the
first use, so it needs `from __future__ import annotations` and cannot subclass a TensorFlow class.
"""

from typing import Any


class _LazyTensorFlow:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # Introspection, as by pickle or pytest, is no use.
            raise AttributeError(name)
        from hetmatch_tf.core.tensorflow_imports import tf

        return getattr(tf, name)


tf: Any = _LazyTensorFlow()
