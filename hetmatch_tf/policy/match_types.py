"""Matches negative keywords against keyword text."""

import numpy as np
import polars as pl

from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.text.folding import expand_variants, fold_diacritics, remove_decorations
from hetmatch_tf.text.words import extract_unspaced_terms, split_words

_NUMBER_PATTERN = r"\d+([.,/]\d+)*"
_MONOSYLLABLE_PATTERN = "^[b-df-hj-np-tv-xz]*[aeiouy]+[b-df-hj-np-tv-xz]*$"
# A term of this many characters often occurs by chance across a space, as "中古" does in "最中 古本".
_SHORT_TERM_LENGTH = 2
# A text is compared with every rule that has one of its words, which are many in a large account.
_TEXTS_PER_CHUNK = 20_000


def find_blocked_keywords(rules: pl.DataFrame, keywords: pl.Series) -> RaggedArray:
    """Finds the keywords that each negative rule blocks.

    An `exact` rule blocks keywords that consist of its words in order. A `phrase` rule blocks keywords that
    contain its words in order. A `broad` rule, the default, blocks keywords that contain its words in any
    order. Words are compared after the folding of `text.folding`.

    Args:
        rules: A table with the columns `keyword` (normalized) and `match_type`.
        keywords: Normalized keyword texts.

    Returns:
        One row for each rule, with indices into `keywords` in ascending order.
    """
    texts = keywords.to_frame("text").with_row_index("index")
    rules = rules.select("keyword", pl.col("match_type").fill_null("broad")).with_row_index("rule")
    # A rule without words, such as "?", matches only here.
    matches = rules.join(texts, left_on="keyword", right_on="text").select("rule", "index")
    if len(rules) and len(texts):
        matches = pl.concat([matches, _match_by_words(rules, texts)])
    matches = matches.unique().sort("index")
    rule_indices = matches["rule"].to_numpy().astype(np.int64)
    return RaggedArray.from_pairs(rule_indices, matches["index"].to_numpy(), len(rules))


def _match_by_words(rules: pl.DataFrame, texts: pl.DataFrame) -> pl.DataFrame:
    """Returns the (rule, index) pairs whose folded words match."""
    rules = rules.with_columns(accented_keyword=remove_decorations(pl.col("keyword")))
    rules = rules.with_columns(keyword=fold_diacritics(pl.col("accented_keyword")))
    rules = rules.with_columns(rule_words=split_words(pl.col("keyword")))
    return pl.concat(_match_chunk(rules, chunk) for chunk in texts.iter_slices(_TEXTS_PER_CHUNK))


def _match_chunk(rules: pl.DataFrame, texts: pl.DataFrame) -> pl.DataFrame:
    variants = expand_variants(texts).with_columns(text_words=split_words(pl.col("text")))

    is_exact = pl.col("match_type") == "exact"
    exact_pairs = _match_exact_rules(rules.filter(is_exact), variants)
    partial_pairs = _match_phrase_and_broad_rules(rules.filter(~is_exact), variants)
    pairs = pl.concat([exact_pairs, partial_pairs], how="diagonal").with_row_index("pair")
    if pairs.is_empty():
        return pairs.select("rule", "index")
    mismatches = pl.concat([_find_split_terms(pairs), _find_conflicting_accents(pairs)])
    return pairs.join(mismatches, "pair", "anti").select("rule", "index")


def _match_exact_rules(rules: pl.DataFrame, variants: pl.DataFrame) -> pl.DataFrame:
    """Joins rules to the variants that have the same words, and the same numbers: "1/2" is not "1.2"."""
    rules = rules.filter(pl.col("rule_words").list.len() > 0)
    if rules.is_empty():
        return rules.join(variants.clear(), how="cross")
    rules = rules.with_columns(phrase=_join_words(pl.col("rule_words")))
    pairs = rules.join(variants.with_columns(phrase=_join_words(pl.col("text_words"))), "phrase")
    rule_numbers = pl.col("keyword").str.extract_all(_NUMBER_PATTERN)
    return pairs.filter(rule_numbers == pl.col("text").str.extract_all(_NUMBER_PATTERN))


def _match_phrase_and_broad_rules(rules: pl.DataFrame, variants: pl.DataFrame) -> pl.DataFrame:
    """Joins rules to the variants that contain their words."""
    variants = variants.with_row_index("variant")
    rule_words = rules.select("rule", word="rule_words").explode("word")
    postings = variants.select("variant", word="text_words").explode("word")
    postings = postings.join(rule_words, "word", "semi").unique()

    # Looking up only a rule's rarest word keeps the join close to the size of the result.
    rarest_words = (
        rule_words.join(postings.group_by("word").len(), "word")
        .group_by("rule")
        .agg(pl.col("word").sort_by("len", "word").first())
    )
    pairs = rarest_words.join(postings, "word").select("rule", "variant")
    incomplete_pairs = pairs.join(rule_words, "rule").join(postings, ["variant", "word"], "anti")
    pairs = pairs.join(incomplete_pairs, ["rule", "variant"], "anti")

    pairs = pairs.join(rules, "rule").join(variants, "variant")
    return pairs.filter((pl.col("match_type") == "broad") | _contains_phrase(pl.col("rule_words")))


def _find_split_terms(pairs: pl.DataFrame) -> pl.DataFrame:
    """Returns each `pair` whose text has the characters of a rule's unspaced term, but not adjacently."""
    terms = pairs.select("pair", "text", "text_words", term=extract_unspaced_terms(pl.col("keyword")))
    terms = terms.explode("term").drop_nulls("term")
    characters = split_words(pl.col("term"))
    padded_text = " " + pl.col("text") + " "
    is_substring = padded_text.str.contains(pl.col("term"), literal=True)
    is_letter_spaced = padded_text.str.contains(_join_words(characters), literal=True)
    is_long = characters.list.len() > _SHORT_TERM_LENGTH
    has_term = _contains_phrase(characters) & (is_long | is_substring | is_letter_spaced)
    return terms.filter(~has_term).select("pair")


def _find_conflicting_accents(pairs: pl.DataFrame) -> pl.DataFrame:
    """Returns each `pair` whose text has a rule's accented monosyllable only with other accents.

    These are different words, as Vietnamese "bán" (sell) and "bàn" (table) are.
    """
    pairs = pairs.filter(pl.col("accented_keyword") != pl.col("keyword"))
    words = pairs.select("pair", "accented_text", word=split_words(pl.col("accented_keyword")))
    words = words.explode("word").with_columns(folded_word=fold_diacritics(pl.col("word")))
    is_accented = pl.col("word") != pl.col("folded_word")
    words = words.filter(is_accented & pl.col("folded_word").str.contains(_MONOSYLLABLE_PATTERN))
    text_words = split_words(pl.col("accented_text"))
    has_word = text_words.list.contains(pl.col("word")) | text_words.list.contains(pl.col("folded_word"))
    return words.filter(~has_word).select("pair")


def _contains_phrase(words: pl.Expr) -> pl.Expr:
    """Tests whether the column `text_words` contains `words` consecutively."""
    return _join_words(pl.col("text_words")).str.contains(_join_words(words), literal=True)


def _join_words(words: pl.Expr) -> pl.Expr:
    """Pads with spaces, so that a substring match is a match of whole words."""
    return " " + words.list.join(" ") + " "
