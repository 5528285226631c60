"""Limits the size and the duration of request headers. uvicorn's httptools protocol limits neither."""

import asyncio
import json
from http import HTTPStatus

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from hetmatch_tf.serve import limits

# Closing a socket with unread data resets the connection, and the client may then lose the response.
_LINGER_SECONDS = 1


class HeaderLimitProtocol(HttpToolsProtocol):
    """Rejects a request whose headers or trailers are too large, and closes a connection that stalls."""

    # The bytes that the parser has consumed since the last complete header section, body chunk or request.
    _header_byte_count = 0
    _is_rejected = False
    _close_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        """Starts the timeout for the first request's headers."""
        super().connection_made(transport)
        self._start_close_timer(limits.HEADER_TIMEOUT_SECONDS)

    def connection_lost(self, exc: Exception | None) -> None:
        """Cancels the timeout."""
        self._cancel_close_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        """Passes `data` to the parser in slices, so that it never buffers more than the limit."""
        while data and not self._is_rejected and not self.transport.is_closing():
            allowed_bytes = limits.MAX_HEADER_BYTES - self._header_byte_count
            data_slice, data = data[:allowed_bytes], data[allowed_bytes:]
            self._header_byte_count += len(data_slice)
            super().data_received(data_slice)
            if self._header_byte_count >= limits.MAX_HEADER_BYTES:
                self._reject_request()
        if self._header_byte_count and self._close_timer is None and not self._has_pending_response():
            self._start_close_timer(limits.HEADER_TIMEOUT_SECONDS)

    def on_headers_complete(self) -> None:
        """Resets the byte count and cancels the timeout."""
        self._header_byte_count = 0
        self._cancel_close_timer()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        """Resets the byte count, because bodies have their own limit."""
        self._header_byte_count = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        """Resets the byte count for the next request."""
        self._header_byte_count = 0
        super().on_message_complete()

    def _has_pending_response(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _reject_request(self) -> None:
        self._is_rejected = True
        if self._has_pending_response() or self.transport.is_closing():
            self.transport.close()  # A second response would be interleaved with the pending one.
            return
        detail = f"The request line and headers exceed the limit of {limits.MAX_HEADER_BYTES:,} bytes."
        body = json.dumps({"detail": detail}).encode()
        headers = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n"
        status_line = STATUS_LINE[HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE]
        self.transport.write(status_line + headers % len(body) + body)
        self.transport.write_eof()
        self._start_close_timer(_LINGER_SECONDS)

    def _start_close_timer(self, delay_seconds: float) -> None:
        self._cancel_close_timer()
        self._close_timer = self.loop.call_later(delay_seconds, self.transport.close)

    def _cancel_close_timer(self) -> None:
        if self._close_timer is not None:
            self._close_timer.cancel()
            self._close_timer = None
