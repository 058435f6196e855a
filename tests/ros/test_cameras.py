"""Deployment of a policy with image observations."""

import time

import numpy as np
from sensor_msgs.msg import Image
from std_msgs.msg import Float32

import robot_rl
from robot_datasets import Controller, Dataset, Recorder
from tests.ros.support.fake_arms import FakeJointArm
from tests.ros.support.fake_gamepad import Button, FakeGamepad
from tests.ros.support.messages import create_image
from tests.support.robots import JOINT_ARM, create_robot, write_robot_file
from tests.support.synthetic import SMALL_SETTINGS, make_random_steps, record_episode

CROP = {"left": 10, "top": 4, "width": 32, "height": 24}
CAMERA = {"kind": "image", "topic": "/camera", "size": {"width": 8, "height": 6}, "crop": CROP}


def test_recorded_frames_reproduce_deployed_actions_and_success_probabilities(peer, launch, tmp_path):
    """Also across a gap and an intervention. Training's tests tie stored frames to training batches."""
    description = JOINT_ARM | {"observations": JOINT_ARM["observations"] | {"camera": CAMERA}}
    spec = create_robot(description).spec
    settings = SMALL_SETTINGS | {"cameras.history": 3, "stop_after_success": None}
    settings |= {"chunks.executed": 1, "chunks.temperature": 0}  # a recording has neither noise nor holds
    record_episode(Recorder(tmp_path / "demos", spec), *make_random_steps(0, 10, spec))
    policy_path = robot_rl.train(
        "rce-offline", tmp_path / "run", data=tmp_path / "demos", steps=2, settings=settings
    )

    rng = np.random.default_rng(0)
    published_frames = set()
    camera = {"on": True}

    def create_camera_message():
        pixels = rng.integers(256, size=(48, 64, 3), dtype=np.uint8)
        frame = rng.bytes(6 * 8 * 3)
        pixels[4:28, 10:42] = np.frombuffer(frame, np.uint8).reshape(6, 8, 3).repeat(4, 0).repeat(4, 1)
        published_frames.add(frame)
        return create_image(pixels, "rgb8") if camera["on"] else None

    FakeJointArm(peer)
    peer.publish_periodically("/camera", Image, 30, create_camera_message)
    gamepad = FakeGamepad(peer)
    success_messages = peer.record_topic("/robot_rl/test/success", Float32)
    run = launch(
        "deploy",
        robot=write_robot_file(tmp_path, description),
        policy=policy_path,
        dataset="data",
        teleop="gamepad",
    )
    run.arm_and_start()
    time.sleep(0.6)
    gamepad.pressed_buttons = {Button.LB}
    time.sleep(0.5)
    gamepad.pressed_buttons = set()
    time.sleep(0.5)
    camera["on"] = False
    time.sleep(0.36)
    camera["on"] = True
    time.sleep(0.7)
    run.interrupt()

    policy = robot_rl.OnnxPolicy(policy_path)
    episodes = list(Dataset(tmp_path / "data").episodes())
    expected_probabilities = []
    controllers = np.concatenate([episode.controllers for episode in episodes])
    assert len(episodes) > 1
    assert set(controllers) == {Controller.POLICY, Controller.OPERATOR}
    for episode in episodes:
        assert {frame.tobytes() for frame in episode.observations["camera"]} <= published_frames
        policy.reset()
        for index, controller in enumerate(episode.controllers):
            action = policy({name: array[index] for name, array in episode.observations.items()})
            assert controller == Controller.OPERATOR or (action == episode.commanded[index]).all()
            expected_probabilities.append(policy.success)
    assert set(expected_probabilities) <= {message.data for _, message in success_messages}
