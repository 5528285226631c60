"""Locates and reads the files in `schemas/`."""

import tomllib
from pathlib import Path
from typing import Any

SCHEMA_DIRECTORY = Path(__file__).parents[1] / "schemas"


def read_definitions(file_name: str) -> dict[str, Any]:
    """Parses a TOML file of `schemas/`.

    Args:
        file_name: Its name, such as "tables.toml".

    Returns:
        The file's content.
    """
    return tomllib.loads((SCHEMA_DIRECTORY / file_name).read_text(encoding="utf-8"))


def read_merged_definitions(*patterns: str) -> dict[str, Any]:
    """Parses several TOML files of `schemas/` as one. Tables are merged by key, and lists are concatenated.

    Args:
        patterns: Glob patterns such as "languages/*.toml". The files of each are read in order of name.

    Returns:
        The merged content. Of any other value that several files define, the last applies.
    """
    merged: dict[str, Any] = {}
    for pattern in patterns:
        for path in sorted(SCHEMA_DIRECTORY.glob(pattern)):
            _merge_tables(merged, read_definitions(str(path.relative_to(SCHEMA_DIRECTORY))))
    return merged


def _merge_tables(target: dict[str, Any], source: dict[str, Any]) -> None:
    for key, value in source.items():
        if isinstance(value, dict):
            _merge_tables(target.setdefault(key, {}), value)
        elif isinstance(value, list):
            target[key] = target.get(key, []) + value
        else:
            target[key] = value
