"""No command exceeds a limit, whatever the requests, the readings, their timing, or the state."""

import math
from copy import deepcopy

import numpy as np
import pytest

from tests.support.arm_model import offset_reading
from tests.support.safety_fixture import ROBOTS, SHIPPED_ROBOTS, SafetyFixture, assert_commands_keep_limits

READING_FAULTS = ("jump", "duplicate", "wrap", "delay", "frozen", "silence", "noise")


def inject_reading_fault(fixture, kind, rng):
    """Until the next call. None restores valid readings."""
    fixture.silent_sources = (
        {rng.choice([*fixture.supervisor.streams, "recorder"])} if kind == "silence" else set()
    )
    delay = rng.choice([0.05, 0.2, 2]) if kind == "delay" else 0
    fixture.sensor_delays = dict.fromkeys(fixture.supervisor.streams, delay)
    offset = rng.normal() * rng.choice([0.01, 0.1, 3])
    scale = rng.choice([0, 1])
    first_messages = {}

    def corrupt_reading(name, message):
        if kind == "jump":
            return [offset_reading(message, offset, scale)]
        if kind == "duplicate" and rng.random() < 0.2:
            return [message, offset_reading(message, offset, scale)]
        if kind == "noise":
            return [offset_reading(message, rng.normal() * 0.001)]
        if kind == "wrap" and name == "joints":
            return [offset_reading(message, -math.tau)]
        if kind == "frozen":
            frozen = deepcopy(first_messages.setdefault(name, message))
            frozen.header = message.header
            return [frozen]
        return [message]

    fixture.corrupt_reading = corrupt_reading


@pytest.mark.parametrize("kind", ROBOTS)
@pytest.mark.parametrize("seed", range(4))
def test_random_requests_readings_and_timing_keep_limits(kind, seed):
    run_random_scenario(kind, seed)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ROBOTS)
def test_many_random_scenarios_keep_limits(kind):
    for seed in range(4, 100):
        run_random_scenario(kind, seed)


def run_random_scenario(kind, seed):
    rng = np.random.default_rng(seed)
    description = deepcopy((SHIPPED_ROBOTS if seed % 2 else ROBOTS)[kind])
    if not seed % 2:  # so narrow that the arm reaches them
        description["limits"]["joints"] = {name: [0, 0.5] for name in description["joints"]["names"]}
    fixture = SafetyFixture(description, lag=rng.choice([0, 0.02, 0.05, 0.1, 0.2]))
    fixture.has_stamps = seed % 3 > 0
    fixture.reports_reference = kind == "trajectory" and seed % 4 > 1
    period = fixture.robot.period
    sequence_starts = []  # indices of the commands that start from the measured pose
    update = fixture.update

    def update_and_check():
        was_commanding = fixture.status.is_commanding
        command_count = len(fixture.commands)
        update()
        if not was_commanding and len(fixture.commands) > command_count:
            assert fixture.status.armed
            assert not fixture.status.active_fault
            sequence_starts.append(command_count)

    fixture.update = update_and_check
    for index in range(36):
        if not fixture.status.armed:  # the injected faults stop it on purpose
            inject_reading_fault(fixture, None, rng)
            fixture.run(rng.choice([0.05, 0.4, 1.6]))
            fixture.send_event("arm")
        fault = rng.choice(READING_FAULTS) if index > 2 and rng.random() < 0.3 else None
        inject_reading_fault(fixture, fault, rng)
        if rng.random() < 0.1:
            fixture.send_event("stop")
        if rng.random() < 0.1:  # the safety node stalls
            stall = rng.choice([0.3, 1, 3, 12]) * period
            fixture.arm.advance(fixture.now + stall, stall)
            fixture.now += stall
        if rng.random() < 0.2:
            fixture.arm.outage = fixture.now + 0.1, fixture.now + rng.uniform(0.1, 0.6)
            fixture.arm.loses_commands = rng.random() < 0.5
        move = rng.normal(size=len(fixture.robot.motion_actions)) * rng.choice([0, 0.01, 1e9, 1e9])
        mode = rng.choice(["move", "home", "release"], p=[0.85, 0.1, 0.05])
        interval = period * rng.choice([0.07, 0.5, 0.8, 1, 1, 1, 1.3, 1.6, 3.3])
        fixture.run(rng.uniform(0.01, 0.7), move.tolist(), interval=interval, mode=mode)

    assert sequence_starts[0] == 0
    assert np.ptp(fixture.get_targets(), axis=0).max() > 0.02
    for start, end in zip(sequence_starts, [*sequence_starts[1:], None], strict=True):
        assert_commands_keep_limits(fixture.robot, fixture.commands[start:end])


@pytest.mark.parametrize("start_rule", ["measured", "reference", "reported reference"])
@pytest.mark.parametrize("seed", range(4))
def test_trajectory_speed_limit_holds_with_lost_and_delayed_commands(start_rule, seed):
    rng = np.random.default_rng(seed)
    speed, acceleration = [(0.4, 3), (1, 5), (0.5, 30), (2, 10)][seed % 4]
    limits = ROBOTS["trajectory"]["limits"] | {"joint_speed": speed, "joint_acceleration": acceleration}
    fixture = SafetyFixture(
        ROBOTS["trajectory"], rate_hz=20, limits=limits, lag=rng.choice([0, 0.02, 0.05, 0.1, 0.2])
    )
    fixture.arm.starts_at_reference = start_rule != "measured"
    fixture.reports_reference = start_rule == "reported reference"
    for _ in range(30):
        fixture.send_event("arm")  # a long outage stops it with arm_stalled
        if fixture.now > fixture.arm.outage[1]:
            start = fixture.now + rng.uniform(0, 0.3)
            fixture.arm.outage = start, start + rng.uniform(0, 0.5)
            fixture.arm.loses_commands = rng.random() < 0.5
        fixture.request_motion(
            rng.uniform(0.1, 0.6), *rng.choice([-1, 0, 0.3, 1], 3), interval=rng.choice([0.02, 0.05, 0.05])
        )
    # An unreported reference is inferred from the joints, which lag behind it at a reversal.
    # See docs/concepts/safety.md.
    tolerance = 0.1 if start_rule == "reference" else 1e-6
    assert 0.5 * speed < max(fixture.arm.trajectory_speeds) <= speed * (1 + tolerance)
