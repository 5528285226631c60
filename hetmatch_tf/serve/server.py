"""Runs the application under uvicorn."""

import socket
from collections.abc import Callable

import uvicorn
from starlette.types import ASGIApp
from threadpoolctl import threadpool_limits

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.progress import log_message
from hetmatch_tf.serve.access import validate_access_settings
from hetmatch_tf.serve.app import create_app
from hetmatch_tf.serve.feedback.log import FeedbackOptions, open_feedback_log
from hetmatch_tf.serve.http_protocol import HeaderLimitProtocol
from hetmatch_tf.serve.metrics import ServerMetrics
from hetmatch_tf.serve.tokens_file import read_advertiser_tokens
from hetmatch_tf.serve.watcher import VersionWatcher

_MAX_PORT = 65535
# Longer than the 60 seconds of most proxies, which would otherwise reuse connections that the server closed.
_KEEP_ALIVE_TIMEOUT_SECONDS = 75
_SHUTDOWN_TIMEOUT_SECONDS = 15


class _Server(uvicorn.Server):
    """Calls `on_shutdown` after the last request, before uvicorn raises SIGTERM again and skips `finally`."""

    def __init__(self, config: uvicorn.Config, on_shutdown: Callable[[], None] | None) -> None:
        super().__init__(config)
        self._on_shutdown = on_shutdown

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await super().shutdown(sockets)
        if self._on_shutdown:
            self._on_shutdown()


def run_server(
    output_directory: str | None,
    host: str,
    port: int,
    token: str,
    tokens_path: str = "",
    feedback: FeedbackOptions | None = None,
) -> None:
    """Serves until SIGINT or SIGTERM, and then completes the requests in progress.

    Args:
        output_directory: The `--out` directory of a run. It is polled for version changes. With None,
            the server has only the audit page.
        host: The address to listen on.
        port: The TCP port; 0 selects a free one.
        token: The operator's bearer token; empty for none.
        tokens_path: The file of the advertisers' tokens; empty for none. Without any token, `host` must be
            loopback.
        feedback: Where to store feedback. None stores none.

    Raises:
        InputError: An argument is invalid, the port is in use, or `output_directory` has no model.
    """
    if output_directory == "":
        raise InputError("--model is empty. Name the --out of a run, or omit --model to serve only audits.")
    if feedback and output_directory is None:
        raise InputError("--feedback requires --model.")
    validate_access_settings(host, token, tokens_path)
    advertiser_tokens = read_advertiser_tokens(tokens_path, token) if tokens_path else {}
    metrics = ServerMetrics()
    with (
        storage.clean_up_on_sigterm(),
        bind_socket(host, port) as listener,
        open_feedback_log(feedback, metrics.registry) as feedback_log,
    ):
        if output_directory is None:
            server = create_http_server(create_app(None, metrics, token, advertiser_tokens))
            listener.listen()
            log_message(f"Serving the audit page, without a model, at {format_base_url(listener)}")
            server.run([listener])
            return

        watcher = VersionWatcher(output_directory, metrics)
        if feedback_log:
            feedback_log.recent_rejections.follow_model(watcher.get_creation_time)
        app = create_app(watcher.get_model, metrics, token, advertiser_tokens, feedback_log)
        server = create_http_server(app, feedback_log.close if feedback_log else None)
        listener.listen()
        log_message(f"Serving {watcher.describe_model()} at {format_base_url(listener)}")
        # Idle BLAS threads would busy-wait on the core that the event loop needs.
        with watcher.poll_in_background(), threadpool_limits(1, "blas"):
            server.run([listener])


def bind_socket(host: str, port: int) -> socket.socket:
    """Binds a TCP socket without listening, so that connections are refused until the model is loaded.

    Args:
        host: An IPv4 address, an IPv6 address or a host name.
        port: The TCP port; 0 selects a free one.

    Returns:
        The bound socket. The caller must close it.

    Raises:
        InputError: `port` is out of range, or the address cannot be bound.
    """
    if not 0 <= port <= _MAX_PORT:
        raise InputError(f"--port must be from 0 to {_MAX_PORT}, not {port}.")
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another --host or --port."
        ) from None
    return listener


def format_base_url(listener: socket.socket) -> str:
    """Formats the base URL of a socket.

    Args:
        listener: A bound TCP socket.

    Returns:
        A URL such as `http://127.0.0.1:8080`.
    """
    host, port = listener.getsockname()[:2]
    if listener.family == socket.AF_INET6:
        return f"http://[{host}]:{port}"
    return f"http://{host}:{port}"


def create_http_server(app: ASGIApp, on_shutdown: Callable[[], None] | None = None) -> uvicorn.Server:
    """Configures uvicorn for an application.

    Args:
        app: An ASGI application. It receives no lifespan or WebSocket events.
        on_shutdown: Runs when the server has completed its last request.

    Returns:
        A server that has not started. Pass a listening socket to its `run` method.
    """
    config = uvicorn.Config(
        app,
        loop="uvloop",
        http=HeaderLimitProtocol,
        ws="none",
        lifespan="off",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_TIMEOUT_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
    )
    return _Server(config, on_shutdown)
