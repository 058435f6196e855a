"""The services' outcomes, and what happens when the operator's controls are lost."""

import re
import signal
import time

import numpy as np
import pytest

from robot_datasets import Controller, Dataset, Ending, Recorder
from tests.ros.support.fake_arms import FakeJointArm
from tests.ros.support.fake_gamepad import Button, FakeGamepad
from tests.ros.support.waiting import wait_until
from tests.support.robots import JOINT_ARM, create_robot, write_robot_file


def test_services_report_outcome_and_reason(peer, launch, tmp_path):
    arm = FakeJointArm(peer)
    run = launch("record_examples", robot=write_robot_file(tmp_path, JOINT_ARM), dataset="data")
    run.wait_until_ready()
    # The service, its expected success, and a name or value that its message must contain.
    for service, expected_success, expected_text in [
        ("start", False, "arm"),
        ("finish", False, "waiting"),
        ("undo", False, "undo"),
        ("discard", False, "episode"),
        ("snapshot", True, "snapshot"),
        ("undo", True, "snapshot"),
        ("arm", True, "armed"),
        ("home", False, "home"),
        ("allow_random", False, "episode"),
        ("start", True, "episode 1"),
        ("start", False, "running"),
        ("finish", True, "episode"),
        ("discard", True, "discard"),
        ("stop", True, "[operator_stop]"),
        ("start", False, "[operator_stop]"),
    ]:
        response = run.call_service(service)
        assert response.success == expected_success, (service, response.message)
        assert expected_text in response.message.lower(), service
        if service == "finish" and expected_success:
            run.wait_for_status("session", phase="waiting", episodes=1)
    arm.create_state = lambda: None
    run.wait_for_active_fault("topic_timeout")
    response = run.call_service("arm")
    assert not response.success
    assert "[topic_timeout]" in response.message

    run.send_signal("safety", signal.SIGSTOP)
    response = run.call_service("stop")
    assert not response.success
    assert "`stop` within 2.4 s" in response.message


@pytest.mark.parametrize("unattended", [False, True])
def test_gamepad_loss_stops_policy_unless_unattended(peer, deploy, unattended):
    arm = FakeJointArm(peer)
    gamepad = FakeGamepad(peer)
    run = deploy(JOINT_ARM, [0.02, 0, 0], arguments={"teleop": "gamepad", "unattended": unattended})
    run.wait_for_status("device", heard=True)
    run.arm_and_start()
    arm.wait_for_base_angle(0.15)
    gamepad.is_connected = False
    disconnect_time = time.monotonic()
    if unattended:
        time.sleep(1.2)
        run.assert_armed()
        assert arm.get_rest_time() - disconnect_time > 1
        gamepad.is_connected = True
        gamepad.pressed_buttons = {Button.LB}  # an intervention, whose device is then lost
        time.sleep(0.4)
        gamepad.is_connected = False
        disconnect_time = time.monotonic()
    assert run.wait_for_stop() == ("takeover_device_lost" if unattended else "stop_control_lost", "gamepad")
    # In the intervention no axis was deflected, so nothing has moved since it began.
    assert arm.get_rest_time() - disconnect_time < (0 if unattended else 0.4 + 0.2)


def test_success_classifier_ends_episode_unless_operator_overrides(peer, deploy, tmp_path):
    FakeJointArm(peer)
    gamepad = FakeGamepad(peer)
    run = deploy(JOINT_ARM, [0.02, 0, 0], stop_after_success=3, episodes=2, arguments={"teleop": "gamepad"})
    run.wait_for_status("device", heard=True)
    run.arm_robot()
    run.trigger_event("start")
    run.wait_for_status("session", phase="waiting", episodes=1)
    gamepad.pressed_buttons = {Button.GUIDE}  # the failure label
    run.start_episode()
    time.sleep(0.7)
    gamepad.pressed_buttons = {Button.LB}
    time.sleep(0.7)
    assert run.get_status("session")["phase"] == "running"
    gamepad.pressed_buttons = set()
    assert run.wait_for_exit() == 0
    assert re.search(r"classifier: 2\b", run.log)
    first, second = Dataset(tmp_path / "data").episodes()
    assert len(first) == 3
    assert len(second) > 14
    assert first.ending is second.ending is Ending.TRUNCATED


def test_random_actions_require_consent_and_are_slow(peer, launch, tmp_path):
    arm = FakeJointArm(peer)
    Recorder(tmp_path / "examples", create_robot(JOINT_ARM).spec).add_examples([{"joints": np.ones(3)}] * 5)
    run = launch("train", robot=write_robot_file(tmp_path, JOINT_ARM), data="examples", out="run")
    run.arm_robot()
    run.wait_for_status("session", awaits_random_consent=True, timeout=90)
    response = run.call_service("start")
    assert not response.success
    assert "allow_random" in response.message
    assert (arm.get_targets() == [0.1, 0.2, 0.3]).all()

    run.trigger_event("allow_random")
    run.wait_for_status("session", delay="")
    run.trigger_event("start")
    wait_until(lambda: run.get_status("recorder").get("steps", 0) > 10, "more than 10 steps are recorded")
    run.trigger_event("finish")
    run.wait_for_status("session", phase="waiting")
    assert 0.05 < np.abs(np.diff(arm.get_targets(), axis=0)).max() * 10 <= 0.25 * 0.5
    wait_until(lambda: run.get_status("recorder").get("episodes"), "the episode is recorded")
    assert {*next(iter(Dataset(tmp_path / "run/practice").episodes())).controllers} == {Controller.RANDOM}
