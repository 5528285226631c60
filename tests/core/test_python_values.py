"""NumPy values as settings and arguments."""

import json
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

from hetmatch_tf import InputError
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.generate import generate, planted_pairs
from hetmatch_tf.logs import ReadOptions
from hetmatch_tf.query import Principal, Query
from tests.support import find_differing_files


def test_numpy_settings_serialize_as_builtin_settings():
    actual = Settings.from_values(
        top_k=np.int64(5),
        seed=np.array(3),
        hide=np.float32(0.1),
        decay=np.False_,
        ranker=np.str_("ffm"),
        since=np.datetime64("2026-01-02"),
    )
    expected = Settings.from_values(top_k=5, seed=3, hide=0.1, decay=False, ranker="ffm", since="2026-01-02")
    assert json.dumps(actual.to_flat_dict()) == json.dumps(expected.to_flat_dict())


@pytest.mark.parametrize(
    "until",
    [
        np.datetime64("2026-01-02T03:00", "ns"),
        pd.Timestamp("2026-01-02T08:30+05:30"),
        datetime(2026, 1, 2, 3, tzinfo=UTC),
    ],
)
def test_time_values_set_the_window(until):
    assert ReadOptions(until=until).window[1] == datetime(2026, 1, 2, 3)


@pytest.mark.parametrize("top_k", [np.int8(0), np.float32(2.5), np.True_, np.array([1, 2])])
def test_invalid_numpy_setting_is_refused(top_k):
    with pytest.raises(InputError, match="--top_k must be an integer from 1 to 1000"):
        Settings.from_values(top_k=top_k)


@pytest.mark.parametrize("create_array", [np.array, pd.Series, pd.Index, pl.Series])
def test_query_accepts_arrays_and_numpy_scalars(create_array):
    keywords = create_array(["mug", "cup"])
    actual = Query(np.int64(7), brand=np.nan, top_k=np.uint8(3), keywords=keywords, rank=np.False_)
    assert actual == Query("7", top_k=3, keywords=["mug", "cup"], rank=False)


def test_missing_advertiser_id_does_not_become_the_operator():
    assert Principal(np.float64(7)) == Principal("7")
    with pytest.raises(InputError, match="advertiser_id must be a string, not nan"):
        Principal(np.float64("nan"))


def test_generator_accepts_numpy_integers(tmp_path):
    generate(np.int64(20), str(tmp_path / "numpy"), np.int32(1))
    generate(20, str(tmp_path / "builtin"), 1)
    assert find_differing_files(tmp_path / "numpy", tmp_path / "builtin") == []
    assert planted_pairs(np.int64(20), np.int32(1)).equals(planted_pairs(20, 1))
