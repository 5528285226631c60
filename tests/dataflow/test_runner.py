import logging
import random
import re

import numpy as np
import pytest

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.dataflow.runner import beam, run_pipeline, validate_beam_options
from tests.support import run_in_subprocess


def run_trivial_pipeline():
    with run_pipeline([]) as pipeline:
        pipeline | beam.Create([1, 2]) | beam.Map(str)


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["--runner=DirectRunner", "--direct_num_workers", "2"],
        ["--temp_location=/tmp/beam", "--no_use_public_ips"],
        ["--runner=DaskRunner", "--dask_partition_size=2"],
    ],
)
def test_validate_beam_options_accepts_declared_options(arguments):
    validate_beam_options(arguments)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--topk=3"], "Unknown flag or argument '--topk=3'. Did you mean --top_k?"),
        (["--runner=DirectRunner", "--zzz"], "Unknown flag or argument '--zzz'. --help lists the flags."),
        (["stray"], "Unknown flag or argument 'stray'."),
        (["--direct_num_work=2"], "Unknown flag or argument '--direct_num_work=2'."),
        (["--direct_num_workers=many"], "Beam option: argument --direct_num_workers: invalid int value"),
        (["--runner"], "Beam option: argument --runner: expected one argument"),
        (["--runner=NoSuchRunner"], "--runner=NoSuchRunner is not a Beam runner that is installed."),
    ],
)
def test_validate_beam_options_rejects_invalid_argument(arguments, expected_message, capsys):
    with pytest.raises(InputError, match=re.escape(expected_message)):
        validate_beam_options(arguments, ["top_k", "width"])
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("arguments", [[], ["--runner=direct"], ["--runner=DirectRunner"]])
def test_run_pipeline_replaces_direct_runner(arguments):
    class AbortPipeline(Exception):
        """Leaves the block before the pipeline runs: DirectRunner would try to download Prism."""

    with pytest.raises(AbortPipeline), run_pipeline(arguments) as pipeline:
        raise AbortPipeline
    assert type(pipeline.runner).__name__ == "FnApiRunner"


def test_run_pipeline_does_not_reseed_global_generators():
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    python_draws = set()
    try:
        for seed in (1, 2):
            random.seed(seed)
            np.random.seed(seed)
            run_trivial_pipeline()
            # Beam draws from Python's generator, so only the dependence on the seed can be checked.
            python_draws.add(random.random())
            assert np.random.random() == np.random.RandomState(seed).random()
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
    assert len(python_draws) == 2


@pytest.mark.parametrize(
    ("caller_level", "expected_level"), [(logging.NOTSET, logging.ERROR), (logging.INFO, logging.INFO)]
)
def test_run_pipeline_limits_beam_logger_only_while_running(caller_level, expected_level, caplog):
    beam_logger = logging.getLogger("apache_beam")
    with caplog.at_level(caller_level, beam_logger.name):
        with run_pipeline([]):
            assert beam_logger.level == expected_level
        assert beam_logger.level == caller_level


@pytest.mark.slow
@pytest.mark.parametrize("configuration", ["logging.disable(logging.INFO)", "logging.basicConfig()"])
def test_runner_preserves_logging_state_and_prints_nothing(configuration):
    code = f"""
        import io, logging, sys

        def get_logging_state():
            root = logging.getLogger()
            beam_level = logging.getLogger("apache_beam").level
            return root.manager.disable, root.level, list(root.handlers), list(root.filters), beam_level

        sys.stderr = captured = io.StringIO()
        {configuration}
        states = [get_logging_state()]
        from hetmatch_tf.dataflow.runner import beam, run_pipeline, validate_beam_options
        states.append(get_logging_state())
        validate_beam_options(["--runner=DirectRunner"])
        with run_pipeline([]) as pipeline:
            pipeline | beam.Create([1]) | beam.Map(str)
        states.append(get_logging_state())
        sys.stderr = sys.__stderr__
        assert states == [states[0]] * 3, states
        print(captured.getvalue(), end="")
    """
    assert run_in_subprocess(code) == ""
