"""Why an ad's list is empty, or shorter than was asked for."""

REMOVED_NOTICE = "The ad's status is removed, so it gets no keywords."
RULES_NOTICE = "Business rules apply to this ad."
UNFAMILIAR_NOTICE = (
    "The ad has no clicks or bids, and its title is missing or unlike anything in the logs, so no logged "
    "keyword is suggested."
)


def get_notice(is_removed: bool, is_unfamiliar: bool, keyword_count: int, top_k: int) -> str | None:
    """Explains the length of a list.

    Args:
        is_removed: Whether the ad's status is removed.
        is_unfamiliar: See `AdBatch.is_unfamiliar`.
        keyword_count: The length of the list.
        top_k: The requested length.

    Returns:
        One sentence, or None if the list needs no explanation.
    """
    if is_removed:
        return REMOVED_NOTICE
    if is_unfamiliar:
        return UNFAMILIAR_NOTICE
    if keyword_count == 0:
        return "No keyword is both relevant to the ad and eligible for it."
    if keyword_count < top_k:
        return f"The list ends at {keyword_count:,} because no other keyword is both relevant and eligible."
    return None


def get_unscored_notice(requested_count: int, scored_count: int, max_new_texts: int) -> str | None:
    """Explains why some of the caller's own keywords have no score.

    Args:
        requested_count: The number of distinct keywords in the request.
        scored_count: The length of the list.
        max_new_texts: The limit on keywords that the logs lack.

    Returns:
        One sentence, or None if all have a score.
    """
    if scored_count >= requested_count:
        return None
    return (
        f"{requested_count - scored_count:,} of the keywords have no score. Either the ad may not be offered "
        f"them, or the logs lack them: the ranker scores up to {max_new_texts:,} such keywords for an ad."
    )
