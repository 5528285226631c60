"""Runs an audit and saves its workbook, without overwriting an input or an analyst's decisions."""

import os
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from hetmatch_tf.audit.history import read_history
from hetmatch_tf.audit.result import Audit
from hetmatch_tf.audit.run import run_audit
from hetmatch_tf.audit.sheet_reading import is_audit_workbook
from hetmatch_tf.audit.workbook import write_workbook
from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.plan.settings import PlanSettings

_Path = str | os.PathLike[str]
_REPLACE_ADVICE = "Choose another --out, or give --replace to overwrite it."


def audit_reports(
    files: _Path | Sequence[_Path],
    out: _Path,
    *,
    previous: _Path | None = None,
    train: bool | None = None,
    replace: bool = False,
    **settings: Any,
) -> Audit:
    """Audits reports and writes the workbook, as `hetmatch audit` does.

    Args:
        files: The report files.
        out: The workbook to write.
        previous: The last audit's workbook, with the analyst's decisions.
        train: Whether to train a model that suggests new keywords. None decides by the accounts' size.
        replace: Whether to overwrite `out` even if it holds decisions, or is not an audit's workbook.
        **settings: Any other flag of `hetmatch audit`, or of `hetmatch run` for the training, by name, such
            as `max_acos=0.3`.

    Returns:
        The workbook's tables, with all their rows.

    Raises:
        InputError: A file or a setting is invalid, or `out` must not be overwritten.
        OSError: A file could not be read or written.
    """
    plan_names = settings.keys() & {definition.name for definition in fields(PlanSettings)}
    plan_settings = PlanSettings(**{name: settings.pop(name) for name in plan_names})
    paths = [os.fspath(path) for path in ([files] if isinstance(files, str | os.PathLike) else files)]
    return save_audit(
        paths,
        os.fspath(out),
        plan_settings,
        Settings.from_values(**settings),
        previous=os.fspath(previous) if previous else None,
        train=train,
        replace=replace,
    )


def save_audit(
    paths: Sequence[str],
    output_path: str,
    plan_settings: PlanSettings,
    settings: Settings,
    *,
    previous: str | None,
    train: bool | None,
    replace: bool,
) -> Audit:
    """Does the work of `audit_reports`, with validated settings.

    Args:
        paths: The report files.
        output_path: The workbook to write. It is replaced atomically.
        plan_settings: The settings of the plan.
        settings: The read options, and the settings of the training.
        previous: See `audit_reports`.
        train: See `audit_reports`.
        replace: See `audit_reports`.

    Returns:
        The audit.

    Raises:
        InputError: A file is invalid, or `output_path` must not be overwritten.
    """
    input_paths = [*paths, previous, plan_settings.protected, plan_settings.ad_group_map]
    _validate_output_path(output_path, [path for path in input_paths if path])
    if not replace:
        _validate_replacement(output_path, previous)
    audit = run_audit(paths, plan_settings, settings.read, previous, train=train, model_settings=settings)
    if audit.is_trained and not replace:
        # Training takes minutes, in which the analyst may have saved decisions.
        _validate_replacement(output_path, previous)
    with storage.create_file(storage.resolve_path(output_path)) as stream:
        write_workbook(audit, stream)
    return audit


def _validate_output_path(output_path: str, input_paths: Sequence[str]) -> None:
    if not output_path.lower().endswith(".xlsx"):
        raise InputError(f"An audit is a workbook, so end --out with .xlsx, not {output_path}.")
    resolved_path = storage.resolve_path(output_path)
    if os.path.isdir(resolved_path):
        raise InputError(f"{output_path} is a directory. --out must name the workbook to write.")
    if any(
        os.path.realpath(storage.resolve_path(path)) == os.path.realpath(resolved_path)
        for path in input_paths
    ):
        raise InputError(f"{output_path} is also an input of this audit. Choose another --out.")


def _validate_replacement(output_path: str, previous: str | None) -> None:
    resolved_path = storage.resolve_path(output_path)
    if not storage.path_exists(resolved_path) or not storage.read_bytes(resolved_path):
        return
    if not is_audit_workbook(resolved_path):
        raise InputError(f"{output_path} exists, and is not an audit's workbook. {_REPLACE_ADVICE}")
    try:
        history = read_history(resolved_path)
    except InputError:
        raise InputError(f"{output_path} has been edited. {_REPLACE_ADVICE}") from None
    if not history.decision_count:
        return
    # Repeating an audit with the same --previous writes its decisions again, so none is lost.
    if not previous or not read_history(storage.resolve_path(previous)).contains_decisions(history):
        raise InputError(f"{output_path} holds your decisions. {_REPLACE_ADVICE}")
