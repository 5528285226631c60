"""Runs a Beam pipeline with the user's Beam options, on the local runner unless they name another.

Import `beam` from this module, which imports it without warnings.
"""

import argparse
import difflib
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.process import is_process_configured
from hetmatch_tf.dataflow.beam_logging import (
    BEAM_LOGGER_NAME,
    suppress_beam_warnings,
    suppress_import_warnings,
)
from hetmatch_tf.dataflow.remote_job import RemoteJob

with suppress_import_warnings():
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner
    from apache_beam.utils.shared import Shared

if is_process_configured():
    # The command owns its process, so this may also cover Beam's file systems, which run outside pipelines.
    logging.getLogger(BEAM_LOGGER_NAME).setLevel(logging.ERROR)

__all__ = ["Shared", "beam", "run_pipeline", "validate_beam_options"]

# Runner classes to use instead of the ones that Beam would choose, by lower-case name without "runner".
_RUNNER_OVERRIDES = {
    # DirectRunner would first try to download Prism.
    "direct": "FnApiRunner",
    "dask": "apache_beam.runners.dask.dask_runner.DaskRunner",
}


def validate_beam_options(arguments: Sequence[str], command_flags: Sequence[str] = ()) -> None:
    """Rejects arguments that Beam does not accept. Beam ignores unknown flags, which would hide a typo.

    Args:
        arguments: The command-line arguments that are not HetMatch's own.
        command_flags: The names of the command's own flags, without dashes. The closest one is suggested.

    Raises:
        InputError: An argument is unknown, a value is invalid, or the runner is not installed.
    """
    with suppress_beam_warnings():
        if any("dask" in argument.lower() for argument in arguments):
            _create_runner("DaskRunner")  # Importing the runner declares its options.
        try:
            options, unknown_arguments = _create_option_parser().parse_known_args(arguments)
        except argparse.ArgumentError as error:
            raise InputError(f"Beam option: {error}") from None
        if unknown_arguments:
            raise InputError(_describe_unknown_argument(unknown_arguments[0], command_flags))
        _create_runner(options.runner)


@contextmanager
def run_pipeline(arguments: Sequence[str]) -> Iterator[beam.Pipeline]:
    """Creates a pipeline, and runs it to completion when the block ends.

    Apply only Create, ParDo and GroupByKey, because the Dask runner supports no other transform.
    SIGINT, SIGTERM or an error while waiting cancels a job that runs outside this process.

    Args:
        arguments: Beam's command-line options, such as `--runner=DaskRunner`.

    Yields:
        The empty pipeline.

    Raises:
        InputError: The runner is not installed.
        OSError: The job was cancelled from outside this process.
    """
    with suppress_beam_warnings():
        pipeline = _create_pipeline(arguments)
        yield pipeline
        if isinstance(pipeline.runner, FnApiRunner):
            # This runner executes the job within `run`, so there is nothing to cancel.
            pipeline.run().wait_until_finish()
        else:
            RemoteJob(pipeline).run_to_completion()


def _create_option_parser() -> argparse.ArgumentParser:
    """Returns Beam's own parser of all declared options, set to raise `ArgumentError` instead of exiting."""
    parsers: list[argparse.ArgumentParser] = []
    # Beam passes its parser to this callback after it has added every option.
    PipelineOptions([]).get_all_options(add_extra_args_fn=parsers.append)
    (parser,) = parsers
    parser.exit_on_error = False
    return parser


def _describe_unknown_argument(argument: str, command_flags: Sequence[str]) -> str:
    flag_name = argument.lstrip("-").partition("=")[0]
    close_names = difflib.get_close_matches(flag_name, command_flags, n=1)
    hint = f"Did you mean --{close_names[0]}?" if close_names else "--help lists the flags."
    return f"Unknown flag or argument {argument!r}. {hint}"


def _create_runner(runner_name: str | None) -> beam.runners.PipelineRunner:
    class_name = (runner_name or "DirectRunner").rpartition(".")[2]
    short_name = class_name.lower().removesuffix("runner")
    try:
        return beam.runners.create_runner(_RUNNER_OVERRIDES.get(short_name, runner_name))
    except (ValueError, ImportError, AttributeError):
        raise InputError(
            f"--runner={runner_name} is not a Beam runner that is installed. "
            "DaskRunner needs hetmatch-tf[dask], and DataflowRunner apache-beam[gcp]."
        ) from None


def _create_pipeline(arguments: Sequence[str]) -> beam.Pipeline:
    options = PipelineOptions(list(arguments), pipeline_type_check=False, save_main_session=False)
    runner = _create_runner(options.view_as(StandardOptions).runner)
    # Compared by name, because Dask is an optional dependency.
    if type(runner).__name__ == "DaskRunner":
        _set_default_dask_partition_size(options)
    return beam.Pipeline(runner=runner, options=options)


def _set_default_dask_partition_size(options: PipelineOptions) -> None:
    """By default, Dask would pack 128 tasks into one partition, and so onto one worker."""
    from apache_beam.runners.dask.dask_runner import DaskOptions

    dask_options = options.view_as(DaskOptions)
    if not dask_options.npartitions and not dask_options.partition_size:
        dask_options.partition_size = 1
