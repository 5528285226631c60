"""The JSON messages of the API. They validate requests and generate the OpenAPI document.

The class names are released: they are the OpenAPI schema names, from which client generators name their
types. The docstrings of classes and fields are the OpenAPI descriptions.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from hetmatch_tf.core.feature_specs import MAX_FEATURES, MAX_VECTOR_DIMENSION
from hetmatch_tf.core.settings import MAX_TOP_K
from hetmatch_tf.query import MAX_KEYWORDS, MAX_TEXT_LENGTH
from hetmatch_tf.serve.limits import MAX_ADS_PER_REQUEST

_Text = Annotated[str, Field(max_length=MAX_TEXT_LENGTH)]
# Without `fail_fast`, pydantic would create one error for each invalid value of a long list.
_Keywords = Annotated[tuple[_Text, ...], Field(max_length=MAX_KEYWORDS, fail_fast=True)]
_Vector = Annotated[list[float], Field(max_length=MAX_VECTOR_DIMENSION, fail_fast=True)]
_FeatureValue = _Text | bool | int | float | _Vector | None
_NonNegativeInt32 = Annotated[int, Field(ge=0, lt=2**31)]


class Message(BaseModel):
    """The base class of all messages. It rejects unknown fields and does not coerce types."""

    model_config = ConfigDict(strict=True, extra="forbid", use_attribute_docstrings=True)


class AdFields(Message):
    """The fields that name a known ad, or describe a new one."""

    ad_id: _Text | None = None
    """If the model knows this id, it ignores the text fields."""
    title: _Text | None = None
    category: _Text | None = None
    """A path such as `Home > Kitchen`. If it is absent or unknown, the model predicts it."""
    description: _Text | None = None
    brand: _Text | None = None
    properties: _Text | None = None
    shop: _Text | None = None


class Ad(AdFields):
    """A request for one ad's keywords: a known ad by `ad_id`, or a new ad by `title` or `description`."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"title": "Glass kettle, 1.7 l", "top_k": 10}]})

    top_k: Annotated[int, Field(ge=1, le=MAX_TOP_K)] | None = None
    """The maximum number of suggestions. The default is the run's `--top_k`."""
    exclude: Literal["bid", "seen", "none"] | None = None
    """Excludes the ad's bids, its bids and clicked queries, or nothing. The default is the run's setting."""
    exclude_keywords: _Keywords = ()
    """Additional keywords to exclude."""
    keywords: _Keywords | None = None
    """Scores only these keywords, logged or not. `top_k`, `exclude` and `exclude_keywords` do not apply."""
    rank: bool = True
    """If false, the ranker is skipped, and the response has the order and scores of matching."""
    features: Annotated[dict[_Text, _FeatureValue], Field(max_length=MAX_FEATURES)] | None = None
    """A new ad's values for the columns of the run's `--features`, such as `{"price": 19.9}`."""


class Batch(Message):
    """A request for the keywords of several ads."""

    ads: list[Ad] = Field(max_length=MAX_ADS_PER_REQUEST, fail_fast=True)


class Suggestion(Message):
    """One suggested keyword. A statistic is null if the logs lack the data to compute it."""

    keyword: str
    rank: _NonNegativeInt32
    """The position in the ad's list, starting at 1."""
    score: float
    """How well the keyword fits the ad. Higher is better."""
    expected_clicks: float | None
    """A forecast, not a logged count: the clicks for this ad during the model's `click_period`."""
    searches: float | None
    """The keyword's search volume."""
    competition: _NonNegativeInt32 | None
    """The number of advertisers that bid on the keyword."""
    bid_low: float | None
    """The lower end of the usual range of bids on the keyword."""
    bid_high: float | None
    """The upper end of the usual range of bids on the keyword."""
    reason: str
    """Why the keyword is suggested."""
    # The defaults let `/v1/csv` accept the rows of a client that predates these fields.
    source: Literal["logs", "composed", "table"] = "logs"
    """`composed` if built from the ad's own words, and `table` if from an experiment's outside table."""
    variants: Annotated[list[str], Field(fail_fast=True)] = []
    """The other spellings that this row stands for. `searches` and `expected_clicks` include them."""
    rival_brand: bool | None = None
    """Whether the keyword has the name of a brand that is not the ad's. Null if the logs have no brands."""


class Answer(Message):
    """The response for one ad."""

    request_id: str
    """Identifies the request in `/v1/feedback` and in the `feedback` table. A batch has one id."""
    version: int
    """The model version that produced the response."""
    known: bool
    """Whether the model knows the ad. If false, the suggestions are based on the text of the request."""
    category: str | None
    """The category that was searched. Null if the logs have no categories, or the ad resembles none."""
    notice: str | None
    """Why the list is empty or shorter than `top_k`. Otherwise null."""
    suggestions: list[Suggestion]
    """Sorted best first."""
    unscored: list[str] = []
    """The request's `keywords` that are unknown to the model or not eligible for the ad."""


class Problem(Message):
    """An error response."""

    detail: str


class BatchAnswer(Message):
    """The response for several ads."""

    results: list[Answer | Problem]
    """In the order of `ads`. The result for an unknown `ad_id` without text is an error."""


class Selection(Message):
    """A request to convert suggestions to CSV."""

    suggestions: list[Suggestion] = Field(max_length=MAX_KEYWORDS, fail_fast=True)


class KnownAd(Message):
    """An ad in the model's graph."""

    ad_id: str
    title: str | None = None
    category: str | None = None


class FoundAds(Message):
    """The result of an ad search."""

    ads: list[KnownAd]
    total: int
    """The number of matching ads, including those beyond `limit`."""


class ModelFacts(Message):
    """The metadata of the served model."""

    version: int
    ads: int
    """The number of known ads that the caller may read."""
    top_k: int
    """The default for requests."""
    exclude: str
    """The default for requests."""
    click_period: str | None
    """The period that `expected_clicks` covers. Null if the model does not estimate clicks."""
    categories: list[str]
    takes_feedback: bool = False
    """Whether the server stores what is sent to `/v1/feedback`."""


class Health(Message):
    """The response of the health probe."""

    status: Literal["ok"]
    version: int | None
    """Null if the server has no model."""
