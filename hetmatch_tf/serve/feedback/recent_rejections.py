"""The rejections in the servers' own files, which apply to answers before a run has read them."""

import json
import threading
from collections import defaultdict
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from hetmatch_tf.core import storage
from hetmatch_tf.serve import limits
from hetmatch_tf.serve.feedback.files import FILE_SUFFIX

# Today's and yesterday's directories can still grow.
_OPEN_DAY_COUNT = 2


class _Decision(NamedTuple):
    time: str  # In the log's format, whose text sorts chronologically.
    is_rejected: bool


class RecentRejections:
    """The latest decision on each pair that the served model may lack. It is thread-safe.

    That is all decisions since `limits.RECENT_FEEDBACK_DAYS` days before the model was stored.

    Args:
        directory: The directory of the servers' decisions, with a subdirectory for each day.
    """

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._decisions_by_ad: defaultdict[str, dict[str, _Decision]] = defaultdict(dict)
        self._lock = threading.Lock()
        self._offsets_by_day: dict[str, dict[str, int]] = {}
        self._get_model_time: Callable[[], datetime] = lambda: datetime.now(UTC)

    def follow_model(self, get_creation_time: Callable[[], datetime]) -> None:
        """Sets the start of the period. Until this call, the model counts as stored today.

        Args:
            get_creation_time: Returns when the oldest served version was stored, in UTC.
        """
        self._get_model_time = get_creation_time

    def list_keywords(self, ad_id: str) -> list[str]:
        """Looks up an ad.

        Args:
            ad_id: The ad's id.

        Returns:
            The keywords that it rejected, latest first, up to `limits.MAX_RECENT_REJECTIONS`.
        """
        with self._lock:
            decisions = list(self._decisions_by_ad.get(ad_id, {}).items())
        rejections = [(decision.time, keyword) for keyword, decision in decisions if decision.is_rejected]
        return [keyword for _, keyword in sorted(rejections, reverse=True)[: limits.MAX_RECENT_REJECTIONS]]

    def add_lines(self, content: bytes) -> None:
        """Applies stored rows. Their order does not matter, and repeating one has no effect.

        Args:
            content: JSON lines. One that is not a server's decision is skipped; a run reports it.
        """
        for line in content.splitlines():
            try:
                row = json.loads(line)
                ad_id, keyword, time, action = (row[name] for name in ("ad_id", "keyword", "time", "action"))
            except (ValueError, KeyError, TypeError):
                continue
            if all(isinstance(value, str) for value in (ad_id, keyword, time)):
                self._add_decision(ad_id, keyword, _Decision(time, action == "rejected"))

    def read_new_lines(self) -> None:
        """Reads what any server has stored since the previous call, and drops the expired days.

        Only one thread may call this.

        Raises:
            OSError: A file cannot be read. The next call continues from it.
        """
        today = datetime.now(UTC).date()
        day_count = limits.RECENT_FEEDBACK_DAYS + max((today - self._get_model_time().date()).days, 0)
        days = [str(today - timedelta(days=age)) for age in range(day_count)]
        if self._offsets_by_day.keys() - days:
            self._drop_earlier_days(days[-1])
        for age, day in enumerate(days):
            if age < _OPEN_DAY_COUNT:
                self._read_day(day, self._offsets_by_day.setdefault(day, {}))
            elif day not in self._offsets_by_day:
                self._read_day(day, {})
                self._offsets_by_day[day] = {}

    def _add_decision(self, ad_id: str, keyword: str, decision: _Decision) -> None:
        with self._lock:
            decisions = self._decisions_by_ad[ad_id]
            decisions[keyword] = max(decision, decisions.get(keyword, decision))

    def _read_day(self, day: str, offsets_by_path: dict[str, int]) -> None:
        for file in storage.list_files(f"{self._directory}/{day}"):
            offset = offsets_by_path.get(file.path, 0)
            if file.path.endswith(FILE_SUFFIX) and file.size > offset:
                with storage.open_file(file.path) as stream:
                    stream.seek(offset)
                    content = stream.read()
                complete_size = content.rfind(b"\n") + 1
                self.add_lines(content[:complete_size])
                offsets_by_path[file.path] = offset + complete_size

    def _drop_earlier_days(self, first_day: str) -> None:
        self._offsets_by_day = {day: paths for day, paths in self._offsets_by_day.items() if day >= first_day}
        with self._lock:
            for ad_id, decisions in list(self._decisions_by_ad.items()):
                kept = {keyword: value for keyword, value in decisions.items() if value.time >= first_day}
                if kept:
                    self._decisions_by_ad[ad_id] = kept
                else:
                    del self._decisions_by_ad[ad_id]
