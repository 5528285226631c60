"""The tasks of a worker process: auditing the uploaded files, and exporting the result."""

import base64
import io
import json
import pickle
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from pydantic import TypeAdapter

from hetmatch_tf.audit import Audit, is_audit_workbook, run_audit, write_workbook
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.read_options import ReadOptions
from hetmatch_tf.plan.reasons.numbers import format_ad_name
from hetmatch_tf.plan.review_edits import parse_review
from hetmatch_tf.plan.settings import PlanSettings, parse_ratio
from hetmatch_tf.plan.uploads import prepare_upload
from hetmatch_tf.serve.audits import task_files, view
from hetmatch_tf.serve.audits.decisions import DecisionDatabase
from hetmatch_tf.serve.audits.messages import AuditDownload, AuditSettings, AuditUpload, AuditUploadRequest
from hetmatch_tf.serve.audits.rows import apply_decisions, compute_row_ids

_REFUSED_DESCRIPTION = "These accepted rows are not in the file."


def run_task(job_directory: Path) -> None:
    """Runs the task in a job's directory, and writes its output or its `InputError` there.

    Args:
        job_directory: A subdirectory of an audit's directory, with `task_files.TASK_FILE`.
    """
    task_json = (job_directory / task_files.TASK_FILE).read_bytes()
    task: task_files.Task = TypeAdapter(task_files.Task).validate_json(task_json)
    try:
        if isinstance(task, task_files.RunTask):
            response = _audit_files(task, job_directory)
        else:
            response = _export_audit(task)
    except InputError as error:
        file_names = task.file_names if isinstance(task, task_files.RunTask) else {}
        message = _replace_paths(str(error), job_directory.parent, file_names)
        (job_directory / task_files.ERROR_FILE).write_text(message, "utf-8", "replace")
        return
    (job_directory / task_files.RESPONSE_FILE).write_bytes(response)


def _replace_paths(message: str, audit_directory: Path, file_names: Mapping[str, str]) -> str:
    """Replaces each path in `audit_directory` with the user's name for it."""
    path_pattern = re.escape(str(audit_directory)) + r"(?:/[\w-]+(?:\.\w+)*)*"
    return re.sub(path_pattern, lambda match: file_names.get(match[0], "a temporary file"), message)


def _audit_files(task: task_files.RunTask, job_directory: Path) -> bytes:
    workbook_paths = [path for path in task.file_names if is_audit_workbook(path)]
    report_paths = [path for path in task.file_names if path not in workbook_paths]
    if len(workbook_paths) > 1:
        raise InputError(f"{', '.join(workbook_paths)}: are all workbooks of audits. Keep only the latest.")
    if not report_paths:
        raise InputError(f"{workbook_paths[0]}: is an earlier audit's workbook. Add the current reports too.")
    audit = run_audit(
        report_paths,
        _convert_settings(task.settings),
        ReadOptions(**task.settings.read_options.model_dump()),
        workbook_paths[0] if workbook_paths else None,
        train=False,
        display_names=task.file_names,
    )
    proposed_bids = dict(zip(compute_row_ids(audit.rows), audit.rows["bid"], strict=True))
    (job_directory / task_files.PROPOSALS_FILE).write_text(json.dumps(proposed_bids))
    (job_directory / task_files.AUDIT_FILE).write_bytes(pickle.dumps(audit))
    return view.build_result(audit, task.revision).model_dump_json().encode()


def _convert_settings(settings: AuditSettings) -> PlanSettings:
    return PlanSettings(
        max_cpa=settings.max_cpa,
        max_acos=parse_ratio("max_acos", settings.max_acos),
        min_roas=parse_ratio("min_roas", settings.min_roas),
        brand=settings.brand,
        rival_brands=settings.rival_brands,
    )


def _export_audit(task: task_files.ExportTask) -> bytes:
    # Only `_audit_files` writes this file. An upload is never stored under its name.
    audit: Audit = pickle.loads(task.audit_path.read_bytes())
    decisions_json = DecisionDatabase(task.decisions_path).read_decisions()
    audit = replace(audit, rows=apply_decisions(audit.rows, decisions_json))
    if task.upload_request:
        return _create_upload(audit, task.upload_request).model_dump_json().encode()
    stream = io.BytesIO()
    write_workbook(audit, stream)
    return stream.getvalue()


def _create_upload(audit: Audit, request: AuditUploadRequest) -> AuditUpload:
    account_count = audit.summary.height
    if request.account_index >= account_count:
        raise InputError(f"account_index must be less than {account_count}, not {request.account_index}.")
    rows = view.select_account_rows(audit.rows, audit.summary.row(request.account_index, named=True))
    upload = prepare_upload(parse_review(rows), request.format, request.account_id)

    name_stem = f"{request.format}-upload"
    file_type = upload.upload_format.file_type
    refused_rows = upload.refused_rows.select(
        "action", "keyword", "match_type", cause="refused", ad_group=format_ad_name()
    )
    upload_file = _create_download(f"{name_stem}.{file_type}", upload.write_file)
    undo_file = _create_download(f"{name_stem}.undo.{file_type}", upload.write_undo_file)
    return AuditUpload(
        upload=upload_file if upload.rows.height else None,
        undo=undo_file if upload.undo_count else None,
        row_count=upload.rows.height,
        refused=view.convert_table("Refused rows", _REFUSED_DESCRIPTION, refused_rows),
        notices=upload.notices,
    )


def _create_download(name: str, write_content: Callable[[BinaryIO], None]) -> AuditDownload:
    stream = io.BytesIO()
    write_content(stream)
    return AuditDownload(name=name, content=base64.b64encode(stream.getvalue()).decode())
