"""The operator page in a real browser."""

import re
import time

import numpy as np
import pytest
from geometry_msgs.msg import PoseStamped
from playwright.sync_api import expect

import robot_rl
from robot_datasets import Dataset, Mark
from tests.ros.support.fake_arms import FakeJointArm
from tests.ros.support.messages import get_latest_pose
from tests.ros.support.waiting import wait_until
from tests.support.robots import JOINT_ARM


def test_keyboard_teleoperation_records_episode(peer, launch, page, tmp_path):
    poses = peer.record_topic("/sim/hand_pose", PoseStamped)
    errors = []
    dataset_name = "<b>demos"
    page.on("pageerror", errors.append)
    run = launch("record_examples", sim="arm/lift", dataset=dataset_name)
    page.goto(run.get_page_url())
    state_label = page.locator("#state")
    keyboard = page.keyboard

    def is_arm_moving():
        time.sleep(0.5)
        previous_pose = get_latest_pose(poses)
        time.sleep(0.4)
        return np.abs(get_latest_pose(poses) - previous_pose).max() > 0.002

    wait_until(lambda: poses, "the simulator publishes a pose")
    expect(state_label).to_have_text("Armed")
    expect(page.locator("#launch")).to_contain_text(dataset_name)
    expect(page.locator("figure:not(.silent) img")).to_have_js_property("naturalWidth", 320)
    page.get_by_role("button", name="Start episode").click()
    expect(state_label).to_have_text("Recording")
    page.locator("#speed").fill("0.1")
    keyboard.down("w")
    assert not is_arm_moving()  # without the dead-man
    keyboard.down("Shift")
    assert is_arm_moving()
    keyboard.press("c")
    keyboard.down("Space")
    expect(page.locator("#examples")).not_to_have_text("0")
    page.screenshot(path=tmp_path / "page.png")
    page.evaluate("dispatchEvent(new Event('blur'))")  # the keys' release would now go to another window
    assert not is_arm_moving()
    for key in ("Space", "Shift", "w"):
        keyboard.up(key)
    keyboard.press("x")
    expect(state_label).to_have_text("Armed")
    expect(page.locator("#episodes")).not_to_have_text("0")
    episodes = list(Dataset(tmp_path / dataset_name).episodes())
    assert max(episode.actions[:, 0].max() for episode in episodes) == pytest.approx(0.002)
    assert episodes[-1].actions[-1, -1] == 1
    expect(page.locator("#examples")).to_have_text(
        str(sum(sum(episode.marks == Mark.YES) for episode in episodes))
    )

    keyboard.press("Backspace")
    expect(page.locator("#episodes")).to_have_text("0")
    keyboard.press("z")
    expect(page.locator("#episodes")).to_have_text(str(len(episodes)))

    keyboard.down("Shift")
    keyboard.down("a")
    assert is_arm_moving()
    keyboard.press("Escape")
    expect(state_label).to_have_text("Stopped")
    assert not is_arm_moving()
    page.get_by_role("button", name="Arm M").click()
    expect(state_label).to_have_text("Armed")
    assert is_arm_moving()
    assert run.interrupt() == 0
    expect(state_label).to_have_text("No connection")
    assert not errors


def test_closing_page_ends_teleoperation(peer, launch, page):
    poses = peer.record_topic("/sim/hand_pose", PoseStamped)
    run = launch("record_examples", sim="arm/lift", dataset="data")
    page.goto(run.get_page_url())
    expect(page.locator("#state")).to_have_text("Armed")
    wait_until(lambda: poses, "the simulator publishes a pose")
    page.locator("#speed").fill("0.1")
    page.keyboard.down("Shift")
    page.keyboard.down("a")
    wait_until(lambda: get_latest_pose(poses)[1] > 0.03, "the end effector is past y = 0.03 m")
    page.close()
    time.sleep(0.4)
    previous_pose = get_latest_pose(poses)
    time.sleep(0.4)
    assert previous_pose[1] < 0.15
    assert np.abs(get_latest_pose(poses) - previous_pose).max() < 0.0005


def test_closing_page_stops_policy(peer, deploy, page):
    arm = FakeJointArm(peer)
    run = deploy(JOINT_ARM, [0.02, 0, 0])
    page.goto(run.get_page_url())
    run.arm_and_start()
    expect(page.locator("#state")).to_have_text("Recording")
    arm.wait_for_base_angle(0.15)
    page.close()
    close_time = time.monotonic()
    assert run.wait_for_stop() == ("stop_control_lost", "page")
    assert arm.get_rest_time() - close_time < 0.4 + 0.2


@pytest.mark.slow
@pytest.mark.alone
def test_page_supports_intervention_and_failure_labels_in_online_training(launch, page, tmp_path):
    robot_rl.collect("arm/reach", tmp_path / "demos", episodes=5)
    errors = []
    page.on("pageerror", errors.append)
    run = launch("train", sim="arm/reach", data="demos", out="run", settings="head_start=100")
    page.goto(run.get_page_url())
    state_label = page.locator("#state")
    keyboard = page.keyboard
    expect(page.locator("#reason")).to_contain_text("policy")
    expect(state_label).to_have_text("Online training", timeout=90_000)
    expect(page.locator("#success-probability")).to_have_text(re.compile(r"\d+%"))
    keyboard.down("r")
    keyboard.down("n")
    expect(state_label).to_have_text("Intervention")
    keyboard.up("n")
    expect(page.locator("#intervention-rate")).to_have_text(re.compile(r"^[1-9]\d*%"))
    keyboard.up("r")
    expect(state_label).to_have_text("Online training")
    expect(page.locator("#solved")).to_have_text(re.compile(r"\d+ of \d+"))
    expect(page.locator("#minutes")).not_to_have_text("0.0")
    expect(page.locator("#version")).not_to_have_text("1")
    expect(page.locator("#health")).to_contain_text("Workstation: ok")
    page.screenshot(path=tmp_path / "page.png")
    assert run.interrupt() == 0
    assert not errors
    assert (tmp_path / "run/policy.onnx").exists()
    episodes = list(Dataset(tmp_path / "run/practice").episodes())
    assert any((episode.marks == Mark.NO).any() for episode in episodes)
    assert max(episode.commanded[episode.demonstrated, 2].max(initial=0) for episode in episodes) > 0
