"""The interface between the actor-critic update and an objective."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from robot_rl.learning.backend.rng import PerSeedRng
from robot_rl.learning.replay.batch import Batch
from robot_rl.learning.replay.buffer import ReplayBuffer
from robot_rl.learning.replay.sampler import BatchSampler
from robot_rl.networks.actor import TanhNormal
from robot_rl.networks.conditioning import GoalConditioning
from robot_rl.networks.normalizer import Normalizer


@dataclass(frozen=True)
class LossContext:
    """The networks and constants available to a critic loss.

    The methods take states (seeds, batch, state). They compute targets, so they record no gradient.
    """

    actor: Callable[[Tensor], TanhNormal]
    critic: Callable[[Tensor, Tensor], Tensor]  # (state, action) -> (seeds, critics, batch)
    target_critic: Callable[[Tensor, Tensor], Tensor]
    entropy_weight: Tensor  # (seeds, 1)
    discount: float
    rng: PerSeedRng

    @torch.no_grad()
    def sample_action(self, state: Tensor) -> Tensor:
        """An action from the policy, (seeds, batch, actions)."""
        distribution = self.actor(state)
        return distribution.sample(self.rng.normal(*distribution.mean.shape[1:]))

    @torch.no_grad()
    def compute_target_value(self, state: Tensor) -> Tensor:
        """The minimum of the target critics at an action from the policy, (seeds, batch)."""
        return self.target_critic(state, self.sample_action(state)).amin(1)

    @torch.no_grad()
    def compute_soft_target_value(self, state: Tensor) -> Tensor:
        """The target value plus the entropy bonus of the sampled action, (seeds, batch)."""
        distribution = self.actor(state)
        noise = self.rng.normal(*distribution.mean.shape[1:])
        action, log_density = distribution.sample_with_log_density(noise)
        value = self.target_critic(state, action).amin(1)
        return value.addcmul(self.entropy_weight, log_density, value=-1)


class Objective(Protocol):
    """Defines the critic loss and the value that the actor maximises."""

    @property
    def n_step(self) -> int:
        """If above 1, batches include `n_step_state`."""

    @property
    def uses_examples(self) -> bool:
        """If true, batches include `example`. If false, the objective may read `reward`."""

    def compute_critic_loss(self, context: LossContext, batch: Batch) -> Tensor:
        """The loss of both critics, (seeds,)."""

    def compute_q_value(self, critic_outputs: Tensor, state: Tensor) -> Tensor:
        """The value that the actor maximises, (seeds, batch), from both critics' outputs at `state`."""


class ConditionedObjective(Objective, Protocol):
    """An objective whose actor takes a condition, which is a goal or a skill code, appended to the state."""

    conditioning: GoalConditioning
    critic_output_size: int  # Output size of each critic.

    def condition_batch(self, batch: Batch, sampler: BatchSampler) -> Batch:
        """Return the batch with a condition appended to the state of each row."""

    def sample_conditions(
        self, replay: ReplayBuffer, normalizer: Normalizer, seed_index: int, rng: np.random.Generator
    ) -> Iterator[Tensor]:
        """Yield one seed's condition, (size,), for each step of an online episode."""


def min_over_critics(values: Tensor) -> Tensor:
    """Reduce (seeds, critics, batch) to (seeds, batch)."""
    return values.min(1).values


def mean_per_seed(losses: Tensor) -> Tensor:
    """Reduce (seeds, critics, batch) to (seeds,)."""
    return losses.mean((1, 2))


def compute_mse_loss(critic_outputs: Tensor, target: Tensor) -> Tensor:
    """Mean squared error, (seeds,), of outputs (seeds, critics, batch) against a target (seeds, batch)."""
    expanded_target = target[:, None].expand_as(critic_outputs)
    return mean_per_seed(mse_loss(critic_outputs, expanded_target, reduction="none"))
