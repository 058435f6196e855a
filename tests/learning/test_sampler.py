"""The replay buffer and the batches sampled from it."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from robot_datasets import Controller, Ending
from robot_rl.learning.backend.rng import PerSeedRng
from robot_rl.learning.replay.buffer import ReplayBuffer
from robot_rl.learning.replay.sampler import BatchSampler, SamplerConfig
from robot_rl.networks.normalizer import Normalizer
from tests.support.synthetic import SPEC, make_random_episode


def create_indexed_episode(episode_id, length, **kwargs):
    """An episode whose `position` observation is (episode_id, step, length)."""
    episode = make_random_episode(episode_id, length, **kwargs)
    position = np.float32([(episode_id, step, length) for step in range(length + 1)])
    return replace(episode, observations=episode.observations | {"position": position})


def create_sampler(episodes, **settings):
    replay = ReplayBuffer(SPEC, 1, 100)
    for episode in episodes:
        replay.add_episode(episode)
    rng = PerSeedRng([0], torch.device("cpu"))
    return BatchSampler(SamplerConfig(**settings), replay, Normalizer(SPEC, 1), rng)


def sample_four_step_batches(episodes, **settings):
    sampler: BatchSampler = create_sampler(episodes, **settings)
    return sampler.sample_batches(3, n_step=4, include_examples=True)


def test_transitions_stay_within_episodes_with_demo_rows_first():
    episodes = [
        create_indexed_episode(0, 7),
        create_indexed_episode(1, 1, controller=Controller.RANDOM),
        create_indexed_episode(2, 9, controller=Controller.POLICY),
    ]
    for batch in sample_four_step_batches(episodes, demo_share=0.25):
        episode_id, step, length, _ = batch.state[0].T
        assert batch.bc_row_count == 64
        assert set(episode_id[:64].tolist()) == {0}
        online_transitions = set(zip(episode_id[64:].tolist(), step[64:].tolist(), strict=True))
        assert len(online_transitions) == 10
        torch.testing.assert_close(batch.next_state[0, :, :2], torch.stack([episode_id, step + 1], 1))
        torch.testing.assert_close(batch.n_step_count[0], (length - step).clamp(max=4))
        expected_n_step_state = torch.stack([episode_id, step + batch.n_step_count[0]], 1)
        torch.testing.assert_close(batch.n_step_state[0, :, :2], expected_n_step_state)
        _, example_step, example_length, _ = batch.example[0].T
        assert (example_step > example_length - 3).all()


def test_row_is_terminal_if_termination_is_within_n_steps():
    episodes = [create_indexed_episode(0, 9, ending=Ending.TERMINATED), create_indexed_episode(1, 9)]
    for batch in sample_four_step_batches(episodes):
        episode_id, step, length, _ = batch.state[0].T
        assert batch.terminal[0].bool().equal((episode_id == 0) & (step + 4 >= length))


@pytest.mark.parametrize(
    ("controller", "field"), [(Controller.OPERATOR, "actions"), (Controller.POLICY, "commanded")]
)
def test_demos_store_applied_actions_and_online_data_commanded_actions(controller, field):
    episode = create_indexed_episode(0, 5, controller=controller)
    batch = sample_four_step_batches([episode])[0]
    expected = getattr(episode, field)[batch.state[0, :, 1].long()]
    np.testing.assert_allclose(Normalizer(SPEC, 1).denormalize_action(batch.action[0]), expected, atol=1e-6)


def test_future_states_stay_within_the_episode():
    sampler = create_sampler([make_random_episode(seed, 3) for seed in range(2)])
    future_states = sampler.sample_future_states(torch.ones(1, 200, dtype=torch.int64), 0.9)[0]
    expected_states = sampler.replay.state[2:4]
    assert set(map(tuple, future_states.tolist())) == set(map(tuple, expected_states.tolist()))
