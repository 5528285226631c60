"""`suggest_many` with a frame."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pytest

from hetmatch_tf import InputError, UnknownAdError
from hetmatch_tf.query import Query
from hetmatch_tf.recommender.frames import QueryFrame

ROWS = {
    "Ad ID": ["ad-2", None, "ad-2", "new-1"],
    "title": [None, "Glass kettle", None, "zzqx qqzx"],
    "top_k": [2, None, 1, None],
    "unread": [1, 2, 3, 4],
}


def test_polars_rows_equal_suggest(recommender):
    result = recommender.suggest_many(pl.DataFrame(ROWS), top_k=3)
    expected = [
        {"input_row": index, "ad_id": ad_id, **suggestion, "version": 1}
        for index, (ad_id, title, top_k, _) in enumerate(zip(*ROWS.values(), strict=True))
        for suggestion in recommender.suggest(ad_id, title, top_k=top_k or 3)
    ]
    assert result["input_row"].to_list()[:6] == [0, 0, 1, 1, 1, 2]
    assert result.to_dicts() == expected


def test_pandas_result_has_the_input_labels(recommender):
    frame = pd.DataFrame(ROWS, index=[40, 30, 20, 10])[:3]
    result = recommender.suggest_many(frame, top_k=np.int64(3))
    assert result.index.tolist() == [40, 40, 30, 30, 30, 20]
    assert frame.join(result)["unread"].tolist() == [1, 1, 2, 2, 2, 3]
    expected = recommender.suggest_many(pl.DataFrame(ROWS)[:3], top_k=3)
    assert pl.from_pandas(result).to_dicts() == expected.to_dicts()


def test_integer_ids_in_the_index_keep_their_type(recommender):
    frame = pd.DataFrame({"title": ["Glass kettle"] * 2}, index=pd.Index([8, 7], name="ad_id"))
    result = recommender.suggest_many(frame, top_k=2)
    assert result.groupby("ad_id").size().to_dict() == {7: 2, 8: 2}


@pytest.mark.parametrize("library", [pl, pd])
def test_empty_frame_gives_the_same_columns(recommender, library):
    frame = library.DataFrame({"ad_id": ["ad-2"]})
    result = recommender.suggest_many(frame[:0])
    assert len(result) == 0
    assert list(result.columns) == list(recommender.suggest_many(frame).columns)


def test_advertiser_id_selects_the_blocks_of_a_new_ad(recommender, block_keyword, advertiser):
    keyword = recommender.suggest(title="Glass kettle")[0]["keyword"]
    block_keyword(keyword, advertiser_id=advertiser.advertiser_id)
    frame = pl.DataFrame(
        {"title": ["Glass kettle"] * 2, "advertiser_id": [advertiser.advertiser_id, "other"]}
    )
    assert recommender.suggest_many(frame).filter(keyword=keyword)["input_row"].to_list() == [1]
    assert recommender.suggest_many(frame, principal=advertiser).filter(keyword=keyword).is_empty()


def test_advertiser_id_column_gives_no_access(recommender, ads, advertiser):
    is_own = pl.col("advertiser_id") == advertiser.advertiser_id
    frame = pl.concat([ads.filter(is_own).head(1), ads.filter(~is_own).head(1)])
    with pytest.raises(UnknownAdError, match=r"^queries, row 1: The model does not know"):
        recommender.suggest_many(frame.select("ad_id", "advertiser_id"), principal=advertiser)


def test_values_are_converted_as_in_a_file():
    frame = pd.DataFrame(
        {
            "ad_id": [7, np.nan],
            "title": pd.Categorical([None, " Mug "]),
            "category": [None, ["Home", "Mugs"]],
            "keywords": [np.array(["mug", "cup"]), None],
        }
    )
    assert QueryFrame(frame, {}, lambda _: False).queries == [
        Query("7", keywords=["mug", "cup"]),
        Query(title="Mug", category="Home > Mugs"),
    ]


def test_feature_columns_become_features():
    frame = pd.DataFrame(
        {
            "title": ["Mug", "Cup"],
            "price": [9.5, np.nan],
            "image": [np.array([1.0, 2.0]), None],
            "features": [{"stock": 3}, None],
            "unread": [1, 2],
        }
    )
    queries = QueryFrame(frame, {}, {"price", "image"}.__contains__).queries
    assert [query.features for query in queries] == [
        {"price": 9.5, "image": [1.0, 2.0], "stock": 3},
        {"price": None, "image": None, "stock": None},
    ]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"name": ["Mug"]}, "queries needs the column ad_id, title or description. It has 'name'."),
        ({"title": ["Mug"], "Title": ["Cup"]}, "queries: 'title' and 'Title' both mean title."),
        ({"title": ["Mug", " "]}, "queries, row 1: Give an ad_id"),
        ({"title": ["Mug"], "top_k": [2.5]}, "queries, row 0: top_k must be an integer"),
    ],
)
def test_error_names_the_column_or_the_row(columns, message):
    with pytest.raises(InputError, match=re.escape(message)):
        QueryFrame(pl.DataFrame(columns), {}, lambda _: False)


def test_options_need_a_frame(recommender):
    with pytest.raises(TypeError, match="top_k only with a frame"):
        recommender.suggest_many([Query("ad-2")], top_k=3)


def test_column_of_ids_is_refused_with_expected_types(recommender):
    with pytest.raises(TypeError, match=r"column ad_id, or a list of Query objects.* of type str"):
        recommender.suggest_many(pl.Series(["ad-1"]))
