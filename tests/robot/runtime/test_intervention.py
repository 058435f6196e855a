"""The selection between the operator's action and a policy's."""

import numpy as np
import pytest

from robot_datasets import Controller
from robot_rl.control.random_policy import RandomPolicy
from robot_rl.robot.ipc.messages import TeleopInput
from robot_rl.robot.runtime.intervention import InterventionPolicy
from tests.support.fake_transport import FakeTransport
from tests.support.robots import CARTESIAN_ARM, JOINT_ARM, create_robot


def test_dead_man_control_overrides_the_policy_along_the_configured_axes():
    robot_config = create_robot(JOINT_ARM, teleop={"axes": ["-y", "none", "yaw"]})
    transport = FakeTransport()
    policy = InterventionPolicy(robot_config, transport, RandomPolicy(robot_config.spec))
    rng = np.random.default_rng(0)

    transport.deliver_message(TeleopInput(axes=(1, 0.5, 1, 1, 1, -1), engaged=True))
    assert policy({}, rng).tolist() == [-0.05, 0, -0.1]
    assert policy.controller is Controller.OPERATOR

    transport.deliver_message(TeleopInput())
    assert policy({}, rng).all()
    assert policy.controller is Controller.RANDOM

    transport.deliver_message(TeleopInput(axes=(1, 1, 1, 1, 1, 1), engaged=True))
    transport.time += 1  # the teleop node times out
    assert not policy({}, rng).any()
    assert policy.controller is Controller.OPERATOR


@pytest.mark.parametrize(
    ("fields", "norm_order", "speed_limit"), [(JOINT_ARM, np.inf, 0.5), (CARTESIAN_ARM, 2, 0.3)]
)
def test_random_actions_are_slowed_and_send_no_gripper_command(fields, norm_order, speed_limit):
    gripper = {"topic": "/gripper", "type": "a/msg/B", "field": "data", "open": 0, "closed": 1}
    robot_config = create_robot(fields, gripper=gripper)
    random_policy = RandomPolicy(robot_config.spec)
    policy = InterventionPolicy(robot_config, FakeTransport(), random_policy, slows_random_actions=True)
    rng = np.random.default_rng(0)
    actions = np.array([policy({}, rng) for _ in range(200)])
    max_speed = np.linalg.norm(actions[:, :3], norm_order, axis=1).max() * robot_config.rate_hz
    assert 0.2 * speed_limit < max_speed <= 0.25 * speed_limit
    assert policy.gripper_command is None
