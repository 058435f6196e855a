"""Faults from the ROS graph and from the controller's parameters."""

import pytest

from robot_rl.robot.safety.controller_parameters import ExpectedParameter, find_parameter_fault
from robot_rl.robot.safety.graph_checks import find_command_topic_fault, find_gripper_action_fault


@pytest.mark.parametrize(
    ("publisher_count", "subscriber_count", "expected_code"),
    [(1, 1, None), (1, 2, None), (2, 1, "second_command_publisher"), (1, 0, "no_controller")],
)
def test_command_topic_needs_one_publisher_and_a_subscriber(publisher_count, subscriber_count, expected_code):
    fault = find_command_topic_fault("/commands", publisher_count, subscriber_count)
    assert (fault and fault.code) == expected_code


def test_gripper_action_needs_server():
    assert find_gripper_action_fault("/gripper", has_server=True) is None
    assert find_gripper_action_fault("/gripper", has_server=False).code == "no_controller"


@pytest.mark.parametrize(
    ("values", "is_fault"),
    [({}, True), ({"mode": "velocity"}, True), ({"mode": "position"}, False), ({"mode": None}, False)],
    ids=["unreported", "mismatched", "matching", "undeclared"],
)
def test_unreported_or_mismatched_parameter_is_fault(values, is_fault):
    fault = find_parameter_fault("/controller", values, {"mode": ExpectedParameter("position", "")})
    assert (fault is not None) == is_fault
