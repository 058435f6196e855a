"""Validates a launch file's arguments, so that a mistake is reported before any node starts."""

import difflib
import re
import secrets
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from robot_datasets import Dataset, Recorder
from robot_rl.config_loading import parse_config, parse_override
from robot_rl.control.onnx_policy import OnnxPolicy
from robot_rl.control.policy_loading import load_policy
from robot_rl.errors import ConfigError, PolicyError
from robot_rl.robot.config.launch_config import (
    ONLINE_DATASET_DIRECTORY,
    CommonLaunchArguments,
    LaunchConfig,
    LaunchMode,
    TrainLaunchArguments,
)
from robot_rl.robot.config.robot_config import RobotConfig, load_robot

ARGUMENTS = ("robot", "sim", "dataset", "policy", "goal", "goal_topic", *CommonLaunchArguments.model_fields)
TRAIN_ARGUMENTS = (
    "robot",
    "sim",
    "role",
    *CommonLaunchArguments.model_fields,
    *TrainLaunchArguments.model_fields,
)
REQUIRED_ARGUMENTS = {
    "record_examples": ("dataset",),
    "collect": ("dataset", "policy"),
    "deploy": ("policy",),
    "train": ("out",),
}


def parse_launch_arguments(mode: LaunchMode, arguments: Mapping[str, str], launcher_pid: int) -> LaunchConfig:
    """An empty argument is unset. Creates the dataset directory once everything else is valid."""
    arguments = {name: value for name, value in arguments.items() if value}
    launch_file = f"{mode}.launch.py"
    _check_argument_names(mode, arguments, launch_file)
    common_fields = _select_arguments(arguments, CommonLaunchArguments.model_fields)
    common_arguments = parse_config(CommonLaunchArguments, common_fields, launch_file)
    robot, robot_source = _load_robot_config(arguments, launch_file)
    if common_arguments.speed != 1 and not robot.sim:
        raise ConfigError("speed:= is for simulators. To slow a real robot down, lower its limits.")
    if mode == "record_examples" and robot.action.kind == "direct":
        raise ConfigError(f"{robot.sim} is not an arm, and cannot be teleoperated. Use collect.launch.py.")

    base_config = LaunchConfig(
        mode=mode,
        robot=robot,
        policy=None,
        dataset=None,
        launcher_pid=launcher_pid,
        ipc_prefix=f"/robot_rl/{robot.name}/_link_{secrets.token_hex(4)}",
    )
    fields = dict(base_config) | dict(common_arguments)
    if mode == "train":
        fields |= _parse_train_arguments(arguments, robot, robot_source, launch_file)
    else:
        if mode != "record_examples":
            fields |= _parse_policy_arguments(arguments, robot, robot_source)
        if "dataset" in arguments:
            fields["dataset"] = _resolve_path(arguments["dataset"])
    config = parse_config(LaunchConfig, fields, launch_file)
    if config.dataset:
        Recorder(config.dataset, robot.spec)  # which checks the spec of an existing dataset
    return config


def _check_argument_names(mode: LaunchMode, arguments: Mapping[str, str], launch_file: str) -> None:
    # A launch file that includes this one also passes its arguments, so only a close match is an error.
    known_names = TRAIN_ARGUMENTS if mode == "train" else ARGUMENTS
    for name in arguments.keys() - known_names:
        if matches := difflib.get_close_matches(name, known_names, n=1, cutoff=0.72):
            raise ConfigError(f"{launch_file} has no argument {name!r}. Did you mean {matches[0]!r}?")
    for name in REQUIRED_ARGUMENTS[mode]:
        if name not in arguments:
            raise ConfigError(f"{launch_file} needs {name}:=...")


def _load_robot_config(arguments: Mapping[str, str], launch_file: str) -> tuple[RobotConfig, str]:
    """The robot, and the name of its source for error messages."""
    if ("robot" in arguments) == ("sim" in arguments):
        raise ConfigError(f"{launch_file} needs either robot:=ROBOT.yaml or sim:=TASK.")
    if "robot" in arguments:
        return load_robot(arguments["robot"]), arguments["robot"]
    from robot_rl.robot.sim.sim_robot_config import create_sim_robot_config  # a real robot needs no simulator

    return create_sim_robot_config(arguments["sim"]), f"the task {arguments['sim']}"


def _parse_policy_arguments(
    arguments: Mapping[str, str], robot: RobotConfig, robot_source: str
) -> dict[str, Any]:
    policy_name = arguments["policy"]
    goal_dataset = _resolve_path(arguments["goal"]) if "goal" in arguments else None
    goal_topic = arguments.get("goal_topic")
    policy = None
    if policy_name != "scripted":
        policy_name = str(Path(policy_name).expanduser())
        policy = load_policy(policy_name, robot.spec, robot_source)
    elif not robot.sim or robot.action.kind != "hand":
        raise PolicyError(
            "Only a simulated arm with action.kind 'hand' has a scripted policy. "
            "Record demonstrations with record_examples.launch.py."
        )
    if isinstance(policy, OnnxPolicy) and policy.goal_keys:
        if goal_dataset:
            policy.set_goal(goal_dataset)
        elif not goal_topic:
            policy.require_goal("Give a dataset with success examples as goal:=, or a topic as goal_topic:=.")
    elif goal_dataset or goal_topic:
        raise PolicyError(
            f"The policy {policy_name} takes no goal. Only one of the preset 'c-learning' does."
        )
    return {"policy": policy_name, "goal": goal_dataset, "goal_topic": goal_topic}


def _parse_train_arguments(
    arguments: Mapping[str, str], robot: RobotConfig, robot_source: str, launch_file: str
) -> dict[str, Any]:
    if "episodes" in arguments:
        raise ConfigError(f"{launch_file} does not take episodes:=. Give steps:=N.")
    role = arguments.get("role", "both")
    fields: dict[str, Any] = {"role": role}
    if role != "workstation":
        fields["dataset"] = str(Path(_resolve_path(arguments["out"])) / ONLINE_DATASET_DIRECTORY)
    if role != "robot":
        fields["training"] = _parse_learner_arguments(arguments, robot, robot_source, launch_file)
    return fields


def _parse_learner_arguments(
    arguments: Mapping[str, str], robot: RobotConfig, robot_source: str, launch_file: str
) -> TrainLaunchArguments:
    fields = _select_arguments(arguments, TrainLaunchArguments.model_fields)
    fields["out"] = _resolve_path(arguments["out"])
    if "data" in arguments:
        fields["data"] = _split_paths(arguments["data"])
        for directory in fields["data"]:
            Dataset(directory).spec.require_match(robot.spec, f"the dataset {directory}", robot_source)
    if "start" in arguments:
        fields["start"] = _resolve_path(arguments["start"])
    if "settings" in arguments:
        # A space inside a value, as in a list, is not followed by a key.
        assignments = re.split(r"\s+(?=[\w.]+=)", arguments["settings"].strip())
        fields["settings"] = dict(parse_override(text, "settings:=") for text in assignments)
    return parse_config(TrainLaunchArguments, fields, launch_file)


def _select_arguments(arguments: Mapping[str, str], names: Iterable[str]) -> dict[str, Any]:
    return {name: arguments[name] for name in names if name in arguments}


def _split_paths(text: str) -> list[str]:
    """Split at commas, unless `text` is the path of an existing file or directory."""
    if Path(_resolve_path(text)).exists():
        return [_resolve_path(text)]
    return [_resolve_path(path) for path in text.split(",")]


def _resolve_path(text: str) -> str:
    return str(Path(text).expanduser().absolute())  # the shell does not expand "~" after ":="
