"""The JSON messages of the audit routes. Their docstrings are the OpenAPI descriptions."""

from typing import Annotated, Any, Literal

from pydantic import Field

from hetmatch_tf.serve import limits
from hetmatch_tf.serve.messages import Message

_SettingText = Annotated[str, Field(max_length=limits.MAX_SETTING_CHARACTERS)]
_Amount = Annotated[float, Field(ge=0, le=limits.MAX_AMOUNT)]
_RowId = Annotated[str, Field(max_length=64)]
_Keyword = Annotated[str, Field(max_length=limits.MAX_KEYWORD_CHARACTERS, pattern=r"\S")]


class AuditOptions(Message):
    """What the server offers to the audit page."""

    has_model: bool
    """Whether the server also has the suggestion page."""
    max_file_bytes: int
    retention_hours: float
    """An audit is deleted after this time without a request."""


class AuditReadOptions(Message):
    """How to read the reports. Each field is the flag of `hetmatch audit` that has its name."""

    columns: _SettingText = ""
    date_order: _SettingText = ""
    decimal: _SettingText = ""
    encoding: _SettingText = ""
    since: _SettingText = ""
    until: _SettingText = ""


class AuditSettings(Message):
    """The flags of `hetmatch audit` that a request may set. None of them names a file."""

    max_cpa: _Amount = 0.0
    max_acos: _SettingText = ""
    """A ratio or a percentage, such as `0.3` or `30%`."""
    min_roas: _SettingText = ""
    brand: _SettingText = ""
    rival_brands: _SettingText = ""
    read_options: AuditReadOptions = AuditReadOptions()


class AuditFile(Message):
    """An uploaded file."""

    file_id: str
    name: str
    byte_count: int


class AuditStatus(Message):
    """The state of an audit."""

    audit_id: str
    """A secret. Send it in the header `Audit-Id`."""
    files: list[AuditFile]
    settings: AuditSettings
    """The settings of the last run that was requested."""
    is_running: bool
    error: str | None
    """Why the last run failed. The result of the run before it is still available."""
    revision: int
    """The number of successful runs. There is no result while it is 0."""
    is_outdated: bool
    """Whether `files` or `settings` differ from those of the result."""


class AuditDecision(Message):
    """The user's verdict on one proposed row, and their edits. A null edit keeps the proposed value."""

    accept: Literal["yes", "no"] | None = None
    bid: Annotated[float, Field(gt=0, le=limits.MAX_AMOUNT)] | None = None
    keyword: _Keyword | None = None
    match_type: Literal["exact", "phrase", "broad"] | None = None


class AuditRevision(Message):
    """The result that a request refers to."""

    revision: int
    """If a later run has replaced this result, the request gets status 409."""


class AuditDecisions(AuditRevision):
    """Decisions by `row_id`. In a request, each one replaces its row's earlier decision."""

    decisions: dict[_RowId, AuditDecision] = Field(max_length=limits.MAX_DECISIONS_PER_REQUEST)


class AuditUploadRequest(AuditRevision):
    """A request for the upload file of one account's accepted rows."""

    account_index: Annotated[int, Field(ge=0)] = 0
    """An index into the result's `accounts`."""
    format: Literal["google", "microsoft", "amazon"]
    account_id: _SettingText = ""
    """Microsoft's Account ID, which its web upload needs."""


class AuditColumn(Message):
    """A column of a table."""

    name: str
    label: str
    kind: str
    """How to format the values, such as `text`, `money` or `percent`."""


class AuditTable(Message):
    """A table. Each row has one value for each column."""

    title: str
    description: str
    columns: list[AuditColumn]
    rows: list[list[Any]]


class AuditFigure(Message):
    """One line of an account's summary, or one bar of a chart."""

    label: str
    value: float | str
    kind: str
    note: str


class AuditChart(Message):
    """A bar chart."""

    title: str
    bars: list[AuditFigure]
    is_signed: bool
    """Whether a positive value is a loss and a negative value is a gain."""


class AuditAccount(Message):
    """The summary of one account."""

    name: str
    upload_format: str | None
    """The `format` of the account's own platform."""
    figures: list[AuditFigure]
    charts: list[AuditChart]


class AuditResult(AuditRevision):
    """The content of an audit."""

    accounts: list[AuditAccount]
    changes: AuditTable
    """The proposed rows, with their `row_id` and `account_index`, by descending money at stake."""
    sheets: list[AuditTable]
    """The workbook's other sheets."""
    notices: list[str]


class AuditDownload(Message):
    """A generated file."""

    name: str
    content: str
    """The bytes, in Base64."""


class AuditUpload(Message):
    """The files that apply the accepted rows."""

    upload: AuditDownload | None
    """Null if every row is refused."""
    undo: AuditDownload | None
    """Null if the platform can undo none of the rows."""
    row_count: int
    """The number of accepted rows that are in `upload`."""
    refused: AuditTable
    """The accepted rows that are not in `upload`, each with the cause."""
    notices: list[str]
