"""A request that starts from a keyword."""

from dataclasses import dataclass

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.python_values import convert_fields
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.core.validation import describe_constraints, validate_value
from hetmatch_tf.query import validate_text
from hetmatch_tf.text.normalization import normalize_keyword

_SETTING_DEFINITIONS = Settings.get_definitions()


@dataclass(frozen=True)
class KeywordQuery:
    """The validated arguments of `find_ads_for_keyword` and `find_similar_keywords`.

    Attributes:
        keyword: Any text. It is stored in normalized form.
        top_k: The maximum number of results.
        exclude: Which ads to omit because they have the keyword: "bid", "seen" or "none".

    Raises:
        InputError: `keyword` is blank or too long, or a value has the wrong type or is out of range.
    """

    keyword: str
    top_k: int
    exclude: str = "none"

    def __post_init__(self) -> None:
        convert_fields(self)
        validate_text("keyword", self.keyword)
        normalized_keyword = normalize_keyword(self.keyword)
        if not normalized_keyword:
            raise InputError(f"keyword must not be blank. Received: {self.keyword!r}.")
        object.__setattr__(self, "keyword", normalized_keyword)
        for name in ("top_k", "exclude"):
            validate_value(name, getattr(self, name), *describe_constraints(_SETTING_DEFINITIONS[name]))
