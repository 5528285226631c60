"""Groups of close variants."""

import random
import string

import polars as pl

from hetmatch_tf.plan.query_variants import find_variant_groups
from hetmatch_tf.text.close_variants import compare_keywords


def group_pairs(pairs):
    """Returns whether each pair is grouped, with an account for each pair."""
    rows = [(account, text, True) for account, pair in enumerate(pairs) for text in pair]
    groups = find_variant_groups(pl.DataFrame(rows, ["account", "text", "can_lead"], orient="row"))
    return (groups[::2] == groups[1::2]).to_list()


def test_different_keywords_are_not_grouped():
    pairs = [
        ("rome to oslo", "oslo to rome"),
        ("tent 2", "tent 3"),
        ("vitamin a", "vitamin"),
        ("\u200b", "x"),
    ]
    assert group_pairs([*pairs, ("cafe table", "table for café")]) == [False] * len(pairs) + [True]


def test_only_leading_text_starts_group_within_its_account():
    texts = {"account": [0, 0, 0, 1], "text": ["tent", "tents", "tent", "tent"]}
    rows = pl.DataFrame({**texts, "can_lead": [False, True, False, False]})
    assert find_variant_groups(rows).to_list() == [None, 1, 1, None]


def test_groups_agree_with_pairwise_comparison():
    generator = random.Random(7)

    def edit_word(word):
        index = generator.randrange(len(word))
        replacement = "".join(generator.choices("bdgkt", k=generator.randint(0, 2)))
        return word[:index] + replacement + word[index + 1 :]

    pairs = []
    for _ in range(500):
        word = "".join(generator.choices(string.ascii_lowercase[1:18], k=generator.randint(5, 11)))
        edited_word = edit_word(edit_word(word) if generator.random() < 0.5 else word)
        pairs.append((f"red {word}", f"red {edited_word}"))
    expected_results = [compare_keywords(*pair) is not None for pair in pairs]
    assert 100 < sum(expected_results) < 400
    assert group_pairs(pairs) == expected_results
