"""One loaded model version, with the operations that the API needs."""

import itertools
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import polars as pl

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.query import OPERATOR, Principal, Query
from hetmatch_tf.serve.messages import FoundAds, KnownAd, ModelFacts
from hetmatch_tf.serve.metrics import ServerMetrics
from hetmatch_tf.text.normalization import normalize_keyword

if TYPE_CHECKING:
    from hetmatch_tf.recommender import Answer, Recommender

# A serialized `messages.Answer`, or the error for an unknown ad.
QueryResult = bytes | InputError

_WARM_UP_AD_COUNT = 3
_WARM_UP_KEYWORD_COUNT = 2
_WARM_UP_NON_ASCII_TITLE = "é"


class ServingModel:
    """A warmed-up recommender that returns serialized responses.

    After construction it opens no file by path, so it keeps working after a rollback moves its directory.

    Attributes:
        metadata: The operator's response of `/v1/model`.
    """

    def __init__(self, recommender: "Recommender", metrics: ServerMetrics | None = None) -> None:
        """Prepares the ad search and runs warm-up queries.

        Args:
            recommender: A loaded model version.
            metrics: Counts the lists that are returned after the warm-up.
        """
        self._recommender = recommender
        graph = recommender.graph
        self.metadata = ModelFacts(
            version=recommender.version,
            ads=graph.counts["ad"],
            top_k=recommender.defaults.top_k,
            exclude=recommender.defaults.exclude,
            click_period=recommender.click_period,
            categories=sorted(name for name in graph.classifier.names if name),
        )
        self._ads = graph.ads.select(name for name in KnownAd.model_fields if name in graph.ads.columns)
        id_and_title = pl.concat_str(pl.exclude("category"), separator=" ", ignore_nulls=True)
        self._search_texts = self._ads.select(id_and_title.str.to_lowercase()).to_series()
        self._advertiser_ids = graph.ads["advertiser_id"]
        self._advertiser_metadata = _compute_advertiser_metadata(graph.ads)
        self._metrics: ServerMetrics | None = None
        self._run_warm_up_queries()
        self._metrics = metrics

    def get_metadata(self, principal: Principal) -> ModelFacts:
        """Describes the model.

        Args:
            principal: The caller. For an advertiser, the description covers only their own ads.

        Returns:
            The response of `/v1/model`.
        """
        if principal.advertiser_id is None:
            return self.metadata
        fields = self._advertiser_metadata.get(principal.advertiser_id, {"ads": 0, "categories": []})
        return self.metadata.model_copy(update=fields)

    def has_ad(self, ad_id: str, principal: Principal) -> bool:
        """Checks who owns an ad.

        Args:
            ad_id: The ad's id.
            principal: The caller.

        Returns:
            Whether the ad is known, and the caller may read it.
        """
        return self._recommender.find_ad_node(ad_id, principal=principal) != MISSING_INDEX

    def get_ad_version(self, ad_id: str, principal: Principal) -> int:
        """Finds the version that answers a query.

        Args:
            ad_id: The id of a known or a new ad.
            principal: The caller.

        Returns:
            The `version` of the answer.
        """
        return self.metadata.version

    def process_queries(self, queries: Sequence[Query], principal: Principal = OPERATOR) -> list[QueryResult]:
        """Computes the suggestions for a batch of queries.

        Args:
            queries: Queries for known or new ads, with any options.
            principal: The caller of all the queries. To an advertiser, another advertiser's ad is unknown.

        Returns:
            One result for each query, in order. The error of an unknown `ad_id` or of invalid `features` is
            returned and not raised, so that the other queries succeed.
        """
        results: dict[int, QueryResult] = {}
        valid_queries: dict[int, Query] = {}
        for index, query in enumerate(queries):
            try:
                self._recommender.validate_query(query, principal=principal)
            except InputError as error:
                # The traceback would create a reference cycle with this frame.
                results[index] = error.with_traceback(None)
            else:
                valid_queries[index] = query

        answers = self._answer_queries(list(valid_queries.values()), principal)
        for (index, query), answer in zip(valid_queries.items(), answers, strict=True):
            results[index] = self._serialize_response(query, answer, principal)
            if self._metrics and query.keywords is None:
                self._metrics.record_list(self.metadata.version, answer.suggestions.is_empty())
        return [results[index] for index in range(len(queries))]

    def find_ads(self, search_text: str, limit: int, principal: Principal = OPERATOR) -> FoundAds:
        """Searches the known ads by id and title.

        Args:
            search_text: Whitespace-separated substrings. An ad matches if it has them all, in any case.
            limit: The maximum number of ads to return.
            principal: The caller. An advertiser's search covers only their own ads.

        Returns:
            The matching ads in node order, except that an ad whose id equals `search_text` is first.
        """
        substrings = set(search_text.lower().split())
        conditions = [pl.lit(self._search_texts).str.contains(text, literal=True) for text in substrings]
        if not principal.is_operator:
            conditions.append(pl.lit(self._advertiser_ids) == principal.advertiser_id)
        matches = self._ads.filter(*conditions) if conditions else self._ads

        is_exact_id = pl.col("ad_id") == search_text.strip()
        other_matches = matches.head(limit).filter(~is_exact_id)
        first_matches = pl.concat([matches.filter(is_exact_id), other_matches]).head(limit)
        return FoundAds(ads=[KnownAd(**ad) for ad in first_matches.to_dicts()], total=matches.height)

    def _answer_queries(self, queries: Sequence[Query], principal: Principal) -> list["Answer"]:
        return self._recommender.answer_queries(queries, principal=principal)

    def get_recommender(self, principal: Principal) -> "Recommender":
        """Returns the model version that answers a caller's related queries."""
        return self._recommender

    def _run_warm_up_queries(self) -> None:
        """Runs every code path once, so that no request waits for compilation, tracing or a lookup table."""
        self._recommender.open_files()
        keywords = self._recommender.graph.keywords["keyword"].head(_WARM_UP_KEYWORD_COUNT).to_list()
        known_ads = [Query(ad_id) for ad_id in self._ads["ad_id"].head(_WARM_UP_AD_COUNT)]
        new_ads = [Query(title=title) for title in (*keywords, _WARM_UP_NON_ASCII_TITLE)]
        batches = (known_ads[:1], known_ads, new_ads[:1], new_ads)
        option_sets: list[dict[str, Any]] = [
            {"exclude": "bid"},
            {"exclude": "seen"},
            {"exclude": "none"},
            {"exclude_keywords": keywords, "top_k": 1},
            {"keywords": keywords},
        ]
        for batch, options, rank in itertools.product(batches, option_sets, (True, False)):
            self.process_queries([replace(query, rank=rank, **options) for query in batch])

    def _serialize_response(self, query: Query, answer: "Answer", principal: Principal) -> bytes:
        """Writes the JSON of a `messages.Answer`. Polars serializes the rows, without Python objects."""
        is_known = self._recommender.find_ad_node(query.ad_id, principal=principal) != MISSING_INDEX
        fields = [
            f'"version":{self.metadata.version}',
            f'"known":{"true" if is_known else "false"}',
            f'"category":{json.dumps(answer.category)}',
            f'"notice":{json.dumps(answer.notice)}',
            f'"suggestions":{answer.suggestions.write_json()}',
        ]
        if query.keywords is not None:
            scored = set(answer.suggestions["keyword"])
            unscored = [keyword for keyword in query.keywords if normalize_keyword(keyword) not in scored]
            fields.append(f'"unscored":{json.dumps(unscored)}')
        return ("{" + ",".join(fields) + "}").encode()


def _compute_advertiser_metadata(ads: pl.DataFrame) -> dict[str, dict[str, Any]]:
    """Returns the `ModelFacts` fields `ads` and `categories` of each advertiser id."""
    if "category" not in ads.columns:
        ads = ads.with_columns(category=pl.lit(None, pl.String))
    category = pl.col("category")
    advertisers = ads.group_by("advertiser_id").agg(
        ads=pl.len(), categories=category.filter(category != "").unique().sort()
    )
    return {row.pop("advertiser_id"): row for row in advertisers.iter_rows(named=True)}


# Returns the model that is currently served. The result changes when a new version is loaded.
ModelGetter = Callable[[], ServingModel]
