"""The README's ROS commands, verbatim, with the built-in arm as hardware. Then training from its bags."""

import shutil
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from time import time_ns

import pytest
from geometry_msgs.msg import PoseStamped
from rclpy.serialization import serialize_message
from rosbags.rosbag2 import Writer
from rosbags.typesys import Stores, get_typestore
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray

from robot_datasets import Dataset
from robot_rl.envs.arm.tasks import LiftTask
from tests.ros.support.fake_gamepad import Button, FakeGamepad
from tests.ros.support.lift_state import LiftStateSubscriber
from tests.ros.support.processes import has_ros2_launch, parse_launch_arguments
from tests.ros.support.waiting import wait_until
from tests.support.manual import REPOSITORY_ROOT, read_code_blocks

DEMO_COUNT = 20
TRIAL_COUNT = 5
PRETRAINING_TIMEOUT = 300  # s
BAG_TOPICS = {
    "/sim/joint_states": JointState,
    "/sim/hand_pose": PoseStamped,
    "/sim/state/object_pos": Float64MultiArray,
    "/sim/state/hand_to_object": Float64MultiArray,
    "/sim/cartesian_controller/target_frame": PoseStamped,
    "/sim/gripper_controller/commands": Float64MultiArray,
}


class BagRecorder:
    """Records as a Python node does with rosbag2_py."""

    def __init__(self, peer):
        self._messages = []
        for topic, message_type in BAG_TOPICS.items():
            peer.record_topic(topic, message_type, partial(self._add_message, topic))

    @contextmanager
    def record_bag(self, path):
        start_index = len(self._messages)
        yield
        typestore = get_typestore(Stores.LATEST)
        with Writer(path, version=9) as bag:
            connections = {}
            for topic, message_type in BAG_TOPICS.items():
                package = message_type.__module__.split(".")[0]
                type_name = f"{package}/msg/{message_type.__name__}"
                connections[topic] = bag.add_connection(topic, type_name, typestore=typestore)
            for topic, timestamp, message in self._messages[start_index:]:
                bag.write(connections[topic], timestamp, serialize_message(message))

    def _add_message(self, topic, message):
        self._messages.append((topic, time_ns(), message))


class LiftOperator:
    """Does what a person at the robot would. It arms once for each launch, so any safety stop fails."""

    def __init__(self, peer, launch):
        self._peer = peer
        self._launch = launch
        self._has_ros2_launch = has_ros2_launch()
        self._gamepad = FakeGamepad(peer)
        self._lift_state = LiftStateSubscriber(peer)
        self._bag_recorder = BagRecorder(peer)
        peer.ensure_client("/sim/rearrange")

    def start_launch(self, command, **overrides):
        """`command` is the split command line `ros2 launch robot_rl FILE ARGUMENTS`."""
        mode = command[3] if self._has_ros2_launch else command[3].removesuffix(".launch.py")
        run = self._launch(mode, name="rehearsal", **parse_launch_arguments(command[4:]) | overrides)
        run.arm_robot()
        return run

    def record_demos(self, run, bag_directory):
        for index in range(DEMO_COUNT):
            self._reset_scene(run)
            with self._bag_recorder.record_bag(bag_directory / f"demo_{index}"):
                self._gamepad.click_button(Button.A)
                run.wait_for_status("session", phase="running")
                self._demonstrate_lift(run)
            self._gamepad.release_all()
            self._gamepad.click_button(Button.X)
            run.wait_for_status("session", episodes=index + 1)
        self._end_launch(run)

    def count_successes(self, run):
        """Run TRIAL_COUNT episodes, and count those that end with the cube lifted."""
        success_count = 0
        for _ in range(TRIAL_COUNT):
            self._reset_scene(run)
            run.trigger_event("start")
            run.wait_for_status("session", phase="running")
            wait_until(lambda: run.get_status("session")["phase"] != "running", "the episode has ended")
            success_count += LiftTask().is_success(self._lift_state.get_state())
            run.assert_armed()
        self._end_launch(run)
        return success_count

    def _end_launch(self, run):
        self._reset_scene(run)
        assert run.interrupt() == 0

    def _reset_scene(self, run):
        get_state = self._lift_state.get_state
        run.wait_for_status("session", phase="waiting")
        run.wait_for_status("session", delay="", timeout=PRETRAINING_TIMEOUT)
        run.assert_armed()
        wait_until(lambda: get_state()["gripper"][0] > 0.07, "the gripper is open")
        previous_position = get_state()["object_pos"]
        assert self._peer.call_service("/sim/rearrange").success

        def is_cube_rearranged():
            position = get_state()["object_pos"]
            return (position != previous_position)[:2].all() and position[2] < 0.025

        wait_until(is_cube_rearranged, "the cube is at a new position on the table")

    def _demonstrate_lift(self, run):
        self._gamepad.pressed_buttons.add(Button.LB)
        solved_steps = 0
        last_step = self._lift_state.step_count + 400
        while solved_steps < 25:
            step_count = self._lift_state.step_count
            assert step_count < last_step, f"the cube is not lifted: {run.get_status('safety')}"
            state = self._lift_state.get_state()
            self._gamepad.follow_script(*LiftTask().compute_scripted_action(state))
            if LiftTask().is_success(state):
                self._gamepad.pressed_buttons.add(Button.RB)
                solved_steps += 1
            self._lift_state.wait_for_step_after(step_count)
        run.assert_armed()


@pytest.mark.slow
@pytest.mark.alone
def test_readme_commands_learn_lift_online_and_from_bags(
    peer, hardware_poses, launch, cli, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copy(REPOSITORY_ROOT / "launch/robots/rehearsal.yaml", "robot.yaml")
    (command_block,) = (block for block in read_code_blocks("README.md", "sh") if "ros2" in block)
    doctor_command, record_command, train_command, deploy_command = map(str.split, command_block.splitlines())
    assert cli(*doctor_command[1:])[0] == 0

    operator = LiftOperator(peer, launch)
    Path("bags").mkdir()
    operator.record_demos(operator.start_launch(record_command), Path("bags"))
    assert cli("data", "check", "demos")[0] == 0

    operator.count_successes(operator.start_launch(train_command))
    assert Dataset("run/received").info().episodes >= TRIAL_COUNT - 1
    online_successes = operator.count_successes(operator.start_launch(deploy_command))

    assert cli("data", "import", "bags", "--out", "imported", "--robot", "robot.yaml")[0] == 0
    assert cli("train", "rce-offline", "--data", "imported", "--out", "offline")[0] == 0
    bag_successes = operator.count_successes(
        operator.start_launch(deploy_command, policy="offline/policy.onnx")
    )
    print(f"Successes in {TRIAL_COUNT} episodes: {online_successes} online, and {bag_successes} from bags")
    assert min(online_successes, bag_successes) > TRIAL_COUNT / 2
