import itertools

import numpy as np
import pytest

import hetmatch_tf
from tests.support import SMALL_MODEL_SETTINGS, build_directory_once, write_logs

WORDS = [
    first + second
    for first in ("bel", "cor", "dan", "fim", "gol", "hup")
    for second in ("ta", "nix", "mo", "ruk", "sev", "wy", "zad", "pli", "ko")
]


def build_single_category_tables():
    """1,431 two-word keywords. `ad-0` has 260 clicked queries, and each other ad has 8."""
    random = np.random.default_rng(0)
    keywords = [" ".join(pair) for pair in itertools.combinations(WORDS, 2)]
    ads = []
    clicks = []
    for index in range(300):
        title_words = random.choice(WORDS, 3, replace=False).tolist()
        ads.append({"ad_id": f"ad-{index}", "title": " ".join(title_words)})
        related = [keyword for keyword in keywords if set(keyword.split()) & set(title_words)]
        clicked = random.choice(keywords, 260, replace=False) if index == 0 else random.choice(related, 8)
        for keyword in clicked.tolist():
            clicks.append({"ad_id": f"ad-{index}", "keyword": keyword, "count": int(random.integers(1, 9))})
    negatives = [
        {"ad_id": None, "keyword": "counterfeit", "match_type": "broad"},
        {"ad_id": "ad-1", "keyword": "refurbished", "match_type": "broad"},
        {"ad_id": "ad-1", "keyword": "belta belnix", "match_type": "exact"},
        {"ad_id": "future-ad", "keyword": "rental", "match_type": "broad"},
    ]
    return {
        "ads": ads,
        "ad_clicks": clicks,
        "keywords": [{"keyword": keyword} for keyword in keywords],
        "negatives": negatives,
    }


@pytest.fixture(scope="session")
def single_category_directory(shared_directory):
    """The output directory of a run with one category, which ScaNN searches. Read only."""

    def run_pipeline(directory):
        logs = write_logs(directory / "logs", **build_single_category_tables())
        hetmatch_tf.run(
            logs, directory / "out", **SMALL_MODEL_SETTINGS, encoder="none", exact_below=1000, force_push=True
        )

    return build_directory_once(shared_directory / "single_category", run_pipeline) / "out"


@pytest.fixture(scope="session")
def single_category_recommender(single_category_directory):
    return hetmatch_tf.load(single_category_directory)
