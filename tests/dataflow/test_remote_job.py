import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from hetmatch_tf.dataflow.runner import beam, run_pipeline
from tests.dataflow.stub_runners import DATAFLOW_JOB_ID, STUB_SERVICE
from tests.pipeline.support import build_arguments, run_cli, write_minimal_logs

DATAFLOW_OPTIONS = [
    "--runner=tests.dataflow.stub_runners.StubDataflowRunner",
    "--project=my-project",
    "--region=europe-west1",
]
FLINK_OPTIONS = ["--runner=tests.dataflow.stub_runners.StubFlinkRunner"]
DEFAULT_HANDLERS = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
SIGNAL_EXCEPTIONS = [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]


@pytest.fixture(autouse=True)
def reset_service_and_handlers():
    STUB_SERVICE.reset_mock(return_value=True, side_effect=True)
    STUB_SERVICE.get_state.return_value = "RUNNING"
    previous_handlers = {
        number: signal.signal(number, DEFAULT_HANDLERS[number]) for number in DEFAULT_HANDLERS
    }
    yield
    for number, handler in previous_handlers.items():
        signal.signal(number, handler)


@pytest.fixture
def flink_server():
    """Serves the `jobs` of a Flink cluster on loopback, and records the `cancelled_paths`."""

    class RequestHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path == "/v1/jobs/overview" else 404)
            self.end_headers()
            self.wfile.write(json.dumps({"jobs": server.jobs}).encode())

        def do_PATCH(self):
            server.cancelled_paths.append(self.path)
            self.send_response(202)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), RequestHandler) as server:
        server.jobs = [{"jid": "other", "name": "nightly", "state": "RUNNING"}]
        server.cancelled_paths = []
        server.options = [*FLINK_OPTIONS, f"--flink_master=127.0.0.1:{server.server_port}"]
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def run_stub_job(options=DATAFLOW_OPTIONS):
    with run_pipeline(options) as pipeline:
        pipeline | beam.Create([1])


def create_signal_sender(*signal_numbers):
    def send_signals(*_):
        for number in signal_numbers:
            assert signal.getsignal(number) != signal.SIG_DFL, "The signal would terminate pytest."
            signal.raise_signal(number)
        return True

    return send_signals


def get_handlers():
    return {number: signal.getsignal(number) for number in DEFAULT_HANDLERS}


def assert_dataflow_job_cancelled():
    STUB_SERVICE.modify_job_state.assert_called_once_with(DATAFLOW_JOB_ID, "JOB_STATE_CANCELLED")


def test_command_prints_dataflow_url_and_cancels_job_on_sigint(tmp_path, capsys):
    STUB_SERVICE.wait_for_job.side_effect = create_signal_sender(signal.SIGINT)
    logs_directory = write_minimal_logs(tmp_path / "logs")
    command = build_arguments("graph", logs_directory, tmp_path / "out", *DATAFLOW_OPTIONS)
    output = run_cli(capsys, *command, expected_status=130)
    assert (
        "Dataflow job 2026-01-02_03_04_05-678: https://console.cloud.google.com/dataflow/jobs/"
        "europe-west1/2026-01-02_03_04_05-678?project=my-project\n"
    ) in output
    assert "cancellation requested" in output
    assert_dataflow_job_cancelled()


@pytest.mark.parametrize("hook_name", ["submit_job", "wait_for_job"])
@pytest.mark.parametrize(("signal_number", "expected_exception"), SIGNAL_EXCEPTIONS)
def test_signal_cancels_job_and_restores_handlers(hook_name, signal_number, expected_exception):
    getattr(STUB_SERVICE, hook_name).side_effect = create_signal_sender(signal_number)
    with pytest.raises(expected_exception) as raised:
        run_stub_job()
    assert raised.value.args == ((143,) if signal_number == signal.SIGTERM else ())
    assert_dataflow_job_cancelled()
    assert get_handlers() == DEFAULT_HANDLERS


def test_second_signal_aborts_submission():
    STUB_SERVICE.submit_job.side_effect = create_signal_sender(signal.SIGINT, signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        run_stub_job()
    STUB_SERVICE.wait_for_job.assert_not_called()
    STUB_SERVICE.modify_job_state.assert_not_called()


def test_duplicate_signal_does_not_abort_cancellation(capsys):
    STUB_SERVICE.wait_for_job.side_effect = create_signal_sender(signal.SIGTERM)
    STUB_SERVICE.modify_job_state.side_effect = create_signal_sender(signal.SIGTERM)
    with pytest.raises(SystemExit):
        run_stub_job()
    assert "cancellation requested" in capsys.readouterr().err


def test_failed_cancellation_names_job_and_keeps_exception(capsys):
    STUB_SERVICE.wait_for_job.side_effect = KeyboardInterrupt
    STUB_SERVICE.modify_job_state.return_value = False
    with pytest.raises(KeyboardInterrupt):
        run_stub_job()
    assert f"Dataflow job {DATAFLOW_JOB_ID} may still be running" in capsys.readouterr().err


@pytest.mark.parametrize(("state", "expected_request_count"), [("RUNNING", 1), ("FAILED", 0)])
def test_error_while_waiting_cancels_only_running_job(state, expected_request_count, capsys):
    STUB_SERVICE.get_state.return_value = state
    STUB_SERVICE.wait_for_job.side_effect = RuntimeError("Polling failed.")
    with pytest.raises(RuntimeError, match="Polling failed"):
        run_stub_job()
    assert STUB_SERVICE.modify_job_state.call_count == expected_request_count
    assert capsys.readouterr().err.count("cancellation requested") == expected_request_count


def test_externally_cancelled_job_raises():
    STUB_SERVICE.get_state.return_value = "CANCELLED"
    with pytest.raises(OSError, match="ended in state CANCELLED"):
        run_stub_job()


def test_caller_signal_dispositions_are_respected():
    received_signals = []
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda number, _: received_signals.append(number))
    STUB_SERVICE.wait_for_job.side_effect = create_signal_sender(signal.SIGINT, signal.SIGTERM)
    STUB_SERVICE.get_state.return_value = "DONE"
    run_stub_job()
    assert received_signals == [signal.SIGTERM]


def test_job_runs_outside_main_thread():
    STUB_SERVICE.get_state.return_value = "DONE"
    with ThreadPoolExecutor(1) as executor:
        executor.submit(run_stub_job).result()
    STUB_SERVICE.wait_for_job.assert_called_once()


@pytest.mark.parametrize(("signal_number", "expected_exception"), SIGNAL_EXCEPTIONS)
def test_signal_cancels_only_own_flink_job_without_job_server(
    flink_server, signal_number, expected_exception
):
    STUB_SERVICE.submit_job.side_effect = lambda name: flink_server.jobs.append(
        {"jid": "own", "name": name, "state": "RUNNING"}
    )
    STUB_SERVICE.wait_for_job.side_effect = create_signal_sender(signal_number)
    with pytest.raises(expected_exception):
        run_stub_job([*flink_server.options, "--job_name=nightly"])
    assert flink_server.cancelled_paths == ["/v1/jobs/own?mode=cancel"]
    assert get_handlers() == DEFAULT_HANDLERS


def test_unlisted_flink_job_is_reported(flink_server, capsys):
    STUB_SERVICE.wait_for_job.side_effect = KeyboardInterrupt
    with pytest.raises(KeyboardInterrupt):
        run_stub_job(flink_server.options)
    assert flink_server.cancelled_paths == []
    assert "lists no job named hetmatch-" in capsys.readouterr().err
