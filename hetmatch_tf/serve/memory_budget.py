"""Reads request bodies within a memory budget, which is charged for bytes only when they arrive."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus

from starlette.exceptions import HTTPException
from starlette.types import Receive

from hetmatch_tf.query import Principal
from hetmatch_tf.serve import limits

CLOSE_CONNECTION_HEADERS = {"Connection": "close"}


@dataclass(eq=False)
class Reservation:
    """One request's part of a budget.

    Attributes:
        byte_count: The reserved bytes.
        is_evicted: Whether the budget cancelled the request's upload to admit another request.
    """

    byte_count: int = 0
    is_evicted: bool = False


class MemoryBudget:
    """The memory of one caller's requests in progress.

    When it is exhausted, the oldest incomplete uploads are evicted, so stalled uploads cannot block requests.
    """

    def __init__(self, principal: Principal) -> None:
        """Creates an empty budget for `principal`."""
        self._principal = principal
        self._reserved_bytes = 0
        self._upload_timeouts: dict[Reservation, asyncio.Timeout] = {}  # Oldest first.

    @contextmanager
    def reserve_request(self) -> Iterator[Reservation]:
        """Reserves the minimum size of a request.

        Yields:
            The reservation, which is released on exit.

        Raises:
            HTTPException: 503 if complete requests occupy the whole budget.
        """
        reservation = Reservation()
        try:
            self._grow_reservation(reservation, limits.MIN_RESERVATION_BYTES)
            yield reservation
        finally:
            self._release_reservation(reservation)

    async def read_body(self, receive: Receive, reservation: Reservation) -> bytearray:
        """Reads a request's body.

        Args:
            receive: Returns the next ASGI event from the client.
            reservation: The request's reservation, which grows with the body.

        Returns:
            The complete body.

        Raises:
            HTTPException: 400 if the client disconnects, 408 after `limits.BODY_TIMEOUT_SECONDS`, 413 above
                `limits.MAX_BODY_BYTES`, and 503 if the budget is exhausted.
        """
        try:
            async with asyncio.timeout(limits.BODY_TIMEOUT_SECONDS) as timeout:
                self._upload_timeouts[reservation] = timeout
                return await self._receive_chunks(receive, reservation)
        except TimeoutError:
            if reservation.is_evicted:
                raise limits.create_overload_error() from None
            detail = f"The body did not arrive within {limits.BODY_TIMEOUT_SECONDS} seconds."
            raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, detail, CLOSE_CONNECTION_HEADERS) from None
        finally:
            self._upload_timeouts.pop(reservation, None)

    async def _receive_chunks(self, receive: Receive, reservation: Reservation) -> bytearray:
        body = bytearray()
        has_more_body = True
        while has_more_body:
            message = await receive()
            if reservation.is_evicted:  # The chunk arrived before the rescheduled timeout fired.
                raise limits.create_overload_error()
            if message["type"] == "http.disconnect":
                detail = "The connection closed before the body was complete."
                raise HTTPException(HTTPStatus.BAD_REQUEST, detail)
            body += message.get("body", b"")
            has_more_body = message.get("more_body", False)
            limits.validate_body_size(len(body))
            self._grow_reservation(reservation, len(body))
        return body

    def _grow_reservation(self, reservation: Reservation, byte_count: int) -> None:
        added_bytes = max(byte_count - reservation.byte_count, 0)
        is_operator = self._principal.is_operator
        max_bytes = limits.MAX_RESERVED_BYTES if is_operator else limits.MAX_ADVERTISER_RESERVED_BYTES
        while self._reserved_bytes + added_bytes > max_bytes:
            oldest_upload = next(iter(self._upload_timeouts), reservation)
            if oldest_upload is reservation:
                raise limits.create_overload_error()
            self._evict_upload(oldest_upload)
        reservation.byte_count += added_bytes
        self._reserved_bytes += added_bytes

    def _evict_upload(self, reservation: Reservation) -> None:
        timeout = self._upload_timeouts.pop(reservation)
        if not timeout.expired():
            timeout.reschedule(asyncio.get_running_loop().time())
        reservation.is_evicted = True
        self._release_reservation(reservation)

    def _release_reservation(self, reservation: Reservation) -> None:
        self._reserved_bytes -= reservation.byte_count
        reservation.byte_count = 0
