"""The safety node's states, and the timing of its commands."""

import numpy as np
import pytest
from pydantic import ValidationError

from robot_rl.robot.ipc.messages import ActionRequest, TeleopInput
from robot_rl.robot.safety.supervisor import SafetySupervisor
from tests.support.robots import JOINT_ARM
from tests.support.safety_fixture import ROBOTS, SHIPPED_ROBOTS, SafetyFixture, assert_commands_keep_limits

FORWARD = (0.04, 0, 0)


@pytest.mark.parametrize("phase", range(0, 100, 5))
@pytest.mark.parametrize(("move", "braking_time"), [(0.02, 0), (0.04, 0.1)])
def test_node_timeout_stops_arm_within_three_periods_plus_braking_time(phase, move, braking_time):
    fixture = SafetyFixture(JOINT_ARM)
    fixture.run(1 + phase / 1000, (move, 0, 0))
    fixture.silent_sources = {"recorder"}
    timeout_start = fixture.now
    fixture.run(1, (move, 0, 0))
    assert fixture.get_rest_time() - timeout_start <= 0.3 + braking_time
    assert (fixture.stop_code, fixture.status.stop_fault.subject) == ("node_timeout", "recorder")
    assert_commands_keep_limits(fixture.robot, fixture.commands)


@pytest.mark.parametrize("cause", ["stop", "silence", "no requests"])
@pytest.mark.parametrize("kind", ROBOTS)
def test_holds_and_stops_brake_at_acceleration_limit(kind, cause):
    fixture = SafetyFixture(SHIPPED_ROBOTS[kind])
    limits = fixture.robot.limits
    speed = fixture.robot.motion_actions[0].high / 0.05
    acceleration = limits.acceleration or limits.joint_acceleration
    fixture.request_motion(1, 1)
    start = fixture.arm.reference[0]
    if cause == "stop":
        fixture.send_event("stop")
    fixture.silent_sources = {"recorder"} if cause == "silence" else set()
    fixture.run(1, None if cause == "no requests" else fixture.status.applied)
    braking_distance = speed**2 / (2 * acceleration)
    assert 0.5 * braking_distance < fixture.arm.reference[0] - start <= braking_distance + speed * 2 * 0.05
    assert_commands_keep_limits(fixture.robot, fixture.commands)


def test_short_timeout_holds_and_long_timeout_latches_stop():
    fixture = SafetyFixture(JOINT_ARM)
    for seconds, resumes in ((0.5, True), (0.8, False)):
        fixture.run(1, FORWARD)
        fixture.silent_sources = {"joints"}
        fixture.run(seconds, FORWARD)
        fault = fixture.status.active_fault
        assert fixture.status.applied == (0, 0, 0)
        assert fixture.status.state == ("holding" if resumes else "stopped")
        assert (fault.code, fault.subject, fault.limit) == ("topic_timeout", "/joint_states", 0.2)
        fixture.send_event("arm")
        assert fixture.results[-1].success == resumes
        fixture.silent_sources = set()
        last_target = fixture.commands[-1].values[0]
        fixture.run(0.02)
        fixture.run(0.09, FORWARD)
        assert fixture.commands[-1].values[0] - last_target == pytest.approx(0.02 * resumes)  # from rest
    fixture.send_event("arm", age=1)
    assert not fixture.status.armed
    fixture.send_event("arm")
    assert fixture.status.state == "armed"
    assert fixture.status.stop_fault is None
    fixture.send_event("stop", age=1)
    assert not fixture.status.armed


def test_stop_overrides_arm_in_same_message():
    fixture = SafetyFixture(JOINT_ARM)
    fixture.message_cache.add_message(TeleopInput(events=("stop", "arm")), fixture.now)
    fixture.update()
    assert not fixture.status.armed
    assert [result.success for result in fixture.results[-2:]] == [True, False]


def test_arming_requires_stationary_arm_and_starts_from_its_position():
    fixture = SafetyFixture(JOINT_ARM)
    fixture.run(1, FORWARD)
    fixture.send_event("stop")
    fixture.run(1)
    fixture.commands.clear()
    for position in np.linspace(fixture.arm.position, [2.0, 1.0, 0.0], 100):
        fixture.arm.reset_position(position)
        fixture.run(0.01, FORWARD)
    fixture.send_event("arm")
    assert "[arm_moving]" in fixture.results[-1].message
    fixture.run(0.2, FORWARD)
    assert not fixture.commands
    fixture.send_event("arm")
    fixture.run(0.2, FORWARD)
    np.testing.assert_allclose(fixture.get_targets(), [[2, 1, 0], [2.02, 1, 0]])


@pytest.mark.parametrize("kind", ROBOTS)
def test_arming_during_stop_continues_from_last_command(kind):
    fixture = SafetyFixture(SHIPPED_ROBOTS[kind], lag=0.1)
    fixture.request_motion(1, 1)
    fixture.send_event("stop")
    fixture.run(0.03)
    assert fixture.status.state == "stopping"
    fixture.send_event("arm")
    fixture.request_motion(0.5, 1)
    assert fixture.status.armed
    assert_commands_keep_limits(fixture.robot, fixture.commands)


def test_stalled_safety_node_discards_queued_requests():
    fixture = SafetyFixture(JOINT_ARM)
    fixture.run(1, FORWARD)
    fixture.arm.advance(fixture.now + 0.7, 0.7)
    fixture.now += 0.7
    last_target = fixture.commands[-1].values[0]
    fixture.run(0.5, FORWARD)
    assert fixture.commands[-1].values[0] == last_target
    assert fixture.stop_code == "safety_node_stalled"
    assert fixture.status.stop_fault.value == pytest.approx(0.7, abs=0.02)


def test_frequent_requests_do_not_raise_speed():
    fixture = SafetyFixture(JOINT_ARM)
    fixture.run(10, (9, 0, 0), interval=0.01)
    assert 4.5 < fixture.arm.position[0] - 0.1 <= 0.5 * 10


@pytest.mark.parametrize("kind", ROBOTS)
def test_jittered_requests_are_processed_immediately_and_applied_moves_sum_to_motion(kind):
    rng = np.random.default_rng(0)
    fixture = SafetyFixture(SHIPPED_ROBOTS[kind])
    move = np.eye(len(fixture.robot.motion_actions))[0] * fixture.robot.motion_actions[0].high / 4
    start = fixture.arm.position[0]
    applied = []
    delays = []
    for index, jitter in enumerate(rng.choice([0, 0, 0.001, 0.003, 0.008], 60)):
        fixture.run(0.05 * (index + 1) + jitter - fixture.now)
        request_time = fixture.now
        fixture.send_request(move * (index < 50))
        fixture.update()
        while fixture.status.time != request_time:
            fixture.run(0.001)
        delays.append(fixture.now - request_time)
        applied.append(fixture.status.applied[0])
    assert np.median(delays) == 0
    assert max(delays) < 0.01
    assert sum(applied) == pytest.approx(
        fixture.arm.position[0] - start, rel=0.05 if kind == "twist" else 1e-6
    )
    assert (
        np.median(applied[5:50]) == pytest.approx(move[0]) == pytest.approx(np.mean(applied[5:50]), rel=0.03)
    )


def test_late_request_reports_braking_step_and_delays_no_later_request():
    fixture = SafetyFixture(SHIPPED_ROBOTS["trajectory"])
    fixture.request_motion(0.5, 1)
    fixture.run(0.02)
    fixture.send_request([0.02, 0, 0, 0, 0, 0])
    fixture.run(0.03)
    assert fixture.status.applied[0] == pytest.approx(0.02 - 3 * 0.05**2)
    fixture.request_motion(0.001, 1)
    assert fixture.status.applied[0] == pytest.approx(0.02)
    assert fixture.commands[-1].time == pytest.approx(0.57)


def create_stepped_clock_fixture(description):
    fixture = SafetyFixture(description)
    fixture.supervisor = SafetySupervisor(fixture.robot, fixture.message_cache, [], has_stepped_clock=True)
    fixture.run(0.2)
    fixture.send_event("arm")
    return fixture


@pytest.mark.parametrize("kind", ["trajectory", "forward"])
def test_stepped_clock_loses_no_motion_after_extra_request(kind):
    fixture = create_stepped_clock_fixture(ROBOTS[kind])
    applied = []
    for request_count in (1, 1, 1, 1, 2, 1, 1, 1):
        fixture.now += 0.1
        fixture.arm.advance(fixture.now, 0.1)
        for _ in range(request_count):
            fixture.update()
            fixture.send_request(FORWARD)
            fixture.update()
        applied.append(fixture.status.applied[0])
    assert fixture.status.time == fixture.now
    assert applied[-1] == pytest.approx(0.04)


def test_invalid_request_is_rejected_or_stops_arm():
    with pytest.raises(ValidationError):
        ActionRequest.model_validate_json('{"tick": 1, "time": 0, "mode": "move", "move": [NaN, 0, 0]}')
    fixture = SafetyFixture(JOINT_ARM)
    fixture.run(0.3, (0.1, 0.1))
    assert fixture.stop_code == "invalid_request"
    assert not fixture.commands


def test_forward_controller_receives_uniform_steps():
    fixture = SafetyFixture(ROBOTS["forward"])
    fixture.run(2, (0.1, 0, 0))
    np.testing.assert_allclose(np.diff(fixture.get_targets()[-100:, 0]), 0.5 / 100)
    np.testing.assert_allclose(
        np.diff([command.time for command in fixture.commands[-100:]]), 0.01, atol=1e-5
    )


def test_twist_is_repeated_then_zeroed_and_stamped_to_expire():
    fixture = SafetyFixture(ROBOTS["twist"], command={"kind": "twist", "topic": "/twist", "timeout": 0.4})
    fixture.run(0.5, (0.01, 0, 0, 0, 0, 0))
    command = fixture.commands[-1]
    assert command.values[0] == pytest.approx(0.1)
    assert command.expiry - command.time == pytest.approx(0.15, abs=1e-5)
    fixture.run(0.2)
    assert np.diff([command.time for command in fixture.commands]).max() < 0.07
    assert not fixture.commands[-1].values.any()


def test_homing_path_is_straight_and_slow():
    fixture = SafetyFixture(JOINT_ARM, home={"joints": {"base": 1.1, "elbow": -0.3, "wrist": 0.3}})
    fixture.run(8, (), mode="home")
    path = fixture.get_targets() - (0.1, 0.2, 0.3)
    assert fixture.status.at_home
    assert 0.997 < path[-1, 0] == path[:, 0].max() <= 1
    np.testing.assert_allclose(path[:, 1], path[:, 0] / -2, atol=1e-9)
    assert np.diff(path[:, 0]).max() <= 0.4 * 0.5 * 0.1 + 1e-9


def test_gripper_action_is_debounced():
    gripper = {"action": "/grip", "type": "a/action/B", "field": "position", "open": 0.04, "closed": 0}
    fixture = SafetyFixture(JOINT_ARM, gripper=gripper)
    fixture.run(1, FORWARD)
    assert not fixture.gripper_commands
    for gripper_command in [0.9, -0.9] * 10 + [0.1, -0.1] * 10:
        fixture.run(0.1, FORWARD, gripper_command=gripper_command)
    times, gripper_commands = zip(*fixture.gripper_commands, strict=True)
    assert gripper_commands == (1, -1, 1, -1)
    assert np.diff(times).min() >= 0.5 - 1e-9
    assert fixture.robot.gripper.build_message(-1) == {"position": 0.04}


def test_shutdown_latches_stop_and_rejects_arming():
    fixture = SafetyFixture(JOINT_ARM)
    fixture.run(1, FORWARD)
    fixture.supervisor.begin_shutdown()
    fixture.send_event("arm")
    assert not fixture.results[-1].success
    fixture.run(1, FORWARD)
    assert fixture.status.state == "stopped"
    assert fixture.stop_code == "launch_ended"


def test_release_allows_position_jump_after_commands_end():
    fixture = SafetyFixture(JOINT_ARM, sim="arm/lift", command={"kind": "trajectory", "topic": "/sim/arm"})
    fixture.run(1, (0.05, 0, 0))
    while fixture.status.is_commanding:
        fixture.run(0.1, (), mode="release")
    assert_commands_keep_limits(fixture.robot, fixture.commands)
    fixture.commands.clear()
    fixture.arm.reset_position([-2, 0, 0])
    fixture.run(0.1, (), mode="release")
    fixture.run(0.2, FORWARD)
    np.testing.assert_allclose(fixture.get_targets(), [[-2, 0, 0], [-1.98, 0, 0]])
