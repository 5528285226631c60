"""Finds each account's brand names in its texts, in any spacing and with typing errors."""

import polars as pl

from hetmatch_tf.text.brand_names import split_name
from hetmatch_tf.text.close_variants import is_misspelling, remove_plural
from hetmatch_tf.text.descriptive_words import DESCRIPTIVE_WORDS
from hetmatch_tf.text.normalization import map_distinct_values

# One edit of a shorter name is usually another word: "bose", "base".
_MIN_MISSPELLED_LENGTH = 6
_MAX_LENGTH_DIFFERENCE = 2
# A name may be typed with this many more spaces than it has.
_MAX_EXTRA_SPACES = 1
# A longer value of a `brand` column is no name, and each word costs a pass over the texts.
_MAX_NAME_WORDS = 12
_AD_NAME_COLUMNS = ("title", "campaign", "ad_group", "portfolio")


def match_brands(texts: pl.DataFrame, brands: pl.DataFrame, ads: pl.DataFrame) -> pl.DataFrame:
    """Finds the texts that have a brand name of their account.

    Args:
        texts: Columns: account, text and clicks.
        brands: Columns: account, brand_name, key (its words, joined) and any others.
        ads: Rows of `select_ads`. A word of their names is never a misspelling.

    Returns:
        One row for each account and text that has a name, with the first matching row of `brands`.
    """
    if brands.is_empty():
        return brands.with_columns(text=pl.lit(None, pl.String))
    texts = texts.join(brands, "account", "semi").group_by("account", "text").agg(pl.sum("clicks"))
    name_word_count = max(len(split_name(name)) for name in brands["brand_name"].unique())
    max_word_count = min(name_word_count, _MAX_NAME_WORDS) + _MAX_EXTRA_SPACES
    phrases = texts.join(_list_phrases(texts["text"].unique(), max_word_count), "text")
    brands = brands.with_row_index("brand_index")
    spellings = pl.concat(
        [brands.select("account", "brand_index", phrase="key"), _find_misspellings(phrases, brands, ads)]
    )
    matches = phrases.join(spellings, ["account", "phrase"])
    matches = matches.group_by("account", "text").agg(pl.min("brand_index"))
    return matches.join(brands, ["account", "brand_index"]).drop("brand_index")


def list_ad_name_words(ads: pl.DataFrame) -> pl.DataFrame:
    """Lists the words of the ads' titles and names, which usually say what an ad sells.

    Args:
        ads: Rows of `select_ads`.

    Returns:
        Distinct rows of account and word. A word is in the form of `remove_plural`.
    """
    names = pl.concat_str(_AD_NAME_COLUMNS, separator=" ", ignore_nulls=True)
    ad_names = ads.select("account", text=names).unique()
    words = ad_names.join(_split_texts(ad_names["text"].unique()), "text").select("account", "word").unique()
    return words.with_columns(word=map_distinct_values(words["word"], remove_plural)).unique()


def _split_texts(texts: pl.Series) -> pl.DataFrame:
    """Returns text and word, in order. `split_name` runs once for each distinct token."""
    tokens = texts.to_frame("text").with_columns(word=pl.col("text").str.split(" ")).explode("word")
    words = map_distinct_values(tokens["word"], lambda token: " ".join(split_name(token)))
    return tokens.with_columns(word=words.str.split(" ")).explode("word").drop_nulls()


def _list_phrases(texts: pl.Series, max_word_count: int) -> pl.DataFrame:
    """Returns text, phrase (consecutive words, joined) and is_word."""
    words = _split_texts(texts).with_columns(phrase="word")
    tables = [words.select("text", "phrase", is_word=True)]
    for offset in range(1, max_word_count):
        next_word = pl.when(pl.col("text").shift(-offset) == pl.col("text")).then(
            pl.col("word").shift(-offset)
        )
        words = words.with_columns(phrase=pl.col("phrase") + next_word)
        tables.append(words.select("text", "phrase", is_word=False).drop_nulls())
    return pl.concat(tables)


def _find_misspellings(phrases: pl.DataFrame, brands: pl.DataFrame, ads: pl.DataFrame) -> pl.DataFrame:
    """Returns account, brand_index and phrase. A misspelling has fewer clicks than its name."""
    totals = phrases.group_by("account", "phrase").agg(pl.sum("clicks"), pl.any("is_word"))
    names = brands.filter(pl.col("key").str.len_chars() >= _MIN_MISSPELLED_LENGTH)
    names = names.join(totals.select("account", key="phrase", name_clicks="clicks"), ["account", "key"])
    candidates = totals.with_columns(initial=pl.col("phrase").str.head(1)).join(
        names.with_columns(initial=pl.col("key").str.head(1)), ["account", "initial"]
    )
    length_difference = pl.col("phrase").str.len_chars().cast(pl.Int64) - pl.col("key").str.len_chars()
    candidates = candidates.filter(
        length_difference.abs() <= _MAX_LENGTH_DIFFERENCE,
        pl.col("clicks") < pl.col("name_clicks"),
        # Two words are a misspelling only of a name of several words: "tea cup" is not "Teacap".
        pl.col("is_word") | pl.col("brand_name").str.contains(" "),
        ~pl.col("phrase").is_in(DESCRIPTIVE_WORDS),
    )
    is_similar = [is_misspelling(*pair) for pair in candidates.select("phrase", "key").iter_rows()]
    candidates = candidates.filter(pl.Series(is_similar, dtype=pl.Boolean))
    if not candidates.is_empty():
        candidates = candidates.with_columns(word=map_distinct_values(candidates["phrase"], remove_plural))
        name_words = list_ad_name_words(ads.join(candidates, "account", "semi"))
        candidates = candidates.join(name_words, ["account", "word"], "anti")
    return candidates.select("account", "brand_index", "phrase")
