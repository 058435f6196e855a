"""Reads the specs of format versions 1 to 3, in which a robot's joint order and crops are sentences."""

import re
from typing import Any

STRUCTURED_KEYS_VERSION = 4

_CROP = re.compile(r"the crop \((\d+), (\d+), (\d+), (\d+)\)")
_JOINT_VALUE = "(?:position|velocity|effort)"
_JOINTS = re.compile(rf"({_JOINT_VALUE}(?: then {_JOINT_VALUE})*) of (.+)")
_FIELD_SEPARATOR = ", | then "  # of message fields, and of the values of a pose or wrench
_FIELDS = re.compile(rf"(?:angles )?([\w.]+(?:(?:{_FIELD_SEPARATOR})[\w.]+)*)")


def migrate_key(fields: dict[str, Any]) -> dict[str, Any]:
    """Add to a key's JSON fields the `crop` or `components` that its `meaning` describes."""
    meaning = fields.get("meaning", "")
    if meaning == "the whole picture":
        return {**fields, "crop": "uncropped"}
    if match := _CROP.fullmatch(meaning):
        left, top, right, bottom = map(int, match.groups())
        return {**fields, "crop": {"left": left, "top": top, "width": right - left, "height": bottom - top}}
    if match := _JOINTS.fullmatch(meaning):
        values = match[1].split(" then ")
        joints = match[2].split(", ")
        return {**fields, "components": [f"{joint}.{value}" for value in values for joint in joints]}
    if match := _FIELDS.fullmatch(meaning):
        return {**fields, "components": re.split(_FIELD_SEPARATOR, match[1])}
    return fields
