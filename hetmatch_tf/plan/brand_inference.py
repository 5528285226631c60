"""Infers brand names that the logs do not state, from campaign names and from metrics.

A missed brand costs little, because `--brand` can name it. A product word that is taken for a brand would
exempt generic traffic from the plan. So a name must start its texts, as a brand does and a product noun does
not, and it keeps each following word that the texts give no reason to drop.
"""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator

import polars as pl

from hetmatch_tf.core.expressions import sum_or_null
from hetmatch_tf.plan.batches import AccountBatch
from hetmatch_tf.plan.brand_matching import list_ad_name_words
from hetmatch_tf.text.brand_names import is_common_word, split_name
from hetmatch_tf.text.close_variants import Words, remove_plural
from hetmatch_tf.text.descriptive_words import DESCRIPTIVE_WORDS

# These match a name in lower case, with one space between its words.
_BRAND_NAME = r"\b(brand|branded|marke|marque|marca|merk|trademark)\b|品牌词|指名"
_NOT_BRAND_NAME = (
    r"\b(non|no|not|un|ex|excl|excluding|without|off|sponsored|nicht|ohne|hors|sans|sin) (brand|mar[kqc])"
    r"|\bbrand (new|awareness|excluded|exclusions?|negated|lift)\b|\b(generic|generisch|nonbrand|unbranded)\b"
)
_RIVAL_NAME = (
    r"\b(competitors?|competition|conquest|conquesting|rivals?|wettbewerb|wettbewerber|konkurrenz|concurrents?"
    r"|competencia|competidores|(comp|other) brands?)\b|竞品|競合"
)
_NOT_RIVAL_NAME = r"\b(non|no|not|ex|excl|excluding|without|low|high|medium) (compet|rival)"

_MAX_NAME_WORDS = 3
# A phrase is generic if its share of the generic campaigns' clicks is this fraction of its share here.
_MAX_GENERIC_SHARE_RATIO = 0.2
_MIN_BRAND_CAMPAIGN_SHARE = 0.5
# Without keywords, a rival's name must start this many queries, or be in the name of its ad group.
_MIN_RIVAL_QUERY_COUNT = 3
_MIN_LEADING_SHARE = 0.6

_MIN_CLICK_THROUGH_RATIO = 5
_MAX_CPA_RATIO = 0.25
_MIN_CONVERSIONS = 10
_METRICS = ("impressions", "clicks", "cost", "conversions")
_NAME_SCHEMA = pl.Schema({"account": pl.Int32, "brand_name": pl.String})


def list_texts(batch: AccountBatch) -> pl.DataFrame:
    """Lists the queries and the keywords of a batch.

    Args:
        batch: The accounts.

    Returns:
        Columns: account, ad, text, is_keyword, has_target (whether the logs say what bought a query),
        impressions, clicks, cost and conversions. A keyword has the metrics of its own report.
    """
    queries = batch.terms.filter(~pl.col("is_product")).select(
        "account", "ad", *_METRICS, text="term", is_keyword=False, has_target=pl.col("target").is_not_null()
    )
    keywords = batch.targets.filter(pl.col("target_kind") == "keyword").select(
        "account", "ad", *_METRICS, text="target", is_keyword=True, has_target=True
    )
    return pl.concat([queries, keywords]).with_columns(pl.col("clicks").fill_null(0))


def infer_names_from_campaigns(texts: pl.DataFrame, ads: pl.DataFrame) -> pl.DataFrame:
    """Finds the names that brand campaigns and competitor campaigns bid on.

    Args:
        texts: The result of `list_texts`.
        ads: Rows of `select_ads`.

    Returns:
        Columns: account, brand_name and is_rival.
    """
    is_rival = pl.coalesce(_classify_name("ad_group"), _classify_name("campaign"))
    ads = ads.select("ad", "account", "campaign", "ad_group", is_rival=is_rival)
    ads = ads.filter(pl.col("is_rival").is_not_null().any().over("account"))
    rows = []
    for (account,), account_texts in texts.join(ads.drop("account"), "ad").group_by("account"):
        generic_texts = _TextIndex(account_texts.filter(pl.col("is_rival").is_null()))
        for _, brand_texts in account_texts.filter(~pl.col("is_rival")).group_by("campaign"):
            rows += [(account, name, False) for name in _find_own_names(brand_texts, generic_texts)]
        rival_texts = account_texts.filter("is_rival")
        rows += [(account, name, True) for name in _find_rival_names(rival_texts, generic_texts)]
    return pl.DataFrame(sorted(rows), {**_NAME_SCHEMA, "is_rival": pl.Boolean}, orient="row")


def infer_names_from_metrics(texts: pl.DataFrame, ads: pl.DataFrame) -> pl.DataFrame:
    """Finds words with a far higher click-through and a far lower cost per conversion than the rest.

    Args:
        texts: Rows of `list_texts`, for whole accounts.
        ads: Rows of `select_ads`. A word of their names is taken for a product.

    Returns:
        Columns: account and brand_name.
    """
    # Keywords and queries describe the same clicks, so keywords count only in an account without queries.
    texts = texts.drop_nulls(_METRICS).filter(
        pl.col("is_keyword") == pl.col("is_keyword").all().over("account")
    )
    totals = texts.group_by("account").agg(sum_or_null(metric).name.prefix("total_") for metric in _METRICS)
    leading_words = texts.with_columns(word=pl.col("text").str.extract(r"^\+?(\S+)"))
    candidates = _select_outliers(leading_words, totals)
    if candidates.is_empty():
        return _NAME_SCHEMA.to_frame()

    texts = texts.join(candidates, "account", "semi")
    all_words = texts.with_columns(word=pl.col("text").str.extract_all(r"[^\s+]+").list.unique()).explode(
        "word"
    )
    candidates = _select_outliers(all_words.join(candidates, ["account", "word"], "semi"), totals)
    name_words = set(list_ad_name_words(ads.join(candidates, "account", "semi")).iter_rows())
    rows = []
    for (account,), account_texts in texts.join(candidates, "account", "semi").group_by("account"):
        index = _TextIndex(account_texts)
        for word in candidates.filter(account=account)["word"]:
            phrase = tuple(split_name(word))
            is_product = all((account, remove_plural(part)) in name_words for part in phrase)
            if not is_product and not _is_descriptive(phrase) and index.is_leading(phrase):
                rows.append((account, index.complete_name(phrase, index)))
    return pl.DataFrame(sorted(rows), _NAME_SCHEMA, orient="row")


class _TextIndex:
    """The distinct texts that contain each phrase of up to `_MAX_NAME_WORDS` words."""

    def __init__(self, texts: pl.DataFrame) -> None:
        self._weights: Counter[Words] = Counter()
        self._keywords = set()
        totals = texts.group_by("text").agg(pl.sum("clicks"), pl.any("is_keyword"))
        for text, clicks, is_keyword in totals.iter_rows():
            words = tuple(split_name(text))
            self._weights[words] += clicks + 1  # A keyword without clicks is evidence too.
            if is_keyword:
                self._keywords.add(words)
        self._total_weight = self._weights.total()
        self._texts_by_phrase: defaultdict[Words, set[Words]] = defaultdict(set)
        for words in self._weights:
            for start in range(len(words)):
                for phrase in _list_prefixes(words[start:]):
                    self._texts_by_phrase[phrase].add(words)

    def is_empty(self) -> bool:
        return not self._weights

    def get_texts(self, phrase: Words) -> set[Words]:
        return self._texts_by_phrase.get(phrase, set())

    def compute_share(self, phrase: Words) -> float:
        return sum(self._weights[words] for words in self.get_texts(phrase)) / (self._total_weight or 1)

    def has_keyword(self, phrase: Words) -> bool:
        return not self._keywords.isdisjoint(self.get_texts(phrase))

    def is_leading(self, phrase: Words) -> bool:
        """Tells whether `phrase` starts most of the texts that contain it."""
        texts = self.get_texts(phrase)
        leading_count = sum(words[: len(phrase)] == phrase for words in texts)
        return leading_count > 0 and leading_count >= _MIN_LEADING_SHARE * len(texts)

    def complete_name(self, phrase: Words, generic_texts: "_TextIndex") -> str:
        """Extends `phrase` by the words that always follow it, less final ones that occur without it."""
        texts = [words for words in self.get_texts(phrase) if words[: len(phrase)] == phrase]
        columns = itertools.takewhile(lambda column: len(set(column)) == 1, zip(*texts, strict=False))
        name = [column[0] for column in columns]
        while len(name) > len(phrase) and generic_texts.get_texts((name[-1],)) - generic_texts.get_texts(
            phrase
        ):
            name.pop()
        return " ".join(name)


def _classify_name(column: str) -> pl.Expr:
    """True for a competitor campaign's name, false for a brand campaign's, and null for any other."""
    name = pl.col(column).str.replace_all(r"(\p{Ll})(\p{Lu})", "$1 $2").str.to_lowercase()
    name = name.str.replace_all(r"[^\p{L}]+", " ")
    is_rival = name.str.contains(_RIVAL_NAME) & ~name.str.contains(_NOT_RIVAL_NAME)
    is_brand = name.str.contains(_BRAND_NAME) & ~name.str.contains(_NOT_BRAND_NAME)
    return pl.when(is_rival | is_brand).then(is_rival)


def _list_prefixes(words: Words) -> Iterator[Words]:
    return (words[:length] for length in range(1, min(len(words), _MAX_NAME_WORDS) + 1))


def _is_descriptive(phrase: Words) -> bool:
    return all(is_common_word(word) or word in DESCRIPTIVE_WORDS for word in phrase)


def _list_candidates(texts: pl.DataFrame, index: _TextIndex, generic_texts: _TextIndex) -> list[Words]:
    """Lists the shortest start of each keyword that is not generic, with the most widely used first."""
    if generic_texts.is_empty():
        return []
    # The queries of a broad keyword or a product target need not have the name that the campaign is for.
    seeds = texts.filter(pl.col("is_keyword") | ~pl.col("has_target"))["text"].unique()
    seed_words = {tuple(split_name(text)) for text in seeds}

    @functools.cache
    def is_name(phrase: Words) -> bool:
        # A longer phrase starts with a generic word, as "stone peak" does. One keyword is no evidence.
        if len(phrase) > 1 and (len(index.get_texts(phrase) & seed_words) == 1 or is_common_word(phrase[-1])):
            return False
        is_generic = generic_texts.compute_share(phrase) >= _MAX_GENERIC_SHARE_RATIO * index.compute_share(
            phrase
        )
        return not is_generic and not _is_descriptive(phrase) and index.is_leading(phrase)

    phrases = {next(filter(is_name, _list_prefixes(words)), ()) for words in seed_words} - {()}
    seeds_by_phrase = {phrase: index.get_texts(phrase) & seed_words for phrase in phrases}
    candidates = []
    covered_seeds: set[Words] = set()
    for phrase in sorted(phrases, key=lambda phrase: (-len(seeds_by_phrase[phrase]), phrase)):
        # A word that shares a keyword with a more widely used name is that brand's product.
        if covered_seeds.isdisjoint(seeds_by_phrase[phrase]):
            candidates.append(phrase)
            covered_seeds |= seeds_by_phrase[phrase]
    return candidates


def _find_own_names(texts: pl.DataFrame, generic_texts: _TextIndex) -> Iterator[str]:
    index = _TextIndex(texts)
    for phrase in _list_candidates(texts, index, generic_texts):
        if index.compute_share(phrase) >= _MIN_BRAND_CAMPAIGN_SHARE:
            yield index.complete_name(phrase, generic_texts)


def _find_rival_names(texts: pl.DataFrame, generic_texts: _TextIndex) -> Iterator[str]:
    index = _TextIndex(texts)
    ad_group_words = set(split_name(" ".join(texts["ad_group"].drop_nulls().unique())))
    for phrase in _list_candidates(texts, index, generic_texts):
        is_frequent = len(index.get_texts(phrase)) >= _MIN_RIVAL_QUERY_COUNT
        is_intended = index.has_keyword(phrase) or ad_group_words.issuperset(phrase) or is_frequent
        if is_intended and not generic_texts.has_keyword(phrase):
            yield index.complete_name(phrase, generic_texts)


def _select_outliers(words: pl.DataFrame, totals: pl.DataFrame) -> pl.DataFrame:
    """Returns the account and word of each word whose texts perform far better than the account's others."""
    sums = words.group_by("account", "word").agg(pl.col(_METRICS).sum()).join(totals, "account")
    impressions, clicks, cost, conversions = map(pl.col, _METRICS)
    other_impressions, other_clicks, other_cost, other_conversions = (
        pl.col(f"total_{metric}") - pl.col(metric) for metric in _METRICS
    )
    outliers = sums.filter(
        conversions >= _MIN_CONVERSIONS,
        other_conversions >= _MIN_CONVERSIONS,
        clicks / impressions >= _MIN_CLICK_THROUGH_RATIO * other_clicks / other_impressions,
        cost / conversions <= _MAX_CPA_RATIO * other_cost / other_conversions,
    )
    return outliers.select("account", "word")
