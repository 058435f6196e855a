"""Sensors that keep publishing, but with invalid data."""

import math
import re
import time

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import WrenchStamped
from sensor_msgs.msg import Image, JointState

from tests.ros.support.descriptions import FORCE_LIMITED_ARM, describe_arm_with_cameras
from tests.ros.support.fake_arms import FakeJointArm
from tests.ros.support.messages import add_stamp, create_image, create_joint_state
from tests.ros.support.peer_node import PeerNode
from tests.ros.support.processes import run_doctor
from tests.ros.support.waiting import wait_until
from tests.support.robots import JOINT_ARM, JOINT_NAMES, write_robot_file


def test_second_joint_state_publisher_stops_arm_and_doctor_names_both(peer, deploy, tmp_path):
    arm = FakeJointArm(peer)
    run = deploy(JOINT_ARM, [0, 0, 0])
    run.arm_robot()
    wait_until(lambda: arm.commands, "the arm receives a command")
    second_node = PeerNode("joint_state_publisher")
    try:
        second_node.publish_periodically(
            "/joint_states", JointState, 10, lambda: create_joint_state([0, 0, 0])
        )
        code, joint = run.wait_for_stop()
        assert code == "reading_jump"
        assert joint in JOINT_NAMES
        exit_status, table = run_doctor(write_robot_file(tmp_path, JOINT_ARM))
        response = run.call_service("arm")
    finally:
        second_node.close()
    assert exit_status == 1
    assert re.search(rf"2 publishers.*/joint_state_publisher.*/peer.*({'|'.join(JOINT_NAMES)})", table)
    assert not response.success
    assert "[reading_jump]" in response.message
    assert (arm.get_targets() == [0.1, 0.2, 0.3]).all()


def test_wrapped_joint_crosses_pi_continuously(peer, deploy):
    arm = FakeJointArm(peer, position=[3.0, 0.2, 0.3])
    arm.create_state = lambda: create_joint_state([math.remainder(value, math.tau) for value in arm.position])
    run = deploy(JOINT_ARM, [0.04, 0, 0])
    run.arm_and_start()
    arm.wait_for_base_angle(3.4)
    run.assert_armed()
    assert run.interrupt() == 0
    steps = np.diff(arm.get_targets()[:, 0])
    assert steps.min() >= 0
    assert steps.max() <= 0.04 + 1e-6


def test_stale_wrench_stamps_stop_arm(peer, deploy):
    arm = FakeJointArm(peer)
    age = [0.0]
    peer.publish_periodically("/wrench", WrenchStamped, 100, lambda: add_stamp(WrenchStamped(), age[0]))
    run = deploy(FORCE_LIMITED_ARM, [0.02, 0, 0])
    run.arm_and_start()
    arm.wait_for_base_angle(0.15)
    age[0] = 2.0
    fault_time = time.monotonic()
    assert run.wait_for_stop() == ("stale_stamp", "/wrench")
    assert arm.get_rest_time() - fault_time < 0.2 + 0.2  # max_age, and the last trajectory


def test_frozen_camera_aborts_episode(peer, deploy):
    arm = FakeJointArm(peer)
    rng = np.random.default_rng(0)
    diagnostics = peer.record_topic("/diagnostics", DiagnosticArray)
    pixels = np.zeros((6, 8, 3), np.uint8)
    is_frozen = [False]

    def create_camera_message():
        if not is_frozen[0]:
            pixels[:] = rng.integers(256, size=pixels.shape)
        return create_image(pixels, "rgb8")

    peer.publish_periodically("/camera", Image, 30, create_camera_message)
    run = deploy(
        describe_arm_with_cameras("camera") | {"action": {"kind": "joints", "max_turn": 0.02}}, [0.02, 0, 0]
    )
    run.arm_and_start()
    arm.wait_for_base_angle(0.2)
    is_frozen[0] = True
    fault_time = time.monotonic()
    run.wait_for_log(r"Episode 1\b.*/camera.*\[camera_frozen\]")
    assert arm.get_rest_time() - fault_time < 1
    run.wait_for_status("session", phase="waiting")
    response = run.call_service("start")
    assert not response.success
    assert "[camera_frozen]" in response.message
    assert run.get_status("session")["fault"]["subject"] == "/camera"
    wait_until(
        lambda: "[camera_frozen]" in diagnostics[-1][1].status[-1].message,
        "/diagnostics reports camera_frozen",
    )
    is_frozen[0] = False
    run.start_episode()
