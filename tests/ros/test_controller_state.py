"""A trajectory controller that reports its reference, with joints that lag behind it."""

import time

import numpy as np
import pytest
from sensor_msgs.msg import JointState
from trajectory_msgs.msg import JointTrajectory

from tests.ros.support.messages import add_stamp, create_joint_state
from tests.ros.support.waiting import wait_until
from tests.support.robots import JOINT_ARM, JOINT_NAMES

control_msgs = pytest.importorskip("control_msgs.msg", reason="needs control_msgs, which has no wheel")
JOINT_DELAY = 0.2


@pytest.mark.parametrize("starts_at_reference", [True, False])
def test_trajectory_duration_uses_reference_only_if_controller_starts_there(
    peer, deploy, starts_at_reference
):
    peer.node.declare_parameter("interpolate_from_desired_state", starts_at_reference)
    commands = peer.record_topic("/peer/joint_trajectory", JointTrajectory)

    def get_position(delay):
        applied_commands = [
            command for arrival_time, command in list(commands) if arrival_time < time.monotonic() - delay
        ]
        return list(applied_commands[-1].points[0].positions) if applied_commands else [0.0] * 3

    def create_state():
        state = add_stamp(control_msgs.JointTrajectoryControllerState(joint_names=JOINT_NAMES))
        state.reference.positions = get_position(0)
        return state

    peer.publish_periodically(
        "/peer/controller_state", control_msgs.JointTrajectoryControllerState, 100, create_state
    )
    peer.publish_periodically(
        "/joint_states",
        JointState,
        100,
        lambda: create_joint_state(get_position(JOINT_DELAY)),
    )
    run = deploy(
        JOINT_ARM | {"command": {"kind": "trajectory", "topic": "/peer/joint_trajectory"}}, [0.04, 0, 0]
    )
    run.arm_robot()
    time.sleep(2)  # for the parameter response, and the subscription
    run.trigger_event("start")
    wait_until(lambda: get_position(0)[0] > 0.8, "the base joint's target is past 0.8 rad")
    durations = [command.points[0].time_from_start.nanosec / 1e9 for _, command in commands[-10:]]
    if starts_at_reference:
        assert np.median(durations) == 0.125
    else:
        assert 0.15 < np.median(durations) <= 0.25
