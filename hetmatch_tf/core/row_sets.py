"""Selects rows from a dataclass in which every field has one row for each element of a batch."""

import dataclasses
from collections.abc import Collection
from typing import Any, TypeVar

import numpy as np

Batch = TypeVar("Batch")


def take_field_rows(batch: Batch, rows: np.ndarray, shared_fields: Collection[str] = ()) -> Batch:
    """Selects the same rows from every field, so that a new field cannot be forgotten.

    Args:
        batch: A dataclass. Each field has the method `take_rows`, or can be indexed by an array.
        rows: [count] row indices.
        shared_fields: The names of the fields that have no rows. They keep their values.

    Returns:
        A copy with those rows.
    """
    instance: Any = batch
    selected = {}
    for field in dataclasses.fields(instance):
        if field.name in shared_fields:
            continue
        value = getattr(batch, field.name)
        selected[field.name] = value.take_rows(rows) if hasattr(value, "take_rows") else value[rows]
    return dataclasses.replace(instance, **selected)
