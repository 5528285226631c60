"""Writes `backtest.csv` and `report.html`, and never replaces a file of another command."""

from hetmatch_tf.backtesting.report import render_report
from hetmatch_tf.backtesting.result import BacktestResult
from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.spreadsheet import escape_formulas
from hetmatch_tf.pipeline.ownership import MARKER_FILE

CSV_FILE_NAME = "backtest.csv"
REPORT_FILE_NAME = "report.html"

# What the start of each file contains if a backtest wrote it.
_SIGNATURES = {
    CSV_FILE_NAME: b"method,slice,metric,value,low,high\n",
    REPORT_FILE_NAME: b"<title>HetMatch backtest</title>",
}
_SIGNATURE_BYTES = 4096


def validate_output_directory(output_path: str) -> None:
    """Checks that `write_results` would replace only the files of an earlier backtest.

    Args:
        output_path: A local or remote directory. It need not exist.

    Raises:
        InputError: It is the output directory of a run, or has another file with the name of a result.
    """
    directory = storage.resolve_path(output_path)
    if storage.path_exists(f"{directory}/{MARKER_FILE}"):
        raise InputError(
            f"--out={output_path} contains a run, which has its own report. Choose another directory."
        )
    for name, signature in _SIGNATURES.items():
        path = f"{directory}/{name}"
        if not storage.path_exists(path):
            continue
        with storage.open_file(path) as stream:
            if signature not in stream.read(_SIGNATURE_BYTES):
                raise InputError(f"{path} was not written by a backtest. Move it, or choose another --out.")


def write_results(result: BacktestResult, output_path: str) -> None:
    """Writes both files.

    Args:
        result: The result.
        output_path: A local or remote directory.
    """
    directory = storage.resolve_path(output_path)
    html = render_report(result)
    storage.write_text(
        f"{directory}/{CSV_FILE_NAME}", escape_formulas(result.table).write_csv(float_scientific=False)
    )
    storage.write_text(f"{directory}/{REPORT_FILE_NAME}", html)
