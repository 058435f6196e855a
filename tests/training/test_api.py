"""Complete runs: their files, their independence of rewards, and stopping and resuming."""

import shutil
import signal
import subprocess
import sys
import time

import h5py
import numpy as np
import pytest
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from robot_datasets import Dataset, Recorder
from robot_datasets.atomic_io import FileLock
from robot_datasets.errors import DatasetError, OutputPathError
from robot_rl import collect, evaluate, resume, train
from robot_rl.errors import DivergenceError, TaskError
from robot_rl.training.config.presets import PRESETS
from robot_rl.training.config.schema import TrainConfig
from robot_rl.training.run.checkpoint import load_checkpoint
from robot_rl.training.run.metrics import read_metrics
from tests.support.model_settings import get_small_model_settings
from tests.support.run_comparison import (
    SHORT_RUN_SETTINGS,
    RandomRewardWrapper,
    assert_equal_checkpoints,
    format_assignments,
    read_metrics_without_time,
)
from tests.support.synthetic import (
    SMALL_SETTINGS,
    SPEC,
    PointEnv,
    PointScriptedPolicy,
    make_random_steps,
    record_episode,
)

REWARD_FREE_PRESETS = {"rce", "rce-offline", "rce-mbpo", "rce-paper", "sqil", "bc", "successor", "c-learning"}


def test_run_directory_has_config_metrics_events_checkpoint_and_policy(point_run):
    config = TrainConfig.model_validate(yaml.safe_load((point_run / "config.yaml").read_text()))
    assert config == load_checkpoint(point_run).config
    assert (config.objective.kind, config.steps) == ("rce", 500)
    returns = [row["return"] for row in read_metrics(point_run) if "return" in row]
    events = EventAccumulator(str(point_run)).Reload().Scalars("return")
    assert len(returns) == 25
    np.testing.assert_allclose([event.value for event in events], returns, rtol=1e-6)
    assert evaluate(point_run / "policy.onnx", PointEnv()).success_rate >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["sac", "rce-paper", "sqil", "bc"])
def test_preset_learns_point_task(tmp_path, point_demos, preset):
    settings = SHORT_RUN_SETTINGS | {
        "random_steps": 300,
        "updates_per_step": 1,
        "update.learning_rate": 0.003,
        "update.discount": 0.9,
    }
    if preset == "sqil":  # test the objective without behaviour cloning, which needs a slow target network
        settings |= {"update.cloning": 0, "update.polyak": 0.005, "averaged_rounds": None}
    data = () if preset == "sac" else point_demos
    policy = train(preset, tmp_path, task=PointEnv(), data=data, steps=2000, settings=settings)
    assert evaluate(policy, PointEnv()).success_rate >= 0.9


def test_rce_learns_from_examples_without_demos(tmp_path):
    examples = collect(PointEnv(), tmp_path / "examples", policy=PointScriptedPolicy(), examples_only=True)
    settings = SHORT_RUN_SETTINGS | {"random_steps": 300, "update.learning_rate": 0.001}
    policy = train("rce", tmp_path / "run", task=PointEnv(), data=examples, steps=1000, settings=settings)
    assert Dataset(examples).info().transitions == 0
    assert evaluate(policy, PointEnv()).success_rate >= 0.9


@pytest.mark.parametrize("preset", PRESETS)
def test_random_rewards_affect_only_reward_based_presets(tmp_path, point_demos, no_export, preset):
    randomized_demos = shutil.copytree(point_demos, tmp_path / "demos")
    for path in randomized_demos.iterdir():
        with h5py.File(path, "r+") as file:
            file["rewards"][:] = np.random.default_rng(0).normal(size=len(file["rewards"]))
    arguments = {
        "steps": 80,
        "settings": SHORT_RUN_SETTINGS | get_small_model_settings(preset) | {"updates_per_step": 1},
    }
    original_run = tmp_path / "original"
    randomized_run = tmp_path / "randomized"
    train(preset, original_run, task=PointEnv(), data=point_demos, **arguments)
    train(preset, randomized_run, task=RandomRewardWrapper(PointEnv()), data=randomized_demos, **arguments)
    if preset in REWARD_FREE_PRESETS:
        assert_equal_checkpoints(original_run, randomized_run)
    else:
        name = "actor_critic.actor.mlp.weight0"
        original_weights = load_checkpoint(original_run).arrays[name]
        assert not np.array_equal(original_weights, load_checkpoint(randomized_run).arrays[name])


@pytest.mark.parametrize(
    "preset",
    [
        pytest.param(name, marks=pytest.mark.slow if config.model and name != "mbpo" else ())
        for name, config in PRESETS.items()
    ],
)
def test_resumed_run_equals_uninterrupted_run(tmp_path, point_demos, no_export, preset):
    random_step_count = 0 if PRESETS[preset].offline else SHORT_RUN_SETTINGS["random_steps"]
    settings = (
        SHORT_RUN_SETTINGS | get_small_model_settings(preset) | {"updates_per_step": 1, "head_start": 0}
    )
    arguments = {"task": "gym/Point-v0", "data": point_demos, "settings": settings}
    uninterrupted_run = tmp_path / "uninterrupted"
    resumed_run = tmp_path / "resumed"
    train(preset, uninterrupted_run, steps=random_step_count + 200, **arguments)
    train(preset, resumed_run, steps=random_step_count + 100, **arguments)
    assert load_checkpoint(resumed_run).iteration_count == 100
    resume(resumed_run, steps=random_step_count + 200)
    assert_equal_checkpoints(resumed_run, uninterrupted_run)
    assert read_metrics_without_time(resumed_run) == read_metrics_without_time(uninterrupted_run)


def signal_at_iteration(arguments, run, iteration, signal_number):
    """Run robot-rl, and signal it once its checkpoint reaches `iteration`. Return its status and stderr."""
    command = [sys.executable, "-m", "robot_rl.cli", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while not ((run / "checkpoint.npz").exists() and load_checkpoint(run).iteration_count >= iteration):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.05)
        process.send_signal(signal_number)
        return process.wait(), process.stderr.read()


@pytest.mark.slow
def test_run_resumes_exactly_after_sigint_and_sigkill(tmp_path):
    demos = collect("arm/lift", tmp_path / "demos", episodes=2)
    run = tmp_path / "run"
    settings = SHORT_RUN_SETTINGS | {"checkpoint_seconds": 0.3}
    arguments = ["train", "rce", "--task", "arm/lift", "--data", demos, "--out", run, "--steps", 800]
    for assignment in format_assignments(settings):
        arguments += ["--set", assignment]

    status, stderr = signal_at_iteration(arguments, run, 50, signal.SIGINT)
    assert status == 130
    assert f"robot-rl resume {run}" in stderr
    assert "Traceback" not in stderr
    assert (run / "policy.onnx").exists()
    status, _ = signal_at_iteration(
        ["resume", run], run, load_checkpoint(run).iteration_count + 100, signal.SIGKILL
    )
    assert status == -signal.SIGKILL
    assert load_checkpoint(run).iteration_count < 780

    resume(run)
    uninterrupted_run = tmp_path / "uninterrupted"
    train("rce", uninterrupted_run, task="arm/lift", data=demos, steps=800, settings=settings)
    assert_equal_checkpoints(run, uninterrupted_run)
    assert read_metrics_without_time(run) == read_metrics_without_time(uninterrupted_run)


@pytest.mark.parametrize("steps", [1, 30])
def test_run_shorter_than_random_steps_trains_for_half(tmp_path, no_export, steps):
    train("sac", tmp_path, task=PointEnv(), steps=steps, settings=SMALL_SETTINGS)
    assert load_checkpoint(tmp_path).iteration_count == steps - steps // 2


def test_resume_requires_environment_object(tmp_path, no_export):
    train("sac", tmp_path, task=PointEnv(), steps=40, settings=SHORT_RUN_SETTINGS)
    with pytest.raises(TaskError, match="task=env"):
        resume(tmp_path, steps=60)
    resume(tmp_path, steps=60, task=PointEnv())
    assert load_checkpoint(tmp_path).iteration_count == 40


def test_resume_rejects_locked_run(point_run):
    lock = FileLock(point_run)
    with pytest.raises(OutputPathError, match=point_run.name):
        resume(point_run)
    lock.close()


def test_divergence_preserves_last_checkpoint(tmp_path):
    settings = SHORT_RUN_SETTINGS | {"update.learning_rate": 1e30}
    with pytest.raises(DivergenceError):
        train("sac", tmp_path, task=PointEnv(), steps=100, settings=settings)
    assert load_checkpoint(tmp_path).iteration_count == 0
    assert not (tmp_path / "policy.onnx").exists()


def test_rce_paper_loads_200_examples_and_no_demo_transitions(tmp_path, no_export):
    demos = collect("arm/reach", tmp_path / "demos", episodes=4)
    train("rce-paper", tmp_path / "run", task="arm/reach", data=demos, steps=30, settings=SHORT_RUN_SETTINGS)
    arrays = load_checkpoint(tmp_path / "run").arrays
    assert Dataset(demos).info().examples > 300
    assert arrays["replay.example_pool.count"].item() == 200
    assert arrays["replay.demo_pool.count"].item() == 0
    assert arrays["replay.online_pool.count"].item() == 30


def test_sac_rejects_episodes_without_rewards(tmp_path):
    record_episode(Recorder(tmp_path / "data", SPEC), *make_random_steps(0, 5), rewards=False)
    with pytest.raises(DatasetError, match=r"'sac'.*rewards"):
        train("sac", tmp_path / "run", data=tmp_path / "data", settings={"offline": True})
