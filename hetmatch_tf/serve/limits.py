"""The server's limits on requests, memory and queue length. `query.py` has the limits for one ad."""

from http import HTTPStatus

from starlette.exceptions import HTTPException

_KIB = 1024
_MIB = 1024 * _KIB

MAX_BODY_BYTES = 1 * _MIB
MAX_ADS_PER_REQUEST = 256
BODY_TIMEOUT_SECONDS = 10
MAX_HEADER_BYTES = 64 * _KIB
HEADER_TIMEOUT_SECONDS = 10

# The memory budgets of the operator's requests in progress, and of each advertiser's. A request reserves the
# bytes of its body that have arrived, but at least the minimum.
MAX_RESERVED_BYTES = 16 * _MIB
MAX_ADVERTISER_RESERVED_BYTES = 4 * _MIB
MIN_RESERVATION_BYTES = 8 * _KIB

# The cost of a query is the number of keywords that it requests, in these units, rounded up.
KEYWORDS_PER_COST_UNIT = 100
# The text of a `keywords` list adds to that, because the text encoder may have to read it.
ENCODED_CHARACTERS_PER_COST_UNIT = 50
# The keywords that a query excludes add to it too, because their variants are computed.
EXCLUDED_KEYWORDS_PER_COST_UNIT = 200
# A batch takes no further request once it has this cost.
TARGET_BATCH_COST = 256
# A caller's new requests are rejected while that caller's queue has this cost.
MAX_QUEUED_COST = 2048

# The length of an ad id or a keyword in feedback. A run would count a longer one as damaged.
MAX_FEEDBACK_CHARACTERS = 1000
# A server applies the rejections that are later than its version, or at most this many days earlier.
RECENT_FEEDBACK_DAYS = 7
# It applies up to this many of them to each ad.
MAX_RECENT_REJECTIONS = 1000
# What each advertiser may add to the `feedback` table in a day.
MAX_DAILY_FEEDBACK_BYTES = 16 * _MIB
# The answers that wait in memory for their keywords to be logged.
MAX_PENDING_ANSWER_BYTES = 32 * _MIB
# Shown keywords leave this much of the disk free, so that decisions can still be stored.
MIN_FREE_BYTES_FOR_SHOWN = 256 * _MIB

# An audit's files are streamed to disk, so `MAX_BODY_BYTES` does not apply to them.
MAX_FILE_BYTES = 100 * _MIB
FILE_TIMEOUT_SECONDS = 600
MAX_FILE_NAME_CHARACTERS = 255
MAX_FILES_PER_AUDIT = 20
MAX_AUDITS_PER_CALLER = 32
MAX_CALLER_STORED_BYTES = 1024 * _MIB
MAX_STORED_BYTES = 8192 * _MIB
AUDIT_RETENTION_SECONDS = 24 * 60 * 60

# The worker processes that audit files and write downloads.
MAX_AUDIT_PROCESSES = 2
MAX_AUDIT_MEMORY_BYTES = 6144 * _MIB
AUDIT_TIMEOUT_SECONDS = 300

# The fields of an audit's requests.
MAX_SETTING_CHARACTERS = 2000
MAX_KEYWORD_CHARACTERS = 200
MAX_AMOUNT = 1e9
MAX_DECISIONS_PER_REQUEST = 1000


def format_mebibytes(byte_count: int) -> str:
    """Formats a limit for an error message, such as "100 MiB"."""
    return f"{byte_count / _MIB:,g} MiB"


def validate_body_size(byte_count: int) -> None:
    """Checks the size of a request body.

    Args:
        byte_count: The declared or received number of bytes.

    Raises:
        HTTPException: With status 413, if the size exceeds the limit.
    """
    if byte_count > MAX_BODY_BYTES:
        detail = f"The body exceeds the limit of {MAX_BODY_BYTES:,} bytes."
        raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, detail)


def create_overload_error() -> HTTPException:
    """Returns the 503 error for a request that exceeds the memory budget or the queue limit."""
    detail = "The server is overloaded. Retry in 1 second."
    return HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, detail, {"Retry-After": "1"})
