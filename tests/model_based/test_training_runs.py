"""End-to-end model-based runs: online, offline, and offline pretraining followed by online training."""

import signal
from itertools import count

import numpy as np
import pytest
import torch
from gymnasium.wrappers import TransformReward

from robot_datasets import Dataset, Recorder, UserError
from robot_rl import collect, evaluate, resume, train
from robot_rl.errors import DivergenceError
from robot_rl.model_based.dynamics.trainer import EnsembleTrainer
from robot_rl.training.config.resolution import build_config
from robot_rl.training.run.checkpoint import load_checkpoint
from robot_rl.training.run.metrics import read_metrics
from tests.support.model_settings import get_small_model_settings
from tests.support.synthetic import (
    SMALL_SETTINGS,
    SPEC,
    LedgeEnv,
    PointEnv,
    PointScriptedPolicy,
    make_random_steps,
    record_episode,
)


def get_fast_settings(preset):
    update_settings = {"update.learning_rate": 0.003, "update.discount": 0.9, "update.polyak": 0.05}
    return (
        SMALL_SETTINGS | get_small_model_settings(preset) | update_settings | {"device": "cpu", "threads": 1}
    )


def assert_same_checkpoint_arrays(first_run, second_run):
    np.testing.assert_equal(load_checkpoint(first_run).arrays, load_checkpoint(second_run).arrays)


@pytest.fixture(scope="module")
def random_dataset(tmp_path_factory):
    return collect(PointEnv(), tmp_path_factory.mktemp("random") / "data", policy="random", episodes=30)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["mbpo", "mba", "dyna", "mve", "backprop", "model-pg"])
def test_preset_solves_point_task_and_logs_model_errors(tmp_path, preset):
    settings = get_fast_settings(preset) | {"random_steps": 200, "updates_per_step": 2}
    policy = train(preset, tmp_path, task=PointEnv(), steps=700, settings=settings)
    assert evaluate(policy, PointEnv()).success_rate >= 0.9
    final_metrics = read_metrics(tmp_path)[-1]
    assert 0 < final_metrics["model_holdout_error"] < 0.02
    assert 0 < final_metrics["model_error_after_1"] < final_metrics["model_error_after_10"] < 0.1


@pytest.mark.slow
def test_rce_mbpo_learns_from_success_examples_only(tmp_path):
    examples = collect(PointEnv(), tmp_path / "examples", policy=PointScriptedPolicy(), examples_only=True)
    settings = get_fast_settings("rce-mbpo") | {"updates_per_step": 2, "imagination.cut_percentile": 70}
    policy = train("rce-mbpo", tmp_path / "run", task=PointEnv(), data=examples, steps=800, settings=settings)
    assert evaluate(policy, PointEnv()).success_rate >= 0.9
    assert 1 < read_metrics(tmp_path / "run")[-1]["rollout_length"] < 9


def test_success_classifier_trains_on_real_states_only(tmp_path, point_demos, no_export):
    for horizon in (1, 5):  # One episode, so both runs collect the same online data.
        settings = get_fast_settings("rce-mbpo") | {"random_steps": 0, "imagination.horizon": horizon}
        train(
            "rce-mbpo",
            tmp_path / str(horizon),
            task=PointEnv(),
            data=point_demos,
            steps=20,
            settings=settings,
        )
    short_arrays = load_checkpoint(tmp_path / "1").arrays
    long_arrays = load_checkpoint(tmp_path / "5").arrays
    for name in ("success_classifier.mlp.weight0", "replay.example_pool.indices", "replay.state"):
        np.testing.assert_array_equal(short_arrays[name], long_arrays[name])
    assert not np.array_equal(
        short_arrays["actor_critic.critic.mlp.weight0"], long_arrays["actor_critic.critic.mlp.weight0"]
    )


def test_values_without_entropy_bonus_stay_below_the_maximum_return(tmp_path, no_export):
    no_entropy = {"update.entropy_weight": 0, "update.target_entropy": None, "updates_per_step": 2}
    unit_reward_env = TransformReward(PointEnv(), lambda reward: 1 + reward / 10)
    train("mbpo", tmp_path, task=unit_reward_env, steps=1200, settings=get_fast_settings("mbpo") | no_entropy)
    checkpoint = load_checkpoint(tmp_path)
    learner = checkpoint.restore_learner(checkpoint.config)
    with torch.no_grad():
        states = learner.normalizer(learner.replay.state[learner.replay.get_transition_indices(0)][None])
        values = learner.actor_critic.critic(states, learner.actor_critic.actor(states).greedy()).amin(1)
    assert 0.9 < values.max() * (1 - 0.9) < 1


@pytest.mark.slow
@pytest.mark.parametrize("alive", [None, [{"key": "position", "high": 0.5}]], ids=["learned", "configured"])
def test_mbpo_avoids_terminal_states(tmp_path, alive):
    settings = get_fast_settings("mbpo") | {
        "updates_per_step": 2,
        "model.alive": alive,
        "model.fitting.max_epochs": 12,
    }
    policy = train("mbpo", tmp_path, task=LedgeEnv(), steps=1500, settings=settings)
    assert evaluate(policy, LedgeEnv()).mean_return > 24  # Terminating returns 15, and not moving 18.


def test_mbpo_learns_offline_from_random_actions(tmp_path, random_dataset):
    policy = train("mbpo", tmp_path, data=random_dataset, steps=1000, settings=get_fast_settings("mbpo"))
    assert load_checkpoint(tmp_path).progress.steps == 0
    assert evaluate(policy, PointEnv()).success_rate >= 0.9


def test_pretraining_improves_the_first_online_episodes(tmp_path, random_dataset):
    settings = get_fast_settings("mbpo") | {"updates_per_step": 2}
    policy = train("mbpo", tmp_path, task=PointEnv(), data=random_dataset, steps=100, settings=settings)
    assert load_checkpoint(tmp_path).iteration_count == 600 + 100
    online_return = np.mean([row["return"] for row in read_metrics(tmp_path) if "return" in row])
    random_return = np.mean([episode.rewards.sum() for episode in Dataset(random_dataset).episodes()])
    assert online_return > random_return / 2  # Returns are negative.
    assert evaluate(policy, PointEnv()).success_rate >= 0.9


def test_penalty_applies_until_online_training_starts(tmp_path, point_demos, no_export):
    overrides = {"head_start": 5, "random_steps": 0, "imagination.penalty": 1e4, "updates_per_step": 1}
    settings = get_fast_settings("mbpo") | overrides
    train("mbpo", tmp_path, task=PointEnv(), data=point_demos, steps=3, settings=settings)
    rewards = load_checkpoint(tmp_path).arrays["model_strategy.replay.transitions"][0, 1:, 3]
    real_rewards, *rewards_by_iteration = rewards.reshape(-1, 32)
    is_penalised = [iteration_rewards.max() < -5 for iteration_rewards in rewards_by_iteration]
    assert is_penalised == [True] * 5 + [False] * 3
    assert real_rewards.min() > -5
    assert np.min(rewards_by_iteration[5:]) > -5


def test_resume_is_exact_with_pretraining_and_a_horizon_schedule(tmp_path, point_demos, no_export):
    growth = {"to": 4, "start": 10, "end": 70}
    settings = {"head_start": 30, "random_steps": 0, "updates_per_step": 1, "imagination.growth": growth}
    arguments = {
        "task": "gym/Point-v0",
        "data": point_demos,
        "settings": get_fast_settings("mbpo") | settings,
    }
    train("mbpo", tmp_path / "uninterrupted", steps=80, **arguments)
    train("mbpo", tmp_path / "resumed", steps=40, **arguments)
    resume(tmp_path / "resumed", steps=80)
    assert_same_checkpoint_arrays(tmp_path / "uninterrupted", tmp_path / "resumed")
    assert read_metrics(tmp_path / "resumed")[-1]["rollout_length"] == 4


def test_sigint_aborts_a_model_fit_and_resume_is_exact(tmp_path, monkeypatch, no_export):
    arguments = {
        "task": "gym/Point-v0",
        "steps": 140,
        "settings": get_fast_settings("mbpo") | {"random_steps": 40},
    }
    arguments["settings"]["updates_per_step"] = 1
    train("mbpo", tmp_path / "uninterrupted", **arguments)
    compute_holdout_errors = EnsembleTrainer._compute_holdout_errors
    call_counter = count()

    def interrupt_second_fit(*args):
        if next(call_counter) == 6:
            signal.raise_signal(signal.SIGINT)
        return compute_holdout_errors(*args)

    monkeypatch.setattr(EnsembleTrainer, "_compute_holdout_errors", interrupt_second_fit)
    with pytest.raises(KeyboardInterrupt):
        train("mbpo", tmp_path / "resumed", **arguments)
    assert next(call_counter) == 7
    assert load_checkpoint(tmp_path / "resumed").iteration_count == 50
    resume(tmp_path / "resumed")
    assert_same_checkpoint_arrays(tmp_path / "uninterrupted", tmp_path / "resumed")


@pytest.mark.parametrize(
    ("settings", "error_type", "pattern"),
    [
        ({"model.fitting.learning_rate": 1e30}, DivergenceError, "holdout error is nan"),
        ({"model.fitting.learning_rate": 30}, DivergenceError, r"holdout error is \d"),
        ({"update.learning_rate": 30, "update.target_entropy": None}, UserError, "critic"),
    ],
)
def test_divergence_stops_the_run_and_keeps_the_last_valid_checkpoint(
    tmp_path, settings, error_type, pattern
):
    with pytest.raises(error_type, match=pattern):
        train("mbpo", tmp_path, task=PointEnv(), steps=100, settings=get_fast_settings("mbpo") | settings)
    assert load_checkpoint(tmp_path).iteration_count == 0
    assert not (tmp_path / "policy.onnx").exists()


def test_mbpo_rejects_data_without_rewards_and_suggests_rce_mbpo(tmp_path):
    record_episode(Recorder(tmp_path / "data", SPEC), *make_random_steps(0, 5), rewards=False)
    with pytest.raises(UserError, match="'rce-mbpo'"):
        train("mbpo", tmp_path / "run", data=tmp_path / "data")
    assert not (tmp_path / "run").exists()


def test_task_defaults_override_the_preset_and_user_settings_override_both():
    assert (
        build_config("mbpo", {"task": "gym/Hopper-v5", "imagination.growth.to": 3}).imagination.growth.to == 3
    )
    config = build_config("mbpo", {"task": "gym/Hopper-v5", "random_steps": 7})
    assert config.imagination.growth.to == 15
    assert config.updates_per_step == 20
    assert config.random_steps == 7
    assert len(config.model.alive) == 2
    assert build_config("mbpo", {"task": "gym/Hopper-v5", "offline": True}).updates_per_step == 1
    assert build_config("mbpo", {"task": "gym/Reacher-v5"}).model.alive is None
    assert [build_config("backprop", {}, limit).imagination.horizon for limit in (50, 1000)] == [50, 200]
