"""The tasks of the built-in arm: objects, initial states, success conditions and scripted policies.

Lengths are in metres, and positions are in the world frame.
"""

from typing import Protocol

import numpy as np

from robot_datasets import Observation
from robot_datasets.spec import CLOSED, OPEN
from robot_rl.envs.grasping import (
    UP,
    build_object_observation,
    compute_grasp_action,
    encode_cube_rotation,
    is_grasped,
)
from robot_rl.envs.mujoco_rendering import mujoco

SUCCESS_TOLERANCE = 0.03
CUBE_REST_HEIGHT = 0.02  # of its centre
DRAWER_TRAVEL = 0.14
# The region of the table, in x and y, where a cube and its goal are placed.
PLACEMENT_LOW = np.array([0.32, -0.08])
PLACEMENT_HIGH = np.array([0.48, 0.08])

CUBE_XML = """
<body name="cube">
  <freejoint name="cube"/>
  <geom type="box" size="0.02 0.02 0.02" mass="0.08" rgba="0.85 0.15 0.12 1"/>
</body>"""
GOAL_XML = """
<body name="goal" mocap="true"><site size="{size}" type="{shape}" rgba="0.1 0.75 0.25 0.7"/></body>"""
CABINET_XML = """
<body name="cabinet" mocap="true" childclass="furniture">
  <geom pos="0.12 0 0.03" size="0.08 0.07 0.03" rgba="0.4 0.28 0.18 1"/>
  <body name="drawer" pos="0 0 0.03">
    <joint name="drawer" type="slide" axis="-1 0 0" range="0 0.14" damping="8" frictionloss="1"/>
    <geom pos="0.115 0 0" size="0.08 0.06 0.022" mass="0.3" rgba="0.9 0.75 0.3 1"/>
    <geom pos="0.01 0 0" size="0.025 0.01 0.012" mass="0.02" rgba="0.85 0.15 0.12 1"/>
  </body>
</body>"""


class ArmTask(Protocol):
    """The task-specific part of an ArmScene."""

    xml: str  # MJCF bodies to add to the world

    def reset_objects(self, data: mujoco.MjData, rng: np.random.Generator) -> None:
        """Sample the initial poses of the objects and the goal into `data`."""

    def get_object_state(self, data: mujoco.MjData, end_effector_position: np.ndarray) -> Observation:
        """Return the observations of the objects and the goal."""

    def is_success(self, state: Observation) -> bool:
        """Evaluate the success condition on the object state."""

    def compute_scripted_action(self, state: Observation) -> tuple[np.ndarray, float]:
        """Return the scripted translation and gripper command for the robot and object state."""


class ReachTask(ArmTask):
    """Hold the end effector within 3 cm of a point above the table."""

    xml = GOAL_XML.format(size=0.015, shape="sphere")

    def reset_objects(self, data: mujoco.MjData, rng: np.random.Generator) -> None:
        data.mocap_pos[0] = rng.uniform((0.3, -0.12, 0.04), (0.5, 0.12, 0.2))

    def get_object_state(self, data: mujoco.MjData, end_effector_position: np.ndarray) -> Observation:
        goal_position = data.mocap_pos[0].copy()
        return {"goal_pos": goal_position, "hand_to_goal": goal_position - end_effector_position}

    def is_success(self, state: Observation) -> bool:
        return bool(np.linalg.norm(state["hand_to_goal"]) < SUCCESS_TOLERANCE)

    def compute_scripted_action(self, state: Observation) -> tuple[np.ndarray, float]:
        return state["hand_to_goal"], OPEN


class PushTask(ArmTask):
    """Move a cube to within 3 cm of a goal on the table. The initial distance is at least 8 cm."""

    xml = CUBE_XML + GOAL_XML.format(size="0.03 0.0005", shape="cylinder")

    def reset_objects(self, data: mujoco.MjData, rng: np.random.Generator) -> None:
        cube_xy = _reset_cube(data, rng)
        goal_xy = rng.uniform(PLACEMENT_LOW, PLACEMENT_HIGH)
        while np.linalg.norm(goal_xy - cube_xy) < 0.08:
            goal_xy = rng.uniform(PLACEMENT_LOW, PLACEMENT_HIGH)
        data.mocap_pos[0] = (*goal_xy, 0.0)

    def get_object_state(self, data: mujoco.MjData, end_effector_position: np.ndarray) -> Observation:
        return _get_cube_state(data, end_effector_position, data.mocap_pos[0] + UP * CUBE_REST_HEIGHT)

    def is_success(self, state: Observation) -> bool:
        return bool(np.linalg.norm(state["object_to_goal"]) < SUCCESS_TOLERANCE)

    def compute_scripted_action(self, state: Observation) -> tuple[np.ndarray, float]:
        cube_offset = state["hand_to_object"]
        goal_offset = state["object_to_goal"] * (1, 1, 0)
        goal_distance = float(np.linalg.norm(goal_offset))
        if goal_distance < 0.015:
            return UP * (cube_offset[2] + 0.06), CLOSED  # retreat

        push_direction = goal_offset / goal_distance
        axial_distance = cube_offset @ push_direction
        lateral_offset = cube_offset * (1, 1, 0) - axial_distance * push_direction
        is_aligned = axial_distance > 0.015 and np.linalg.norm(lateral_offset) < 0.018
        if is_aligned and cube_offset[2] > -0.012:
            push_distance = min(0.008, 0.003 + goal_distance / 6)
            return 1.5 * lateral_offset + UP * cube_offset[2] + push_direction * push_distance, CLOSED

        if axial_distance < 0.03 and cube_offset[2] > -0.04:
            return UP * 0.02, CLOSED  # rise first, or the path to the far side would displace the cube
        approach_offset = cube_offset - 0.052 * push_direction
        clearance = np.clip(4 * (np.linalg.norm(approach_offset[:2]) - 0.015), 0, 0.055)
        return approach_offset + UP * clearance, CLOSED


class LiftTask(ArmTask):
    """Hold a cube more than 5 cm above the table."""

    xml = CUBE_XML

    def reset_objects(self, data: mujoco.MjData, rng: np.random.Generator) -> None:
        _reset_cube(data, rng)

    def get_object_state(self, data: mujoco.MjData, end_effector_position: np.ndarray) -> Observation:
        return _get_cube_state(data, end_effector_position)

    def is_success(self, state: Observation) -> bool:
        return bool(state["object_pos"][2] > CUBE_REST_HEIGHT + 0.05)

    def compute_scripted_action(self, state: Observation) -> tuple[np.ndarray, float]:
        if is_grasped(state["hand_to_object"], state["gripper"], max_width=0.06):
            return UP * (0.14 - state["object_pos"][2]), CLOSED
        return compute_grasp_action(state["hand_to_object"])


class DrawerTask(ArmTask):
    """Pull a drawer to within 3 cm of its full travel of 14 cm."""

    xml = CABINET_XML

    def reset_objects(self, data: mujoco.MjData, rng: np.random.Generator) -> None:
        data.mocap_pos[0] = rng.uniform((0.39, -0.08, 0), (0.55, 0.08, 0))

    def get_object_state(self, data: mujoco.MjData, end_effector_position: np.ndarray) -> Observation:
        observation = build_object_observation(end_effector_position, data.body("drawer").xpos)
        observation["opening"] = data.joint("drawer").qpos.copy()
        return observation

    def is_success(self, state: Observation) -> bool:
        return bool(state["opening"][0] > DRAWER_TRAVEL - SUCCESS_TOLERANCE)

    def compute_scripted_action(self, state: Observation) -> tuple[np.ndarray, float]:
        handle_offset = state["hand_to_object"]
        gripper_width = state["gripper"][0]
        if np.linalg.norm(handle_offset) < 0.025 and gripper_width < 0.035:
            pull_distance = min(0.01, DRAWER_TRAVEL - state["opening"][0])
            return handle_offset * (0, 1, 1) - (pull_distance, 0, 0), CLOSED
        return compute_grasp_action(handle_offset)


def _reset_cube(data: mujoco.MjData, rng: np.random.Generator) -> np.ndarray:
    """Place the cube on the table with a random position and yaw. Return its x and y."""
    cube_xy = rng.uniform(PLACEMENT_LOW, PLACEMENT_HIGH)
    half_yaw = rng.uniform(0, np.pi)
    data.joint("cube").qpos = (*cube_xy, CUBE_REST_HEIGHT, np.cos(half_yaw), 0, 0, np.sin(half_yaw))
    return cube_xy


def _get_cube_state(
    data: mujoco.MjData, end_effector_position: np.ndarray, goal_position: np.ndarray | None = None
) -> Observation:
    cube = data.body("cube")
    observation = build_object_observation(end_effector_position, cube.xpos, goal_position)
    observation["object_rot"] = encode_cube_rotation(cube.xmat)
    return observation


TASKS: dict[str, ArmTask] = {
    "reach": ReachTask(),
    "push": PushTask(),
    "lift": LiftTask(),
    "drawer": DrawerTask(),
}
