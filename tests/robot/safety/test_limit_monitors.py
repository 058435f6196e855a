"""Stops on measured values."""

import numpy as np
import pytest

from robot_datasets import UserError
from tests.support.robots import CARTESIAN_ARM, JOINT_ARM, create_robot, create_yaw_quaternion
from tests.support.safety_fixture import ROBOTS, SafetyFixture

WITH_FORCE = {"wrench": {"topic": "/wrench"}, "limits": CARTESIAN_ARM["limits"] | {"force": 30}}


@pytest.mark.parametrize(
    ("name", "beyond", "further", "expected"),
    [
        ("force", 40, 45, ("force_limit", "/wrench", 45, 44)),
        ("position", (0.3, -0.1, -0.03), (0.3, -0.1, -0.04), ("workspace_limit", "z", 0.04, 0.033)),
        ("joints", (0.1, 0.6, 0.3), (0.1, 0.7, 0.3), ("joint_position_limit", "elbow", 0.2, 0.11)),
        ("joint_speeds", (0, 0, -0.6), (0, 0, -0.7), ("speed_limit", "wrist", 0.7, 0.6)),
    ],
)
def test_measured_limit_stops_arm_and_allows_only_return(name, beyond, further, expected):
    limits = WITH_FORCE["limits"] | {
        "joints": {joint: [0, 0.5] for joint in CARTESIAN_ARM["joints"]["names"]}
    }
    fixture = SafetyFixture(CARTESIAN_ARM, **WITH_FORCE | {"limits": limits})
    inside = getattr(fixture.arm, name)

    def is_armed_after_moving_to(value):
        """Slowly, unless it is a reading that may step."""
        step_count = 150 if name in ("position", "joints") else 1
        for step_value in np.linspace(getattr(fixture.arm, name), value, step_count + 1)[1:]:
            setattr(fixture.arm, name, step_value)
            fixture.run(0.01)
        fixture.run(0.5)
        return fixture.status.armed

    assert not is_armed_after_moving_to(beyond)
    fixture.send_event("arm")
    assert is_armed_after_moving_to(beyond)
    assert not is_armed_after_moving_to(further)
    fault = fixture.status.stop_fault
    code, subject, value, limit = expected
    assert (fault.code, fault.subject) == (code, subject)
    assert fault.limit < fault.value <= value
    assert fault.limit == pytest.approx(limit, abs=0.11 * limit)
    assert all(text in str(fault) for text in (code, subject, f"{fault.value:.3g}", f"{fault.limit:.3g}"))
    fixture.send_event("arm")
    assert is_armed_after_moving_to(inside)
    assert not is_armed_after_moving_to(beyond)


@pytest.mark.parametrize(
    ("setting", "code", "path"),
    [
        ("speed", "speed_limit", lambda time: time),
        ("acceleration", "acceleration_limit", lambda time: time**2 / 2),
        ("turn_speed", "speed_limit", lambda time: time),
        ("turn_acceleration", "acceleration_limit", lambda time: time**2 / 2),
    ],
)
@pytest.mark.parametrize("fraction", [0.9, 1.1])
def test_end_effector_limits_apply_with_joint_actions(setting, code, path, fraction):
    fixture = SafetyFixture(
        JOINT_ARM, hand=CARTESIAN_ARM["hand"], limits=JOINT_ARM["limits"] | {setting: 0.2}
    )
    start = fixture.now
    for _ in range(100):
        distance = 0.2 * fraction * path(fixture.now - start)
        if setting.startswith("turn"):
            fixture.arm.orientation = create_yaw_quaternion(np.degrees(distance))
        else:
            fixture.arm.end_effector_position = np.array([-0.4 + 0.6 * distance, 0.8 * distance, 0.3])
        fixture.request_motion(0.01)
    assert fixture.stop_code == (code if fraction > 1 else None)
    assert fraction < 1 or f"limits.{setting})" in fixture.status.reason


@pytest.mark.parametrize("setting", ["speed", "acceleration", "turn_speed", "turn_acceleration"])
def test_end_effector_limit_requires_pose_topic(setting):
    with pytest.raises(UserError, match=rf"hand.*limits\.{setting}\b|limits\.{setting}\b.*hand"):
        create_robot(JOINT_ARM, limits=JOINT_ARM["limits"] | {setting: 0.2})


@pytest.mark.parametrize(
    ("code", "path"),
    [("speed_limit", lambda time: 0.3 * time**2), ("acceleration_limit", lambda time: 2 * time**2)],
)
def test_joint_limits_apply_with_cartesian_actions_without_reported_velocities(code, path):
    fixture = SafetyFixture(
        ROBOTS["pose"], limits=CARTESIAN_ARM["limits"] | {"joint_speed": 0.5 if code == "speed_limit" else 7}
    )
    for index in range(120):
        fixture.arm.joints = np.array([0.1, 0.2 + path(index / 100), 0.3])
        fixture.request_motion(0.01)
    assert (fixture.stop_code, fixture.status.stop_fault.subject) == (code, "elbow")
