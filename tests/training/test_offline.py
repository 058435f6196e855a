"""Offline training, and the BC weights and weight EMA that it relies on."""

import numpy as np
import pytest
import torch

from robot_datasets import Controller, Mark
from robot_rl import collect, evaluate, train
from robot_rl.learning.backend.rng import PerSeedRng
from robot_rl.learning.ema import WeightEma
from robot_rl.learning.replay.bc_weights import SelfImitationConfig, WeightedBcPool
from robot_rl.learning.replay.buffer import ReplayBuffer
from tests.support.synthetic import SMALL_SETTINGS, SPEC, PointEnv, PointScriptedPolicy, make_random_episode


def test_offline_rce_learns_from_examples_and_random_episodes(tmp_path):
    collect(PointEnv(), tmp_path / "data", policy=PointScriptedPolicy(), examples_only=True)
    collect(PointEnv(), tmp_path / "data", policy="random", episodes=50)
    policy = train(
        "rce-offline", tmp_path / "run", data=tmp_path / "data", steps=1000, settings=SMALL_SETTINGS
    )
    assert evaluate(policy, PointEnv()).success_rate >= 0.9


@pytest.mark.parametrize(
    ("success_indices", "online_weights"),
    [
        ([12, 13, 14], [1, 1, 0.25, 0.25]),
        ([11, 12, 13, 14], [1, 0.25, 0.25, 0.25]),  # faster than the demo, which adds no weight
        ([14], [1 / 3] * 4),  # successful for a third as many frames as the demo
        ([11, 12, 13], [0] * 4),  # it passed through the goal
    ],
)
@pytest.mark.parametrize("max_online_fraction", [0.2, 1])
def test_bc_sampling_follows_weights_and_excludes_failures(
    success_indices, online_weights, max_online_fraction
):
    replay = ReplayBuffer(SPEC, 1, 30)
    bc_pool = WeightedBcPool(SelfImitationConfig(solved_weight=0.25, own_share=max_online_fraction), 1, 30)
    replay.add_episode(make_random_episode(0, 4))  # indices 0 to 4, successful from 2
    for seed in (1, 2):  # indices 5 to 9, and 10 to 14
        episode = make_random_episode(seed, 4, controller=Controller.POLICY)
        episode.marks[:] = Mark.UNKNOWN
        replay.add_episode(episode)
    bc_pool.update_weights(replay, 0, lambda indices: torch.isin(indices, torch.tensor(success_indices)))

    expected_weights = np.zeros(30)
    expected_weights[:4] = [1, 1, 0.25, 0.25]
    expected_weights[10:14] = online_weights
    if max_online_fraction < 1 and any(online_weights):
        expected_weights[10:14] *= 2.5 / 4 / sum(online_weights)
    samples = bc_pool.sample_indices(10**6, PerSeedRng([0], torch.device("cpu")))[0]
    frequencies = np.bincount(samples, minlength=30) / 10**6
    np.testing.assert_allclose(frequencies, expected_weights / expected_weights.sum(), rtol=0.03)


def test_bc_samples_only_intervention_steps_and_no_failed_episode():
    replay = ReplayBuffer(SPEC, 1, 10)
    bc_pool = WeightedBcPool(SelfImitationConfig(), 1, 10)
    episode_with_intervention = make_random_episode(0, 4, controller=Controller.POLICY)
    episode_with_intervention.controllers[1] = Controller.OPERATOR
    failed_episode = make_random_episode(1, 4, controller=Controller.POLICY)
    failed_episode.marks[-1] = Mark.NO
    replay.add_episode(episode_with_intervention)
    replay.add_episode(failed_episode)
    bc_pool.update_weights(replay, 0, lambda indices: indices >= 2)
    assert bc_pool.sample_indices(1000, PerSeedRng([0], torch.device("cpu"))).unique().tolist() == [1]


def test_ema_lag_grows_from_zero_to_its_horizon():
    layer = torch.nn.Linear(1, 1).requires_grad_(False)
    ema = WeightEma({"layer": layer}, 20)
    lags = []
    for iteration in range(500):
        layer.weight.fill_(iteration)
        ema.update()
        lags.append(iteration - ema.averaged_modules["layer"].weight.item())
    np.testing.assert_allclose([lags[9], lags[109], lags[499]], [0, 100 / 11, 19], atol=0.01)
