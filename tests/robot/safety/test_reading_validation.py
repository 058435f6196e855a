"""Readings that are impossible, wrapped or old."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from robot_rl.robot.safety.controller_parameters import read_reference
from tests.support.arm_model import offset_reading
from tests.support.robots import JOINT_ARM, JOINT_NAMES, create_joint_state, create_message, create_pose
from tests.support.safety_fixture import ROBOTS, SHIPPED_ROBOTS, SafetyFixture, assert_commands_keep_limits


@pytest.mark.parametrize("kind", ["trajectory", "forward"])
@pytest.mark.parametrize(("offset", "scale"), [(0, 0), (0.15, 1)], ids=["zeros", "within the lead"])
def test_second_joint_state_publisher_causes_no_motion_and_prevents_arming(kind, offset, scale):
    fixture = SafetyFixture(SHIPPED_ROBOTS[kind])
    fixture.request_motion(0.3)
    fixture.corrupt_reading = lambda name, message: (
        [message, offset_reading(message, offset, scale)]
        if name == "joints" and fixture.now % 0.1 < 0.01
        else [message]
    )
    for _ in range(4):
        fixture.request_motion(1)
        fixture.send_event("arm")
        assert not fixture.status.armed
        assert not fixture.results[-1].success
    assert fixture.stop_code == fixture.status.active_fault.code == "reading_jump"
    assert fixture.status.stop_fault.subject in fixture.robot.joint_names
    assert np.ptp(fixture.get_targets(), axis=0).max() == 0

    fixture.corrupt_reading = lambda name, message: [message]
    fixture.request_motion(1.6)
    fixture.send_event("arm")
    assert fixture.status.armed


def test_single_zero_pose_causes_no_motion():
    fixture = SafetyFixture(SHIPPED_ROBOTS["pose"])
    fixture.request_motion(0.3)
    fixture.supervisor.streams["hand"].add_message(create_pose((0, 0, 0)), fixture.now, 0)
    fixture.request_motion(2)
    assert fixture.stop_code == "reading_jump"
    assert fixture.status.stop_fault.subject == "/current_pose"
    assert np.ptp(fixture.get_targets(), axis=0).max() == 0


@pytest.mark.parametrize("kind", ["trajectory", "forward"])
def test_wrapped_joint_crosses_pi_continuously_and_rearms(kind):
    fixture = SafetyFixture(ROBOTS[kind], lag=0.02)
    fixture.send_event("stop")
    fixture.arm.reset_position([3.0, 0.2, 0.3])

    def wrap_angles(name, message):
        message.position = [math.remainder(value, math.tau) for value in message.position]
        return [message]

    fixture.corrupt_reading = wrap_angles
    fixture.run(2)
    for _ in range(2):
        fixture.send_event("arm")
        fixture.request_motion(1, 0.4)
        assert fixture.status.armed
        fixture.send_event("stop")
        fixture.run(1)
    assert fixture.arm.position[0] > 3.6
    assert (np.diff(fixture.get_targets()[:, 0]) > -1e-6).all()
    assert_commands_keep_limits(fixture.robot, fixture.commands[:8])
    assert np.abs(np.diff(fixture.get_targets(), axis=0)).max() <= 0.05


def test_joint_is_not_unwrapped_after_long_timeout():
    stream = SafetyFixture(JOINT_ARM).supervisor.streams["joints"]
    stream.add_message(create_joint_state(dict.fromkeys(JOINT_NAMES, 0.1 + math.tau)), 10.0, 0)
    assert stream.get_value_at()[0] == 0.1 + math.tau
    assert stream.find_fault(10.0) is None


@pytest.mark.parametrize("has_stamps", [True, False])
@pytest.mark.parametrize("kind", ROBOTS)
def test_stop_with_delayed_readings_keeps_limits_and_never_reverses(kind, has_stamps):
    fixture = SafetyFixture(SHIPPED_ROBOTS[kind])
    fixture.has_stamps = has_stamps
    fixture.sensor_delays = {"joints": 0.2, "hand": 0.2}
    fixture.request_motion(0.5)
    fixture.request_motion(1.2, 1)
    fixture.send_event("stop")
    fixture.request_motion(2)
    forward_motion = fixture.get_targets()[:, 0] if kind == "twist" else np.diff(fixture.get_targets()[:, 0])
    assert fixture.stop_code == "operator_stop"
    assert forward_motion.max() > 0
    assert forward_motion.min() >= 0
    assert_commands_keep_limits(fixture.robot, fixture.commands)


def test_stale_wrench_stamps_hold_arm():
    fixture = SafetyFixture(SHIPPED_ROBOTS["trajectory"])
    fixture.request_motion(0.5, 1)

    def backdate_wrench(name, message):
        message.header.stamp.sec -= 2 * (name == "wrench")
        return [message]

    fixture.corrupt_reading = backdate_wrench
    start = fixture.now
    fixture.request_motion(0.2, 1)
    fault = fixture.status.active_fault
    assert fixture.status.state == "holding"
    assert (fault.code, fault.limit) == ("stale_stamp", 0.1)
    assert fault.subject == fixture.robot.wrench.topic
    assert fault.value == pytest.approx(2, abs=1e-3)
    fixture.request_motion(1, 1)
    fixture.send_event("arm")
    assert fixture.stop_code == "stale_stamp"
    assert fixture.get_rest_time() - start < 0.3


def test_drifting_reading_moves_arm_at_most_two_leads():
    fixture = SafetyFixture(ROBOTS["forward"])
    fixture.request_motion(0.3)
    start = fixture.now
    fixture.corrupt_reading = lambda name, message: [offset_reading(message, 3 * (fixture.now - start))]
    fixture.request_motion(4)
    assert fixture.stop_code == "tracking_error"
    assert fixture.status.state == "stopped"
    assert np.ptp(fixture.get_targets(), axis=0).max() == pytest.approx(0.4)
    assert_commands_keep_limits(fixture.robot, fixture.commands)


def test_controller_reference_is_read_by_name_and_needs_valid_stamp():
    fields = {"joint_names": JOINT_NAMES[::-1], "reference": SimpleNamespace(positions=[3, 2, 1])}
    positions, delay = read_reference(create_message(100, **fields), JOINT_NAMES, 100.01)
    assert positions.tolist() == [1, 2, 3]
    assert delay == pytest.approx(0.01)
    assert read_reference(create_message(50, **fields), JOINT_NAMES, 100.01) is None
    assert read_reference(create_message(100, **fields), [*JOINT_NAMES, "other"], 100.01) is None
