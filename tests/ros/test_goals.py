"""Deployment of goal-conditioned and retargeted policies."""

import re
import time

import numpy as np
import pytest
from std_msgs.msg import Float64MultiArray

import robot_rl
from robot_datasets import Recorder
from tests.ros.support.fake_arms import FakeJointArm
from tests.ros.support.waiting import wait_until
from tests.support.robots import JOINT_ARM, create_robot, write_robot_file
from tests.support.synthetic import SMALL_SETTINGS, make_random_steps, record_episode

SPEC = create_robot(JOINT_ARM).spec


def train_policy(preset, directory):
    """Train on synthetic episodes in which the joints follow the actions exactly."""
    for seed in range(20):
        first_frame, steps = make_random_steps(seed, 30, SPEC, controller=0)
        joints = first_frame.observation["joints"] = (
            np.float32([0.1, 0.2, 0.3]) + first_frame.observation["joints"] / 5
        )
        for step in steps:
            step.commanded[:] = step.action
            joints = step.frame.observation["joints"] = joints + step.action
        record_episode(Recorder(directory / "data", SPEC), first_frame, steps)
    settings = SMALL_SETTINGS | {"mix.batch_size": 128, "update.learning_rate": 0.003, "averaged_rounds": 20}
    return robot_rl.train(preset, directory / "run", data=directory / "data", steps=800, settings=settings)


def is_at_goal(arm, goal):
    return np.abs(arm.position - goal).max() < 0.1


def wait_for_goal(arm, goal):
    wait_until(lambda: is_at_goal(arm, goal), f"the arm is at {goal}")


def write_example(directory, joints):
    Recorder(directory, SPEC).add_examples([{"joints": joints}])
    return directory


@pytest.fixture(scope="module")
def goal_policy(tmp_path_factory):
    return train_policy("c-learning", tmp_path_factory.mktemp("goals"))


def test_goal_topic_blocks_start_until_valid_and_then_steers_arm(goal_policy, peer, launch, tmp_path):
    arm = FakeJointArm(peer)
    goal = [300.0, 0.0, 0.0]
    run = launch(
        "deploy", robot=write_robot_file(tmp_path, JOINT_ARM), policy=goal_policy, goal_topic="/goal"
    )
    peer.publish_periodically("/goal", Float64MultiArray, 20, lambda: Float64MultiArray(data=goal))
    run.arm_robot()
    run.wait_for_log(r"/goal.*joints.*300")
    response = run.call_service("start")
    assert not response.success
    assert "/goal" in response.message
    np.testing.assert_allclose(arm.position, [0.1, 0.2, 0.3])
    goal[:] = 0.4, 0.0, 0.5
    run.wait_for_status("session", delay="")
    run.trigger_event("start")
    wait_for_goal(arm, goal)
    goal[:] = -0.1, 0.4, 0.1
    wait_for_goal(arm, goal)


@pytest.mark.slow
@pytest.mark.alone
def test_goal_argument_is_required_and_read_from_examples(goal_policy, peer, launch, tmp_path):
    arm = FakeJointArm(peer)
    arguments = {"robot": write_robot_file(tmp_path, JOINT_ARM), "policy": goal_policy}
    rejected_run = launch("deploy", **arguments)
    assert rejected_run.wait_for_exit() == 1
    assert re.search(r"goal.*joints", rejected_run.log)
    assert "Started" not in rejected_run.log
    launch("deploy", **arguments, goal=write_example(tmp_path / "goal", [0.4, 0, 0.5])).arm_and_start()
    wait_for_goal(arm, [0.4, 0, 0.5])


@pytest.mark.slow
@pytest.mark.alone
def test_retargeted_policy_reaches_goal(peer, launch, tmp_path):
    run_directory = train_policy("successor", tmp_path).parent
    policy = robot_rl.retarget(
        run_directory, write_example(tmp_path / "goal", [0.4, 0, 0.5]), tmp_path / "new.onnx"
    ).policy
    arm = FakeJointArm(peer)
    launch("deploy", robot=write_robot_file(tmp_path, JOINT_ARM), policy=policy).arm_and_start()
    wait_for_goal(arm, [0.4, 0, 0.5])
    time.sleep(1)
    assert is_at_goal(arm, [0.4, 0, 0.5])
