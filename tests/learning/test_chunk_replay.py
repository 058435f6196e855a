"""What a policy over action chunks reads from the replay buffer."""

from dataclasses import replace

import numpy as np
import torch

from robot_datasets import Controller, Mark
from robot_rl.learning.backend.rng import PerSeedRng
from robot_rl.learning.replay.bc_weights import PAUSE_WEIGHT, SelfImitationConfig, WeightedBcPool
from robot_rl.learning.replay.buffer import NEIGHBOR_COUNT, ReplayBuffer
from robot_rl.learning.replay.classifier_pools import ClassifierPools
from robot_rl.learning.replay.neighbors import find_neighbors
from tests.support.synthetic import SPEC, make_random_episode


def create_replay(*episodes):
    replay = ReplayBuffer(SPEC, 1, 200)
    for episode in episodes:
        replay.add_episode(episode)
    return replay


def test_chunks_and_history_stay_within_their_episode():
    first, second = make_random_episode(0, 4), make_random_episode(1, 4)  # indices 0 to 4, and 5 to 9
    replay = create_replay(first, second)
    chunks = replay.get_action_chunks(torch.tensor([0, 2, 4, 5]), 3)
    expected = [first.actions[:3], first.actions[[2, 3, 3]], first.actions[[3, 3, 3]], second.actions[:3]]
    np.testing.assert_array_equal(chunks, expected)
    assert replay.get_previous_indices(torch.arange(10), 2).tolist() == [0, 0, 0, 1, 2, 5, 5, 5, 6, 7]


def test_chunk_holds_operator_actions_that_replaced_it():
    episode = make_random_episode(0, 4, controller=Controller.POLICY)
    episode.controllers[2:] = Controller.OPERATOR
    (chunk,) = create_replay(episode).get_action_chunks(torch.tensor([0]), 4)
    np.testing.assert_array_equal(chunk, [*episode.commanded[:2], *episode.actions[2:]])


def test_neighbors_are_closest_steps_of_closest_other_episodes():
    replay = create_replay(*(make_random_episode(seed, 10) for seed in range(8)))
    indices = replay.demo_pool.get_indices(0)
    states = replay.state[indices]
    neighbors = find_neighbors(replay, indices, states, torch.zeros(80, 1))
    distances = np.linalg.norm(states[:, None] - states, axis=2).reshape(80, 8, 10)
    for row, episode_distances in enumerate(distances):
        episodes = [episode for episode in episode_distances.min(1).argsort() if episode != row // 10]
        expected = [11 * episode + episode_distances[episode].argmin() for episode in episodes]
        assert neighbors[row].tolist() == expected[:NEIGHBOR_COUNT]


def test_step_of_single_demo_is_its_own_neighbor():
    replay = create_replay(make_random_episode(0, 10))
    indices = replay.demo_pool.get_indices(0)
    neighbors = find_neighbors(replay, indices, replay.state[indices], replay.action[indices])
    assert (neighbors == indices[:, None]).all()


def test_pause_is_rarely_cloned_except_for_its_last_steps():
    episode = make_random_episode(0, 30)
    for values in (*episode.observations.values(), episode.actions):
        values[10:20] = values[10]
    bc_pool = WeightedBcPool(SelfImitationConfig(solved_weight=1), 1, 200, pause_steps=4)
    bc_pool.update_weights(create_replay(episode), 0, None)
    samples = bc_pool.sample_indices(10**6, PerSeedRng([0], torch.device("cpu")))[0]
    expected = np.ones(30)
    expected[10:16] = PAUSE_WEIGHT
    np.testing.assert_allclose(np.bincount(samples) / 10**6, expected / expected.sum(), rtol=0.15)


def test_near_misses_precede_examples_and_final_online_frames_are_not_negatives():
    demo = make_random_episode(0, 10)  # indices 0 to 10, successful from 8
    demo.marks[:8] = Mark.UNKNOWN
    online_episode = make_random_episode(1, 6, controller=Controller.POLICY)  # indices 11 to 17
    online_episode = replace(online_episode, marks=np.full_like(online_episode.marks, Mark.UNKNOWN))
    pools = ClassifierPools(create_replay(demo, online_episode), near_miss_steps=3).update_pools()
    assert [pool.get_indices(0).tolist() for pool in pools] == [[8, 9, 10], [11, 12, 13, 14], [5, 6, 7]]
