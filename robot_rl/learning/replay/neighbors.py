"""For each demonstrated step, the most similar steps of other demonstrations, as partners for mixup."""

import torch
from torch import Tensor

from robot_rl.learning.replay.buffer import NEIGHBOR_COUNT, ReplayBuffer
from robot_rl.networks.flow import MIN_ACTION_SCALE
from robot_rl.networks.normalizer import Normalizer

MAX_CANDIDATE_EPISODES = 64  # keeps the search linear in the size of the dataset
MAX_CANDIDATES_PER_EPISODE = 500
QUERY_BATCH_SIZE = 4096
CHUNK_WEIGHT = 1.5  # of the actions in the distance, relative to the state


def assign_mixup_neighbors(replay: ReplayBuffer, normalizer: Normalizer, chunk_length: int) -> None:
    """Fill `replay.neighbor_indices` for the demonstrations, which all seeds share."""
    indices = replay.demo_pool.get_indices(0)
    features = normalizer.compute_features(replay.state[indices])
    states = features / normalizer.compute_scale(features)  # the seeds' own statistics may differ
    actions = normalizer.normalize_action(replay.get_action_chunks(indices, chunk_length))
    chunks = actions / actions[:, 0].std(0, correction=0).clamp(min=MIN_ACTION_SCALE)
    replay.neighbor_indices[indices] = find_neighbors(replay, indices, states, chunks.flatten(1))


def find_neighbors(replay: ReplayBuffer, indices: Tensor, states: Tensor, chunks: Tensor) -> Tensor:
    """Return replay indices (n, NEIGHBOR_COUNT): the closest step of each of the closest other episodes.

    `indices` (n,) is sorted. `states` and `chunks`, each (n, size), have unit variance. Where there are too
    few other episodes, a step is its own neighbour.
    """
    keys = torch.cat([states / states.shape[1] ** 0.5, CHUNK_WEIGHT * chunks / chunks.shape[1] ** 0.5], 1)
    keys = keys - keys.mean(0)  # cdist loses precision far from the origin
    end_indices = replay.episode_end_index[indices]
    _, episode_lengths = end_indices.unique_consecutive(return_counts=True)
    episodes = torch.arange(len(indices), device=indices.device).split(episode_lengths.tolist())
    candidate_groups = [
        rows[:: 1 + len(rows) // MAX_CANDIDATES_PER_EPISODE]
        for rows in episodes[:: 1 + (len(episodes) - 1) // MAX_CANDIDATE_EPISODES]
    ]
    neighbors = []
    for queries in torch.arange(len(indices), device=indices.device).split(QUERY_BATCH_SIZE):
        max_distance = torch.finfo(keys.dtype).max
        distances = [keys.new_full((len(queries),), max_distance)] * NEIGHBOR_COUNT
        closest_rows = [queries] * NEIGHBOR_COUNT
        for candidates in candidate_groups:
            distance, position = torch.cdist(keys[queries], keys[candidates]).min(1)
            is_same_episode = end_indices[queries] == end_indices[candidates[0]]
            distances.append(distance.masked_fill(is_same_episode, torch.inf))
            closest_rows.append(candidates[position])
        closest_episodes = torch.stack(distances, 1).topk(NEIGHBOR_COUNT, largest=False).indices
        neighbors.append(indices[torch.stack(closest_rows, 1).gather(1, closest_episodes)])
    return torch.cat(neighbors)
