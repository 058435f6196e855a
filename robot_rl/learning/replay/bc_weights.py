"""Sampling weights for behaviour cloning (BC) of demonstrations and of successful online episodes.

Much of a demonstration is often spent stationary after the task is solved, and uniform weights teach little
else. Transitions from a success state are therefore down-weighted.

A pause is down-weighted too, for a policy over chunks. It is a fixed point: a policy that clones it, and that
prefers typical actions, may never move again.

An online episode is cloned only if its final state is classified as a success, because one that passes
through the goal would teach overshooting. It has full weight if its fraction of success states is at least
that of the demonstrations, which favours direct solutions over accidental ones. Of an episode with an
intervention, only the intervention is cloned.
"""

from collections.abc import Callable

import torch
from pydantic import Field
from torch import Tensor, nn

from robot_rl.config_loading import BoundedCount, PositiveFloat, StrictModel, UnitInterval
from robot_rl.learning.backend.rng import PerSeedRng
from robot_rl.learning.replay.buffer import ReplayBuffer
from robot_rl.networks.normalizer import CONSTANT_STD_THRESHOLD

TOTAL_WEIGHT = 2**52  # The integer that the cumulative weights are scaled to.
PAUSE_WEIGHT = 0.02  # Above 0, so that the policy still waits in a state where no demonstration moves on.
MAX_PAUSE_CHANGE = 0.1  # As a fraction of the mean change of the state and the action in the demonstrations.


class SelfImitationConfig(StrictModel):
    """Weights of the transitions that behaviour cloning samples."""

    solved_weight: PositiveFloat = Field(
        default=0.15, description="BC sampling weight of a transition from a success state. Others have 1."
    )
    own_share: UnitInterval = Field(
        default=0.5,
        description="Maximum fraction of the BC weight on successful online episodes, as opposed to "
        "demonstrations. It has no effect without a success classifier (`detector`).",
    )
    every: BoundedCount = Field(
        default=500, description="Training iterations between updates of the BC weights."
    )


class WeightedBcPool(nn.Module):
    """Samples replay buffer indices in proportion to their BC weights."""

    def __init__(
        self, settings: SelfImitationConfig, seed_count: int, capacity: int, pause_steps: int | None = None
    ) -> None:
        """A pause lasts for at least `pause_steps`. With None, pauses have full weight."""
        super().__init__()
        self._pause_steps = pause_steps
        self.settings = settings
        self.cumulative_weights: Tensor = nn.Buffer(
            torch.full((seed_count, capacity), TOTAL_WEIGHT)
        )  # Cumulative weights.
        self.count: Tensor = nn.Buffer(torch.zeros(seed_count, 1, dtype=torch.int64))  # Nonzero weights.

    def is_empty(self) -> bool:
        """Whether any seed has no transition to clone."""
        return not bool(self.count.all())

    def sample_indices(self, count: int, rng: PerSeedRng) -> Tensor:
        """Sample indices with replacement, (seeds, count)."""
        return torch.searchsorted(self.cumulative_weights, rng.integers(count) % TOTAL_WEIGHT, right=True)

    def update_weights(
        self, replay: ReplayBuffer, seed_index: int, predict_success: Callable[[Tensor], Tensor] | None
    ) -> None:
        """Recompute one seed's weights. Without demonstrations, nothing is cloned.

        `predict_success` maps replay buffer indices (n,) to booleans (n,).
        """
        demo_indices = replay.demo_pool.get_indices(seed_index)
        online_indices = replay.online_pool.get_indices(seed_index)
        if not len(demo_indices):
            return
        size = int(replay.size)
        max_online_fraction = self.settings.own_share
        is_success = torch.zeros(size, dtype=torch.bool, device=demo_indices.device)
        is_success[replay.example_pool.get_indices(seed_index)] = True
        demo_weights = torch.zeros_like(is_success, dtype=torch.float64)
        demo_weights[demo_indices] = 1.0
        online_weights = torch.zeros_like(demo_weights)

        if predict_success and len(online_indices) and max_online_fraction:
            state_indices = torch.cat([online_indices, online_indices + 1]).unique()
            is_success[state_indices] |= predict_success(state_indices)
            is_success[replay.failure_pool.get_indices(seed_index)] = False  # Labels override the classifier.
            online_weights[online_indices] = _score_episodes(replay, is_success, online_indices, demo_indices)

        if self._pause_steps:
            pause_indices = _find_pauses(replay, seed_index, is_success, self._pause_steps)
            demo_weights[pause_indices] *= PAUSE_WEIGHT
            online_weights[pause_indices] *= PAUSE_WEIGHT
        demo_weights[is_success] *= self.settings.solved_weight
        online_weights[is_success] *= self.settings.solved_weight
        demo_total = demo_weights.sum()
        online_total = online_weights.sum()
        if online_total > max_online_fraction * (online_total + demo_total):
            online_weights *= demo_total / online_total * max_online_fraction / (1 - max_online_fraction)

        weights = demo_weights + online_weights
        cumulative_weights = weights.cpu().cumsum(0)  # cumsum is not deterministic on CUDA.
        self.cumulative_weights[seed_index, :size] = (
            cumulative_weights / cumulative_weights[-1] * TOTAL_WEIGHT
        ).long()
        self.count[seed_index] = weights.count_nonzero()


def _find_pauses(replay: ReplayBuffer, seed_index: int, is_success: Tensor, step_count: int) -> Tensor:
    """The unsolved steps after which the state and the action barely change for `step_count` steps."""
    indices = replay.get_transition_indices(seed_index)
    indices = indices[~is_success[indices] & (indices + step_count < replay.episode_end_index[indices])]
    is_demo = torch.isin(indices, replay.demo_pool.get_indices(seed_index))
    if not is_demo.any():
        return indices[:0]
    changes = [table[indices + step_count] - table[indices] for table in (replay.state, replay.action)]
    magnitudes = torch.cat(changes, 1).abs()
    scales = torch.cat([replay.state[indices[is_demo]], replay.action[indices[is_demo]]], 1).std(
        0, correction=0
    )
    distances = (magnitudes / scales.where(scales > CONSTANT_STD_THRESHOLD, torch.inf)).sum(1)
    return indices[distances < MAX_PAUSE_CHANGE * distances[is_demo].mean()]


def _score_episodes(
    replay: ReplayBuffer, is_success: Tensor, online_indices: Tensor, demo_indices: Tensor
) -> Tensor:
    """For each online transition, the weight in [0, 1] of its episode."""
    end_indices = replay.episode_end_index[online_indices]  # The end index identifies the episode.
    success_counts = torch.bincount(end_indices[is_success[online_indices + 1]], minlength=len(is_success))
    success_fraction = success_counts[end_indices] / torch.bincount(end_indices)[end_indices]
    demo_success_fraction = is_success[demo_indices + 1].double().mean()
    score = (success_fraction.double() / demo_success_fraction).nan_to_num().clamp(max=1)
    has_intervention = torch.isin(end_indices, replay.episode_end_index[demo_indices])
    return torch.where(is_success[end_indices] & ~has_intervention, score, 0)
