"""Generates the robot.yaml that `sim:=TASK` stands for. Its spec equals the task's."""

from typing import Any

from robot_datasets import Key, Spec
from robot_rl.config_loading import parse_config
from robot_rl.envs.factory import get_task_name, open_task
from robot_rl.envs.manipulation_env import MAX_ROTATION, ManipulationEnv
from robot_rl.robot.config.robot_config import RobotConfig
from robot_rl.robot.sim import sim_topics

# The observations of an arm that are read from the topics that a real driver would have.
DRIVER_SOURCES: dict[str, dict[str, Any]] = {
    "hand_pos": {"kind": "pose", "topic": sim_topics.END_EFFECTOR_POSE, "values": ["position"]},
    "hand_rot": {"kind": "pose", "topic": sim_topics.END_EFFECTOR_POSE, "values": ["rotation"]},
    "gripper": {
        "kind": "joints",
        "topic": sim_topics.JOINT_STATES,
        "names": ["gripper"],
        "values": ["position", "velocity"],
    },
}


def create_sim_robot_config(task: str) -> RobotConfig:
    """Opens the task's environment to read its spec and limits."""
    with open_task(task) as env:
        spec = env.spec
        observations = {key.name: _create_source_section(key) for key in spec.observations}
        if isinstance(env, ManipulationEnv):
            observations |= {name: source for name, source in DRIVER_SOURCES.items() if name in observations}
            episode_steps = env.scene.limits.max_episode_steps
            sections = _create_arm_sections(env)
        else:
            assert env.max_episode_steps
            episode_steps = env.max_episode_steps
            sections = _create_direct_sections(spec)
    fields = {
        "name": "sim",
        "sim": get_task_name(task),
        "rate_hz": spec.rate_hz,
        "episode_seconds": episode_steps / spec.rate_hz,
        "observations": observations,
        **sections,
    }
    robot = parse_config(RobotConfig, fields, f"sim:={task}")
    robot.spec.require_match(spec, "the simulator's ROS topics", f"the task {task}")
    return robot


def _create_source_section(key: Key) -> dict[str, Any]:
    topic = sim_topics.get_observation_topic(key)
    if key.is_camera:
        return {"kind": "image", "topic": topic, "size": {"height": key.shape[0], "width": key.shape[1]}}
    return {"kind": "fields", "topic": topic, "fields": ["data"], "shape": key.shape}


def _create_direct_sections(spec: Spec) -> dict[str, Any]:
    bounds = {action.name: (action.low, action.high) for action in spec.actions}
    return {
        "action": {"kind": "direct", "bounds": bounds},
        "command": {"kind": "direct", "topic": sim_topics.DIRECT_COMMAND},
    }


def _create_arm_sections(env: ManipulationEnv) -> dict[str, Any]:
    limits = env.scene.limits
    has_rotation = any(action.name == "rx" for action in env.spec.actions)
    workspace = {
        axis: (low, high)
        for axis, low, high in zip("xyz", limits.workspace_low, limits.workspace_high, strict=True)
    }
    return {
        "views": {"view": sim_topics.VIEW_IMAGE},
        "action": {
            "kind": "hand",
            "max_move": limits.max_translation,
            "max_turn": MAX_ROTATION if has_rotation else None,
        },
        # The simulator applies one command in each period.
        "command": {"kind": "twist", "topic": sim_topics.TWIST_COMMAND, "rate_hz": limits.rate_hz, "lag": 0},
        "gripper": {
            "topic": sim_topics.GRIPPER_COMMAND,
            "type": sim_topics.FLOAT_ARRAY_TYPE,
            "field": "data",
            "open": -1,
            "closed": 1,
        },
        "hand": {"topic": sim_topics.END_EFFECTOR_POSE, "frame": sim_topics.FRAME_ID},
        "limits": {"workspace": workspace},
    }
