"""Writes `report.html`: one file with inline styles and charts, and no script."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hetmatch_tf.report.run import write_run_report

__all__ = ["write_run_report"]


def __getattr__(name: str) -> Any:
    """Imports `write_run_report` on first use. It needs TensorFlow, and a backtest's charts do not."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from hetmatch_tf.report.run import write_run_report

    return write_run_report
