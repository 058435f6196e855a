"""The manipulation tasks of each simulator, and their scripted policies."""

import numpy as np
import pytest

from robot_datasets import Ending, Episode
from robot_rl import open_task
from robot_rl.control.random_policy import RandomPolicy
from robot_rl.control.rollout import Rollout, SeedStream, create_episode_rng
from robot_rl.envs.scripted_policy import ScriptedPolicy

ARM_TASKS = ["arm/reach", "arm/push", "arm/lift", "arm/drawer"]
ROBOSUITE_TASKS = [
    "robosuite/Lift",
    pytest.param("robosuite/Door", marks=pytest.mark.slow),
    pytest.param("robosuite/PickPlaceCan", marks=pytest.mark.slow),
]


def open_task_or_skip(task):
    if not task.startswith("arm/"):
        pytest.importorskip(task.partition("/")[0], reason="not available for this version of Python")
    return open_task(task)


def run_episode(env, policy, index):
    """Return the episode, and whether its last step is a success."""
    rollout = Rollout(env, policy, create_episode_rng(SeedStream.EVALUATION, 0, index))
    return Episode.from_steps(rollout.first_frame, list(rollout)), rollout.success


def repeat_action(env, action, step_count):
    env.reset(0)
    return [env.step(np.float32(action)) for _ in range(step_count)]


def segment_cube(image):
    """Return the mask of the cube's red pixels."""
    red, green, _ = image.astype(int).transpose(2, 0, 1)
    return red > 2 * green + 30


@pytest.mark.parametrize("task", [*ARM_TASKS, *ROBOSUITE_TASKS, "metaworld/drawer-open-v3"])
def test_scripted_policy_succeeds_and_episode_runs_to_time_limit(task):
    episode_count, min_success_rate = (20, 0.9) if task in ARM_TASKS else (4, 0.75)
    with open_task_or_skip(task) as env:
        results = [run_episode(env, ScriptedPolicy(env), index) for index in range(episode_count)]
        assert np.mean([success for _, success in results]) >= min_success_rate
        for episode, _ in results:
            assert len(episode) == env.scene.limits.max_episode_steps
            assert episode.ending == Ending.TRUNCATED
        assert [action.name for action in env.spec.actions] == ["dx", "dy", "dz", "gripper"]


@pytest.mark.parametrize("task", ARM_TASKS)
def test_arm_task_has_varied_starts_and_random_policy_fails(task):
    with open_task_or_skip(task) as env:
        results = [run_episode(env, RandomPolicy(env.spec), index) for index in range(100)]
    assert np.mean([success for _, success in results]) < 0.05
    key = "goal_pos" if task == "arm/reach" else "object_pos"
    initial_positions = [episode.observations[key][0, :2] for episode, _ in results]
    assert (np.ptp(initial_positions, axis=0) >= 0.15).all()


@pytest.mark.parametrize("task", ["arm/push", "arm/drawer", *ROBOSUITE_TASKS, "metaworld/push-v3"])
def test_episode_depends_only_on_seed(task):
    with open_task_or_skip(task) as env:
        first, other, repeated = (run_episode(env, RandomPolicy(env.spec), index)[0] for index in (0, 1, 0))
    np.testing.assert_equal(repeated.observations, first.observations)
    assert np.abs(first.observations["object_pos"][0] - other.observations["object_pos"][0]).max() > 1e-3


def test_metaworld_goal_is_resampled_and_observable():
    with open_task_or_skip("metaworld/push-v3") as env:
        goals = {tuple(env.reset(seed).observation["goal_pos"]) for seed in range(60)}
        assert len(goals) == 60
        assert tuple(env.step(np.zeros(4, np.float32)).observation["goal_pos"]) in goals


@pytest.mark.parametrize("task", ["arm/reach", "robosuite/Lift"])
def test_workspace_bounds_clip_position_and_applied_action(task):
    with open_task_or_skip(task) as env:
        result = repeat_action(env, [0, env.spec.high[1], 0, 0], 60)[-1]
        assert result.observation["hand_pos"][1] == pytest.approx(
            env.scene.limits.workspace_high[1], abs=0.005
        )
    assert abs(result.applied_action[1]) < 0.005


@pytest.mark.parametrize("task", ["arm/reach-rotation", "robosuite/Lift-rotation"])
def test_rotation_action_is_in_world_frame(task):
    with open_task_or_skip(task) as env:
        results = repeat_action(env, [0, 0, 0, 0, 0, 0.1, 0], 15)
    initial_x_axis = results[0].observation["hand_rot"][:3]
    final_x_axis = results[-1].observation["hand_rot"][:3]
    assert np.cross(initial_x_axis, final_x_axis)[2] > 0.2


@pytest.mark.parametrize(("task", "is_fixed"), [("arm/push-fixed", True), ("arm/push", False)])
def test_fixed_suffix_makes_initial_state_independent_of_seed(task, is_fixed):
    with open_task_or_skip(task) as env:
        goals = [env.reset(seed).observation["goal_pos"] for seed in (1, 2)]
    assert np.array_equal(*goals) == is_fixed


def test_grasp_depends_on_friction():
    with open_task_or_skip("arm/lift") as env:
        _, success = run_episode(env, ScriptedPolicy(env), 0)
        assert success
        env.scene.model.geom_friction[:, 0] = 0.01
        _, success = run_episode(env, ScriptedPolicy(env), 0)
        assert not success


def test_pixel_task_has_upright_cameras_and_no_object_state():
    with open_task_or_skip("arm/lift-pixels") as env:
        assert [(key.name, key.dtype) for key in env.spec.observations] == [
            ("hand_pos", "float32"),
            ("gripper", "float32"),
            ("camera", "uint8"),
            ("wrist", "uint8"),
        ]
        episode, success = run_episode(env, ScriptedPolicy(env), 0)
    assert success
    front_images = episode.observations["camera"][[0, -1]]
    initial_row, final_row = (np.nonzero(segment_cube(image))[0].mean() for image in front_images)
    assert final_row < initial_row - 5
    wrist_images = episode.observations["wrist"][[0, -1]]
    initial_area, final_area = (segment_cube(image).sum() for image in wrist_images)
    assert 0 < 4 * initial_area < final_area
