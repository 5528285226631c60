"""The public methods for the ads of a keyword, similar keywords, similar ads and vectors."""

import functools
import os
from typing import Any

import numpy as np
import polars as pl

from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.query import OPERATOR, Principal, Query
from hetmatch_tf.recommender.batches import BatchRecommender
from hetmatch_tf.recommender.keyword_query import KeywordQuery
from hetmatch_tf.recommender.related_search import RelatedSearch
from hetmatch_tf.recommender.vectors import iterate_vectors, write_vectors

_DEFAULT_TOP_K = 20
_TEXT_FIELDS = {"category", "description", "brand", "properties", "shop"}


class RelatedRecommender(BatchRecommender):
    """The public methods of `Recommender` other than suggestions."""

    def find_ads_for_keyword(
        self,
        keyword: str,
        top_k: int = _DEFAULT_TOP_K,
        *,
        exclude: str = "none",
        principal: Principal = OPERATOR,
    ) -> list[dict[str, Any]]:
        """Finds the known ads that suit a keyword.

        Example:
            for ad in recommender.find_ads_for_keyword("glass kettle", exclude="bid"):
                print(ad["ad_id"], ad["title"], ad["score"])

        Args:
            keyword: Any text. It need not be in the logs, unless the model has no ranker.
            top_k: The maximum number of ads, from 1 to 1,000.
            exclude: "bid" omits the ads that bid on the keyword, and "seen" also those with clicks from it.
            principal: The caller. An advertiser gets only their own ads.

        Returns:
            The ads that may be offered the keyword, best first. Each is a dict with `ad_id`, `title`,
            `category` and `rank`, and with the `score`, `expected_clicks` and `reason` that
            `suggest(ad_id, keywords=[keyword])` gives.

        Raises:
            InputError: An argument is invalid.
        """
        query = KeywordQuery(keyword, top_k, exclude)
        return self.related_search.find_ads_for_keyword(query, principal).to_dicts()

    def find_similar_keywords(
        self, keyword: str, top_k: int = _DEFAULT_TOP_K, *, principal: Principal = OPERATOR
    ) -> list[dict[str, Any]]:
        """Finds the logged keywords that lead to the same ads as a text, and mean the same.

        Args:
            keyword: Any text. It need not be in the logs.
            top_k: The maximum number of keywords, from 1 to 1,000.
            principal: The caller. An advertiser's own negative keywords and blocks apply.

        Returns:
            Other keywords, most similar first, without private or blocked ones. Each is a dict with
            `keyword`, `rank`, `score` (a cosine), and a suggestion's `searches`, `competition`, `bid_low`,
            `bid_high` and `variants`. There are none for text that is unlike anything in the logs.

        Raises:
            InputError: An argument is invalid.
        """
        return self.related_search.find_similar_keywords(KeywordQuery(keyword, top_k), principal).to_dicts()

    def find_similar_ads(
        self,
        ad_id: str | None = None,
        title: str | None = None,
        *,
        top_k: int = _DEFAULT_TOP_K,
        principal: Principal = OPERATOR,
        **ad_fields: Any,
    ) -> list[dict[str, Any]]:
        """Finds the known ads that suit the same keywords as an ad, and whose titles mean the same.

        Args:
            ad_id: See `suggest`.
            title: See `suggest`.
            top_k: The maximum number of ads, from 1 to 1,000.
            principal: The caller. An advertiser gets only their own ads.
            **ad_fields: More about a new ad: `category`, `description`, `brand`, `properties` and `shop`.

        Returns:
            Other ads, most similar first, without removed ones. Each is a dict with `ad_id`, `title`,
            `category`, `rank` and `score` (a cosine). There are none for an unfamiliar ad.

        Raises:
            UnknownAdError: `ad_id` is unknown, and there is neither a title nor a description.
            InputError: `Query` refuses a value.
            TypeError: A name in `ad_fields` is not one of those five.
        """
        query = Query(ad_id, title, top_k=top_k, **ad_fields)
        if other_names := ad_fields.keys() - _TEXT_FIELDS:
            raise TypeError(f"find_similar_ads does not take {', '.join(sorted(other_names))}.")
        node = self._resolve_ad_node(query, principal)
        if node == MISSING_INDEX:
            ads = self.matcher.build_new_ad_batch([query.ad_fields])
        else:
            ads = self.matcher.build_known_ad_batch(np.array([node]))
        return self.related_search.find_similar_ads(ads, query.top_k or _DEFAULT_TOP_K, principal).to_dicts()

    def get_vectors(self, node_type: str, *, principal: Principal = OPERATOR) -> pl.DataFrame:
        """Reads the towers' vectors. An ad's dot product with a keyword is its score with `rank=False`.

        Example:
            matrix = recommender.get_vectors("keyword")["vector"].to_numpy()

        Args:
            node_type: "ad" or "keyword".
            principal: The caller. An advertiser gets only their own ads.

        Returns:
            A table with `ad_id` or `keyword`, `version`, and `vector`, an array of `width` + 1 float32
            values. It omits removed ads, private queries, and keywords that are blocked for every ad.

        Raises:
            InputError: `node_type` is invalid.
        """
        return pl.concat(iterate_vectors(self, node_type, principal))

    def export_vectors(self, out: str | os.PathLike[str]) -> dict[str, int]:
        """Writes the tables of `get_vectors` as Parquet, as `hetmatch vectors` does.

        Args:
            out: A local or remote directory for `ad_vectors.parquet` and `keyword_vectors.parquet`.

        Returns:
            The number of rows in each file, by file name.

        Raises:
            InputError: A file of one of these names exists, and is not an earlier export.
            OSError: A file could not be written.
        """
        return write_vectors(self, os.fspath(out))

    @functools.cached_property
    def related_search(self) -> RelatedSearch:
        """The search behind the three `find_` methods above, created on first use."""
        return RelatedSearch(self)
