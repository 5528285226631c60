"""Errors that a user can fix. The command prints them as one message, without a traceback."""


class InputError(ValueError):
    """An input or a setting is invalid. The message names the file or flag, the cause and the fix."""


class UnknownAdError(InputError):
    """A query has an `ad_id` that the model does not know, and neither a title nor a description."""


class HeldBackError(RuntimeError):
    """A model or refreshed logs failed blessing, so the serving version stays. The message says why."""
