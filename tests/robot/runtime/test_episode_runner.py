"""The episode loop with its start gate, homing, scene reset and scorer, in virtual time."""

from itertools import groupby

import numpy as np
import pytest

from robot_datasets import Controller, Ending, Mark
from robot_rl.control.random_policy import RandomPolicy
from robot_rl.robot.ipc.messages import (
    RANDOM_POLICY_ID,
    ActionRequest,
    EventResult,
    SafetyState,
    SimResetRequest,
    SyncStatus,
)
from robot_rl.robot.recording.recorder_commands import AppendStep
from robot_rl.robot.runtime import homing
from robot_rl.robot.runtime.episode_runner import EpisodeRunner, RepeatedFailureError
from robot_rl.robot.runtime.online_policy import HotSwapPolicy
from tests.support.fake_transport import FakeRobot, create_launch_config
from tests.support.robots import JOINT_ARM, JOINT_NAMES, create_robot

REAL_ROBOT = create_robot(JOINT_ARM, episode_seconds=0.5, home={"joints": dict.fromkeys(JOINT_NAMES, 0)})
SIM_ROBOT = create_robot(
    JOINT_ARM, episode_seconds=0.5, sim="arm/reach", command={"kind": "forward", "topic": "/sim/a"}
)


class ZeroScript:
    controller = Controller.SCRIPT

    def __call__(self, observation, rng):
        return np.zeros(3)


@pytest.fixture
def fake_robot():
    return FakeRobot(REAL_ROBOT)


def run_episodes(fake_robot: FakeRobot, robot_config, mode, policy=None, episodes=1):
    config = create_launch_config(robot_config, mode, episodes=episodes)
    runner = EpisodeRunner(config, fake_robot, fake_robot.synchronizer, policy, fake_robot, lambda _: None)
    runner.run()
    runner.close()


def remove_repeats(values):
    return [value for value, _ in groupby(values)]


def get_phases(fake_robot):
    return remove_repeats(status.phase for status in fake_robot.statuses)


def get_command_kinds(fake_robot):
    return remove_repeats(command.kind for command in fake_robot.commands)


def get_request_modes(fake_robot):
    return [request.mode for request in fake_robot.get_sent_messages(ActionRequest)]


def get_results(fake_robot):
    return [(result.event, result.success) for result in fake_robot.get_sent_messages(EventResult)]


def test_real_robot_waits_runs_and_homes(fake_robot):
    fake_robot.schedule_input(0.25, "finish")
    fake_robot.schedule_input(0.45, "start")
    fake_robot.schedule_input(0.85, "start", success=True)
    fake_robot.schedule_input(0.95, "finish")
    run_episodes(fake_robot, REAL_ROBOT, "record_examples")
    phases = ["resetting", "waiting", "running", "resetting", "homing", "resetting", "ended"]
    assert get_phases(fake_robot) == phases
    assert get_results(fake_robot) == [("finish", False), ("start", True), ("start", False), ("finish", True)]
    assert get_command_kinds(fake_robot) == ["begin", "step", "end"]
    assert remove_repeats(get_request_modes(fake_robot)) == ["move", "home", "move"]
    steps = [command for command in fake_robot.commands if isinstance(command, AppendStep)]
    assert [step.label for step in steps[-3:]] == [Mark.UNKNOWN, Mark.YES, Mark.UNKNOWN]
    assert steps[-1].end_reason is Ending.TRUNCATED


@pytest.mark.parametrize("change", [{"safety_state": SafetyState.DISARMED}, {"has_readings": False}])
def test_start_and_home_are_rejected_while_the_robot_cannot_move(fake_robot, change):
    fake_robot.schedule_change(0.05, **change)
    fake_robot.schedule_input(1.05, "start", "home")
    fake_robot.schedule_change(1.25, safety_state=SafetyState.ARMED, has_readings=True)
    fake_robot.schedule_input(1.55, "start")
    run_episodes(fake_robot, REAL_ROBOT, "deploy", RandomPolicy(REAL_ROBOT.spec))
    assert get_results(fake_robot) == [("start", False), ("home", False), ("start", True)]


def test_aborted_episode_is_closed_and_not_followed_by_homing(fake_robot):
    fake_robot.schedule_input(0.15, "start")
    fake_robot.schedule_change(0.45, safety_state=SafetyState.STOPPED)
    fake_robot.schedule_change(0.85, safety_state=SafetyState.ARMED)
    fake_robot.schedule_input(1.05, "start")
    run_episodes(fake_robot, REAL_ROBOT, "deploy", RandomPolicy(REAL_ROBOT.spec))
    assert get_command_kinds(fake_robot) == ["begin", "step", "end"] * 2
    assert get_request_modes(fake_robot).count("home") == 1


def test_gap_starts_a_segment_and_counts_lost_ticks(fake_robot):
    fake_robot.schedule_input(0.15, "start")
    fake_robot.schedule_change(0.55, has_readings=False)
    fake_robot.schedule_change(1.0, has_readings=True)
    fake_robot.schedule_input(1.45, "finish")
    run_episodes(fake_robot, REAL_ROBOT, "record_examples")
    assert get_command_kinds(fake_robot) == ["begin", "step", "segment", "step", "end"]
    assert fake_robot.statuses[-1].lost_ticks >= 2


@pytest.mark.parametrize(
    ("interrupt", "end_time"),
    [
        (lambda fake_robot: fake_robot.schedule_input(1.45, "finish"), 1.5),
        (lambda fake_robot: fake_robot.schedule_input(1.45, axes=(1, 0, 0, 0, 0, 0)), 1.5),
        (lambda fake_robot: fake_robot.schedule_change(1.35, safety_state=SafetyState.STOPPED), 1.5),
        (lambda fake_robot: None, 2.8),
    ],
    ids=["finish", "teleoperation", "stop", "timeout"],
)
def test_homing_ends_early(fake_robot, monkeypatch, interrupt, end_time):
    monkeypatch.setattr(homing, "HOMING_TIMEOUT", 1.95)
    fake_robot.is_at_home = False
    fake_robot.schedule_input(0.15, "start")
    interrupt(fake_robot)
    run_episodes(fake_robot, REAL_ROBOT, "deploy", RandomPolicy(REAL_ROBOT.spec))
    assert get_request_modes(fake_robot)[-1] == "home"
    assert fake_robot.time == pytest.approx(end_time, abs=0.05)


def test_simulator_resets_and_starts_without_an_operator(fake_robot):
    run_episodes(fake_robot, SIM_ROBOT, "collect", RandomPolicy(SIM_ROBOT.spec), episodes=2)
    assert remove_repeats(get_request_modes(fake_robot)) == ["release", "move"] * 2
    assert len({request.seed for request in fake_robot.get_sent_messages(SimResetRequest)}) == 2


def test_scripted_success_is_labelled_by_the_simulator(fake_robot):
    fake_robot.success = True
    run_episodes(fake_robot, SIM_ROBOT, "collect", ZeroScript())
    assert get_command_kinds(fake_robot) == ["begin", "step", "end"]
    assert fake_robot.commands[-2].label is Mark.YES


def test_scripted_failures_are_deleted_and_end_the_launch(fake_robot):
    fake_robot.success = False
    with pytest.raises(RepeatedFailureError, match="20"):
        run_episodes(fake_robot, SIM_ROBOT, "collect", ZeroScript(), episodes=None)
    assert get_command_kinds(fake_robot) == ["begin", "step", "delete"] * 20


def test_online_training_waits_for_learner_and_consent_until_the_run_is_complete(fake_robot, tmp_path):
    def schedule_sync_status(time, **fields):
        status = SyncStatus(policy=RANDOM_POLICY_ID, **fields)
        fake_robot.schedule_call(time, lambda: fake_robot.deliver_message(status))

    fake_robot.schedule_input(0.15, "start", "allow_random")
    schedule_sync_status(0.35, target=5)
    fake_robot.schedule_input(0.55, "start")
    fake_robot.schedule_input(0.75, "allow_random")
    fake_robot.schedule_input(0.95, "start")
    schedule_sync_status(1.25, target=0, enough=True, unsent=1)
    schedule_sync_status(3.0, target=0, enough=True)
    policy = HotSwapPolicy(tmp_path, REAL_ROBOT.spec, fake_robot.message_cache)
    run_episodes(fake_robot, REAL_ROBOT, "train", policy, episodes=None)
    rejections = [("allow_random", False), ("start", False), ("start", False)]
    assert get_results(fake_robot) == [*rejections, ("allow_random", True), ("start", True)]
    assert get_command_kinds(fake_robot) == ["commit", "begin", "step", "end", "commit"]
    assert fake_robot.statuses[-1].practice.version == 0
    assert fake_robot.time == pytest.approx(3.0, abs=0.15)


class ChunkLogPolicy(ZeroScript):
    """Records its calls, and when it is told to drop its chunk."""

    controller = Controller.POLICY

    def __init__(self):
        self.calls = []

    def __call__(self, observation, rng):
        self.calls.append("act")
        return super().__call__(observation, rng)

    def reset(self):
        self.calls.append("drop")

    discard_chunk = reset


@pytest.mark.parametrize("cause", ["intervention", "hold", "gap", None])
def test_interruption_drops_rest_of_action_chunk(fake_robot, cause):
    fake_robot.schedule_input(0.25, "start")
    if cause == "intervention":
        fake_robot.schedule_input(0.45, engaged=True)
        fake_robot.schedule_input(0.55)
    elif cause == "hold":
        fake_robot.schedule_change(0.45, safety_state=SafetyState.HOLDING)
        fake_robot.schedule_change(0.55, safety_state=SafetyState.ARMED)
    elif cause == "gap":
        fake_robot.schedule_change(0.35, has_readings=False)
        fake_robot.schedule_change(0.75, has_readings=True)
    policy = ChunkLogPolicy()
    run_episodes(fake_robot, REAL_ROBOT, "deploy", policy)
    assert remove_repeats(policy.calls) == ["drop", "act"] * (2 if cause else 1)
