"""Converts answers and decisions to rows of the `feedback` table, and stores them."""

import asyncio
import errno
import json
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry, Counter

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.progress import log_message
from hetmatch_tf.core.tables import TABLES
from hetmatch_tf.logs.directory import PRIMARY_TABLES, is_table_entry
from hetmatch_tf.query import Principal
from hetmatch_tf.serve import limits
from hetmatch_tf.serve.feedback.files import LineAppender
from hetmatch_tf.serve.feedback.recent_rejections import RecentRejections

_DECISIONS = "decisions"
_SHOWN = "shown"
# A table without any file stops a run. This file has no rows.
_SCHEMA_FILE = "schema.parquet"
_LOCAL_FLUSH_INTERVAL_SECONDS = 1
# In an object store, each flush creates a file.
_REMOTE_FLUSH_INTERVAL_SECONDS = 60
_BYTES_PER_MEBIBYTE = 1024 * 1024
_encode_row = json.JSONEncoder(separators=(",", ":")).encode


@dataclass(frozen=True)
class FeedbackOptions:
    """The flags of `hetmatch serve` that concern feedback.

    Attributes:
        directory: The directory of the `feedback` table.
        log_shown: Whether to record the keywords of each answer too.
        max_mebibytes: The limit on the size of the decisions, and separately on that of the shown keywords.
    """

    directory: str
    log_shown: bool
    max_mebibytes: int


class _ShownAnswer(NamedTuple):
    """A serialized `messages.Answer` that waits for the next flush."""

    content: bytes
    ad_id: str
    request_id: str
    time: datetime
    is_operator: bool


class FeedbackLog:
    """The server's part of the `feedback` table.

    A decision is stored before its request is answered. Shown keywords are stored in the background, and are
    dropped and counted if that fails, so that suggestions do not depend on the disk.

    Attributes:
        recent_rejections: The rejections of every server that writes to the directory.
    """

    def __init__(self, options: FeedbackOptions, registry: CollectorRegistry) -> None:
        """Creates the table's directory, and starts the threads that write to it.

        Args:
            options: The directory and its limit.
            registry: Receives the log's metrics.

        Raises:
            OSError: The directory cannot be written.
        """
        directory = storage.resolve_path(options.directory)
        if not storage.path_exists(f"{directory}/{_SCHEMA_FILE}"):
            storage.write_table(f"{directory}/{_SCHEMA_FILE}", TABLES["feedback"].dtypes.to_frame())
        max_bytes = options.max_mebibytes * _BYTES_PER_MEBIBYTE
        self._directory = directory
        is_remote = storage.is_remote(directory)
        self._interval_seconds = (
            _REMOTE_FLUSH_INTERVAL_SECONDS if is_remote else _LOCAL_FLUSH_INTERVAL_SECONDS
        )
        self._appenders = {
            _DECISIONS: LineAppender(f"{directory}/{_DECISIONS}", max_bytes),
            _SHOWN: LineAppender(f"{directory}/{_SHOWN}", max_bytes, limits.MIN_FREE_BYTES_FOR_SHOWN),
        }
        self._failing_names: set[str] = set()
        self._stored_rows = Counter(
            "hetmatch_feedback_rows", "Stored feedback rows.", ["action"], registry=registry
        )
        self._unlogged_answers = Counter(
            "hetmatch_unlogged_answers", "Answers whose keywords could not be logged.", registry=registry
        )
        self._decision_executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="feedback")

        self._logs_shown = options.log_shown
        self._pending_answers: list[_ShownAnswer] = []
        self._pending_bytes = 0
        self._is_closed = False
        self._pending_condition = threading.Condition()
        self._flush_thread = threading.Thread(target=self._flush_periodically, name="shown", daemon=True)
        self._flush_thread.start()

        self.recent_rejections = RecentRejections(f"{directory}/{_DECISIONS}")
        self._close_event = threading.Event()
        threading.Thread(target=self._read_decisions_periodically, name="decisions", daemon=True).start()

    async def store_decisions(
        self,
        ad_id: str,
        keywords_by_action: Mapping[str, Sequence[str]],
        version: int,
        request_id: str | None,
    ) -> None:
        """Stores all of one request's decisions, or none.

        Args:
            ad_id: The ad.
            keywords_by_action: The normalized keywords of "rejected" and "accepted", in the order to store.
            version: The version that suggested them.
            request_id: The id of the answer that had them, if the client gave it.

        Raises:
            OSError: They were not stored.
        """

        def write_rows() -> None:
            # The time is read on this thread, so that it increases with the order of the rows.
            fields = _create_common_fields(ad_id, datetime.now(UTC), version, request_id)
            rows = [
                fields | {"keyword": keyword, "action": action}
                for action, keywords in keywords_by_action.items()
                for keyword in keywords
            ]
            self._append_rows(_DECISIONS, rows)
            self.recent_rejections.add_lines(_encode_lines(rows))
            for action, keywords in keywords_by_action.items():
                self._stored_rows.labels(action).inc(len(keywords))

        await asyncio.wrap_future(self._decision_executor.submit(write_rows))

    def record_answer(self, content: bytes, ad_id: str | None, request_id: str, principal: Principal) -> None:
        """Queues the keywords of an answer as `shown` rows. It does not block.

        Args:
            content: A serialized `messages.Answer`.
            ad_id: The id in the query. Without one, nothing is recorded.
            request_id: The id of the answer.
            principal: The caller. An advertiser's answer is recorded only for one of their known ads.
        """
        if not self._logs_shown or ad_id is None or not is_storable_text(ad_id):
            return
        answer = _ShownAnswer(content, ad_id, request_id, datetime.now(UTC), principal.is_operator)
        with self._pending_condition:
            if self._pending_bytes >= limits.MAX_PENDING_ANSWER_BYTES:
                self._unlogged_answers.inc()
                return
            self._pending_answers.append(answer)
            self._pending_bytes += len(content)
            if self._is_flush_due():
                self._pending_condition.notify()

    def close(self) -> None:
        """Stores what is queued, and stops the threads. It is idempotent."""
        self._close_event.set()
        self._decision_executor.shutdown()
        with self._pending_condition:
            self._is_closed = True
            self._pending_condition.notify()
        self._flush_thread.join()

    def _is_flush_due(self) -> bool:
        return self._is_closed or 2 * self._pending_bytes >= limits.MAX_PENDING_ANSWER_BYTES

    def _read_decisions_periodically(self) -> None:
        """Reads the decisions from before the start, and then those of other servers."""
        has_failed = False
        while not self._close_event.is_set():
            try:
                self.recent_rejections.read_new_lines()
                has_failed = False
            except Exception as error:  # Each object store's client has its own error types.
                if not has_failed:
                    log_message(f"Cannot read the decisions in {self._directory}/{_DECISIONS}: {error}")
                has_failed = True
            self._close_event.wait(self._interval_seconds)

    def _flush_periodically(self) -> None:
        is_closed = False
        while not is_closed:
            with self._pending_condition:
                self._pending_condition.wait_for(self._is_flush_due, self._interval_seconds)
                answers, self._pending_answers = self._pending_answers, []
                self._pending_bytes = 0
                is_closed = self._is_closed
            rows = [row for answer in answers for row in _list_shown_rows(answer)]
            try:
                self._append_rows(_SHOWN, rows)
            except OSError:
                self._unlogged_answers.inc(len(answers))
            else:
                self._stored_rows.labels(_SHOWN).inc(len(rows))

    def _append_rows(self, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
        """Logs the first error of a series, and the end of the series."""
        if not rows:
            return
        try:
            self._appenders[name].append_lines(_encode_lines(rows))
        except OSError as error:
            if name not in self._failing_names:
                self._failing_names.add(name)
                log_message(f"Cannot write feedback to {self._directory}/{name}: {error}")
            raise
        if name in self._failing_names:
            self._failing_names.remove(name)
            log_message(f"Writing feedback to {self._directory}/{name} again.")


@contextmanager
def open_feedback_log(
    options: FeedbackOptions | None, registry: CollectorRegistry
) -> Iterator[FeedbackLog | None]:
    """Opens the log for the lifetime of a server.

    Args:
        options: The server's flags. None for a server that takes no feedback.
        registry: Receives the log's metrics.

    Yields:
        The log, or None without `options`.

    Raises:
        InputError: A flag is invalid, or the directory cannot be written.
    """
    if options is None:
        yield None
        return
    if options.max_mebibytes < 1:
        raise InputError(f"--max_feedback_mb must be at least 1, not {options.max_mebibytes}.")
    try:
        _validate_directory(options.directory)
        feedback_log = FeedbackLog(options, registry)
    except OSError as error:
        raise InputError(
            f"--feedback={options.directory} cannot be written: {error.strerror or error}."
        ) from None
    try:
        yield feedback_log
    finally:
        feedback_log.close()


def is_storable_text(text: str) -> bool:
    """Checks an id or a keyword. A few rows that a run counts as damaged would stop it.

    Args:
        text: The value as it would be stored.

    Returns:
        False if it is blank or too long, or has a null character or U+FFFD.
    """
    has_valid_length = len(text) <= limits.MAX_FEEDBACK_CHARACTERS and bool(text.strip())
    return has_valid_length and "\0" not in text and "\ufffd" not in text


def _validate_directory(directory: str) -> None:
    """Refuses a directory whose files a run would ignore or refuse, or that cannot be written."""
    path = storage.resolve_path(directory)
    if any(is_table_entry(name, table) for name in storage.list_names(path) for table in PRIMARY_TABLES):
        raise InputError(f"--feedback={directory} is a logs directory. Use --feedback={path}/feedback.")
    parent, _, name = path.rpartition("/")
    if is_table_entry(name, "feedback"):
        for sibling in storage.list_names(parent):
            if sibling != name and is_table_entry(sibling, name):
                raise InputError(f"{parent}/{sibling} is already the feedback table. Move it into {path}.")
    if os.path.isdir(path) and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))


def _encode_lines(rows: Sequence[Mapping[str, Any]]) -> bytes:
    return "".join(f"{_encode_row(row)}\n" for row in rows).encode()


def _create_common_fields(ad_id: str, time: datetime, version: int, request_id: str | None) -> dict[str, Any]:
    formatted_time = f"{time:%Y-%m-%dT%H:%M:%S.%fZ}"
    return {"ad_id": ad_id, "time": formatted_time, "version": version, "request_id": request_id}


def _list_shown_rows(answer: _ShownAnswer) -> list[dict[str, Any]]:
    message = json.loads(answer.content)
    # An id that an advertiser does not know as theirs may be another advertiser's.
    if not (message["known"] or answer.is_operator):
        return []
    fields = _create_common_fields(answer.ad_id, answer.time, message["version"], answer.request_id)
    return [
        fields | {"keyword": row["keyword"], "action": _SHOWN, "rank": row["rank"]}
        for row in message["suggestions"]
        if is_storable_text(row["keyword"])
    ]
