"""The launch files under the real `ros2 launch`, which is in no package registry."""

import re
import signal
import sys
import time

import pytest

from robot_datasets import Dataset
from robot_rl import collect
from robot_rl.robot.sim.sim_robot_config import create_sim_robot_config
from tests.ros.support.processes import has_ros2_launch
from tests.ros.support.waiting import wait_until
from tests.support.robots import write_linear_policy

if not has_ros2_launch():
    pytest.skip("needs launch_ros and ros2launch, from a ROS install", allow_module_level=True)

DATASET_NAME = "my d\u00e4ta: 1"  # needs quoting in YAML


@pytest.fixture(params=["record_examples", "collect", "deploy"])
def start_running_launch(request, peer, launch, tmp_path):
    policy_arguments = {
        "record_examples": {},
        "collect": {"policy": "random"},
        "deploy": {
            "policy": write_linear_policy(
                tmp_path / "p.onnx", create_sim_robot_config("arm/reach").spec, [0.001] * 4
            )
        },
    }

    def start_launch(**arguments):
        launch_arguments = policy_arguments[request.param] | arguments
        launched = launch(
            f"{request.param}.launch.py", sim="arm/reach", dataset=DATASET_NAME, **launch_arguments
        )
        if request.param == "record_examples":
            launched.arm_and_start()
        launched.wait_for_status("session", phase="running")
        launched.wait_for_discovery()
        time.sleep(0.7)
        return launched

    return start_launch


def test_episode_count_ends_launch(start_running_launch, tmp_path):
    run = start_running_launch(episodes=1)
    run.call_service("finish")
    assert run.wait_for_exit() == 0
    assert "[ERROR]" not in run.log
    info = Dataset(tmp_path / DATASET_NAME).info()
    assert info.episodes - info.interrupted == 1


def test_sigint_exits_cleanly_and_saves_episode(start_running_launch, tmp_path):
    run = start_running_launch()
    assert run.interrupt() == 0
    assert run.log.count("finished cleanly") == 5
    assert "[ERROR]" not in run.log
    assert Dataset(tmp_path / DATASET_NAME).info().transitions >= 10


def test_nodes_exit_after_launcher_is_terminated(peer, launch):
    run = launch("collect.launch.py", sim="arm/reach", dataset="data", policy="random")
    run.wait_for_status("session", phase="running")
    run.process.send_signal(signal.SIGTERM)
    wait_until(lambda: peer.node.get_node_names() == ["peer"], "only the peer node is left", timeout=10)


def test_unknown_argument_fails_before_starting_nodes(launch):
    run = launch("collect.launch.py", sim="arm/reach", dataset="data", policy="random", episode=3)
    assert run.wait_for_exit() == 1
    assert re.search(r"'episode'.*'episodes'", run.log)
    assert "process started" not in run.log


def test_node_failure_fails_launch(launch):
    run = launch(
        "record_examples.launch.py", robot=f"{sys.prefix}/share/robot_rl/robots/ur5e.yaml", dataset="data"
    )
    assert run.wait_for_exit() == 1
    assert re.search(r"/joint_states.*\[topic_timeout\]", run.log)


def test_training_resumes_after_sigint(launch, tmp_path):
    collect("arm/reach", tmp_path / "demos", episodes=5)
    arguments = {"sim": "arm/reach", "data": "demos", "out": "run", "steps": 300, "settings": "head_start=50"}
    run = launch("train.launch.py", **arguments)
    run.wait_for_log(r"Episode 3\b.*started", timeout=90)
    assert run.interrupt() == 0
    assert "[ERROR]" not in run.log
    assert (tmp_path / "run/policy.onnx").exists()
    run = launch("train.launch.py", **arguments)
    assert run.wait_for_exit(120) == 0
    assert re.search("[Rr]esum", run.log)
    assert "[ERROR]" not in run.log
    assert Dataset(tmp_path / "run/received").info() == Dataset(tmp_path / "run/practice").info()
