"""Successor features (Barreto et al. 2017) of a set of base policies. With g the discount,

    psi_k(s, a) = (1 - g) phi(s') + g psi_k(s', pi_k(s'))

so psi_k . w is the value of policy k for any reward phi . w. The paper sums phi from s and omits the factor
1 - g. Here the reward depends on the next state, and a terminal state is absorbing.

Base policy k maximises phi . w_k, which drives the normalised observations to a fixed target. An additional
idle policy outputs the zero action. Without it, GPI would pass through a new target and never stop there.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import repeat
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from robot_datasets import Spec
from robot_rl.learning.objective import LossContext, min_over_critics
from robot_rl.learning.replay.batch import Batch
from robot_rl.learning.replay.buffer import ReplayBuffer
from robot_rl.learning.replay.sampler import BatchSampler
from robot_rl.networks.conditioning import GoalConditioning
from robot_rl.networks.normalizer import Normalizer, get_column_indices
from robot_rl.objectives.conditioned import ConditionedObjectiveConfig

TARGET_RANGE = 2.0  # Standard deviations on each side of the mean.
STEPS_PER_POLICY = 12  # Online steps before the next base policy is sampled.


class SuccessorFeaturesConfig(ConditionedObjectiveConfig):
    """Settings of successor features."""

    kind: Literal["successor"] = Field(default="successor", description="Selects successor features.")
    basis: Literal["linear", "quadratic"] = Field(
        default="quadratic",
        description="The features: the normalised values of `keys` (`linear`), or those values and their "
        "squares (`quadratic`).",
    )
    policies: int = Field(
        default=8, ge=1, le=32, description="Number of base policies, not counting the idle policy."
    )


class SuccessorFeaturesObjective(nn.Module):
    """The successor feature `ConditionedObjective`. The condition is a policy's row of `codes`."""

    n_step = 1
    uses_examples = False

    def __init__(self, settings: SuccessorFeaturesConfig, spec: Spec) -> None:
        super().__init__()
        self.settings = settings
        self.conditioning = GoalConditioning(settings.policies)
        self.columns: Tensor = nn.Buffer(
            get_column_indices(settings.resolve_keys(spec), spec), persistent=False
        )
        # (1 + policies, policies): zeros for the idle policy, then one-hot codes.
        codes = torch.eye(settings.policies + 1)[:, 1:].contiguous()
        self.codes: Tensor = nn.Buffer(codes, persistent=False)
        # w_k, (policies, features)
        self.base_reward_weights: Tensor = nn.Buffer(_create_base_reward_weights(settings, len(self.columns)))
        self.critic_output_size = self.base_reward_weights.shape[1]

    def compute_features(self, state: Tensor) -> Tensor:
        """Map normalised states (..., state) to phi, (..., features)."""
        x = state.index_select(-1, self.columns)
        if self.settings.basis == "quadratic":
            return torch.cat([x, x * x / 2], -1)
        return x

    def compute_psi(self, critic_outputs: Tensor, state: Tensor) -> Tensor:
        """psi, (seeds, critics, batch, features). The critics learn only the residual psi - phi(state)."""
        if self.critic_output_size == 1:
            critic_outputs = critic_outputs[..., None]
        return critic_outputs + self.compute_features(state)[:, None]

    def condition_batch(self, batch: Batch, sampler: BatchSampler) -> Batch:
        """Condition each row on a uniformly sampled policy."""
        code = self.codes[sampler.rng.integers(batch.state.shape[1]) % len(self.codes)]
        return replace(
            batch,
            state=self.conditioning(batch.state, code),
            next_state=self.conditioning(batch.next_state, code),
        )

    def compute_critic_loss(self, context: LossContext, batch: Batch) -> Tensor:
        target = self._compute_target(context, batch)
        psi = self.compute_psi(context.critic(batch.state, batch.action), batch.state)
        return (psi - target[:, None]).square().mean((1, 2, 3))

    def compute_q_value(self, critic_outputs: Tensor, state: Tensor) -> Tensor:
        _, code = self.conditioning.split_state(state)
        return min_over_critics(self._compute_values(self.compute_psi(critic_outputs, state), code))

    def sample_conditions(
        self, replay: ReplayBuffer, normalizer: Normalizer, seed_index: int, rng: np.random.Generator
    ) -> Iterator[Tensor]:
        """Switch base policy every few steps, which explores the states between their targets."""
        codes = self.codes.cpu()
        while True:
            yield from repeat(codes[rng.integers(1, len(codes))], STEPS_PER_POLICY)

    @torch.no_grad()
    def _compute_target(self, context: LossContext, batch: Batch) -> Tensor:
        """The TD target of psi, (seeds, batch, features)."""
        _, code = self.conditioning.split_state(batch.next_state)
        is_base_policy = code.sum(-1, keepdim=True)  # 0 for the idle policy.
        next_action = context.actor(batch.next_state).greedy() * is_base_policy
        next_psi = self.compute_psi(context.target_critic(batch.next_state, next_action), batch.next_state)
        # Take the entire vector of the critic with the lower value: an elementwise minimum would not be the
        # successor features of any policy.
        first_value, second_value = self._compute_values(next_psi, code)[..., None].unbind(1)
        second_weight = ((first_value - second_value).sign() + 1) / 2
        lower_psi = next_psi[:, 0].lerp(next_psi[:, 1], second_weight)
        bootstrap_weight = context.discount * (1 - batch.terminal[..., None])
        return self.compute_features(batch.next_state).lerp(lower_psi, bootstrap_weight)

    def _compute_values(self, psi: Tensor, code: Tensor) -> Tensor:
        """psi . w_k for each row's policy k, (seeds, critics, batch)."""
        return (psi * (code @ self.base_reward_weights)[:, None]).sum(-1)


def _create_base_reward_weights(settings: SuccessorFeaturesConfig, dimension: int) -> Tensor:
    sobol_points = torch.quasirandom.SobolEngine(dimension, scramble=True, seed=0).draw(settings.policies)
    targets = TARGET_RANGE * (2 * sobol_points - 1)
    if settings.basis == "linear":
        return targets
    # phi . w = -|x - target|^2 / 2 + constant
    return torch.cat([targets, -torch.ones_like(targets)], 1)
