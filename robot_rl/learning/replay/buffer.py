"""The replay buffer: one table of timesteps on the training device, and pools of indices into it.

Each state is stored once, and index i + 1 holds the successor of index i. Only complete episodes are added,
so no transition spans two of them. Seeds share the table and have separate pools. Nothing is evicted.
"""

import numpy as np
import torch
from torch import Tensor, nn

from robot_datasets import Ending, Episode, Mark, Observation, Spec
from robot_rl.learning.backend.rng import PerSeedRng
from robot_rl.networks.normalizer import flatten_observations, get_state_size

NEIGHBOR_COUNT = 5  # mixup partners of each step


def allocate_lazy_zeros(*shape: int, dtype: type = np.float32) -> Tensor:
    """A zero tensor that, unlike `torch.zeros`, uses no physical memory until it is written."""
    return torch.from_numpy(np.zeros(shape, dtype))


class IndexPool(nn.Module):
    """Replay buffer indices, per seed. The counts are tensors, so that a CUDA graph sees the pool grow."""

    def __init__(self, seed_count: int, capacity: int) -> None:
        super().__init__()
        self.indices: Tensor = nn.Buffer(allocate_lazy_zeros(seed_count, capacity, dtype=np.int64))
        self.count: Tensor = nn.Buffer(torch.zeros(seed_count, 1, dtype=torch.int64))

    def get_indices(self, seed_index: int) -> Tensor:
        """One seed's indices, (count,)."""
        return self.indices[seed_index, : int(self.count[seed_index])]

    def extend(self, indices: np.ndarray, seed_index: int | None) -> None:
        """Append indices for one seed, or for all seeds if `seed_index` is None."""
        target_seeds = range(len(self.indices)) if seed_index is None else [seed_index]
        for target_seed in target_seeds:
            start = int(self.count[target_seed])
            self.indices[target_seed, start : start + len(indices)] = torch.from_numpy(indices)
            self.count[target_seed] += len(indices)

    def subsample_indices(self, max_count: int, seed_index: int, generator: torch.Generator) -> None:
        """Reduce one seed's indices to a random subset of at most `max_count`."""
        indices = self.get_indices(seed_index)
        self.replace_indices(
            indices[torch.randperm(len(indices), generator=generator)[:max_count]], seed_index
        )

    def replace_indices(self, indices: Tensor, seed_index: int) -> None:
        """Replace one seed's indices."""
        self.indices[seed_index, : len(indices)] = indices
        self.count[seed_index] = len(indices)

    def sample_indices(self, count: int, rng: PerSeedRng) -> Tensor:
        """Sample indices uniformly with replacement, (seeds, count)."""
        return self.indices.gather(1, rng.integers(count) % self.count)

    def is_empty(self) -> bool:
        """Whether any seed has no indices."""
        return not bool(self.count.all())


class ReplayBuffer(nn.Module):
    """Unnormalised states and actions, each (capacity, ...). `ImageReplayBuffer` stores the images."""

    def __init__(self, spec: Spec, seed_count: int, capacity: int, stores_neighbors: bool = False) -> None:
        super().__init__()
        self._spec = spec
        self._stores_neighbors = stores_neighbors
        if stores_neighbors:  # see neighbors.py. A frame that has none holds its own index
            self.neighbor_indices: Tensor = nn.Buffer(
                allocate_lazy_zeros(capacity, NEIGHBOR_COUNT, dtype=np.int64)
            )
        self.state: Tensor = nn.Buffer(allocate_lazy_zeros(capacity, get_state_size(spec)))
        self.action: Tensor = nn.Buffer(allocate_lazy_zeros(capacity, len(spec.actions)))
        self.reward: Tensor = nn.Buffer(allocate_lazy_zeros(capacity))
        self.terminal: Tensor = nn.Buffer(allocate_lazy_zeros(capacity))
        # For each transition, the index of the final state of its episode.
        self.episode_end_index: Tensor = nn.Buffer(allocate_lazy_zeros(capacity, dtype=np.int64))
        self.size: Tensor = nn.Buffer(torch.zeros((), dtype=torch.int64))
        self.demo_pool = IndexPool(seed_count, capacity)  # Demonstrated transitions.
        self.online_pool = IndexPool(seed_count, capacity)  # All other transitions.
        self.example_pool = IndexPool(seed_count, capacity)  # States labelled as a success.
        self.failure_pool = IndexPool(seed_count, capacity)  # States labelled as not a success.

    def add_episode(self, episode: Episode, seed_index: int | None = None) -> range:
        """Add an episode for one seed, or for all seeds by default. Returns the indices of its states."""
        indices = self._append_states(episode.observations)
        end_index = int(indices[-1])
        transitions = slice(indices[0], end_index)
        is_demo = episode.demonstrated
        # Safety limits are part of the policy's environment, so it learns from the action it commanded.
        # Demonstrations are cloned, so they store the action that was applied.
        actions = np.where(is_demo[:, None], episode.actions, episode.commanded)
        self.action[transitions] = torch.from_numpy(actions)
        if episode.rewards is not None:
            self.reward[transitions] = torch.from_numpy(episode.rewards)
        self.terminal[end_index - 1] = float(episode.ending is Ending.TERMINATED)
        self.episode_end_index[transitions] = end_index
        self.demo_pool.extend(indices[:-1][is_demo], seed_index)
        self.online_pool.extend(indices[:-1][~is_demo], seed_index)
        self.example_pool.extend(indices[episode.marks == Mark.YES], seed_index)
        self.failure_pool.extend(indices[episode.marks == Mark.NO], seed_index)
        return range(indices[0], end_index + 1)

    def add_examples(self, observations: Observation) -> range:
        """Add success examples for all seeds, with zeros for missing keys. Returns their indices."""
        start = int(self.size)
        self.example_pool.extend(self._append_states(observations), None)
        return range(start, int(self.size))

    def get_observations(self, indices: Tensor) -> dict[str, Tensor]:
        """The non-image observations at `indices`, each (n, *key.shape), on the CPU."""
        keys = [key for key in self._spec.observations if not key.is_camera]
        columns = self.state[indices].cpu().split([key.size for key in keys], 1)
        return {key.name: values.reshape(-1, *key.shape) for key, values in zip(keys, columns, strict=True)}

    def get_action_chunks(self, indices: Tensor, length: int) -> Tensor:
        """The `length` actions from `indices` on, (..., length, actions). An episode's last one repeats."""
        offsets = torch.arange(length, device=indices.device)
        last_action_indices = self._get_end_indices(indices)[..., None] - 1
        return self.action[torch.minimum(indices[..., None] + offsets, last_action_indices)]

    def get_later_indices(self, indices: Tensor, step_count: int | Tensor) -> Tensor:
        """The indices `step_count` steps after the transitions `indices`, clipped at the episode's end."""
        return torch.minimum(indices + step_count, self.episode_end_index[indices])

    def get_previous_indices(self, indices: Tensor, step_count: int) -> Tensor:
        """The indices `step_count` steps before `indices`, or of the episode's first state if it is later."""
        offsets = torch.arange(1, step_count + 1, device=indices.device)
        earlier_indices = (indices[..., None] - offsets).clamp(min=0)
        is_same_episode = self._get_end_indices(earlier_indices) == self._get_end_indices(indices)[..., None]
        return (indices - is_same_episode.sum(-1)).clamp(min=0)

    def get_empty_pool_flags(self) -> list[bool]:
        """Whether each of the demo, online, example and failure pools is empty."""
        return [
            pool.is_empty()
            for pool in (self.demo_pool, self.online_pool, self.example_pool, self.failure_pool)
        ]

    def get_transition_indices(self, seed_index: int) -> Tensor:
        """The indices of one seed's transitions, oldest first."""
        return (
            torch.cat([self.demo_pool.get_indices(seed_index), self.online_pool.get_indices(seed_index)])
            .sort()
            .values
        )

    def get_state_indices(self, seed_index: int, include_examples: bool = True) -> Tensor:
        """The sorted indices of the states in one seed's transitions and, optionally, success examples."""
        transition_indices = self.get_transition_indices(seed_index)
        index_groups = [transition_indices, transition_indices + 1]
        if include_examples:
            index_groups.append(self.example_pool.get_indices(seed_index))
        return torch.cat(index_groups).unique()

    def get_trimmed_state_dict(self) -> dict[str, Tensor]:
        """The state dict without the unused capacity."""
        size = int(self.size)
        tensors = self.state_dict()
        for name, column in self.named_buffers(recurse=False):
            if column.ndim:
                tensors[name] = column[:size]
        for name, pool in self.named_children():
            tensors[f"{name}.indices"] = pool.get_buffer("indices")[:, :size]
        return tensors

    def _get_end_indices(self, indices: Tensor) -> Tensor:
        """`episode_end_index` for any state. A final state or a standalone example is its own end."""
        return torch.maximum(self.episode_end_index[indices], indices)

    def _append_states(self, observations: Observation) -> np.ndarray:
        count = len(next(iter(observations.values())))
        arrays = []
        for key in self._spec.observations:
            if key.name in observations:
                arrays.append(observations[key.name])
            else:
                arrays.append(np.zeros((count, *key.shape), key.dtype))
        states = flatten_observations(self._spec, [torch.from_numpy(array) for array in arrays])
        start = int(self.size)
        self.state[start : start + len(states)] = states
        if self._stores_neighbors:
            self.neighbor_indices[start : start + len(states)] = torch.arange(len(states))[:, None] + start
        self.size += len(states)
        return np.arange(start, start + len(states))
