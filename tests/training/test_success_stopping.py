"""Episodes that the policy's success classifier ends."""

import json
import shutil
from dataclasses import replace
from itertools import chain, repeat
from pathlib import Path

import numpy as np
import onnx
import pytest

from robot_datasets import Controller, Dataset, Ending, Mark, Recorder, UserError
from robot_rl import OnnxPolicy, evaluate, open_task, resume, train
from robot_rl.control.evaluation_result import EvaluationResult
from robot_rl.control.rollout import Rollout
from robot_rl.training.collection.success_stopping import choose_stop_after_success
from robot_rl.training.run.checkpoint import load_checkpoint
from robot_rl.training.run.metrics import read_metrics
from tests.support.run_comparison import SHORT_RUN_SETTINGS, RandomRewardWrapper, assert_equal_checkpoints
from tests.support.synthetic import SPEC, PointEnv, PointScriptedPolicy, make_random_steps, record_episode

STORED_RUN = Path(__file__).parents[1] / "stored/v1/run"
SETTINGS = SHORT_RUN_SETTINGS | {"random_steps": 0, "detector.learning_rate": 0.01, "averaged_rounds": 20}
MAX_EPISODE_STEPS = 20


class ScriptedClassifierPolicy:
    """Moves right at a constant speed, and reports `probabilities` and then 0."""

    controller = Controller.POLICY

    def __init__(self, probabilities, stop_after_success):
        self.probabilities = chain(probabilities, repeat(0))
        self.stop_after_success = stop_after_success

    def __call__(self, observation, rng):
        self.success = next(self.probabilities)
        return np.array([0.05])


class FixedStartPoint(PointEnv):
    """At 0.05 per step, it is in a success state only after the fourth step."""

    def reset(self, *, seed=None, options=None):
        self.position = -0.2
        self.steps = 0
        return self.get_observation(), {}


@pytest.fixture(scope="module")
def short_demos(tmp_path_factory):
    """Scripted demos that end at their fourth success frame, as a human operator's would."""
    directory = tmp_path_factory.mktemp("short") / "demos"
    with open_task(PointEnv()) as env:
        for seed in range(20):
            rollout = Rollout(env, PointScriptedPolicy(), np.random.default_rng(seed))
            steps = []
            success_count = 0
            for step in rollout:
                steps.append(replace(step, frame=replace(step.frame, mark=Mark(rollout.success))))
                success_count += rollout.success
                if success_count == 4:
                    break
            steps[-1] = replace(steps[-1], ending=Ending.TRUNCATED)
            record_episode(Recorder(directory, env.spec), rollout.first_frame, steps)
    return directory


@pytest.fixture(scope="module")
def stopping_run(short_demos, tmp_path_factory):
    run = tmp_path_factory.mktemp("short") / "run"
    train("rce", run, task="gym/Point-v0", data=short_demos, steps=500, settings=SETTINGS)
    return run


@pytest.mark.parametrize(
    ("probabilities", "stop_after_success", "step_count", "final_success", "any_success"),
    [
        ([0, 0.9, 0.9, 0.9], 3, 4, True, True),
        ([0.9, 0.9, 0.9], 3, 3, False, False),  # a false positive
        ([0.9, 0.9, 0.5, 0.9, 0.9, 0.9], 3, 6, False, True),
        ([0.9, 0.9, None, 0.9, 0.9, None], 3, 20, False, True),  # an operator's intervention
        ([0.9] * 20, None, 20, False, True),
    ],
)
def test_consecutive_positives_truncate_episode(
    probabilities, stop_after_success, step_count, final_success, any_success
):
    policy = ScriptedClassifierPolicy(probabilities, stop_after_success)
    with open_task(FixedStartPoint()) as env:
        rollout = Rollout(env, policy, np.random.default_rng())
        end_reasons = [step.ending for step in rollout]
    assert end_reasons == [None] * (step_count - 1) + [Ending.TRUNCATED]
    assert (rollout.success, rollout.any_step_success) == (final_success, any_success)
    assert rollout.stopped_by_classifier == (step_count < MAX_EPISODE_STEPS)


def test_evaluation_separates_final_success_from_any_success():
    result = EvaluationResult.from_episodes([True, False, False, False], [0] * 4, [True, True, True, False])
    assert (result.success_rate, result.ever_solved) == (0.25, 0.75)
    assert "Solved 25%" in str(result)
    assert "Ever solved: 75%" in str(result)
    assert EvaluationResult.from_episodes([None], [0], [None]).ever_solved is None


def test_evaluation_scores_classifier_by_whole_episodes():
    """The classifier ends two episodes, one of them too early, and misses two successes."""
    result = EvaluationResult.from_episodes(
        [True, False, True, False], [0] * 4, [True, False, True, True], [True, False]
    )
    assert (result.classifier_precision, result.classifier_recall) == (1 / 2, 1 / 3)


@pytest.mark.parametrize(
    ("lengths", "tail_length", "controller", "expected"),
    [
        ((40, 50, 60), 5, Controller.OPERATOR, 5),
        ((40, 50, 60), 20, Controller.OPERATOR, 5),
        ((40, 50, 60), 21, Controller.OPERATOR, None),
        ((50, 50, 50), 10, Controller.SCRIPT, 5),
        ((50, 50, 50), 11, Controller.SCRIPT, None),
        ((40, 50, 60), 0, Controller.OPERATOR, None),
        ((40, 50, 60), 5, Controller.POLICY, None),
    ],
)
def test_default_depends_on_success_tail_of_demos(tmp_path, lengths, tail_length, controller, expected):
    for length in lengths:
        first_frame, steps = make_random_steps(0, length, controller=controller)
        labelled_steps = []
        for index, step in enumerate(steps):
            label = Mark(index >= length - tail_length)
            labelled_steps.append(replace(step, frame=replace(step.frame, mark=label)))
        record_episode(Recorder(tmp_path, SPEC), first_frame, labelled_steps)
    assert choose_stop_after_success([Dataset(tmp_path)], SPEC.rate_hz) == expected


def test_classifier_ends_training_and_evaluation_episodes(stopping_run, cli):
    assert OnnxPolicy(stopping_run / "policy.onnx").stop_after_success == 2
    config = load_checkpoint(stopping_run).config
    assert config.detector.near_miss_steps == 5
    assert sum("return" in row for row in read_metrics(stopping_run)) > 500 / MAX_EPISODE_STEPS

    command = ("eval", stopping_run / "policy.onnx", "--task", "gym/Point-v0", "--json")
    _, stdout, stderr = cli(*command)
    result = json.loads(stdout)
    assert result["ever_solved"] >= result["success_rate"] >= 0.9
    assert "success classifier" in stderr
    assert "ended 0 of" not in stderr
    _, stdout, stderr = cli(*command, "--stop-after-success", 0)
    assert "classifier" not in stderr
    assert json.loads(stdout)["mean_return"] < result["mean_return"]  # each further step has a cost


def test_false_positive_stop_is_scored_by_final_state(stopping_run, tmp_path):
    model = onnx.load(stopping_run / "policy.onnx")
    (success_node,) = (node for node in model.graph.node if node.output == ["success"])
    success_node.output[0] = "probability"
    model.graph.node.append(onnx.helper.make_node("Exp", ["probability"], ["success"]))  # always 1 or more
    path = tmp_path / "always_positive.onnx"
    onnx.save(model, path)
    assert evaluate(path, FixedStartPoint(), stop_after_success=1).success_rate == 0
    assert evaluate(path, FixedStartPoint(), stop_after_success=0).ever_solved == 1


def test_stopping_ignores_simulator_success_flag(short_demos, tmp_path, no_export):
    arguments = {"data": short_demos, "steps": 100, "settings": SETTINGS}
    train("rce", tmp_path / "original", task=PointEnv(), **arguments)
    train("rce", tmp_path / "randomized", task=RandomRewardWrapper(PointEnv()), **arguments)
    assert load_checkpoint(tmp_path / "original").progress.episodes > 100 / MAX_EPISODE_STEPS
    assert_equal_checkpoints(tmp_path / "original", tmp_path / "randomized")


def test_worker_process_stops_at_same_step_as_main_process(short_demos, tmp_path, no_export):
    arguments = {"data": short_demos, "steps": 100, "settings": SETTINGS | {"overlap": True}}
    forkable_class = type("Point", (PointEnv,), {"__module__": "gymnasium.envs.point"})
    train("rce", tmp_path / "main", task=PointEnv(), **arguments)
    train("rce", tmp_path / "worker", task=forkable_class(), **arguments)
    assert load_checkpoint(tmp_path / "main").progress.episodes > 100 / MAX_EPISODE_STEPS
    assert_equal_checkpoints(tmp_path / "main", tmp_path / "worker")


def test_stopping_is_off_for_long_demos_and_stored_runs(point_run, tmp_path, no_export):
    for run in (point_run, STORED_RUN):
        assert OnnxPolicy(run / "policy.onnx").stop_after_success is None
    resumed_run = shutil.copytree(STORED_RUN, tmp_path / "run")
    resume(resumed_run, steps=101)
    assert load_checkpoint(resumed_run).config.stop_after_success is None


def test_invalid_stop_after_success_is_rejected(short_demos, tmp_path):
    with pytest.raises(UserError, match=r"stop_after_success=3.*detector=null"):
        train("bc", tmp_path / "run", data=short_demos, settings={"stop_after_success": 3})
    with pytest.raises(UserError, match=r"stop.after.success"):
        evaluate(STORED_RUN / "policy.onnx", "arm/reach", stop_after_success=-1)
