"""Validated field types that the sections of robot.yaml share."""

import re
from typing import Annotated, TypeVar

from pydantic import AfterValidator, Field

MAX_LIST_LENGTH = 256

T = TypeVar("T")


def _to_absolute_topic(topic: str) -> str:
    if not re.fullmatch(r"(/?[A-Za-z_]\w*)(/[A-Za-z_]\w*)*", topic, re.ASCII):
        raise ValueError(f"{topic!r} is not a ROS name, such as /joint_states.")
    return "/" + topic.lstrip("/")


def _require_distinct(values: tuple[T, ...]) -> tuple[T, ...]:
    if not 0 < len(values) <= MAX_LIST_LENGTH:
        raise ValueError(f"expected 1 to {MAX_LIST_LENGTH} items, but got {len(values)}.")
    for value in values:
        if values.count(value) > 1:
            raise ValueError(f"{value!r} is listed twice.")
    return values


def limit_magnitude(maximum: float, unit: str, *, is_signed: bool = False) -> AfterValidator:
    """A validator whose `maximum` is far above any arm's, to detect millimetres and degrees."""

    def check_magnitude(value: float) -> float:
        if abs(value) > maximum:
            raise ValueError(f"{value:g} is too large. The unit is {unit}, and the maximum is {maximum:g}.")
        if value <= 0 and not is_signed:
            raise ValueError(f"{value:g} must be above 0.")
        return value

    return AfterValidator(check_magnitude)


Topic = Annotated[str, AfterValidator(_to_absolute_topic)]
DistinctTuple = Annotated[tuple[T, ...], AfterValidator(_require_distinct)]
ShortString = Annotated[str, Field(min_length=1, max_length=200)]
