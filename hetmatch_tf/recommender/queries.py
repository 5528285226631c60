"""The public recommender: checks who may read each ad, groups queries into batches, and answers them."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, overload

import numpy as np
import polars as pl

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.frames import is_frame
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.match.matcher import AdBatch
from hetmatch_tf.notices import RULES_NOTICE, get_notice, get_unscored_notice
from hetmatch_tf.query import OPERATOR, Principal, Query
from hetmatch_tf.rank.candidates import MAX_NEW_TEXTS_PER_AD
from hetmatch_tf.rank.folding import FoldedKeywords
from hetmatch_tf.recommender.batches import ADS_PER_BATCH
from hetmatch_tf.recommender.frames import QueryFrame, add_row_to_error
from hetmatch_tf.recommender.related_queries import RelatedRecommender
from hetmatch_tf.text.normalization import normalize_keyword

# One row of a suggestion table, by column name. `Recommender.suggest` describes the columns.
Suggestion = dict[str, Any]


class _BatchOptions(NamedTuple):
    """What the queries of one batch have in common."""

    is_known_ad: bool
    top_k: int
    exclude: str
    rank: bool
    has_keywords: bool


class Answer(NamedTuple):
    """The answer to one query.

    Attributes:
        suggestions: A table with a row for each suggestion, and the columns that `Recommender.suggest` lists.
        category: The category that was searched, in lower case. None if the logs have no categories, or the
            ad resembles none.
        notice: Why the list is empty or shorter than `top_k`, as a sentence. Otherwise None.
        version: The model version that computed the answer.
    """

    suggestions: pl.DataFrame
    category: str | None
    notice: str | None
    version: int


class Recommender(RelatedRecommender):
    """Suggests keywords for known and new ads. `hetmatch_tf.load` returns one.

    Example:
        recommender = hetmatch_tf.load("out")
        recommender.suggest(title="Glass kettle, 1.7 l", top_k=10)
    """

    def suggest(
        self,
        ad_id: str | None = None,
        title: str | None = None,
        *,
        principal: Principal = OPERATOR,
        **options: Any,
    ) -> list[Suggestion]:
        """Suggests keywords for one ad.

        Example:
            recommender = hetmatch_tf.load("out")
            recommender.suggest("ad-17")  # An ad from the logs.
            for suggestion in recommender.suggest(title="Glass kettle, 1.7 l", top_k=5):  # A new ad.
                print(suggestion["keyword"], suggestion["score"], suggestion["reason"])

        Args:
            ad_id: The ad's id. If the model knows it, the ad is answered from the graph, and its text here
                is ignored.
            title: The title of a new ad.
            principal: The caller. By default it is the operator, who may read every ad. To an advertiser,
                another advertiser's `ad_id` is an unknown id.
            **options: The other fields of `hetmatch_tf.query.Query`: `category`, `description`, `brand`,
                `properties`, `shop`, `features`, `top_k`, `exclude`, `exclude_keywords`, `keywords` and
                `rank`.

        Returns:
            The suggestions, best first. There are fewer than `top_k`, or none, if too few keywords are
            eligible and relevant. Each is a dict in which a value that the logs cannot support is None:

            - `keyword`: The normalized keyword text.
            - `rank`: The position in the list, from 1.
            - `score`: The ranker's estimate, from 0 to 1, that the keyword suits the ad. Without a ranker,
              the towers' unbounded similarity. `--objective` changes its meaning: see docs/features.md.
            - `expected_clicks`: A forecast of the clicks that it and its variants would bring the ad in
              `click_period`.
            - `searches`: The search volume of it and its variants, from the `keywords` table.
            - `competition`: The number of advertisers who bid on it.
            - `bid_low`, `bid_high`: The means of the lower and the upper half of their bids.
            - `reason`: The strongest evidence for the keyword, as a sentence.
            - `source`: "logs", or "composed" for a keyword that was built from the ad's own words.
            - `variants`: The other spellings that the row stands for, commonest first. It may be empty.
            - `rival_brand`: Whether the keyword has the name of a brand that is not the ad's.

        Raises:
            UnknownAdError: `ad_id` is unknown, and there is neither a title nor a description.
            InputError: `Query` refuses a value.
            TypeError: An option is not a field of `Query`.
        """
        return self.suggest_many([Query(ad_id, title, **options)], principal=principal)[0]

    @overload
    def suggest_many(
        self, queries: Sequence[Query], *, principal: Principal = OPERATOR
    ) -> list[list[Suggestion]]: ...

    @overload
    def suggest_many(self, queries: Any, *, principal: Principal = OPERATOR, **options: Any) -> Any: ...

    def suggest_many(self, queries: Any, *, principal: Principal = OPERATOR, **options: Any) -> Any:
        """Suggests keywords for many ads. It is much faster per ad than `suggest`, with the same results.

        Example:
            from hetmatch_tf.query import Query

            queries = [Query("ad-17"), Query(title="Glass kettle, 1.7 l", top_k=5)]
            known_ad_suggestions, new_ad_suggestions = recommender.suggest_many(queries)

            suggestions = recommender.suggest_many(pl.DataFrame({"title": ["Desk lamp", "Mug"]}), top_k=5)

        Args:
            queries: Any number of queries. Known ads, new ads and different options may be mixed. Or a Polars
                or pandas frame with a row for each ad, whose columns are named like the fields of `Query`.
                A new ad's `advertiser_id` and `--features` columns are read too, and others are ignored.
            principal: The caller of all the queries. See `suggest`.
            **options: For a frame, fields of `Query` for the rows that have no value for them.

        Returns:
            One list for each query, in the order of `queries`. `suggest` describes its elements. For a frame,
            one frame of the same library with a row for each suggestion: `input_row` (the 0-based index of
            the row that it answers), that row's `ad_id`, the columns of `suggest`, and `version`.

        Raises:
            UnknownAdError: A query has an unknown `ad_id`, and neither a title nor a description. No query
                is answered then; `validate_query` finds such queries beforehand.
            InputError: `Query` refuses a row of a frame.
            TypeError: An option is not a field of `Query`. Or `queries` is not a frame, and there are
                options or an element is not a `Query`.
        """
        if is_frame(queries):
            return self._answer_frame(QueryFrame(queries, options, self._is_feature_column), principal)
        if options:
            raise TypeError(
                f"suggest_many takes {', '.join(options)} only with a frame. Set it in each Query."
            )
        for query in queries:
            if not isinstance(query, Query):
                raise TypeError(
                    "queries must be a frame, such as one with the column ad_id, or a list of Query objects. "
                    f"Received an element of type {type(query).__name__}."
                )
        return [table.to_dicts() for table in self.suggest_tables(queries, principal=principal)]

    def suggest_tables(
        self, queries: Sequence[Query], *, principal: Principal = OPERATOR
    ) -> list[pl.DataFrame]:
        """Does what `suggest_many` does, and returns Polars tables.

        Args:
            queries: Any number of queries.
            principal: The caller of all the queries. See `suggest`.

        Returns:
            One table for each query, with a row for each suggestion and the columns that `suggest` lists.

        Raises:
            UnknownAdError: `validate_query` refuses a query.
        """
        return [answer.suggestions for answer in self.answer_queries(queries, principal=principal)]

    def answer_queries(self, queries: Sequence[Query], *, principal: Principal = OPERATOR) -> list[Answer]:
        """Does what `suggest_tables` does, and says which category was used and why a list is short.

        Example:
            (answer,) = recommender.answer_queries([Query(title="Tax advice for dentists")])
            print(answer.notice)

        Args:
            queries: Any number of queries.
            principal: The caller of all the queries. See `suggest`.

        Returns:
            One answer for each query.

        Raises:
            UnknownAdError: `validate_query` refuses a query.
        """
        ad_nodes = np.array([self._resolve_ad_node(query, principal) for query in queries], np.int64)
        owner_ids = [principal.advertiser_id] * len(queries)
        return self._answer_resolved_queries(queries, ad_nodes, owner_ids, principal)

    def open_files(self) -> None:
        """Opens the files that would be opened on first use, because a rollback or a run may move them."""
        for index in self._search_indexes:
            index.load_searchers()
        keywords = self._keyword_texts.head(1).to_list()
        known_ads = [Query(ad_id) for ad_id in self.graph.ads["ad_id"].head(1)]
        self.answer_queries([*known_ads, *(Query(title=keyword) for keyword in keywords)])
        # The indexes of the related queries are still built on first use.
        _ = self.related_search

    def validate_query(self, query: Query, *, principal: Principal = OPERATOR) -> None:
        """Checks that the model can answer a query.

        Args:
            query: The query.
            principal: The caller. See `suggest`.

        Raises:
            UnknownAdError: The query has neither a title nor a description, and its `ad_id` is unknown or
                belongs to another advertiser. The message is the same in both cases.
            InputError: The model refuses a new ad's `features`.
        """
        self._resolve_ad_node(query, principal)

    def _is_feature_column(self, name: str) -> bool:
        return self.ranking is not None and self.ranking.feature_columns.find_column(name) is not None

    def _answer_frame(self, frame: QueryFrame, principal: Principal) -> Any:
        ad_nodes = np.empty(len(frame.queries), np.int64)
        for index, query in enumerate(frame.queries):
            try:
                ad_nodes[index] = self._resolve_ad_node(query, principal)
            except InputError as error:
                raise add_row_to_error(error, index) from None
        # An advertiser's new ads are their own, whatever the frame says.
        owner_ids = (
            frame.advertiser_ids if principal.is_operator else [principal.advertiser_id] * len(ad_nodes)
        )
        answers = self._answer_resolved_queries(frame.queries, ad_nodes, owner_ids, principal)
        tables = [answer.suggestions for answer in answers]
        suggestions = pl.concat(tables, rechunk=True) if tables else self.build_empty_table()
        suggestions = suggestions.with_columns(version=pl.lit(self.version, pl.Int32))
        return frame.build_result(suggestions, [len(table) for table in tables])

    def _answer_resolved_queries(
        self,
        queries: Sequence[Query],
        ad_nodes: np.ndarray,
        owner_ids: Sequence[str | None],
        principal: Principal,
    ) -> list[Answer]:
        """Answers queries in batches. `owner_ids` has the advertiser of each ad, in case it is new."""
        indices_by_options: dict[_BatchOptions, list[int]] = defaultdict(list)
        for index, query in enumerate(queries):
            indices_by_options[self._get_batch_options(query, ad_nodes[index])].append(index)

        answers: dict[int, Answer] = {}
        for options, indices in indices_by_options.items():
            for start in range(0, len(indices), ADS_PER_BATCH):
                batch_indices = indices[start : start + ADS_PER_BATCH]
                batch_queries = [queries[index] for index in batch_indices]
                batch_owner_ids = [owner_ids[index] for index in batch_indices]
                batch_answers = self._answer_batch(
                    batch_queries, ad_nodes[batch_indices], batch_owner_ids, options, principal
                )
                answers.update(zip(batch_indices, batch_answers, strict=True))
        return [answers[index] for index in range(len(queries))]

    def _get_batch_options(self, query: Query, ad_node: int) -> _BatchOptions:
        return _BatchOptions(
            is_known_ad=ad_node != MISSING_INDEX,
            top_k=query.top_k or self.defaults.top_k,
            exclude=query.exclude or self.defaults.exclude,
            rank=query.rank,
            has_keywords=query.keywords is not None,
        )

    def _answer_batch(
        self,
        queries: Sequence[Query],
        ad_nodes: np.ndarray,
        owner_ids: Sequence[str | None],
        options: _BatchOptions,
        principal: Principal,
    ) -> list[Answer]:
        new_ads = None
        if options.is_known_ad:
            ads = self.matcher.build_known_ad_batch(ad_nodes)
        else:
            new_ads = [
                query.ad_fields | {"advertiser_id": owner_id}
                for query, owner_id in zip(queries, owner_ids, strict=True)
            ]
            ads = self.matcher.build_new_ad_batch(new_ads)
        lists = self._rank_batch(queries, ads, options, principal)
        batch_table = self._describe_lists(lists, ads, new_ads)
        row_bounds = itertools.pairwise(lists.ranked.keywords.starts.tolist())
        tables = [batch_table.slice(start, end - start) for start, end in row_bounds]

        categories = self.matcher.get_category_names(ads)
        is_removed = self.graph.policy.find_removed_ads(ads.nodes)
        answers = []
        for row, table in enumerate(tables):
            is_unfamiliar = bool(ads.is_unfamiliar[row])
            notice = get_notice(is_removed[row], is_unfamiliar, len(table), options.top_k)
            if options.has_keywords and not is_removed[row]:
                requested_count = len(set(map(normalize_keyword, queries[row].keywords or ())))
                notice = get_unscored_notice(requested_count, len(table), MAX_NEW_TEXTS_PER_AD)
            has_rules = ads.scope.business_rules is not None and len(ads.scope.business_rules[row]) > 0
            if notice and has_rules and not (is_removed[row] or is_unfamiliar):
                notice = f"{notice} {RULES_NOTICE}"
            answers.append(Answer(table, None if is_unfamiliar else categories[row], notice, self.version))
        return answers

    def _rank_batch(
        self, queries: Sequence[Query], ads: AdBatch, options: _BatchOptions, principal: Principal
    ) -> FoldedKeywords:
        own_evidence_only = not principal.is_operator
        excluded_texts = [list(map(normalize_keyword, query.exclude_keywords)) for query in queries]
        if not options.has_keywords:
            return self.build_lists(
                ads,
                options.top_k,
                options.exclude,
                excluded_texts=excluded_texts,
                rank=options.rank,
                own_evidence_only=own_evidence_only,
            )

        ranked = self.score_keyword_lists(
            ads,
            [query.keywords or () for query in queries],
            options.exclude,
            excluded_texts=excluded_texts,
            rank=options.rank,
            own_evidence_only=own_evidence_only,
        )
        return FoldedKeywords.from_unfolded(ranked)
