"""The inputs of the conversion model. Rows that share a feature share evidence."""

import numpy as np
import polars as pl
import scipy.sparse

from hetmatch_tf.plan.batches import TARGET_KEY
from hetmatch_tf.text.close_variants import remove_plural
from hetmatch_tf.text.normalization import map_distinct_values
from hetmatch_tf.text.words import split_words

# The prior standard deviation of one feature's effect on the logarithm of the rate. The scales were
# chosen on held-out clicks of real accounts.
_EFFECT_SCALE = 0.3
# A brand's own terms may convert many times better, and must not raise the estimates of the others.
_BRAND_SCALE = 1.5
# The columns that identify a feature of each family, and its scale.
_FAMILIES = {
    "kind": (["is_product", "target_kind"], _EFFECT_SCALE),
    "campaign": (["campaign"], _EFFECT_SCALE),
    "ad": (["ad"], 0.4),
    "target": (TARGET_KEY, _EFFECT_SCALE),
    "term": (["term"], 0.4),
    "ad_term": (["ad", "term"], 0.45),
}
_MAX_WORDS = 20
# The cost per click is compared with the account's within this factor.
_MAX_PRICE_RATIO = 20


def list_features(rows: pl.DataFrame) -> pl.DataFrame:
    """Lists the features of observations.

    Args:
        rows: A table with the columns of `list_observations`.

    Returns:
        Rows of (row, key, value). `key` is a hash that identifies a feature within one account. `value`
        includes the feature's prior scale, so every weight has a standard normal prior.
    """
    rows = rows.with_columns(row=pl.int_range(pl.len(), dtype=pl.UInt32))
    has_term = pl.col("term").is_not_null()
    parts = [
        _select_feature(rows.filter(has_term) if "term" in columns else rows, name, columns, pl.lit(scale))
        for name, (columns, scale) in _FAMILIES.items()
    ]
    parts.append(_select_feature(rows.filter(term_class="own brand"), "brand", [], pl.lit(_BRAND_SCALE)))

    # Dearer clicks often convert better. Without this slope, the model would condemn them for their price.
    usual_price = (pl.sum("cost") / pl.sum("clicks")).over("account")
    price_ratio = (pl.col("cost") / pl.col("clicks") / usual_price).fill_nan(None).fill_null(1)
    log_price = price_ratio.clip(1 / _MAX_PRICE_RATIO, _MAX_PRICE_RATIO).log()
    parts.append(_select_feature(rows, "price", [], _EFFECT_SCALE * log_price))

    words = _list_words(rows)
    parts.append(_select_feature(words.unique(["row", "word"]), "word", ["word"]))
    pairs = words.drop_nulls("next_word").unique(["row", "word", "next_word"])
    parts.append(_select_feature(pairs, "pair", ["word", "next_word"]))
    return pl.concat(parts)


def build_feature_matrix(features: pl.DataFrame, keys: np.ndarray, row_count: int) -> scipy.sparse.csr_array:
    """Arranges features as a matrix.

    Args:
        features: The result of `list_features`.
        keys: [features] The sorted key of each column. A feature with another key is omitted.
        row_count: The number of rows.

    Returns:
        A [rows, features] matrix.
    """
    features = features.filter(pl.col("key").is_in(pl.Series(keys).implode()))
    cells = (features["row"].to_numpy(), np.searchsorted(keys, features["key"].to_numpy()))
    return scipy.sparse.csr_array((features["value"].to_numpy(), cells), shape=(row_count, len(keys)))


def _select_feature(
    rows: pl.DataFrame, name: str, columns: list[str], value: pl.Expr | None = None
) -> pl.DataFrame:
    key = pl.struct("account", *columns, family=pl.lit(name)).hash()
    value = pl.lit(_EFFECT_SCALE) if value is None else value
    return rows.with_columns(key=key, value=value.cast(pl.Float64)).select("row", "key", "value")


def _list_words(rows: pl.DataFrame) -> pl.DataFrame:
    """Returns rows of (row, account, word, next_word). Hidden terms have the words of their keyword."""
    text = pl.coalesce("term", pl.when(pl.col("target_kind") == "keyword").then("target"))
    words = rows.filter(~pl.col("is_product")).select("row", "account", word=split_words(text))
    words = words.with_columns(pl.col("word").list.head(_MAX_WORDS)).explode("word").drop_nulls("word")
    words = words.with_columns(word=map_distinct_values(words["word"], remove_plural))
    is_same_row = pl.col("row") == pl.col("row").shift(-1)
    return words.with_columns(next_word=pl.when(is_same_row).then(pl.col("word").shift(-1)))
