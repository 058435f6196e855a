"""Arms that lag, sag, are blocked, or miss their commands."""

import numpy as np
import pytest

from tests.support.arm_model import compute_rotation
from tests.support.robots import CARTESIAN_ARM, JOINT_ARM, create_yaw_quaternion
from tests.support.safety_fixture import ROBOTS, SHIPPED_ROBOTS, SafetyFixture, assert_commands_keep_limits


@pytest.mark.parametrize("lag", [0, 0.03, 0.1])
@pytest.mark.parametrize(("kind", "bound"), [("forward", 0.06), ("pose", 0.018)])
def test_step_after_lost_commands_is_within_documented_bound(kind, bound, lag):
    """docs/concepts/safety.md: three periods at the speed limit, with the shipped files."""
    for start in (0.0, 0.12, 0.83):
        for duration in (0.1, 0.3, 0.45):
            fixture = SafetyFixture(SHIPPED_ROBOTS[kind], lag=lag)
            fixture.request_motion(0.1)
            fixture.arm.outage = fixture.now + start, fixture.now + start + duration
            fixture.request_motion(start + duration + 0.5, 1)
            steps = np.diff([command.values[0] for command in fixture.arm.received])
            assert 0 < steps.max() <= bound
            assert fixture.status.armed
            assert fixture.status.applied[0] > 0.5 * fixture.robot.motion_actions[0].high


@pytest.mark.parametrize("kind", ["trajectory", "forward"])
def test_permanent_command_loss_stops_arm_and_retracts_target(kind):
    fixture = SafetyFixture(SHIPPED_ROBOTS[kind])
    fixture.arm.outage = 0.5, 99
    fixture.request_motion(3, 1)
    fault = fixture.status.stop_fault
    assert (fixture.stop_code, fault.subject, fault.limit) == ("arm_stalled", "shoulder_pan_joint", 0.05)
    assert 0.05 < fault.value < 0.09
    assert f"{fault.value:.3f} rad" in fault.message
    np.testing.assert_allclose(fixture.get_targets()[-1], fixture.arm.position, atol=1e-9)
    assert_commands_keep_limits(fixture.robot, fixture.commands)


@pytest.mark.parametrize("lag", [0.02, 0.05, 0.1])
@pytest.mark.parametrize("kind", ROBOTS)
def test_lagging_arm_reaches_speed_limit(kind, lag):
    fixture = SafetyFixture(SHIPPED_ROBOTS[kind], lag=lag)
    fixture.reports_reference = kind == "trajectory"
    fixture.request_motion(1, 1)
    start = fixture.arm.position[0]
    fixture.request_motion(0.5, 1)
    assert fixture.arm.position[0] - start == pytest.approx(
        10 * fixture.robot.motion_actions[0].high, rel=0.03
    )


@pytest.mark.parametrize(("lag", "fraction"), [(0, 0.99), (0.03, 0.85), (0.1, 0.6)])
def test_lag_lowers_trajectory_speed_without_controller_reference(lag, fraction):
    fixture = SafetyFixture(SHIPPED_ROBOTS["trajectory"], lag=lag)
    fixture.request_motion(1, 1)
    start = fixture.arm.position[0]
    fixture.request_motion(0.5, 1)
    assert (fixture.arm.position[0] - start) / 0.5 / 0.4 == pytest.approx(fraction, abs=0.02)
    assert max(command.duration for command in fixture.commands) <= 0.15 + 1e-9


@pytest.mark.parametrize("kind", ["trajectory", "forward"])
@pytest.mark.parametrize(("speed", "acceleration", "lag"), [(0.4, 3, 0.2), (1, 5, 0.1), (2, 10, 0.05)])
def test_lag_alone_causes_no_stop(kind, speed, acceleration, lag):
    limits = JOINT_ARM["limits"] | {"joint_speed": speed, "joint_acceleration": acceleration}
    rng = np.random.default_rng(0)
    fixture = SafetyFixture(ROBOTS[kind], rate_hz=20, limits=limits, lag=lag)
    for _ in range(30):
        fixture.request_motion(0.05 * rng.integers(2, 16), *rng.choice([-1, 0, 0.3, 1], 3))
    assert fixture.status.armed
    assert np.ptp(fixture.get_targets()) > speed / 2
    assert_commands_keep_limits(fixture.robot, fixture.commands)


def test_small_joint_sag_allows_motion_without_drift():
    fixture = SafetyFixture(SHIPPED_ROBOTS["forward"])
    fixture.arm.sag = 0.04
    for direction in (1, -1):
        fixture.request_motion(1.5)
        previous_target = fixture.get_targets()[-1]
        fixture.request_motion(1.5, direction)
        assert fixture.get_targets()[-1] - previous_target == pytest.approx(
            [0.6 * direction, 0, 0, 0, 0, 0], abs=0.05
        )
    assert fixture.status.armed
    assert np.ptp(fixture.get_targets()[:, 1:], axis=0).max() == 0


def test_large_joint_sag_stops_arm_and_retracts_once():
    fixture = SafetyFixture(SHIPPED_ROBOTS["trajectory"])
    fixture.arm.sag = 0.07
    fixture.request_motion(5)
    assert fixture.stop_code == "arm_stalled"
    assert np.ptp(fixture.get_targets(), axis=0).max() < 2 * 0.07


@pytest.mark.parametrize("backs_off", [True, False])
def test_blocked_joint_holds_all_joints_until_reversed(backs_off):
    fixture = SafetyFixture(JOINT_ARM, rate_hz=20)
    fixture.arm.is_blocked = True
    for step in range(30):
        fixture.run(0.05, (-0.02 if backs_off and step > 9 else 0.02, 0.02, 0))
        fixture.arm.position = np.minimum(fixture.get_targets()[-1], (0.1, 9, 9))
    assert fixture.get_targets()[:, 0].max() < 0.1 + 0.12
    assert fixture.status.armed == backs_off == (fixture.arm.position[1] > 0.5)


def test_contact_error_grows_slowly_to_lead_and_stop_retracts_target():
    fixture = SafetyFixture(
        CARTESIAN_ARM, wrench={"topic": "/wrench"}, limits=CARTESIAN_ARM["limits"] | {"force": 30}
    )
    fixture.arm.is_blocked = True
    fixture.run(0.5, (0.01, 0, 0, 0, 0, 0.02))
    assert fixture.commands[-1].values[0] - 0.3 < 0.03 + 0.5 * 0.03
    fixture.run(2.5, (0.01, 0, 0, 0, 0, 0.02))
    assert fixture.commands[-1].values[0] - 0.3 == pytest.approx(0.05, abs=5e-4)
    assert compute_rotation(create_yaw_quaternion(0), fixture.commands[-1].orientation)[2] == pytest.approx(
        0.2, abs=2e-3
    )
    assert fixture.status.armed
    assert fixture.status.applied == pytest.approx([0] * 6)
    fixture.arm.force = 31
    fixture.run(1)
    assert fixture.stop_code == "force_limit"
    assert fixture.status.state == "stopped"
    np.testing.assert_allclose(fixture.get_targets()[-1], [0.3, -0.1, 0.2], atol=1e-9)
    assert_commands_keep_limits(fixture.robot, fixture.commands)


def test_displaced_end_effector_is_not_pulled_back():
    fixture = SafetyFixture(CARTESIAN_ARM)
    fixture.request_motion(0.3)
    fixture.arm.is_blocked = True
    for x in np.linspace(0.3, 0.4, 20):
        fixture.arm.position = np.array([x, -0.1, 0.2])
        fixture.run(0.01)
    fixture.request_motion(1.5)
    assert fixture.stop_code == "tracking_error"
    assert fixture.status.stop_fault.subject == "x"
    np.testing.assert_allclose(fixture.get_targets()[-1], [0.4, -0.1, 0.2], atol=1e-9)
    assert_commands_keep_limits(fixture.robot, fixture.commands)


def test_end_effector_sag_causes_no_drift():
    fixture = SafetyFixture(CARTESIAN_ARM)
    fixture.arm.sag = np.array([0, 0, 0.004])
    fixture.request_motion(2)
    assert np.ptp(fixture.get_targets(), axis=0).max() == 0


def test_frozen_pose_stops_twists():
    fixture = SafetyFixture(ROBOTS["twist"])
    fixture.arm.is_blocked = True
    fixture.run(2, (0.01, 0, 0, 0, 0, 0))
    assert fixture.stop_code == "arm_stalled"
    assert fixture.commands[-1].time < 0.8
    assert not fixture.commands[-1].values.any()


@pytest.mark.parametrize(("lag", "sensor_delay"), [(0, 0), (0.1, 0), (0.05, 0.2)])
def test_twists_stay_in_workspace_despite_lag(lag, sensor_delay):
    fixture = SafetyFixture(ROBOTS["twist"], lag=lag, limits=CARTESIAN_ARM["limits"] | {"lead": 0.15})
    fixture.sensor_delays = {"hand": sensor_delay}
    heights = []
    for _ in range(150):
        fixture.request_motion(0.02, 0, 0, -1)
        heights.append(fixture.arm.position[2])
    assert fixture.status.armed
    assert -0.002 < min(heights) < 0.002
