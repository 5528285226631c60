"""Finds the texts that a negative keyword blocks, by the matching rules of its platform."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from hetmatch_tf.platforms.product_ids import unwrap_asin_expression
from hetmatch_tf.platforms.upload_formats import UPLOAD_FORMATS, NegativeMatching
from hetmatch_tf.text.close_variants import MAX_MISSPELLED_LENGTH, is_misspelling, join_words, remove_plural
from hetmatch_tf.text.folding import fold_diacritics
from hetmatch_tf.text.normalization import normalize_keywords
from hetmatch_tf.text.words import UNSPACED_CHARACTER, UNSPACED_SCRIPTS, WORD_CHARACTERS

_MATCH_SCHEMA = pl.Schema({"rule": pl.UInt32, "text_index": pl.UInt32})
# An unknown platform gets the rules that block the most.
_DEFAULT_PLATFORM = "amazon"
# A close variant in exact match may add or omit these.
_FUNCTION_WORDS = frozenset({"a", "an", "the", "and", "for", "of"})


@dataclass(slots=True)
class _TrieNode:
    """The rules that end at a sequence of words, and the node after each further word."""

    rules: list[int] = field(default_factory=list)
    children: dict[str, "_TrieNode"] = field(default_factory=dict)

    def insert_rule(self, rule: int, words: Iterable[str]) -> None:
        node = self
        for word in words:
            node = node.children.get(word) or node.children.setdefault(word, _TrieNode())
        node.rules.append(rule)

    def find_prefix_nodes(self, readings: Sequence[Sequence[str]]) -> Iterator[tuple[int, "_TrieNode"]]:
        """Yields the length and node of each prefix of a text, which has several readings of each word."""
        nodes = [self]
        for length, words in enumerate(readings, 1):
            nodes = [node.children[word] for node in nodes for word in words if word in node.children]
            if not nodes:
                return
            for node in nodes:
                yield length, node

    def find_subset_rules(self, words: set[str]) -> Iterator[int]:
        """Yields the rules whose words are all among `words`."""
        pending_nodes = [self]
        while pending_nodes:
            node = pending_nodes.pop()
            yield from node.rules
            pending_nodes += [node.children[word] for word in words if word in node.children]


class _AdRules:
    """The rules of one ad. The time to match a text does not depend on their number."""

    def __init__(self, blocks_close_variants: bool) -> None:
        self._blocks_close_variants = blocks_close_variants
        self._exact = _TrieNode()
        self._phrase = _TrieNode()
        self._broad = _TrieNode()
        self._exact_rules_by_variant_key: dict[str, list[int]] = defaultdict(list)

    def insert_rule(self, rule: int, words: list[str], match_type: str | None) -> None:
        if match_type == "phrase":
            self._phrase.insert_rule(rule, words)
        elif match_type == "exact":
            self._exact.insert_rule(rule, words)
            if self._blocks_close_variants:
                self._exact_rules_by_variant_key[_build_variant_key(words)].append(rule)
        else:
            self._broad.insert_rule(rule, sorted(set(words)))

    def find_rules(self, words: list[str], readings: list[Sequence[str]]) -> set[int]:
        rules: set[int] = set()
        for length, node in self._exact.find_prefix_nodes(readings):
            if length == len(words):
                rules.update(node.rules)
        if self._exact_rules_by_variant_key:
            rules.update(self._exact_rules_by_variant_key.get(_build_variant_key(words), ()))
        for start in range(len(words) if self._phrase.children else 0):
            for _, node in self._phrase.find_prefix_nodes(readings[start:]):
                rules.update(node.rules)
        if self._broad.children:
            rules.update(self._broad.find_subset_rules(set().union(*readings)))
        return rules


def find_blocked_texts(
    rules: pl.DataFrame, texts: pl.DataFrame, include_misspellings: bool = True
) -> pl.DataFrame:
    """Matches negative keywords against the texts of their ads, in time linear in the input and the result.

    An exact negative blocks the whole text, a phrase its words in order, and a broad one its words in any
    order. schemas/uploads.toml says which spellings each platform takes for the same word.

    Args:
        rules: Columns ad, platform, text and match_type. A null match type is broad.
        texts: Columns ad and text: queries or keywords, in any spelling.
        include_misspellings: Whether to count the misspellings that a platform may block. They are inferred
            from edit distance, so "glass" is also taken to block "grass".

    Returns:
        Distinct rows of `rule` and `text_index`, which are row indices into `rules` and `texts`, in order.
    """
    platform = pl.col("platform").cast(pl.String).str.to_lowercase()
    platform = (
        pl.when(platform.is_in(list(UPLOAD_FORMATS))).then(platform).otherwise(pl.lit(_DEFAULT_PLATFORM))
    )
    rules = rules.select("ad", "text", "match_type", platform=platform).with_row_index("rule")
    texts = texts.select("ad", "text").with_row_index("text_index").filter(pl.col("text") != "")
    matches: list[tuple[int, int]] = []
    for platform_rules in (
        rules.join(texts, "ad", "semi").filter(pl.col("text") != "").partition_by("platform")
    ):
        matching = UPLOAD_FORMATS[platform_rules["platform"][0]].matching
        platform_texts = texts.join(platform_rules, "ad", "semi")
        matches += _match_rules(platform_rules, platform_texts, matching, include_misspellings)
    return pl.DataFrame(matches, _MATCH_SCHEMA, orient="row").sort("rule", "text_index")


def _match_rules(
    rules: pl.DataFrame, texts: pl.DataFrame, matching: NegativeMatching, include_misspellings: bool
) -> Iterator[tuple[int, int]]:
    """Yields the (rule, text_index) pairs of one platform."""
    words_by_text = _split_texts(pl.concat([rules["text"], texts["text"]]).unique(), matching)
    rules_by_ad: dict[int, _AdRules] = defaultdict(lambda: _AdRules(matching.blocks_close_variants))
    rule_words: set[str] = set()
    for rule, ad, text, match_type in rules.select("rule", "ad", "text", "match_type").iter_rows():
        rules_by_ad[ad].insert_rule(rule, words_by_text[text], match_type)
        rule_words.update(words_by_text[text])

    all_words = set().union(*words_by_text.values())
    readings_by_word = {word: [word] for word in all_words}
    if matching.blocks_misspellings and include_misspellings:
        for word, rule_word in _find_misspellings(all_words, rule_words):
            readings_by_word[word].append(rule_word)
    for text_index, ad, text in texts.iter_rows():
        words = words_by_text[text]
        for rule in rules_by_ad[ad].find_rules(words, [readings_by_word[word] for word in words]):
            yield rule, text_index


def _split_texts(texts: pl.Series, matching: NegativeMatching) -> Mapping[str, list[str]]:
    """Returns the words that the platform compares in each text. A text without any is its own word."""
    text = pl.lit(normalize_keywords(texts.str.strip_chars()))
    text = unwrap_asin_expression(text).str.replace_all("’", "'", literal=True)
    if matching.ignored_pattern:
        text = text.str.replace_all(matching.ignored_pattern, "")
    if matching.blocks_close_variants and texts.str.contains(r"[^ -~]").any():
        text = fold_diacritics(text)
    word_parts = filter(None, [f"[{WORD_CHARACTERS}--[{UNSPACED_SCRIPTS}]]", matching.word_pattern])
    word_lists = pl.select(text.str.extract_all(f"{UNSPACED_CHARACTER}|(?:{'|'.join(word_parts)})+"))
    return {
        text: ([*map(remove_plural, words)] if matching.blocks_close_variants else words) or [text]
        for text, words in zip(texts.to_list(), word_lists.to_series().to_list(), strict=True)
    }


def _build_variant_key(words: list[str]) -> str:
    return join_words([word for word in words if word not in _FUNCTION_WORDS] or words)


def _find_misspellings(words: Iterable[str], rule_words: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yields each (word, rule word) that may differ by a typing error. Plurals and accents are not errors."""
    rule_words_by_key = defaultdict(list)
    for rule_word in rule_words:
        for key in _list_deletions(rule_word):
            rule_words_by_key[key].append(rule_word)
    for word in words:
        candidates = {other for key in _list_deletions(word) for other in rule_words_by_key.get(key, ())}
        for rule_word in candidates:
            is_variant = (
                remove_plural(word) == remove_plural(rule_word) or word.isascii() != rule_word.isascii()
            )
            if not is_variant and is_misspelling(word, rule_word):
                yield word, rule_word


def _list_deletions(word: str) -> list[str]:
    """Lists a word, and the word without each letter. Two words that differ by one edit share one of them."""
    if len(word) > MAX_MISSPELLED_LENGTH or not word.isalpha():
        return []
    return [word[:index] + word[index + 1 :] for index in range(len(word) + 1)]
