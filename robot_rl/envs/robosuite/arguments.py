"""Converts a file's `env_args` into arguments that are safe to pass to `robosuite.make`.

The file is untrusted. It may contain only bounded numbers and identifiers, so no value can be a path, model
XML or code. Rendering and reset settings are set by RobosuiteSimulator, so the file's are ignored.
"""

import re
import reprlib
from typing import Any

from robot_datasets.errors import SourceFormatError

IDENTIFIER_PATTERN = re.compile(r"[A-Za-z0-9_-]{1,64}")
IGNORED_KEY_PATTERN = re.compile(r"(camera_|render|has_).*|use_camera_obs|ignore_done|hard_reset|seed")
MAX_MAGNITUDE = 1e6
MAX_ITEM_COUNT = 128
MAX_DEPTH = 8
MAX_ROBOT_COUNT = 2
# Allowed ranges of the settings that determine the simulator's memory and time, at any nesting depth.
SETTING_RANGES = {"control_freq": (1, 500), "horizon": (1, 100_000), "num_markers": (1, 1000)}


class EnvArgsError(SourceFormatError):
    """A file's `env_args` contain an invalid or unsafe value."""

    def __init__(self, source: object, detail: str) -> None:
        super().__init__(source, detail)

    def __str__(self) -> str:
        source, detail = self.args
        return f"In the env_args of {source}, {detail}"


def get_make_arguments(recorded: dict[str, Any], source: object) -> dict[str, Any]:
    """Validate `recorded`, and convert it to the conventions of robosuite 1.5.

    `recorded` holds `env_name` and robosuite's keyword arguments. Error messages name `source`.
    """
    arguments = {key: value for key, value in recorded.items() if not IGNORED_KEY_PATTERN.fullmatch(key)}
    _require_plain_data(arguments, (), source)
    if not isinstance(arguments.get("env_name"), str):
        raise EnvArgsError(source, "env_name must name a robosuite task.")
    robots = _to_list(arguments.get("robots") or [])
    if not (1 <= len(robots) <= MAX_ROBOT_COUNT and all(isinstance(robot, str) for robot in robots)):
        raise EnvArgsError(source, f"robots must be 1 to {MAX_ROBOT_COUNT} names.")
    configs = _to_list(arguments.get("controller_configs"))
    if not (len(configs) in (1, len(robots)) and all(isinstance(config, dict | None) for config in configs)):
        raise EnvArgsError(source, "controller_configs must be one mapping of settings, or one per robot.")

    configs *= len(robots) // len(configs)
    if any(map(_is_single_arm_config, configs)):
        arguments.setdefault("lite_physics", False)  # robosuite's option for data from before 1.5
    if "mount_types" in arguments:
        arguments["base_types"] = arguments.pop("mount_types")
    layout = arguments.get("env_configuration")
    if isinstance(layout, str):
        layout = layout.removeprefix("single-arm-")
        arguments["env_configuration"] = layout.replace("bimanual", "single-robot")
    return arguments | {"robots": robots, "controller_configs": list(map(_upgrade_config, configs, robots))}


def _to_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list) else [value]


def _is_single_arm_config(config: dict[str, Any] | None) -> bool:
    """Before 1.5, robosuite had a single arm controller instead of a composite controller."""
    return config is not None and "body_parts" not in config


def _upgrade_config(config: dict[str, Any] | None, robot: str) -> dict[str, Any] | None:
    """Convert a single-arm controller to the equivalent composite one, with world-frame actions."""
    if config is None or not _is_single_arm_config(config):
        return config
    input_type = "delta" if config.get("control_delta", True) else "absolute"
    arm = {"input_type": input_type, "input_ref_frame": "world", "gripper": {"type": "GRIP"}} | config
    if robot != "Baxter":
        return {"type": "BASIC", "body_parts": {"right": arm}}
    return {
        "type": "BASIC",
        "body_parts": {"right": arm, "left": dict(arm)},
        "composite_controller_specific_configs": {
            "body_part_ordering": ["right", "right_gripper", "left", "left_gripper"]
        },
    }


def _require_plain_data(value: Any, keys: tuple[str, ...], source: object) -> None:
    """Recursively validate `value`, which is at the path `keys` in the arguments."""

    def build_error(requirement: str) -> EnvArgsError:
        location = ".".join(keys)[:200] or "env_kwargs"
        return EnvArgsError(source, f"{location} is {reprlib.repr(value)}. {requirement}")

    if keys and keys[-1] in SETTING_RANGES:
        low, high = SETTING_RANGES[keys[-1]]
        if not (isinstance(value, int | float) and low <= value <= high):
            raise build_error(f"It must be a number from {low} to {high}.")
    elif isinstance(value, dict | list):
        if len(value) > MAX_ITEM_COUNT or len(keys) > MAX_DEPTH:
            raise build_error(f"The limits are {MAX_ITEM_COUNT} items and {MAX_DEPTH} levels of nesting.")
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in items:
            _require_plain_data(item, (*keys, str(key)), source)
    elif isinstance(value, str):
        if not IDENTIFIER_PATTERN.fullmatch(value):
            raise build_error("A string may contain only letters, digits, '_' and '-': no paths or XML.")
    elif value is not None and not abs(value) <= MAX_MAGNITUDE:  # the negation also rejects NaN
        raise build_error(f"A number must be finite, and at most {MAX_MAGNITUDE:g} in magnitude.")
