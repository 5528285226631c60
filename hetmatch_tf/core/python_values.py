"""Converts NumPy, pandas and Polars arguments to built-in values, which validate and serialize as JSON."""

import math
from dataclasses import fields
from datetime import date
from typing import Any

import numpy as np

_ID_FIELDS = ("ad_id", "advertiser_id")
_BUILTIN_TYPES = frozenset({type(None), bool, int, float, str})


def convert_value(value: Any) -> Any:
    """Converts one argument.

    Args:
        value: Any value.

    Returns:
        A built-in scalar for a NumPy scalar, an ISO string for a date or a time, and a list for an array or
        a series. Any other value is returned unchanged.
    """
    if type(value) in _BUILTIN_TYPES:
        return value
    if isinstance(value, np.floating):
        # `item` would convert the float32 0.1 to 0.10000000149, which has another fingerprint.
        return float(str(value))
    if isinstance(value, np.datetime64):
        return str(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, np.ndarray):
        return [convert_value(item) for item in value] if value.ndim else convert_value(value[()])
    if hasattr(value, "to_list"):
        return [convert_value(item) for item in value.to_list()]
    return value


def convert_id(value: Any) -> Any:
    """Does what `convert_value` does, and converts a whole NumPy number to its digits, as the readers do."""
    if isinstance(value, np.integer | np.floating) and value.is_integer():
        return str(int(value))
    return convert_value(value)


def convert_fields(instance: Any) -> None:
    """Converts the fields of a dataclass in place. Call it first in `__post_init__`.

    Args:
        instance: The dataclass, which may be frozen. In a text field that may be None, NaN becomes None,
            because pandas represents missing text as NaN. An `advertiser_id` is exempt: None is the operator.
    """
    for field in fields(instance):
        value = getattr(instance, field.name)
        converted = convert_id(value) if field.name in _ID_FIELDS else convert_value(value)
        is_nan = isinstance(converted, float) and math.isnan(converted)
        if is_nan and field.type == str | None and field.name != "advertiser_id":
            converted = None
        if converted is not value:
            object.__setattr__(instance, field.name, converted)
