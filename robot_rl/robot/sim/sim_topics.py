"""The topics and services of the simulator's node, which imitate ros2_control and a camera driver."""

import re

from robot_datasets import Key
from robot_rl.robot.config.command_interfaces import ForwardPositionCommand

JOINT_STATES = "/sim/joint_states"
END_EFFECTOR_POSE = "/sim/hand_pose"
WRENCH = "/sim/wrench"
VIEW_IMAGE = "/sim/view/image_raw"
REWARD = "/sim/reward"

TWIST_COMMAND = "/sim/servo/delta_twist_cmds"
POSE_COMMAND = "/sim/cartesian_controller/target_frame"
TRAJECTORY_COMMAND = "/sim/arm_controller/joint_trajectory"
FORWARD_POSITION_COMMAND = "/sim/forward_position_controller/commands"
GRIPPER_COMMAND = "/sim/gripper_controller/commands"
DIRECT_COMMAND = "/sim/action"

REARRANGE_SERVICE = "/sim/rearrange"

FRAME_ID = "world"
FLOAT_ARRAY_TYPE = ForwardPositionCommand.message_type


def get_observation_topic(key: Key) -> str:
    name = re.sub(r"^(?=\d)|\W", "_", key.name, flags=re.ASCII)
    return f"/sim/{name}/image_raw" if key.is_camera else f"/sim/state/{name}"
