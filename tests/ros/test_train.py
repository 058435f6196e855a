"""train.launch.py: online training on a robot, interventions, and a lossy network."""

import os
import re
import signal
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from std_msgs.msg import Float64

import robot_rl
from benchmarks.support.two_host_network import TwoHostNetwork
from robot_datasets import Controller, Dataset, Frame, Mark, Recorder, Step
from robot_rl.robot.sim.sim_robot_config import create_sim_robot_config
from robot_rl.training.run.checkpoint import load_checkpoint
from robot_rl.training.run.metrics import read_metrics
from tests.ros.support.fake_arms import FakeJointArm
from tests.ros.support.fake_gamepad import Button, FakeGamepad
from tests.ros.support.waiting import wait_until
from tests.support.robots import JOINT_ARM, JOINT_NAMES, create_robot, write_robot_file
from tests.support.synthetic import record_episode


@pytest.fixture
def two_machines():
    try:
        network = TwoHostNetwork()
    except PermissionError as error:
        pytest.skip(str(error))
    with closing(network):
        yield network


def read_episode_files(directory):
    return sorted(path.read_bytes() for path in directory.glob("*.h5"))


def assert_episodes_ingested_once(robot_directory, run_directory):
    """Every episode of the robot was uploaded, and added to the replay buffer exactly once."""
    assert read_episode_files(run_directory / "received") == read_episode_files(robot_directory / "practice")
    checkpoint = load_checkpoint(run_directory)
    lengths = [len(episode) for episode in Dataset(run_directory / "received").episodes()]
    steps = [metrics["step"] for metrics in read_metrics(run_directory) if "episode" in metrics]
    assert steps == np.cumsum(lengths)[: len(steps)].tolist()
    assert steps[-1] >= checkpoint.config.steps
    assert checkpoint.arrays["replay.online_pool.count"] == steps[-1]
    assert checkpoint.iteration_count == checkpoint.config.head_start + checkpoint.config.steps


@pytest.mark.slow
@pytest.mark.alone
def test_single_launch_learns_task_and_exits(launch, tmp_path):
    robot_rl.collect("arm/lift", tmp_path / "demos", episodes=20)
    arguments = {"sim": "arm/lift", "data": "demos", "out": "run", "speed": 10, "settings": "head_start=700"}
    run = launch("train", steps=500, **arguments)
    run.wait_for_log(r"Episode 1\b.*started", timeout=120)
    assert "torch" not in Path(f"/proc/{run.get_pid('policy')}/maps").read_text()
    assert run.wait_for_exit(120) == 0
    assert len(set(re.findall(r"policy (?:version )?(\d+)", run.log))) > 1
    assert_episodes_ingested_once(tmp_path / "run", tmp_path / "run")
    for episode in Dataset(tmp_path / "run/practice").episodes():
        assert set(episode.controllers) == {Controller.POLICY}
        assert set(episode.marks) == {Mark.UNKNOWN}
    assert robot_rl.evaluate(tmp_path / "run/policy.onnx", "arm/lift", episodes=40).success_rate >= 0.8


def test_intervention_beyond_limit_is_stored_as_applied_action(peer, launch, tmp_path):
    limits = JOINT_ARM["limits"] | {
        "joints": {name: [-12, 12] for name in JOINT_NAMES} | {"elbow": [-0.2, 12]}
    }
    overrides = {"limits": limits, "teleop": {"axes": ["none", "-x", "none"]}, "reward": {"topic": "/score"}}
    arm = FakeJointArm(peer)
    gamepad = FakeGamepad(peer)
    peer.publish_periodically("/score", Float64, 100, lambda: Float64(data=10 + arm.position[1]))
    frames = [
        Frame({"joints": np.float32([0.1, index / 100, 0.3])}, index, Mark(index > 15)) for index in range(20)
    ]
    steps = [Step(np.float32([0, 0.01, 0]), np.zeros(3), Controller.OPERATOR, frame) for frame in frames[1:]]
    record_episode(
        Recorder(tmp_path / "demos", create_robot(JOINT_ARM).spec), frames[0], steps, rewards=False
    )
    robot_path = write_robot_file(tmp_path, JOINT_ARM, **overrides)
    settings = "stop_after_success=null"  # the episode must last until the operator finishes it
    run = launch(
        "train", robot=robot_path, data="demos", out="run", teleop="gamepad", steps=10, settings=settings
    )
    run.arm_robot()
    wait_until(
        lambda: (run.get_status("session").get("practice") or {}).get("version"),
        "a trained policy is loaded",
        timeout=60,
    )
    run.wait_for_status("session", delay="")
    gamepad.axes[1] = 1
    start_position = arm.position  # between episodes, motion needs the dead-man
    time.sleep(0.4)
    assert (arm.position == start_position).all()
    gamepad.axes[1] = 0
    gamepad.click_button(Button.A)
    wait_until(lambda: (arm.position != start_position).any(), "the policy moves the arm")
    time.sleep(0.5)  # an axis intervenes only after the teleop node has seen it centred in this episode
    gamepad.axes[1] = 1
    wait_until(lambda: arm.position[1] < -0.199, "the elbow is at its lower limit")
    for button in (Button.GUIDE, Button.RB):
        gamepad.pressed_buttons = {button}
        time.sleep(0.4)
    gamepad.pressed_buttons = set()
    gamepad.axes[1] = 0
    time.sleep(0.8)
    assert 0 <= run.get_status("session")["opinion"] <= 1
    gamepad.click_button(Button.X)
    assert run.wait_for_exit() == 0

    episode = max(Dataset(tmp_path / "run/received").episodes(), key=len)
    is_pushing = episode.demonstrated & (episode.commanded[:, 1] == np.float32(-0.1))
    elbow = episode.observations["joints"][:, 1]
    assert is_pushing.sum() > 10
    assert episode.controllers[-1] == Controller.POLICY
    assert episode.actions[is_pushing, 1].min() >= -0.0501
    assert abs(episode.actions[is_pushing, 1][-3:]).max() < 1e-3
    np.testing.assert_allclose(episode.actions[:, 1], np.diff(elbow), atol=1e-4)
    np.testing.assert_allclose(episode.rewards, 10 + elbow[1:], atol=1e-4)
    assert re.fullmatch(r"\.+-+\.?#+\.+", "".join("-#."[mark] for mark in episode.marks))
    arrays = load_checkpoint(tmp_path / "run").arrays
    assert not arrays["replay.reward"].any()
    assert arrays["replay.action"][:, 1][arrays["replay.demo_pool.indices"][0]].min() > -0.0501


@pytest.mark.slow
@pytest.mark.alone
def test_two_hosts_recover_from_outage_packet_loss_and_sigkill(two_machines, launch, tmp_path):
    robot_rl.collect("arm/reach", tmp_path / "demos", episodes=5)
    recorded_directory = tmp_path / "a/practice"
    received_directory = tmp_path / "b/received"
    settings = "head_start=50 checkpoint_seconds=3"

    def start_role(role, steps=5000):
        with two_machines.enter_host(role):
            output_directory = "a" if role == "robot" else "b"
            return launch(
                "train",
                sim="arm/reach",
                role=role,
                out=output_directory,
                data="demos",
                steps=steps,
                settings=settings,
            )

    def kill_launch(run):
        os.killpg(run.process.pid, signal.SIGKILL)
        run.process.wait()

    def wait_for_next_upload():
        previous_count = len(read_episode_files(received_directory))
        wait_until(
            lambda: len(read_episode_files(received_directory)) > previous_count,
            "another episode file is received",
            timeout=90,
        )

    two_machines.loss_probability = 0.1
    robot_launch = start_role("robot")
    workstation_launch = start_role("workstation")
    wait_for_next_upload()

    two_machines.loss_probability = 1
    time.sleep(0.5)
    received_count = len(read_episode_files(received_directory))
    recorded_count = len(read_episode_files(recorded_directory))
    time.sleep(60)
    assert len(read_episode_files(received_directory)) == received_count
    assert len(read_episode_files(recorded_directory)) >= recorded_count + 8
    two_machines.loss_probability = 0.1
    wait_for_next_upload()

    kill_launch(robot_launch)
    robot_launch = start_role("robot")
    robot_launch.wait_for_log(r"Episode 1\b.*started", timeout=90)
    kill_launch(workstation_launch)
    workstation_launch = start_role("workstation", steps=Dataset(recorded_directory).info().transitions + 150)
    assert (robot_launch.wait_for_exit(180), workstation_launch.wait_for_exit()) == (0, 0)
    assert re.search("[Rr]esum", workstation_launch.log)
    assert two_machines.dropped_packet_count > 100
    assert_episodes_ingested_once(tmp_path / "a", tmp_path / "b")


@pytest.mark.slow
@pytest.mark.alone
def test_mbpo_learns_from_reward_topic(launch, tmp_path):
    task = "gym/Pendulum-v1"
    description = create_sim_robot_config(task).model_dump(mode="json", exclude_none=True)
    robot_path = write_robot_file(tmp_path, description, reward={"topic": "/sim/reward"})
    assert (
        launch("train", robot=robot_path, preset="mbpo", out="run", steps=3000, speed=20).wait_for_exit(900)
        == 0
    )
    evaluation = robot_rl.evaluate(tmp_path / "run/policy.onnx", task)
    print(evaluation)
    assert evaluation.mean_return > -220
