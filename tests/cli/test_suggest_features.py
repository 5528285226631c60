"""`suggest --feature_values`."""

import re

import pytest

from hetmatch_tf import InputError
from hetmatch_tf.cli.suggest import COMMANDS


@pytest.mark.parametrize(
    ("text", "message"),
    [("price=9.5", "--feature_values must be JSON"), ("[9.5]", "features must map column names to values")],
)
def test_invalid_feature_values_are_refused_before_the_model_loads(text, message):
    command = COMMANDS["suggest"]
    arguments = command.parse_arguments("suggest", ["--model=out", "--title=Mug", f"--feature_values={text}"])
    with pytest.raises(InputError, match=re.escape(message)):
        command.action(arguments)
