"""A request for keywords, and the caller who makes it. Every interface validates a request here."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.feature_specs import MAX_FEATURES, MAX_VECTOR_DIMENSION
from hetmatch_tf.core.python_values import convert_fields
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.core.validation import describe_constraints, validate_value

# The maximum length of a text field, in characters.
MAX_TEXT_LENGTH = 10_000
# The maximum length of `keywords` and of `exclude_keywords`.
MAX_KEYWORDS = 5_000
# `top_k` and `exclude` have the same constraints as the flags of those names.
_SETTING_DEFINITIONS = Settings.get_definitions()


@dataclass(frozen=True)
class Principal:
    """The caller of a request: one advertiser, or the operator.

    The operator may read every ad. An advertiser may read only the ads that have their `advertiser_id` in
    the `ads` table. To an advertiser, the id of any other ad is an unknown id. The recommender does not
    authenticate callers: the application that creates a `Principal` must.

    Example:
        recommender.suggest("ad-17", principal=Principal(advertiser_id="acme"))

    Attributes:
        advertiser_id: The advertiser, or None for the operator.

    Raises:
        InputError: `advertiser_id` is neither a string nor None.
    """

    advertiser_id: str | None = None

    def __post_init__(self) -> None:
        convert_fields(self)
        if self.advertiser_id is not None:
            validate_text("advertiser_id", self.advertiser_id)

    @property
    def is_operator(self) -> bool:
        """Whether the caller may read every ad."""
        return self.advertiser_id is None


OPERATOR = Principal()


@dataclass(frozen=True)
class Query:
    """A request for one ad's keywords.

    If the model knows `ad_id`, the ad is answered from the graph, and the text fields are ignored. Any other
    ad is new, and is answered from its text. It needs a `title` or a `description`.

    Example:
        queries = [
            Query(ad_id="ad-17", top_k=10),
            Query(title="Glass kettle, 1.7 l", category="Home > Kitchen > Kettles"),
            Query(ad_id="ad-17", keywords=["glass kettle", "tea pot"]),
        ]
        suggestion_lists = hetmatch_tf.load("out").suggest_many(queries)

    Attributes:
        ad_id: The ad's id in the logs. For a new ad it is optional, and selects the negative keywords
            and blocks that name it.
        title: A new ad's title.
        category: A new ad's category path, such as "Home > Kitchen > Kettles". Case and the spaces around
            ">" do not matter. An absent or unknown category is predicted from the text.
        description: A new ad's description.
        brand: A new ad's brand.
        properties: A new ad's properties, separated by ";", "," or "|".
        shop: A new ad's shop.
        top_k: The maximum number of suggestions, from 1 to 1,000. None uses the run's `--top_k`.
        exclude: Which of the ad's own keywords to omit: "bid" (those that it bids on), "seen" (also those
            that brought it clicks) or "none". None uses the run's `--exclude`.
        exclude_keywords: Up to 5,000 more keywords to omit, in any spelling. The next best replace them.
        keywords: Up to 5,000 keywords to score instead of searching. They need not be in the logs, unless
            the ranker is skipped. Those that the ad may not be offered are omitted. All others are returned,
            whatever their category, `top_k`, `exclude` and `exclude_keywords` are.
        rank: False skips the ranker, and returns the towers' own order and scores, without folding variants.
        features: A new ad's values for the model's `--features` columns of `ads` and `items`, such as
            `{"price": 19.9, "items.image_vector": [0.1, 0.7]}`. Any of them may be omitted.

    Raises:
        InputError: A value has the wrong type or is out of range, a text has more than 10,000 characters,
            or there is no `ad_id`, `title` or `description`.
    """

    ad_id: str | None = None
    title: str | None = None
    category: str | None = None
    description: str | None = None
    brand: str | None = None
    properties: str | None = None
    shop: str | None = None
    top_k: int | None = None
    exclude: str | None = None
    exclude_keywords: Sequence[str] = ()
    keywords: Sequence[str] | None = None
    rank: bool = True
    features: Mapping[str, Any] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        convert_fields(self)
        for name, text in self.ad_fields.items():
            if text is not None and name != "features":
                validate_text(name, text)
        if self.features is not None:
            _validate_features(self.features)
        if not self.ad_id and not self.has_text:
            raise InputError("Give an ad_id, or the title of a new ad.")
        if self.top_k is not None:
            validate_value("top_k", self.top_k, *describe_constraints(_SETTING_DEFINITIONS["top_k"]))
        if self.exclude is not None:
            validate_value("exclude", self.exclude, *describe_constraints(_SETTING_DEFINITIONS["exclude"]))
        _validate_keywords("exclude_keywords", self.exclude_keywords)
        if self.keywords is not None:
            _validate_keywords("keywords", self.keywords)

    @property
    def ad_fields(self) -> dict[str, Any]:
        """The fields that describe the ad, as a row of the `ads` table with the further key `features`."""
        return {
            "ad_id": self.ad_id,
            "title": self.title,
            "category": self.category,
            "description": self.description,
            "brand": self.brand,
            "properties": self.properties,
            "shop": self.shop,
            "features": self.features,
        }

    @property
    def has_text(self) -> bool:
        """Whether `title` or `description` has a character other than whitespace."""
        return bool((self.title or "").strip() or (self.description or "").strip())


def _validate_features(features: object) -> None:
    """Checks the names and the sizes. Only a model can check the values."""
    if not isinstance(features, Mapping):
        raise InputError(f"features must map column names to values, not be a {type(features).__name__}.")
    if len(features) > MAX_FEATURES:
        raise InputError(f"features has {len(features):,} columns; the limit is {MAX_FEATURES}.")
    for name, value in features.items():
        validate_text("A key of features", name)
        if isinstance(value, str):
            validate_text(f"features[{name!r}]", value)
        elif isinstance(value, list | tuple) and len(value) > MAX_VECTOR_DIMENSION:
            raise InputError(
                f"features[{name!r}] has {len(value):,} components; the limit is {MAX_VECTOR_DIMENSION:,}."
            )


def _validate_keywords(name: str, keywords: object) -> None:
    if isinstance(keywords, str) or not isinstance(keywords, Collection):
        raise InputError(f"{name} must be a list of strings, not {type(keywords).__name__}.")
    if len(keywords) > MAX_KEYWORDS:
        raise InputError(f"{name} has {len(keywords):,} keywords; the limit is {MAX_KEYWORDS:,}.")
    for index, keyword in enumerate(keywords):
        validate_text(f"{name}[{index}]", keyword)


def validate_text(name: str, text: object) -> None:
    """Checks a text argument.

    Args:
        name: The argument's name, for the error message.
        text: Its value.

    Raises:
        InputError: It is not a valid Unicode string of at most `MAX_TEXT_LENGTH` characters.
    """
    if not isinstance(text, str):
        raise InputError(f"{name} must be a string, not {text!r}.")
    if len(text) > MAX_TEXT_LENGTH:
        raise InputError(f"{name} has {len(text):,} characters; the limit is {MAX_TEXT_LENGTH:,}.")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError(f"{name} is not valid Unicode.") from None
