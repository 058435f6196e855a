"""Computes a built-in task's observations for robosuite demos, by restoring each recorded state."""

from collections.abc import Iterator
from dataclasses import astuple
from typing import Any, cast

import numpy as np

from robot_datasets.episode import stack_observations
from robot_datasets.errors import SourceFormatError
from robot_datasets.formats.base import ImportedEpisode, ImportSource
from robot_datasets.formats.robomimic import RobomimicDemo, RobomimicFile
from robot_rl.control.rollout import Environment
from robot_rl.envs.manipulation_env import ManipulationEnv
from robot_rl.envs.robosuite.scene import ROTATION_SCALE, TRANSLATION_SCALE, RobosuiteScene
from robot_rl.errors import TaskError

ACTION_SCALE = np.array([*[TRANSLATION_SCALE] * 3, *[ROTATION_SCALE] * 3, 1])
MAX_IGNORED_ROTATION = 0.05  # radians per step, for a task without rotation actions


def replay_in_builtin_task(file: RobomimicFile, task: str, environment: Environment) -> ImportSource:
    """Replay the demos in `environment`, that of `task`. The simulator's success check labels the frames."""
    _require_compatible_file(file, task)
    env = cast(ManipulationEnv, environment)

    def iterate_episodes() -> Iterator[ImportedEpisode]:
        for demo in map(file.read_demo, file.demo_names):
            episode = _replay_demo(demo, task, env)
            if episode is not None:
                yield episode

    action_names, low, high = zip(*map(astuple, env.spec.actions), strict=True)
    rate_hz = file.env_arguments.get("control_freq", env.spec.rate_hz)
    action_bounds = (np.array(low), np.array(high))
    return ImportSource(
        "robosuite states", iterate_episodes(), len(file.demo_names), rate_hz, action_names, action_bounds
    )


def _replay_demo(demo: RobomimicDemo, task: str, env: ManipulationEnv) -> ImportedEpisode | None:
    """Return None for a demo that has no complete transition."""
    scene = cast(RobosuiteScene, env.scene)
    states = demo.get_states()
    if states.shape[1:] != (scene.state_size,) or demo.actions.shape[1:] != ACTION_SCALE.shape:
        raise SourceFormatError(
            f"{demo.name} has states of shape {states.shape[1:]} and actions of shape "
            f"{demo.actions.shape[1:]}. {task} with a Panda has {scene.state_size} and {len(ACTION_SCALE)} "
            "columns. Is it from another version of robosuite?"
        )
    actions = demo.actions[: len(states) - 1].clip(-1, 1) * ACTION_SCALE
    has_rotation = len(env.spec.actions) == len(ACTION_SCALE)
    if not has_rotation:
        if np.abs(actions[:, 3:6]).max(initial=0) > MAX_IGNORED_ROTATION:
            raise TaskError(
                f"The end effector rotates by more than {MAX_IGNORED_ROTATION} rad per step in {demo.name}. "
                f"Use --task {task}-rotation."
            )
        actions = actions[:, [0, 1, 2, 6]]
    if demo.model_xml:
        scene.set_static_body_poses(demo.model_xml)
    success_flags = []
    observations = []
    for state in states[: len(actions) + 1]:
        success_flags.append(scene.restore_state(state))
        observations.append(env.get_observation())
    if len(observations) < 2:
        return None
    return ImportedEpisode(
        demo.name, stack_observations(observations), actions, success_flags=np.array(success_flags, np.int8)
    )


def _require_compatible_file(file: RobomimicFile, task: str) -> None:
    hint = f"For the file's own simulator, use --task {file.path}."
    recorded_name = file.env_arguments.get("env_name")
    family, _, name = task.partition("/")
    base_name = name.split("-")[0]
    if family != "robosuite" or (recorded_name and recorded_name != base_name):
        raise TaskError(f"These are demos of robosuite's {recorded_name or 'tasks'}, not of {task}. {hint}")
    robots = np.ravel(file.env_arguments.get("robots", "Panda")).tolist()
    if robots != ["Panda"]:
        raise TaskError(f"These demos use the robots {', '.join(robots)}, and {task} has one Panda. {hint}")
    if not _is_default_controller(file.env_arguments.get("controller_configs") or {}):
        raise TaskError(f"{task} requires demos recorded with OSC_POSE at its default scale. {hint}")


def _is_default_controller(config: dict[str, Any]) -> bool:
    body_parts = config.get("body_parts", {})
    arm_config = body_parts.get("arms", body_parts).get("right", config)
    is_delta = arm_config.get("control_delta", True) and arm_config.get("input_type", "delta") == "delta"
    default_scale = ACTION_SCALE[:6].tolist()
    has_default_scale = arm_config.get("output_max", default_scale) == default_scale
    return arm_config.get("type", "OSC_POSE") == "OSC_POSE" and is_delta and has_default_scale
