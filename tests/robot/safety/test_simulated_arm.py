"""What the safety node adds to the supervisor for a simulated arm."""

import pytest

from tests.support.robots import JOINT_ARM
from tests.support.safety_fixture import ROBOTS, SafetyFixture

SIMULATED = {"sim": "arm/lift", "command": {"kind": "trajectory", "topic": "/sim/arm"}}


@pytest.mark.parametrize("overrides", [{}, SIMULATED], ids=["real", "simulated"])
def test_only_simulated_arm_arms_itself_at_reset(overrides):
    fixture = SafetyFixture(JOINT_ARM, **overrides)
    fixture.run(0.1, (0.1, 0.1))
    assert fixture.stop_code == "invalid_request"
    fixture.run(0.3, (), mode="release")
    assert fixture.status.armed == bool(overrides)


def test_simulated_arm_does_not_arm_itself_after_operator_stop():
    fixture = SafetyFixture(JOINT_ARM, **SIMULATED)
    fixture.send_event("stop")
    fixture.run(0.3, (), mode="release")
    assert not fixture.status.armed


def test_blocked_simulated_arm_keeps_receiving_twists():
    fixture = SafetyFixture(ROBOTS["twist"], sim="arm/lift", command={"kind": "twist", "topic": "/sim/twist"})
    fixture.arm.is_blocked = True
    fixture.run(2, (0.01, 0, 0, 0, 0, 0))
    assert fixture.status.armed
    assert fixture.commands[-1].values.any()
