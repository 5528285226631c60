"""Finds the sessions that click more than a shopper does, in all or on one pair."""

import polars as pl

from hetmatch_tf.graph.build.scratch_directory import ScratchDirectory, hash_ids

# A session above any limit is automated. In Best Buy's search logs, the largest session has 8 clicks.
MAX_CLICKS_PER_SESSION = 100
MAX_CLICKS_PER_PAIR = 15
MAX_ADS_PER_SEARCH = 20
# If the median session has more clicks than this, `session_id` identifies something longer than a visit, such
# as a customer. All three limits then grow in proportion.
_MAX_MEDIAN_SESSION_CLICKS = 5

# An id that stands for "no session" collects many people's clicks. Its variety of queries tells it apart from
# an automated session that has the same id.
_PLACEHOLDER_IDS = (
    *("0", "-1", "-", "00000000-0000-0000-0000-000000000000"),
    *("(not set)", "anonymous", "guest", "n/a", "na", "nan", "none", "null", "undefined", "unknown"),
)
_MIN_PLACEHOLDER_KEYWORDS = 20

_SIZES_TABLE = "session_summary/sizes"
_SESSIONLESS_SIZES_TABLE = "session_summary/sessionless_sizes"
_LARGE_SESSIONS_TABLE = "session_summary/large_sessions"


def write_sessionless_count(scratch: ScratchDirectory, split_index: int, row_count: int) -> None:
    """Records the clicked rows of a split whose `session_id` is empty. Each counts as a session of one click.

    Args:
        scratch: The job's scratch directory.
        split_index: The index of the split among all splits.
        row_count: The number of such rows.
    """
    sizes = pl.DataFrame({"clicks": [1.0], "session_count": [row_count]})
    scratch.write_shard(_SESSIONLESS_SIZES_TABLE, split_index, sizes)


def write_session_summary(scratch: ScratchDirectory, shard_index: int, clicks: pl.DataFrame) -> None:
    """Records the sizes of one shard's sessions, and the sessions that may exceed a limit.

    Args:
        scratch: The job's scratch directory.
        shard_index: The index of the shard.
        clicks: All the clicks of some sessions: `count`, and keys in `group`, `ad`, `item` and `keyword`.
    """
    totals = clicks.group_by("group").agg(clicks=pl.sum("count"))
    sizes = totals.group_by(pl.col("clicks").ceil()).agg(session_count=pl.len().cast(pl.Int64))
    scratch.write_shard(_SIZES_TABLE, shard_index, sizes)

    candidates = clicks.join(totals.filter(pl.col("clicks") > MAX_CLICKS_PER_PAIR), "group", "semi")
    pairs = candidates.group_by("group", "ad", "item", "keyword").agg(clicks=pl.sum("count"))
    searches = pairs.group_by("group", "keyword").agg(
        pl.sum("clicks"), pair_clicks=pl.max("clicks"), ad_count=pl.count("ad")
    )
    sessions = searches.group_by(session="group").agg(
        pl.sum("clicks"), pl.max("pair_clicks", "ad_count"), keyword_count=pl.len()
    )
    scratch.write_shard(_LARGE_SESSIONS_TABLE, shard_index, sessions.filter(_exceeds_limit(scale=1)))


def find_excessive_sessions(scratch: ScratchDirectory) -> pl.DataFrame:
    """Applies the limits to the ad clicks and the item clicks of all splits together.

    Args:
        scratch: The directory in which `write_session_summary` recorded each shard.

    Returns:
        One row for each session above a limit: its key `session`, its `clicks`, and `is_automated`, which is
        False if the id stands for no session. It has no rows, and no columns, for logs without sessions.
    """
    if not scratch.has_table(_SIZES_TABLE):
        return pl.DataFrame()
    scale = max(_compute_median_clicks(scratch) / _MAX_MEDIAN_SESSION_CLICKS, 1)
    has_placeholder_id = pl.col("session").is_in(_hash_placeholder_ids().implode())
    is_placeholder = has_placeholder_id & (pl.col("keyword_count") >= _MIN_PLACEHOLDER_KEYWORDS)
    sessions = scratch.read_table(_LARGE_SESSIONS_TABLE).filter(is_placeholder | _exceeds_limit(scale))
    return sessions.select("session", "clicks", is_automated=~is_placeholder)


def _exceeds_limit(scale: float) -> pl.Expr:
    return pl.any_horizontal(
        pl.col("clicks") > MAX_CLICKS_PER_SESSION * scale,
        pl.col("pair_clicks") > MAX_CLICKS_PER_PAIR * scale,
        pl.col("ad_count") > MAX_ADS_PER_SEARCH * scale,
    )


def _compute_median_clicks(scratch: ScratchDirectory) -> float:
    """Returns the lower median of the sessions' click counts."""
    sizes = pl.concat(map(scratch.read_table, (_SIZES_TABLE, _SESSIONLESS_SIZES_TABLE))).sort("clicks")
    session_count = pl.col("session_count")
    return sizes.filter(2 * session_count.cum_sum() >= session_count.sum())["clicks"][0]


def _hash_placeholder_ids() -> pl.Series:
    spellings = [convert(text) for text in _PLACEHOLDER_IDS for convert in (str.lower, str.upper, str.title)]
    return pl.DataFrame({"session_id": spellings}).select(hash_ids("session_id")).to_series()
