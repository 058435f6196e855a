"""Whichever process fails, the arm is at rest within three control periods."""

import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from geometry_msgs.msg import PoseStamped, TwistStamped
from rclpy.time import Time

from robot_datasets import Dataset, Ending
from robot_rl.robot.sim.sim_robot_config import create_sim_robot_config
from tests.ros.support.fake_arms import FakeJointArm
from tests.ros.support.waiting import wait_until
from tests.support.robots import JOINT_ARM, write_linear_policy

PROCESSES = ("safety", "policy", "teleop", "recorder", "launcher")
PERIOD = 0.1  # s, of JOINT_ARM
SIM_PERIOD = 0.05  # s


@pytest.fixture
def arm(peer):
    return FakeJointArm(peer)


@pytest.fixture
def run(peer, arm, deploy):
    """A deployed policy that turns the base joint at a constant speed."""
    return deploy(JOINT_ARM, [0.02, 0, 0])


def signal_while_moving(arm, run, node_name, signal_number):
    """Send a signal once the arm is at full speed, and return the monotonic time."""
    pid = run.get_pid(node_name)
    arm.wait_for_base_angle(arm.position[0] + 0.13)
    os.kill(pid, signal_number)
    return time.monotonic()


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and ") Z" not in stat.read_text()


def get_messages_stamped_after(deadline, records):
    """Arrival times would not do: a frozen subscriber can delay what the other subscribers receive."""
    messages = [message for _, message in list(records)]
    return [
        message for message in messages if Time.from_msg(message.header.stamp).nanoseconds / 1e9 > deadline
    ]


@pytest.mark.parametrize("node_name", PROCESSES)
def test_sigkill_stops_arm_ends_launch_and_saves_episode(arm, run, node_name, tmp_path):
    run.arm_and_start()
    pids = [run.get_pid(name) for name in PROCESSES]
    time.sleep(0.5)
    kill_time = signal_while_moving(arm, run, node_name, signal.SIGKILL)
    assert run.wait_for_exit() != 0
    wait_until(lambda: not any(map(is_running, pids)), "all nodes have exited")
    assert arm.get_rest_time() - kill_time <= 3 * PERIOD
    (episode,) = Dataset(tmp_path / "data").episodes()
    assert episode.ending is Ending.INTERRUPTED
    assert len(episode) >= 4


def test_sigstop_latches_stop_that_sigcont_does_not_clear(arm, run):
    for node_name in PROCESSES:
        run.arm_and_start()
        freeze_time = signal_while_moving(arm, run, node_name, signal.SIGSTOP)
        time.sleep(1)
        run.send_signal(node_name, signal.SIGCONT)
        run.wait_for_status("safety", armed=False)
        time.sleep(0.5)
        assert arm.get_rest_time() - freeze_time <= 3 * PERIOD, node_name


def test_arm_moves_only_while_starved_process_runs(arm, run):
    run.arm_and_start()
    for node_name in PROCESSES:
        freeze_time = signal_while_moving(arm, run, node_name, signal.SIGSTOP)
        for _ in range(2):
            time.sleep(0.4)
            assert arm.get_rest_time() - freeze_time <= 3 * PERIOD, node_name
            run.send_signal(node_name, signal.SIGCONT)
            time.sleep(0.02)
            run.send_signal(node_name, signal.SIGSTOP)
            freeze_time = time.monotonic()
        run.send_signal(node_name, signal.SIGCONT)
        time.sleep(0.3)
        # Depending on scheduling, the hold becomes a stop or aborts the episode. No other stop may occur.
        if stop_fault := run.get_status("safety")["stop_fault"]:
            assert stop_fault["code"] in ("node_timeout", "safety_node_stalled"), (node_name, stop_fault)
            run.arm_robot()
        if run.get_status("session")["phase"] != "running":
            run.start_episode()
    assert np.abs(np.diff(arm.get_targets(), axis=0)).max() <= 0.02 + 1e-6


def test_twist_expires_when_safety_node_freezes_and_is_zeroed_when_driver_freezes(peer, launch, tmp_path):
    policy = write_linear_policy(
        tmp_path / "policy.onnx", create_sim_robot_config("arm/reach").spec, [0, 0.002, 0, -1]
    )
    poses = peer.record_topic("/sim/hand_pose", PoseStamped)
    twists = peer.record_topic("/sim/servo/delta_twist_cmds", TwistStamped)
    run = launch("deploy", sim="arm/reach", policy=policy)
    wait_until(lambda: poses, "the simulator publishes a pose")
    run.wait_for_discovery()
    assert "/dev/shm/fast" not in Path(f"/proc/{run.get_pid('safety')}/maps").read_text()

    def is_moving():
        return len(twists) > 10 and all(message.twist.linear.y for _, message in twists[-10:])

    def freeze_while_moving(node_name):
        """Return the ROS time by which motion must have ended."""
        wait_until(is_moving, "10 consecutive twists are non-zero")
        run.send_signal(node_name, signal.SIGSTOP)
        freeze_time = time.time()
        time.sleep(1)
        return freeze_time + 3 * SIM_PERIOD

    deadline = freeze_while_moving("safety")
    wait_until(lambda: len(get_messages_stamped_after(deadline, poses)) >= 7, "7 poses follow the deadline")
    y_positions = [message.pose.position.y for message in get_messages_stamped_after(deadline, poses)]
    assert np.ptp(y_positions) < 0.0003  # it moved 0.002 m in each period
    run.send_signal("safety", signal.SIGCONT)

    run.wait_for_status("safety", armed=True)  # a simulated arm arms itself
    twists.clear()
    deadline = freeze_while_moving("sim")
    time.sleep(0.5)
    assert not any(message.twist.linear.y for message in get_messages_stamped_after(deadline, twists))
    _, last_twist = twists[-1]
    assert last_twist.twist.linear.y == 0
    assert run.wait_for_stop() == ("topic_timeout", "/sim/hand_pose")
