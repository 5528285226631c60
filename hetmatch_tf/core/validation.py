"""Declares settings as dataclass fields, and validates values with pydantic."""

import functools
import math
from dataclasses import Field, field
from typing import Annotated, Any, Literal

from hetmatch_tf.core.errors import InputError

_TYPE_DESCRIPTIONS = {bool: "true or false", int: "an integer", float: "a number", str: "a string"}


def define_setting(
    default: Any,
    description: str,
    minimum: float = 0,
    maximum: float = math.inf,
    choices: tuple[str, ...] = (),
) -> Any:
    """Declares a dataclass field that is also a command-line flag.

    Args:
        default: The default value. Its type is the setting's type.
        description: The flag's help text.
        minimum: The smallest valid value of a numeric setting.
        maximum: The largest valid value of a numeric setting.
        choices: The valid values of a string setting. Empty allows any string.

    Returns:
        A dataclass field with the metadata keys `help`, `range` and `choices`.
    """
    metadata = {"help": description, "range": (minimum, maximum), "choices": choices}
    return field(default=default, metadata=metadata)


def validate_setting(definition: Field, value: Any) -> None:
    """Checks a value against the type, range and choices of its setting.

    Args:
        definition: A field from `define_setting`.
        value: The value that the user gave.

    Raises:
        InputError: The value is invalid.
    """
    if value is definition.default:
        return
    annotation, expectation = describe_constraints(definition)
    validate_value(f"--{definition.name}", value, annotation, expectation)


def validate_value(name: str, value: Any, annotation: Any, expectation: str) -> None:
    """Checks a value against a type annotation, without converting it.

    Args:
        name: The parameter's name, for the error message.
        value: The value that the user gave.
        annotation: A hashable type that pydantic understands, with any constraints.
        expectation: What a valid value is, in words, such as "an integer from 1 to 1000".

    Raises:
        InputError: The value is invalid.
    """
    if not _create_type_adapter(annotation).validator.isinstance_python(value, strict=True):
        raise InputError(f"{name} must be {expectation}, not {value!r}.")


@functools.cache
def _create_type_adapter(annotation: Any) -> Any:
    # Imported here, so that `--help` does not pay for it.
    import pydantic

    return pydantic.TypeAdapter(annotation)


@functools.cache
def describe_constraints(definition: Field) -> tuple[Any, str]:
    """Translates a setting's constraints for `validate_value`.

    Args:
        definition: A field from `define_setting`.

    Returns:
        The constraints as a type annotation, and in words.
    """
    import pydantic

    if choices := definition.metadata["choices"]:
        return Literal[choices], f"one of {', '.join(choices)}"
    value_type: Any = type(definition.default)
    type_description = _TYPE_DESCRIPTIONS[value_type]
    if value_type not in (int, float):
        return value_type, type_description

    minimum, maximum = definition.metadata["range"]
    if maximum == math.inf:
        constraints = pydantic.Field(ge=minimum)
        bounds = f"of at least {minimum}"
    else:
        constraints = pydantic.Field(ge=minimum, le=maximum)
        bounds = f"from {minimum} to {maximum}"
    expectation = f"{type_description} {bounds}"
    if value_type is int:
        return Annotated[int, constraints], expectation
    builtin_check = pydantic.BeforeValidator(_require_builtin_number)
    return Annotated[pydantic.FiniteFloat, constraints, builtin_check], expectation


def _require_builtin_number(value: Any) -> Any:
    """pydantic accepts any object with `__float__`, but a manifest could not store it as JSON."""
    if not isinstance(value, int | float):
        raise ValueError(f"value must be an int or a float, not {type(value).__name__}.")
    return value
