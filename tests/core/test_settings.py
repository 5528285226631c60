import re
from dataclasses import dataclass
from decimal import Decimal

import pytest

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.core.stored_settings import VALUES_WHEN_ABSENT, restore_group, restore_settings


@pytest.mark.parametrize(
    ("name", "value", "expectation"),
    [
        ("top_k", 0, "an integer from 1 to 1000"),
        ("top_k", 1001, "an integer from 1 to 1000"),
        ("top_k", True, "an integer from 1 to 1000"),
        ("top_k", 2.0, "an integer from 1 to 1000"),
        ("scale", float("nan"), "a number of at least 0.001"),
        ("scale", float("inf"), "a number of at least 0.001"),
        ("scale", Decimal(2), "a number of at least 0.001"),
        ("ranker", "tree", "one of mlp, ffm, none"),
        ("decay", 1, "true or false"),
        ("since", 2026, "a string"),
        ("max_damaged_share", 2, "a number from 0 to 1"),
    ],
)
def test_invalid_value_is_named_with_its_flag(name, value, expectation):
    with pytest.raises(InputError, match=re.escape(f"--{name} must be {expectation}, not {value!r}.")):
        Settings.from_values(**{name: value})


def test_unknown_setting_suggests_closest_name():
    with pytest.raises(InputError, match="Did you mean 'top_k'"):
        Settings.from_values(topk=3)


def test_values_reach_their_groups_and_bounds_are_inclusive():
    settings = Settings.from_values(top_k=1000, scale=3, seed=0, decimal="comma")
    assert settings.to_flat_dict("suggest") == {"top_k": 1000, "exclude": "bid", "fold_variants": True}
    assert (settings.towers.scale, settings.read.decimal_mark) == (3, ",")


def test_every_setting_declares_its_value_for_older_models():
    assert VALUES_WHEN_ABSENT.keys() == Settings.get_definitions().keys()


def test_stored_model_ignores_later_defaults():
    @dataclass
    class LaterSuggestSettings:
        top_k: int = 7
        exclude: str = "none"

    restored = restore_group(LaterSuggestSettings, {"top_k": 20})
    assert (restored.top_k, restored.exclude) == (20, "bid")


def test_restore_settings_keeps_stored_values_and_skips_removed_names():
    settings = restore_settings({"width": 8, "exclude": "seen", "removed_setting": 1})
    assert (settings.towers.width, settings.suggest.exclude, settings.towers.latent) == (8, "seen", 32)
