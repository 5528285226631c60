"""The files that the server and a worker process exchange in a job's directory."""

from pathlib import Path

from pydantic import BaseModel

from hetmatch_tf.serve.audits.messages import AuditSettings, AuditUploadRequest

TASK_FILE = "task.json"
ERROR_FILE = "error.txt"  # The message of an `InputError`. The task has no other output then.
RESPONSE_FILE = "response"  # The body of the HTTP response.
# A run writes these too.
AUDIT_FILE = "audit.pickle"
PROPOSALS_FILE = "proposals.json"


class RunTask(BaseModel):
    """Audits the uploaded files. The response is an `AuditResult`.

    Attributes:
        file_names: The user's name for each file, by its path.
        settings: The user's settings.
        revision: The number of the result.
    """

    file_names: dict[str, str]
    settings: AuditSettings
    revision: int


class ExportTask(BaseModel):
    """Writes a file with the user's decisions.

    Attributes:
        audit_path: The `AUDIT_FILE` of the current result.
        decisions_path: The file of the `DecisionDatabase`.
        upload_request: With it, the response is an `AuditUpload`. Without it, the response is the workbook.
    """

    audit_path: Path
    decisions_path: Path
    upload_request: AuditUploadRequest | None


Task = RunTask | ExportTask
