"""User workflows through ROS, from teleoperation to deployment."""

import re
import time

import numpy as np
import pytest
from sensor_msgs.msg import Joy
from std_msgs.msg import Float64MultiArray

import robot_rl
from robot_datasets import Controller, Dataset, Ending, Mark
from robot_rl.envs.arm.tasks import LiftTask
from tests.ros.support.descriptions import HOME_ANGLES, JOINT_ACTION_OVERRIDES, REHEARSAL
from tests.ros.support.fake_gamepad import Button, FakeGamepad
from tests.ros.support.lift_state import LiftStateSubscriber
from tests.ros.support.messages import get_latest_pose
from tests.ros.support.processes import parse_launch_arguments, run_doctor
from tests.ros.support.waiting import wait_until
from tests.support.manual import read_code_blocks
from tests.support.robots import write_robot_file


@pytest.mark.slow
@pytest.mark.alone
def test_policy_from_gamepad_demos_scores_equally_through_ros(peer, launch, tmp_path):
    gamepad = FakeGamepad(peer)
    lift_state = LiftStateSubscriber(peer)
    run = launch("record_examples", sim="arm/lift", dataset="data", teleop="gamepad", episodes=20, speed=3)
    lift_state.get_state()
    run.wait_for_discovery()
    for episode in range(20):
        run.wait_for_status("session", phase="waiting", episodes=episode)
        run.wait_for_status("safety", armed=True)
        gamepad.click_button(Button.A)
        gamepad.pressed_buttons.add(Button.LB)
        solved_steps = 0
        last_step = lift_state.step_count + 200
        while solved_steps < 20 and (step_count := lift_state.step_count) < last_step:
            state = lift_state.get_state()
            translation, gripper_command = LiftTask().compute_scripted_action(state)
            gamepad.follow_script(translation, gripper_command)
            # With latency it may grasp the cube by an edge. The script opens the gripper before it falls.
            if LiftTask().is_success(state) and gripper_command > 0:
                gamepad.pressed_buttons.add(Button.RB)
                solved_steps += 1
            else:
                gamepad.pressed_buttons.discard(Button.RB)
            lift_state.wait_for_step_after(step_count)
        gamepad.click_button(Button.X)
        gamepad.release_all()
    assert run.wait_for_exit() == 0

    demos = list(Dataset(tmp_path / "data").episodes())
    heights = np.concatenate([demo.observations["object_pos"][demo.marks == Mark.YES, 2] for demo in demos])
    assert len(heights) > 300
    assert heights.min() > 0.065
    assert all(demo.demonstrated.all() for demo in demos)
    policy = robot_rl.train("rce", tmp_path / "run", task="arm/lift", data=tmp_path / "data", steps=1500)
    in_process = robot_rl.evaluate(policy, "arm/lift", episodes=40).success_rate
    run = launch("deploy", sim="arm/lift", policy=policy, episodes=40, speed=100)
    assert run.wait_for_exit(timeout=200) == 0
    through_ros = int(run.wait_for_log(r"(\d+)% of 40 episodes")[1]) / 100
    print(f"In one process {in_process}, and through ROS {through_ros}")
    assert in_process >= 0.5
    assert abs(through_ros - in_process) <= 0.1


@pytest.mark.parametrize(
    ("task", "policy"),
    [
        ("arm/drawer-rotation", "scripted"),
        ("arm/reach-pixels", "scripted"),
        ("gym/InvertedPendulum-v5", "random"),
    ],
)
def test_ros_collection_appends_to_in_process_dataset(launch, tmp_path, task, policy):
    robot_rl.collect(task, tmp_path / "data", policy=policy, episodes=1)
    assert (
        launch("collect", sim=task, dataset="data", policy=policy, episodes=2, speed=20).wait_for_exit() == 0
    )
    dataset = Dataset(tmp_path / "data")
    reference, *episodes = dataset.episodes()
    assert len(episodes) == 2
    for episode in episodes:
        assert (episode.ending, episode.marks[-1]) == (reference.ending, reference.marks[-1])
        assert set(episode.controllers) == set(reference.controllers)
        assert episode.rewards.max() == reference.rewards.max() == 1
        np.testing.assert_allclose(np.diff(episode.stamps), 1 / dataset.spec.rate_hz, atol=1e-6)


@pytest.mark.slow
@pytest.mark.alone
def test_ros_episode_matches_in_process_episode(launch, tmp_path):
    robot_rl.collect("gym/Pendulum-v1", tmp_path / "direct", policy="random", episodes=1)
    run = launch("collect", sim="gym/Pendulum-v1", dataset="data", policy="random", episodes=1, speed=20)
    assert run.wait_for_exit() == 0
    (direct,), (through_ros,) = (Dataset(tmp_path / name).episodes() for name in ("direct", "data"))
    np.testing.assert_array_equal(through_ros.commanded, direct.commanded)
    np.testing.assert_array_equal(through_ros.observations["state"][0], direct.observations["state"][0])


@pytest.mark.slow
@pytest.mark.alone
def test_documented_simulator_commands_solve_task(launch, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (command_block,) = (block for block in read_code_blocks("docs/guides/ros.md", "sh") if "sim:=" in block)
    for program, *arguments in map(str.split, command_block.splitlines()):
        if program == "robot-rl":
            assert cli(*arguments)[0] == 0
        else:
            run = launch(arguments[2].removesuffix(".launch.py"), **parse_launch_arguments(arguments[3:]))
            assert run.wait_for_exit() == 0
    assert int(run.wait_for_log(r"(\d+)% of \d+ episodes")[1]) >= 90


INTERFACES = {
    "pose": {},
    "twist": {"command": {"kind": "twist", "topic": "/sim/servo/delta_twist_cmds"}},
    "trajectory": JOINT_ACTION_OVERRIDES
    | {"command": {"kind": "trajectory", "topic": "/sim/arm_controller/joint_trajectory"}},
    "forward": JOINT_ACTION_OVERRIDES
    | {"command": {"kind": "forward", "topic": "/sim/forward_position_controller/commands"}},
}


@pytest.mark.parametrize("interface", INTERFACES)
def test_spacemouse_teleoperation_and_homing(peer, hardware_poses, launch, tmp_path, interface):
    joy = Joy(axes=[0.0] * 6, buttons=[0, 0])
    peer.publish_periodically("/spacenav/joy", Joy, 100, lambda: joy)
    robot_path = write_robot_file(tmp_path, REHEARSAL, **INTERFACES[interface])
    run = launch("record_examples", robot=robot_path, dataset="data", teleop="spacemouse", name="rehearsal")
    run.arm_and_start()
    start_pose = get_latest_pose(hardware_poses)
    joy.axes[0] = -0.68
    joy.buttons[0] = 1
    wait_until(
        lambda: np.linalg.norm(get_latest_pose(hardware_poses) - start_pose) > 0.06,
        "the end effector has moved by 0.06",
    )
    joy.axes[0] = 0.0
    joy.buttons[1] = 1
    time.sleep(0.5)
    run.trigger_event("finish")
    run.wait_for_status("session", phase="homing")
    run.wait_for_status("session", phase="waiting")
    time.sleep(0.5)
    run.trigger_event("snapshot")
    run.wait_for_status("recorder", episodes=1, examples=1)
    run.assert_armed()
    assert run.get_status("session")["phase"] == "waiting"
    assert run.interrupt() == 0

    dataset = Dataset(tmp_path / "data")
    (episode,) = dataset.episodes()
    (snapshot,) = dataset.read_standalone_examples()
    assert episode.ending is Ending.TRUNCATED
    assert (episode.controllers == Controller.OPERATOR).all()
    assert episode.rewards is None
    assert episode.observations["finger_width"][-1] < 0.01
    if "action" in INTERFACES[interface]:
        key = "joints"
        home = list(HOME_ANGLES.values())
    else:
        key = "hand_pos"
        home = (0.38, 0, 0.16)
    np.testing.assert_allclose(snapshot[key][0], home, atol=0.004)
    displacement = episode.observations[key][-1, 0] - episode.observations[key][0, 0]
    assert displacement == pytest.approx(episode.actions[:, 0].sum(), rel=0.25)


def test_rearrange_service_moves_cube_but_not_arm(peer, hardware_poses):
    peer.ensure_client("/sim/rearrange")
    cube_positions = peer.record_topic("/sim/state/object_pos", Float64MultiArray)
    initial_position = np.array(
        wait_until(lambda: cube_positions, "the simulator publishes the cube's position")[-1][1].data
    )
    initial_pose = get_latest_pose(hardware_poses)
    assert peer.call_service("/sim/rearrange").success
    wait_until(
        lambda: np.linalg.norm(cube_positions[-1][1].data - initial_position) > 0.01, "the cube has moved"
    )
    time.sleep(0.2)
    assert cube_positions[-1][1].data[2] == pytest.approx(0.02, abs=0.001)
    np.testing.assert_allclose(get_latest_pose(hardware_poses), initial_pose, atol=0.001)


def test_doctor_passes_valid_config_and_reports_each_error(peer, hardware_poses, tmp_path):
    exit_status, table = run_doctor(write_robot_file(tmp_path, REHEARSAL))
    assert exit_status == 0
    assert "FIX" not in table
    assert re.search(
        r"ok +joints +/sim/joint_states +JointState +reliable +(19|20|21) Hz +\d+ ms +shoulder_pan", table
    )

    peer.publish_periodically("/slow", Float64MultiArray, 2, lambda: Float64MultiArray(data=[1.0]))
    size = {"width": 8, "height": 8}
    observations = {
        "typo": {"kind": "pose", "topic": "/sim/hand_psoe"},
        "wrong_type": {"kind": "wrench", "topic": "/sim/state/gripper"},
        "joint": {"kind": "joints", "topic": "/sim/joint_states", "names": ["elbow", "[b]wrist"]},
        "crop": {
            "kind": "image",
            "topic": "/sim/view/image_raw",
            "size": size,
            "crop": size | {"left": 318, "top": 0},
        },
        "shape": {"kind": "fields", "topic": "/sim/state/object_pos", "fields": ["data"]},
        "slow": {"kind": "fields", "topic": "/slow", "fields": ["data"]},
    }
    invalid_sections = {
        "observations": observations,
        "hand": {"topic": "/sim/hand_pose", "frame": "base"},
        "command": {"kind": "twist", "topic": "/sim/cartesian_controller/target_frame"},
        "gripper": REHEARSAL["gripper"] | {"field": "dta"},
    }
    exit_status, table = run_doctor(write_robot_file(tmp_path, REHEARSAL, **invalid_sections))
    assert exit_status == 1
    assert table.count("FIX") == 9
    for pattern in (
        r"/sim/hand_psoe.*/sim/hand_pose",
        r"std_msgs/msg/Float64MultiArray.*geometry_msgs/msg/WrenchStamped",
        r"\[b\]wrist.*shoulder_pan",
        r"crop.*320x320",
        r"shape: \[3\]",
        r"/slow.*max_age",
        r"'world'.*hand\.frame.*'base'",
        r"/sim/cartesian_controller/target_frame.*geometry_msgs/msg/PoseStamped",
        r"'dta'.*'data'",
    ):
        assert re.search(pattern, table), pattern
