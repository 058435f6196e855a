"""The pools of replay buffer indices that the success classifier trains on."""

import torch
from torch import Tensor

from robot_rl.learning.replay.buffer import IndexPool, ReplayBuffer


class ClassifierPools:
    """It is derived from the replay buffer, so a checkpoint does not store it."""

    def __init__(self, replay: ReplayBuffer, near_miss_steps: int) -> None:
        self._replay = replay
        self._near_miss_steps = near_miss_steps
        seed_count, capacity = replay.demo_pool.indices.shape if near_miss_steps else (0, 0)
        self._near_miss_pool = IndexPool(seed_count, capacity).to(replay.size.device)
        self._unlabelled_pool = IndexPool(seed_count, capacity).to(replay.size.device)

    def update_pools(self) -> list[IndexPool]:
        """Return the pools of examples and of unlabelled states, and then any non-empty pools of negatives.

        The unlabelled states are the online data, or the demonstrations until online data exists.
        """
        replay = self._replay
        unlabelled_pool = replay.demo_pool if replay.online_pool.is_empty() else replay.online_pool
        negative_pools = [replay.failure_pool]
        if self._near_miss_steps:
            for seed_index in range(len(unlabelled_pool.count)):
                early_indices = self._drop_final_frames(unlabelled_pool.get_indices(seed_index))
                self._unlabelled_pool.replace_indices(early_indices, seed_index)
                self._near_miss_pool.replace_indices(self._find_near_misses(seed_index), seed_index)
            unlabelled_pool = self._unlabelled_pool
            negative_pools.append(self._near_miss_pool)
        return [
            replay.example_pool,
            unlabelled_pool,
            *(pool for pool in negative_pools if not pool.is_empty()),
        ]

    def _drop_final_frames(self, indices: Tensor) -> Tensor:
        is_early = self._replay.episode_end_index[indices] - indices >= self._near_miss_steps
        return indices[is_early] if is_early.any() else indices

    def _find_near_misses(self, seed_index: int) -> Tensor:
        replay = self._replay
        indices = replay.demo_pool.get_indices(seed_index)
        example_indices = replay.example_pool.get_indices(seed_index).sort().values
        positions = torch.searchsorted(example_indices, indices).clamp(max=len(example_indices) - 1)
        next_examples = example_indices[positions]
        last_indices = replay.get_later_indices(indices, self._near_miss_steps)
        return indices[(indices < next_examples) & (next_examples <= last_indices)]
