"""A node's text features (the paper's Table 1) as words and tags, before any vocabulary applies."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from hetmatch_tf.core import ragged_ops, storage
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.text.bulk_tokenizer import tokenize_columns
from hetmatch_tf.text.normalization import normalize_category
from hetmatch_tf.text.tokenizer import MAX_DESCRIPTION_WORDS, MAX_WORDS

TEXT_FIELDS = ("title", "description", "tags")
MAX_PROPERTIES = 32
_TAG_COLUMNS = ("category", "brand", "shop", "properties")
# Properties are separated by semicolons, commas or vertical bars.
_PROPERTY_PATTERN = re.compile(r"[^;,|\s][^;,|]*")


@dataclass(frozen=True)
class TextFeatures:
    """The text features of one shard of nodes.

    Attributes:
        word_counts: The shard's distinct words in `word`, and the number of nodes with each in `count`.
        title: For each node, its title's words, as row indices of `word_counts`.
        description: The same for its description.
        tags: For each node, a list of strings.
    """

    word_counts: pl.DataFrame
    title: RaggedArray
    description: RaggedArray
    tags: pl.Series

    @classmethod
    def load(cls, directory: str) -> Self:
        """Reads what `save` wrote to a local or remote `directory`."""
        local_directory = storage.get_local_copy(directory)
        return cls(
            word_counts=storage.read_table(f"{local_directory}/word_counts.arrow"),
            title=RaggedArray.load(f"{local_directory}/title"),
            description=RaggedArray.load(f"{local_directory}/description"),
            tags=storage.read_table(f"{local_directory}/tags.arrow").to_series(),
        )

    def save(self, directory: str) -> None:
        """Stores the features in `directory`."""
        storage.write_table(f"{directory}/word_counts.arrow", self.word_counts)
        self.title.save(f"{directory}/title")
        self.description.save(f"{directory}/description")
        storage.write_table(f"{directory}/tags.arrow", self.tags.to_frame())


def extract_tags(attributes: Mapping[str, str | None]) -> list[str]:
    """Lists the tags of an ad or an item.

    Args:
        attributes: Any of `category`, `brand`, `shop` and `properties`. Other keys are ignored.

    Returns:
        Lower-case tags: "category=LEVEL" for each level of the category path, "brand=BRAND", "shop=SHOP",
        and the first `MAX_PROPERTIES` properties.
    """
    category_levels = normalize_category(attributes.get("category") or "").split(" > ")
    tags = [f"category={level}" for level in category_levels if level]
    for name in ("brand", "shop"):
        if value := attributes.get(name):
            tags.append(f"{name}={value}")
    tags += _PROPERTY_PATTERN.findall(attributes.get("properties") or "")[:MAX_PROPERTIES]
    return [tag.strip().lower() for tag in tags]


def extract_text_features(nodes: pl.DataFrame, node_type: str) -> TextFeatures:
    """Splits the texts of some nodes into words and tags.

    Args:
        nodes: Rows of the logs' `ads`, `items` or `keywords` table. An absent text column counts as null.
        node_type: "ad", "item" or "keyword". The text of a keyword is its title.

    Returns:
        The features, with one row for each node.
    """
    if node_type == "keyword":
        nodes = nodes.select(title="keyword")
    absent_columns = {"title", "description", *_TAG_COLUMNS} - set(nodes.columns)
    nodes = nodes.with_columns(pl.lit(None, pl.String).alias(column) for column in absent_columns)
    words, (titles, descriptions) = tokenize_columns(
        [(nodes["title"], MAX_WORDS), (nodes["description"], MAX_DESCRIPTION_WORDS)]
    )
    title_words = ragged_ops.deduplicate_values(titles, len(words))
    other_words = ragged_ops.exclude_values(
        ragged_ops.deduplicate_values(descriptions, len(words)), title_words, len(words)
    )
    counts = sum(np.bincount(rows.values, minlength=len(words)) for rows in (title_words, other_words))
    tags = nodes.select(tags=pl.concat_list([_extract_column_tags(nodes[name]) for name in _TAG_COLUMNS]))
    return TextFeatures(pl.DataFrame({"word": words, "count": counts}), titles, descriptions, tags["tags"])


def _extract_column_tags(column: pl.Series) -> pl.Series:
    """Returns the tags of each value. A column has few distinct values, so each is parsed only once."""
    values = column.fill_null("")
    distinct_tags = [extract_tags({column.name: value}) for value in values.unique().sort()]
    distinct_indices = values.rank("dense") - 1
    return pl.Series(column.name, distinct_tags, pl.List(pl.String)).gather(distinct_indices)
