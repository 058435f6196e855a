"""`retarget`, and goal-conditioned policies, through the public API."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from robot_datasets import Dataset, Mark, Recorder, UserError
from robot_datasets.errors import DatasetError
from robot_rl import OnnxPolicy, collect, evaluate, open_task, retarget, train
from robot_rl.control.random_policy import RandomPolicy
from robot_rl.control.rollout import Rollout
from robot_rl.errors import ConfigError
from robot_rl.training.export import retargeting
from robot_rl.training.export.onnx_export import StochasticPolicyExporter
from robot_rl.training.export.retargeting import RetargetError
from tests.support.run_comparison import restore_run_learner
from tests.support.synthetic import SMALL_SETTINGS, PointEnv, record_episode

SETTINGS = SMALL_SETTINGS | {
    "device": "cpu",
    "mix.batch_size": 64,
    "update.learning_rate": 0.003,
    "bfloat16": False,
}
with open_task(PointEnv()) as point_env:
    SPEC = point_env.spec


@pytest.fixture(scope="module")
def successor_run(tmp_path_factory):
    """Trained offline, on the dataset `data` beside it."""
    directory = tmp_path_factory.mktemp("successor")
    data = collect(PointEnv(), directory / "data", policy="random", episodes=60)
    return train("successor", directory / "run", data=data, steps=1200, settings=SETTINGS).parent


@pytest.fixture(scope="module")
def goal_policy(tmp_path_factory):
    settings = SETTINGS | {"random_steps": 300, "averaged_rounds": 50, "objective.keys": ["position"]}
    return train(
        "c-learning", tmp_path_factory.mktemp("goals"), task=PointEnv(), steps=1300, settings=settings
    )


def record_examples(directory, positions):
    Recorder(directory, SPEC).add_examples(
        [{"position": [position], "sensor": [0.7]} for position in positions]
    )
    return directory


def record_episodes(directory, get_reward, get_label=lambda position: Mark.UNKNOWN):
    """Record random episodes whose rewards and success labels are functions of the position."""
    with open_task(PointEnv()) as env:
        for seed in range(20):
            rollout = Rollout(env, RandomPolicy(SPEC), np.random.default_rng(seed))
            steps = []
            for step in rollout:
                position = float(step.frame.observation["position"][0])
                frame = replace(step.frame, mark=get_label(position))
                steps.append(replace(step, reward=get_reward(position), frame=frame))
            record_episode(Recorder(directory, SPEC), rollout.first_frame, steps)
    return directory


def get_final_positions(policy):
    with open_task(PointEnv()) as env:
        last_steps = [list(Rollout(env, policy, np.random.default_rng(seed)))[-1] for seed in range(10)]
    return [float(step.frame.observation["position"][0]) for step in last_steps]


def test_retargeted_policy_reaches_examples(successor_run, tmp_path, cli):
    data = record_examples(tmp_path / "data", [0.24, 0.25, 0.26])
    command = ("retarget", successor_run, "--data", data, "--out", tmp_path / "new.onnx")
    status, stdout, _ = cli(*command)
    assert status == 0
    assert "of the examples" in stdout
    np.testing.assert_allclose(get_final_positions(OnnxPolicy(tmp_path / "new.onnx")), 0.25, atol=0.05)
    _, _, stderr = cli(*command)
    assert "--overwrite" in stderr


def test_retargeted_policy_reaches_reward_maximum(successor_run, tmp_path):
    data = record_episodes(tmp_path / "data", lambda position: 3 - (position - 0.1) ** 2)
    result = retarget(successor_run, data, tmp_path / "new.onnx")
    assert result.source == "rewards"
    assert result.fit == pytest.approx(1)
    np.testing.assert_allclose(get_final_positions(OnnxPolicy(result.policy)), 0.1, atol=0.05)


def test_source_defaults_to_labels_and_binary_reward_acts_as_label(successor_run, tmp_path, monkeypatch):
    reward_peaks = []

    def record_reward_peak(learner, path, net):
        slope, _, curvature, _ = net.action_selector.reward_weights
        reward_peaks.append(float(net.normalizer.denormalize_states(-slope / curvature)[0, 0, 0]))

    monkeypatch.setattr(retargeting, "write_policy", record_reward_peak)
    data = record_episodes(
        tmp_path / "data",
        get_reward=lambda position: -(abs(position - 0.3) > 0.04),
        get_label=lambda position: Mark(abs(position) < 0.04),
    )
    assert retarget(successor_run, data, tmp_path / "new.onnx").source == "examples"
    retarget(successor_run, data, tmp_path / "new.onnx", source="rewards")
    np.testing.assert_allclose(reward_peaks, [0, 0.3], atol=0.02)


@pytest.mark.parametrize(
    ("record_dataset", "error_type", "message"),
    [
        (
            partial(record_episodes, get_reward=lambda x: np.sin(60 * x)),
            RetargetError,
            "the rewards in .* 50%",
        ),
        (
            partial(record_episodes, get_reward=float, get_label=lambda x: Mark(int(x * 1e4) % 2)),
            RetargetError,
            "the examples in .* 50%",
        ),
        (partial(record_episodes, get_reward=lambda x: 1), DatasetError, "rewards.*success examples"),
        (partial(record_examples, positions=[250]), UserError, "position"),
        (partial(collect, "arm/reach", episodes=1), UserError, "observations"),
    ],
)
def test_unsuitable_dataset_writes_no_policy(successor_run, tmp_path, record_dataset, error_type, message):
    data = record_dataset(tmp_path / "data")
    with pytest.raises(error_type, match=message):
        retarget(successor_run, data, tmp_path / "new.onnx")
    assert not (tmp_path / "new.onnx").exists()


def test_retarget_fits_mostly_successful_training_data(point_demos, tmp_path, monkeypatch, no_export):
    monkeypatch.setattr(retargeting, "write_policy", lambda *_, net: None)
    train("successor", tmp_path, data=point_demos, steps=1, settings=SETTINGS)
    assert Dataset(point_demos).info().examples > 100
    assert retarget(tmp_path, point_demos, tmp_path / "new.onnx").fit > 0.9


def test_successor_policy_without_task_outputs_action_midpoint(successor_run):
    policy = OnnxPolicy(successor_run / "policy.onnx")
    actions = [policy({"position": [position], "sensor": [0.7]}) for position in (-0.3, 0.4)]
    np.testing.assert_allclose(actions, 0.015)


def test_retarget_rejects_other_presets(goal_policy, point_demos, tmp_path):
    with pytest.raises(RetargetError, match=r"'c-learning'.*'successor'"):
        retarget(goal_policy.parent, point_demos, tmp_path / "new.onnx")


def test_goal_policy_reaches_each_goal(goal_policy, point_demos):
    policy = OnnxPolicy(goal_policy)
    for goal in (-0.1, 0.3):
        policy.set_goal({"position": [goal]})
        np.testing.assert_allclose(get_final_positions(policy), goal, atol=0.04)
    assert evaluate(goal_policy, PointEnv(), goal=point_demos).success_rate >= 0.9


def test_goal_from_dataset_is_medoid_example(goal_policy, tmp_path):
    policy = OnnxPolicy(goal_policy)
    policy.set_goal(record_examples(tmp_path, [0.5, -0.21, 0.3, -0.2, -0.22]))
    assert policy.goal == {"position": pytest.approx([-0.2])}


def test_missing_or_invalid_goal_is_rejected(goal_policy, successor_run, cli, tmp_path):
    def get_eval_error(policy, *goal_arguments):
        status, _, stderr = cli("eval", policy, "--task", "gym/Point-v0", *goal_arguments)
        assert status == 1
        return stderr

    out_of_range_goal = record_examples(tmp_path / "millimetres", [250])
    assert "goal for position" in get_eval_error(goal_policy)
    assert "250" in get_eval_error(goal_policy, "--goal", out_of_range_goal)
    assert "success examples" in get_eval_error(goal_policy, "--goal", successor_run.parent / "data")
    assert "no goal" in get_eval_error(successor_run / "policy.onnx", "--goal", out_of_range_goal)
    with pytest.raises(UserError, match=r"goal.*position"):
        collect(PointEnv(), tmp_path / "more", policy=goal_policy)
    with pytest.raises(UserError, match="NaN"):
        OnnxPolicy(goal_policy).set_goal({"position": [np.nan]})


@pytest.mark.parametrize("is_goal_conditioned", [True, False])
def test_each_robot_policy_samples_new_conditioning(
    goal_policy, successor_run, tmp_path, is_goal_conditioned
):
    run = goal_policy.parent if is_goal_conditioned else successor_run
    exporter = StochasticPolicyExporter(restore_run_learner(run))
    path = tmp_path / "policy.onnx"
    actions = []
    for policy_number in range(1, 7):
        exporter.write(policy_number, path)
        actions.append(OnnxPolicy(path)({"position": [0.1], "sensor": [0.7]}))
    assert np.ptp(actions) > 0.03


def test_conditioned_preset_rejects_cameras(tmp_path):
    data = collect("arm/reach-pixels", tmp_path / "data", episodes=1, examples_only=True)
    assert Dataset(data).info().examples == 1
    with pytest.raises(ConfigError, match=r"'c-learning'.*'camera'"):
        train("c-learning", tmp_path / "run", task="arm/reach-pixels", data=data)
