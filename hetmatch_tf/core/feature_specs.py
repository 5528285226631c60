"""Parses `--features`: the columns of `ads`, `items` and `keywords` that the ranker uses."""

from typing import NamedTuple

from hetmatch_tf.core.errors import InputError

NUMERIC = "numeric"
CATEGORICAL = "categorical"
VECTOR = "vector"
FEATURE_KINDS = (NUMERIC, CATEGORICAL, VECTOR)
NODE_TYPES_BY_TABLE = {"ads": "ad", "items": "item", "keywords": "keyword"}
MAX_FEATURES = 32
MAX_VECTOR_DIMENSION = 4096


class FeatureSpec(NamedTuple):
    """One entry of `--features`.

    Attributes:
        table: "ads", "items" or "keywords".
        column: The column's name, as the user wrote it.
        kind: One of `FEATURE_KINDS`. Empty if it is to be inferred from the values.
    """

    table: str
    column: str
    kind: str = ""

    @property
    def name(self) -> str:
        """The qualified name, such as "ads.price"."""
        return f"{self.table}.{self.column}"


def parse_feature_specs(features: str) -> list[FeatureSpec]:
    """Parses the value of `--features`.

    Args:
        features: Entries of the form TABLE.COLUMN or TABLE.COLUMN:KIND, separated by commas.

    Returns:
        The entries, in order.

    Raises:
        InputError: An entry is malformed or repeated, or there are more than `MAX_FEATURES`.
    """
    specs = [_parse_entry(entry.strip()) for entry in features.split(",") if entry.strip()]
    if len(specs) > MAX_FEATURES:
        raise InputError(f"--features has {len(specs):,} columns; the limit is {MAX_FEATURES}.")
    names = [spec.name.casefold() for spec in specs]
    for spec in specs:
        if names.count(spec.name.casefold()) > 1:
            raise InputError(f"--features names {spec.name} more than once.")
    return specs


def _parse_entry(entry: str) -> FeatureSpec:
    name, _, kind = (part.strip() for part in entry.partition(":"))
    table, _, column = (part.strip() for part in name.partition("."))
    if table not in NODE_TYPES_BY_TABLE or not column:
        raise InputError(
            f"--features: cannot use {entry!r}. Write TABLE.COLUMN or TABLE.COLUMN:KIND, "
            f"where TABLE is one of {', '.join(NODE_TYPES_BY_TABLE)}."
        )
    if kind and kind not in FEATURE_KINDS:
        raise InputError(
            f"--features: the kind of {name} must be one of {', '.join(FEATURE_KINDS)}, not {kind!r}."
        )
    return FeatureSpec(table, column, kind)
