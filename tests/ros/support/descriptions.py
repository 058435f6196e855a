"""robot.yaml contents that several ROS tests use."""

from pathlib import Path

import yaml

from tests.support.robots import JOINT_ARM

REHEARSAL = yaml.safe_load((Path(__file__).parents[3] / "launch/robots/rehearsal.yaml").read_text())
HOME_ANGLES = dict(zip(REHEARSAL["joints"]["names"], (0.3, -1.3, 1.8, -0.5, 0.0, 0.0), strict=True))
# The joint speeds would exceed the end-effector limits of rehearsal.yaml, which would stop the arm.
RAISED_LIMITS = {"speed": 1, "acceleration": 10, "turn_speed": 3, "turn_acceleration": 20}
JOINT_ACTION_OVERRIDES = {
    "action": {"kind": "joints", "max_turn": 0.03},
    "home": {"joints": HOME_ANGLES},
    "limits": REHEARSAL["limits"] | RAISED_LIMITS,
}
FORCE_LIMITED_ARM = JOINT_ARM | {
    "wrench": {"topic": "/wrench"},
    "limits": JOINT_ARM["limits"] | {"force": 30},
}


def describe_arm_with_cameras(*names):
    """JOINT_ARM with an 8x6 image observation on the topic /NAME, for each name."""
    size = {"width": 8, "height": 6}
    cameras = {name: {"kind": "image", "topic": f"/{name}", "size": size} for name in names}
    return JOINT_ARM | {"observations": JOINT_ARM["observations"] | cameras}
