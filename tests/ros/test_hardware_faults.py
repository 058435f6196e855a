"""Hardware faults and limits, with real processes over DDS."""

import io
import re
import time
from itertools import count

import numpy as np
import PIL.Image
import pytest
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from geometry_msgs.msg import WrenchStamped
from rclpy.action import ActionServer
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CompressedImage, Image
from test_msgs.action import Fibonacci
from trajectory_msgs.msg import JointTrajectory

from robot_datasets import Controller, Dataset, Ending, Mark
from tests.ros.support.descriptions import FORCE_LIMITED_ARM, describe_arm_with_cameras
from tests.ros.support.fake_arms import FakeCartesianArm, FakeJointArm
from tests.ros.support.fake_gamepad import Button, FakeGamepad
from tests.ros.support.messages import add_stamp, create_image, create_joint_state
from tests.ros.support.waiting import wait_until
from tests.support.robots import (
    CARTESIAN_ARM,
    JOINT_ARM,
    JOINT_NAMES,
    create_robot,
    create_yaw_quaternion,
    write_linear_policy,
    write_robot_file,
)


def read_episodes(tmp_path):
    return list(Dataset(tmp_path / "data").episodes())


def test_joints_align_with_delayed_images_and_gaps_split_episodes(peer, deploy, tmp_path):
    start_time = time.time()
    arm = FakeJointArm(peer, rate_hz=500)
    camera = {"on": True}
    arm.create_state = lambda: create_joint_state([0, 0, 0], effort=[time.time() - start_time] * 3)

    def create_delayed_image():
        hundredths = round((time.time() - 0.08 - start_time) * 100)
        pixels = np.full((6, 8, 3), (hundredths // 256, hundredths % 256, 0), np.uint8)
        return create_image(pixels, "rgb8", age=0.08) if camera["on"] else None

    peer.publish_periodically("/camera", Image, 30, create_delayed_image)
    description = describe_arm_with_cameras("camera")
    description["observations"]["joints"] = {"kind": "joints", "names": JOINT_NAMES, "values": ["effort"]}
    run = deploy(description, [0, 0, 0])
    run.arm_and_start()
    for outage in (0.45, 1.0):  # the first causes a gap, and the second aborts the episode
        time.sleep(1)
        camera["on"] = False
        time.sleep(outage)
        camera["on"] = True
    run.wait_for_log(r"gap.*/camera.*\[topic_timeout\]")
    run.wait_for_log(r"Episode 1\b.*/camera.*\[topic_timeout\]")
    assert run.get_status("session")["lost_ticks"] >= 2
    run.start_episode()
    time.sleep(1)
    assert run.interrupt() == 0

    episodes = read_episodes(tmp_path)
    assert len(episodes) == 3
    for episode in episodes:
        image_times = episode.observations["camera"][:, 0, 0, :2] @ [2.56, 0.01]
        error = np.abs(episode.observations["joints"][:, 0] - image_times)
        assert len(episode) > 5
        assert np.median(error) < 0.01
        assert error.max() < 0.04
        assert np.diff(image_times).max() < 0.25
        assert episode.ending is Ending.INTERRUPTED


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"rate_hz": 30}, "rate_hz"),
        ({"observations": {"angles": JOINT_ARM["observations"]["joints"]}}, "observations"),
        (
            {"observations": {"joints": {"kind": "joints", "names": JOINT_NAMES[::-1]}}},
            "observations.joints.components",
        ),
        ({"joints": {"names": JOINT_NAMES[::-1]}}, "actions"),
    ],
)
def test_policy_with_mismatched_spec_is_rejected_before_motion(peer, launch, tmp_path, changes, field):
    arm = FakeJointArm(peer)
    policy = write_linear_policy(tmp_path / "policy.onnx", create_robot(JOINT_ARM).spec, [0.1] * 3)
    run = launch("deploy", robot=write_robot_file(tmp_path, JOINT_ARM, **changes), policy=policy)
    assert run.wait_for_exit() == 1
    assert re.search(rf"mismatch.* {re.escape(field)}:", run.log)
    assert not arm.commands


def test_joints_are_read_by_name_and_missing_joint_stops_arm(peer, deploy, tmp_path):
    arm = FakeJointArm(peer, rate_hz=200)
    rng = np.random.default_rng(0)
    message_counter = count()
    reported_joints = list(JOINT_NAMES)

    def create_shuffled_state():
        if next(message_counter) % 2:
            return create_joint_state([9], ["finger"])
        names = rng.permutation(reported_joints).tolist()
        return create_joint_state([1 + JOINT_NAMES.index(name) for name in names], names)

    arm.create_state = create_shuffled_state
    run = deploy(JOINT_ARM, [0, 0, 0])
    run.arm_and_start()
    time.sleep(1)
    reported_joints.remove("elbow")
    assert run.wait_for_stop() == ("joint_missing", "elbow")
    run.interrupt()
    (episode,) = read_episodes(tmp_path)
    assert len(episode) > 5
    assert (episode.observations["joints"] == [1, 2, 3]).all()


def test_image_colours_are_equal_across_encodings_and_qos(peer, deploy, tmp_path):
    FakeJointArm(peer)
    red = np.full((48, 64, 3), (255, 0, 0), np.uint8)
    jpeg = io.BytesIO()
    PIL.Image.fromarray(red).save(jpeg, "JPEG")
    peer.publish_periodically("/rgb", Image, 30, lambda: create_image(red, "rgb8"), qos_profile_sensor_data)
    peer.publish_periodically("/bgr", Image, 30, lambda: create_image(red[..., ::-1], "bgr8"))
    peer.publish_periodically("/padded", Image, 30, lambda: create_image(red[..., ::-1], "bgr8", padding=5))
    peer.publish_periodically(
        "/jpeg", CompressedImage, 30, lambda: CompressedImage(format="jpeg", data=jpeg.getvalue())
    )
    names = "rgb", "bgr", "padded", "jpeg"
    # This policy's action is the mean colour that it is given.
    mean_colour_policy = {"key": "padded", "weights": np.tile(np.eye(3), (48, 1)) / 48 / 255 / 10}
    run = deploy(
        describe_arm_with_cameras(*names) | {"episode_seconds": 1},
        [0, 0, 0],
        episodes=1,
        **mean_colour_policy,
    )
    run.arm_and_start()
    assert run.wait_for_exit() == 0
    (episode,) = read_episodes(tmp_path)
    for name in names:
        assert np.abs(episode.observations[name].astype(int) - (255, 0, 0)).max() <= 2, name
    np.testing.assert_allclose(episode.commanded, [[0.1, 0, 0]] * 10, atol=1e-5)


def test_missing_camera_fails_startup(peer, deploy):
    arm = FakeJointArm(peer)
    run = deploy(describe_arm_with_cameras("wrist_camera"), [0.1, 0, 0])
    assert run.wait_for_exit(timeout=30) == 1
    assert re.search(r"error: .*/wrist_camera.*\[topic_timeout\]", run.log)
    assert not arm.commands


def test_nan_is_neither_stored_nor_commanded(peer, deploy, tmp_path):
    arm = FakeJointArm(peer)
    position_offset = np.zeros(3)
    arm.create_state = lambda: create_joint_state(
        arm.position + position_offset, velocity=[np.nan] * 3, effort=[np.nan]
    )
    # The square root makes the action NaN once the base has turned past 0.8.
    square_root_policy = {"weights": np.diag([-1.0, 0, 0]), "activation": "Sqrt"}
    run = deploy(JOINT_ARM, [0.8 + 1e-4, 0, 0], **square_root_policy)
    run.arm_and_start()
    arm.wait_for_base_angle(0.2)
    position_offset[1] = np.nan
    assert run.wait_for_stop() == ("invalid_message", "/joint_states")
    assert re.search("elbow.*NaN", run.get_status("safety")["stop_fault"]["message"])
    position_offset[1] = 0
    run.arm_robot()
    run.trigger_event("start")
    assert run.wait_for_exit() == 1
    assert re.search(r"error: .*\b3 finite", run.log)
    assert np.isfinite(arm.get_targets()).all()
    assert 0.8 < arm.position[0] < 0.86
    dataset = Dataset(tmp_path / "data")  # which lists a file with NaN as damaged
    assert len(list(dataset.episodes())) == 2
    assert not dataset.damaged


def test_gamepad_timeout_holds_arm_and_idle_episode_is_flagged(peer, launch, tmp_path):
    arm = FakeJointArm(peer)
    gamepad = FakeGamepad(peer)
    run = launch(
        "record_examples", robot=write_robot_file(tmp_path, JOINT_ARM), dataset="data", teleop="gamepad"
    )
    run.wait_for_status("device", heard=True)
    gamepad.axes[1] = 1.0
    run.arm_and_start()
    time.sleep(0.5)
    gamepad.click_button(Button.X)
    run.wait_for_log("motionless")
    assert (arm.get_targets() == [0.1, 0.2, 0.3]).all()  # the dead-man was never held

    run.wait_for_status("session", phase="waiting", episodes=1)
    gamepad.click_button(Button.A)
    gamepad.pressed_buttons.add(Button.LB)
    arm.wait_for_base_angle(0.4)
    gamepad.is_connected = False
    disconnect_time = time.monotonic()
    time.sleep(1.5)
    # The timeout, one tick to notice it, braking from 0.5 rad/s, and the last trajectory.
    assert arm.get_rest_time() - disconnect_time < 0.08 + 0.1 + 0.25 + 0.125
    run.interrupt()
    info = Dataset(tmp_path / "data").info()
    assert (info.episodes, info.motionless) == (2, 1)


def test_rotation_through_180_degrees_is_continuous_and_homing_takes_shortest_path(peer, deploy, tmp_path):
    arm = FakeCartesianArm(peer, (0.3, -0.1, 0.2), create_yaw_quaternion(170))
    home = {"position": [0.3, -0.1, 0.2], "orientation": np.roll(create_yaw_quaternion(160), -1).tolist()}
    run = deploy(CARTESIAN_ARM | {"episode_seconds": 1, "home": home}, [0, 0, 0, 0, 0, 0.05], episodes=1)
    run.arm_and_start()
    assert run.wait_for_exit() == 0
    (episode,) = read_episodes(tmp_path)
    assert np.abs(np.diff(episode.observations["hand"], axis=0)).max() < 0.11
    w, _, _, z = arm.get_targets()[:, 3:].T
    yaw = np.degrees(2 * np.arctan2(z, w))  # not unwrapped, so the commands' sign never flips either
    assert 195 < yaw.max() < 200
    assert yaw.min() > 159.5
    assert yaw[-1] == pytest.approx(160, abs=0.5)


def test_bang_bang_policy_keeps_speed_and_acceleration_limits(peer, deploy):
    arm = FakeJointArm(peer)
    run = deploy(JOINT_ARM | {"episode_seconds": 3}, [400, 0, 0], weights=np.diag([-1000, 0, 0]), episodes=1)
    run.wait_for_status("safety", active_fault=None)
    time.sleep(0.5)
    assert not arm.commands
    assert not run.get_status("safety")["armed"]
    run.arm_and_start()
    assert run.wait_for_exit() == 0
    targets = arm.get_targets()
    assert targets[0].tolist() == [0.1, 0.2, 0.3]
    speeds = np.append(np.diff(targets[:, 0]) * 10, 0)
    assert speeds.max() == pytest.approx(0.5)
    assert -0.5 - 1e-9 <= speeds.min() < -0.1
    assert np.abs(np.diff(speeds)).max() * 10 <= 2 + 1e-9


def test_workspace_bound_of_zero_is_enforced(peer, deploy, tmp_path):
    arm = FakeCartesianArm(peer, (0.1, -0.1, 0.1), create_yaw_quaternion(0))
    run = deploy(CARTESIAN_ARM | {"episode_seconds": 2.5}, [-0.05, 0.05, -0.05, 0, 0, 0], episodes=1)
    run.arm_and_start()
    assert run.wait_for_exit() == 0
    clearances = arm.get_targets()[:, :3] * (1, -1, 1)
    assert clearances.min() >= -1e-12
    assert clearances[-1].max() < 1e-3
    (episode,) = read_episodes(tmp_path)
    np.testing.assert_allclose(episode.actions[:, :3].sum(0), [-0.1, 0.1, -0.1], atol=1e-3)
    assert (np.abs(episode.commanded[:, :3]) == np.float32(0.05)).all()


def test_undo_removes_only_last_labelled_span(peer, launch, tmp_path):
    FakeJointArm(peer)
    gamepad = FakeGamepad(peer)
    run = launch(
        "record_examples", robot=write_robot_file(tmp_path, JOINT_ARM), dataset="data", teleop="gamepad"
    )
    run.wait_for_status("device", heard=True)
    run.wait_until_ready()
    gamepad.click_button(Button.START)
    run.wait_for_status("safety", armed=True)
    gamepad.pressed_buttons.add(Button.RB)  # from before the start, so it marks nothing
    gamepad.click_button(Button.A)
    time.sleep(0.5)
    gamepad.pressed_buttons.clear()
    for _ in range(2):
        time.sleep(1)
        gamepad.pressed_buttons.add(Button.RB)
        time.sleep(0.5)
        gamepad.pressed_buttons.clear()
    time.sleep(0.3)
    gamepad.click_button(Button.X)
    run.wait_for_status("recorder", episodes=1)
    (labelled_episode,) = read_episodes(tmp_path)
    labelled_indices = (labelled_episode.marks == Mark.YES).nonzero()[0]
    first, second = np.split(labelled_indices, (np.diff(labelled_indices) > 1).nonzero()[0] + 1)
    assert 3 <= len(first) <= 7
    assert 3 <= len(second) <= 7
    assert (labelled_episode.controllers == Controller.OPERATOR).all()

    gamepad.click_button(Button.LEFT_STICK)
    run.wait_for_status("recorder", examples=len(first))
    (undone_episode,) = read_episodes(tmp_path)
    assert (undone_episode.marks != labelled_episode.marks).nonzero()[0].tolist() == second.tolist()
    assert (undone_episode.marks == Mark.YES).nonzero()[0].tolist() == first.tolist()
    np.testing.assert_array_equal(
        undone_episode.observations["joints"], labelled_episode.observations["joints"]
    )


def test_force_limit_latches_stop_and_appears_in_diagnostics(peer, deploy):
    arm = FakeJointArm(peer)
    wrench = WrenchStamped()
    diagnostics = peer.record_topic("/diagnostics", DiagnosticArray)
    peer.publish_periodically(
        "/wrench", WrenchStamped, 100, lambda: add_stamp(wrench), qos_profile_sensor_data
    )
    run = deploy(FORCE_LIMITED_ARM, [0.1, 0, 0])
    run.arm_and_start()
    wait_until(
        lambda: diagnostics and diagnostics[-1][1].status[0].level == DiagnosticStatus.OK,
        "/diagnostics reports OK",
    )
    wrench.wrench.force.z = -45.0
    assert run.wait_for_stop() == ("force_limit", "/wrench")
    reason = run.get_status("safety")["reason"]
    assert re.search(r"/wrench.*45 N.*30 N.*limits\.force.*\[force_limit\]", reason)
    wrench.wrench.force.z = 0.0
    command_count = len(arm.commands)
    assert not run.call_service("start").success
    time.sleep(0.7)
    assert len(arm.commands) == command_count
    safety_diagnostic = diagnostics[-1][1].status[0]
    assert safety_diagnostic.level == DiagnosticStatus.ERROR
    expected = {
        "state": "stopped",
        "code": "force_limit",
        "subject": "/wrench",
        "value": "45.0",
        "limit": "30.0",
    }
    assert {pair.key: pair.value for pair in safety_diagnostic.values} == expected


def test_second_command_publisher_prevents_arming(peer, deploy):
    arm = FakeJointArm(peer)
    second_publisher = peer.node.create_publisher(JointTrajectory, "/arm/joint_trajectory", 1)
    run = deploy(JOINT_ARM, [0.1, 0, 0])
    run.wait_for_active_fault("second_command_publisher")
    assert not run.call_service("arm").success
    time.sleep(0.5)
    assert not arm.commands
    peer.node.destroy_publisher(second_publisher)
    run.arm_robot()


def test_gripper_action_receives_one_goal_per_change(peer, deploy, tmp_path):
    goals = []

    def execute_goal(goal):
        goals.append(goal.request.order)
        goal.succeed()
        return Fibonacci.Result()

    FakeJointArm(peer)
    server = ActionServer(peer.node, Fibonacci, "/gripper", execute_goal)
    gripper = {
        "action": "/gripper",
        "type": "test_msgs/action/Fibonacci",
        "field": "order",
        "open": 3,
        "closed": 8,
    }
    weights = np.zeros((3, 4))
    weights[0, 3] = 4  # the gripper closes when the base joint passes 0.5 rad
    description = JOINT_ARM | {"gripper": gripper, "episode_seconds": 2}
    run = deploy(description, [0.1, 0, 0, -2], weights=weights, episodes=1)
    run.arm_and_start()
    assert run.wait_for_exit() == 0
    assert goals == [3, 8]
    assert set(read_episodes(tmp_path)[0].actions[:, -1]) == {-1, 1}
    server.destroy()
