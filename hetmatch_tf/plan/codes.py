"""The actions of a plan, and expressions for the reason codes of each action."""

from collections.abc import Mapping
from enum import StrEnum, auto
from typing import TypeVar

import polars as pl

CodeType = TypeVar("CodeType", bound=StrEnum)


class Action(StrEnum):
    """What a row of a plan proposes."""

    ADD = auto()
    NEGATIVE = auto()
    BID = auto()
    PAUSE = auto()


IS_ADDITION = pl.col("action") == Action.ADD.value
IS_NEGATIVE = pl.col("action") == Action.NEGATIVE.value
IS_BID_CHANGE = pl.col("action") == Action.BID.value
IS_PAUSE = pl.col("action") == Action.PAUSE.value


def build_code_literal(code: StrEnum) -> pl.Expr:
    """Converts a code to a Polars literal.

    Args:
        code: A member of an enum of codes.

    Returns:
        An expression whose type is the Polars `Enum` of the code's class.
    """
    return pl.lit(code.value, pl.Enum(type(code)))


def select_first_code(conditions: Mapping[CodeType, pl.Expr]) -> pl.Expr:
    """Selects, for each row, the first code whose condition is true.

    Args:
        conditions: A Boolean expression for each code, in order of precedence. Null counts as false.

    Returns:
        An `Enum` expression. It is null where no condition is true.
    """
    return pl.coalesce(
        pl.when(condition).then(build_code_literal(code)) for code, condition in conditions.items()
    )
