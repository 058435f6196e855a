"""Several seeds in one learner, each with its own run directory, and the `overlap` setting."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from robot_datasets.errors import ArgumentError, OutputPathError
from robot_rl import OnnxPolicy, resume, train
from robot_rl.errors import ConfigError
from robot_rl.training.learner import Learner
from robot_rl.training.run.checkpoint import load_checkpoint
from robot_rl.training.run.learner_state import get_learner_arrays, load_learner_arrays
from robot_rl.training.run.metrics import read_metrics
from robot_rl.training.run.seed_state import extract_seed_state, merge_seed_states
from tests.support.run_comparison import (
    SHORT_RUN_SETTINGS,
    assert_equal_checkpoints,
    format_assignments,
    read_metrics_without_time,
)
from tests.support.synthetic import SMALL_SETTINGS, LedgeEnv
from tests.support.trained_learner import CHUNKS, compute_actions, train_learner

PENDULUM = "gym/InvertedPendulum-v5"  # its episodes differ in length, and run in worker processes


@pytest.mark.parametrize(
    ("preset", "settings"),
    [("rce-offline", {}), ("rce", CHUNKS), ("rce-mbpo", {}), ("rce-paper", {}), ("successor", {})],
)
def test_split_and_merged_state_trains_identically(preset, settings):
    original = train_learner(preset, [1, 2, 3], 1, **settings)
    seed_states = [extract_seed_state(get_learner_arrays(original), seed_index, 3) for seed_index in range(3)]
    restored = Learner(original.config, original.spec, original.seeds, 2000)
    load_learner_arrays(restored, merge_seed_states(seed_states), original.iteration_count)
    for _ in range(2):
        original.run_iteration()
        restored.run_iteration()
    for seed_index in range(3):
        np.testing.assert_array_equal(
            compute_actions(restored, seed_index), compute_actions(original, seed_index)
        )


def test_seed_run_matches_single_seed_run(tmp_path, cli):
    group = tmp_path / "group"
    arguments = ["train", "sac", "--task", PENDULUM, "--out", group, "--steps", 60, "--seed", 4, "--seeds", 2]
    status, stdout, _ = cli(*arguments, "--set", *format_assignments(SHORT_RUN_SETTINGS))
    assert status == 0
    assert stdout.count("policy.onnx") == 2

    single_policy = train(
        "sac", tmp_path / "single", task=PENDULUM, steps=60, seed=5, settings=SHORT_RUN_SETTINGS
    )
    expected = load_checkpoint(single_policy.parent)
    actual = load_checkpoint(group / "seed-5")
    assert actual.config == expected.config
    for name, array in expected.arrays.items():
        np.testing.assert_allclose(actual.arrays[name], array, atol=2e-3, rtol=1e-3, err_msg=name)

    observation = {"state": [0.1, 0.1, 0, 0]}
    expected_action = OnnxPolicy(single_policy)(observation)
    assert OnnxPolicy(group / "seed-5/policy.onnx")(observation) == pytest.approx(expected_action, abs=1e-3)
    assert abs(OnnxPolicy(group / "seed-4/policy.onnx")(observation) - expected_action) > 0.01
    with pytest.raises(OutputPathError, match="robot-rl resume"):
        train("sac", group, task=PENDULUM, seeds=2)


def test_seed_is_independent_of_other_episode_lengths(tmp_path, no_export):
    def get_episode_end_steps(run):
        return [row["step"] for row in read_metrics(run) if "episode" in row]

    for seed in (0, 1):
        train(
            "sac",
            tmp_path / str(seed),
            task=LedgeEnv(),
            steps=300,
            seed=seed,
            seeds=2,
            settings=SHORT_RUN_SETTINGS,
        )
    assert_equal_checkpoints(tmp_path / "0/seed-1", tmp_path / "1/seed-1")
    assert get_episode_end_steps(tmp_path / "0/seed-0") != get_episode_end_steps(tmp_path / "0/seed-1")


def test_resume_advances_seeds_with_different_progress(tmp_path, point_demos, no_export):
    train("bc", tmp_path, data=point_demos, steps=5, seeds=3, settings=SMALL_SETTINGS)
    resume(tmp_path / "seed-1", steps=7)
    assert resume(tmp_path, steps=9) == tmp_path
    assert [load_checkpoint(tmp_path / f"seed-{seed}").iteration_count for seed in range(3)] == [9, 9, 9]


def has_synchronized_checkpoints(group):
    iteration_counts = [
        load_checkpoint(path.parent).iteration_count for path in group.glob("*/checkpoint.npz")
    ]
    return len(iteration_counts) == 2 and iteration_counts[0] == iteration_counts[1] > 0


@pytest.mark.slow
def test_group_with_overlap_resumes_exactly_after_sigkill(tmp_path, no_export):
    settings = SHORT_RUN_SETTINGS | {"overlap": True, "checkpoint_seconds": 0.2}
    group = tmp_path / "killed"
    command = [sys.executable, "-m", "robot_rl.cli", "train", "sac", "--task", PENDULUM, "--out", group]
    command += ["--steps", "600", "--seeds", "2", "--set", *format_assignments(settings)]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        while not has_synchronized_checkpoints(group):
            process.send_signal(signal.SIGCONT)
            time.sleep(0.05)
            assert process.poll() is None, process.stderr.read()
            process.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        os.kill(process.pid, signal.SIGKILL)
        process.communicate(timeout=20)  # returns only once the workers have exited too
    assert load_checkpoint(group / "seed-0").iteration_count < 580
    resume(group)
    uninterrupted = tmp_path / "uninterrupted"
    train("sac", uninterrupted, task=PENDULUM, steps=600, seeds=2, settings=settings)
    for name in ("seed-0", "seed-1"):
        assert_equal_checkpoints(group / name, uninterrupted / name)
        assert read_metrics_without_time(group / name) == read_metrics_without_time(uninterrupted / name)


def test_overlap_delays_policy_by_one_episode(tmp_path, no_export):
    def collect_actions(name, steps, settings):
        """Return the actions of the first four episodes, (4, 21)."""
        train(
            "sac", tmp_path / name, task="gym/Point-v0", steps=steps, settings=SHORT_RUN_SETTINGS | settings
        )
        return load_checkpoint(tmp_path / name).arrays["replay.action"][:84].reshape(4, 21)

    sequential_actions = collect_actions("sequential", 80, {"overlap": False})
    overlap_actions = collect_actions("overlap", 80, {"overlap": True})
    random_actions = collect_actions("random", 81, {"random_steps": 80})
    # Without overlap, the third episode is the first that is not random.
    assert (sequential_actions == overlap_actions).all(1).tolist() == [True, True, False, False]
    assert (random_actions == overlap_actions).all(1).tolist() == [True, True, True, False]


@pytest.mark.parametrize(
    ("arguments", "error_type", "message"),
    [
        ({"task": "arm/reach-pixels", "seeds": 2}, ConfigError, "--seeds.*'camera'"),
        ({"task": PENDULUM, "seeds": 0}, ArgumentError, "1 to 64"),
    ],
)
def test_unsupported_seeds_argument_creates_no_directory(tmp_path, arguments, error_type, message):
    with pytest.raises(error_type, match=message):
        train("sac", tmp_path / "run", **arguments)
    assert not (tmp_path / "run").exists()
