"""C-learning (Eysenbach, Salakhutdinov and Levine 2021): a goal-conditioned policy, without rewards.

The critic is a classifier C(s, a, goal) with logit z. Its odds w = exp(z), times the density of goals in the
replay buffer, equal the discounted density of future states. With g the discount, w' the target critic's
odds at the next state, and `goal` sampled from the replay buffer, the losses are

    Monte Carlo:  softplus(-z(a later state of the episode))                + softplus(z(goal))
    TD:           (1 - g) softplus(-z(s'))  +  g w' softplus(-z(goal))      + softplus(z(goal))

The first evaluates the behaviour policy and the second the current policy. The actor maximises z.

The mixed form applies the TD loss to each row with probability `td_share`. Unlike in the authors' code, the
term g w' is therefore also scaled by `td_share`, which keeps the odds calibrated.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import repeat
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import softplus

from robot_datasets import Spec
from robot_rl.config_loading import UnitInterval
from robot_rl.learning.backend.rng import PerSeedRng
from robot_rl.learning.objective import LossContext, mean_per_seed, min_over_critics
from robot_rl.learning.replay.batch import Batch
from robot_rl.learning.replay.buffer import ReplayBuffer
from robot_rl.learning.replay.sampler import BatchSampler
from robot_rl.networks.conditioning import GoalConditioning
from robot_rl.networks.normalizer import Normalizer, get_column_indices
from robot_rl.objectives.conditioned import ConditionedObjectiveConfig
from robot_rl.objectives.rce import compute_odds_loss

MAX_UNCLIPPED_ODDS = 1e30  # Finite in float32.


class CLearningConfig(ConditionedObjectiveConfig):
    """Settings of C-learning."""

    kind: Literal["c-learning"] = Field(default="c-learning", description="Selects C-learning.")
    td_share: UnitInterval = Field(
        default=0.5, description="Fraction of each batch with the TD loss. The rest has the Monte Carlo loss."
    )
    clip: bool = Field(default=True, description="Clip the target critic's odds at 1 / (1 - discount).")


class CLearningObjective(nn.Module):
    """The C-learning `ConditionedObjective`. The condition is a goal for the observations in `keys`."""

    n_step = 1
    uses_examples = False
    critic_output_size = 1

    def __init__(self, settings: CLearningConfig, spec: Spec, discount: float) -> None:
        super().__init__()
        self.settings = settings
        self._discount = discount
        goal_columns = get_column_indices(settings.resolve_keys(spec), spec)
        self.conditioning = GoalConditioning(len(goal_columns), goal_columns)

    def condition_batch(self, batch: Batch, sampler: BatchSampler) -> Batch:
        """Condition each row on its own future state or, with probability 0.5, on another row's.

        BC rows always use their own future state, the only goal that their action demonstrates.
        """
        assert batch.indices is not None
        future_state = sampler.sample_future_states(batch.indices, self._discount)
        future_goals = self.conditioning.get_achieved_goal(future_state)
        uses_future_goal = sampler.rng.uniform(future_goals.shape[1]) < 0.5
        uses_future_goal[:, : batch.bc_row_count].fill_(True)
        random_goals = _sample_other_rows(future_goals, sampler.rng)
        goals = torch.where(uses_future_goal[..., None], future_goals, random_goals)
        return replace(batch, state=self.conditioning(batch.state, goals), future_state=future_state)

    def compute_critic_loss(self, context: LossContext, batch: Batch) -> Tensor:
        assert batch.future_state is not None
        conditioning = self.conditioning
        state, _ = conditioning.split_state(batch.state)
        next_goal = conditioning.get_achieved_goal(batch.next_state)
        future_goal = conditioning.get_achieved_goal(batch.future_state)
        random_goal = _sample_other_rows(next_goal, context.rng)
        # A terminal state is absorbing, so it is also the row's future state.
        uses_td = (context.rng.uniform(state.shape[1]) < self.settings.td_share) & (batch.terminal == 0)
        positive_goal = torch.where(uses_td[..., None], next_goal, future_goal)

        max_odds = 1 / (1 - context.discount) if self.settings.clip else MAX_UNCLIPPED_ODDS
        next_logits = context.compute_target_value(conditioning(batch.next_state, random_goal))
        next_odds = next_logits.exp().clamp(max=max_odds)

        states = torch.cat([conditioning(state, positive_goal), conditioning(state, random_goal)], 1)
        positive_logits, random_logits = context.critic(states, batch.action.repeat(1, 2, 1)).chunk(2, 2)
        bootstrap_weight = context.discount * uses_td.to(next_odds.dtype)
        positive_loss = mean_per_seed((1 - bootstrap_weight)[:, None] * softplus(-positive_logits))
        return positive_loss + compute_odds_loss(random_logits, bootstrap_weight * next_odds)

    def compute_q_value(self, critic_outputs: Tensor, state: Tensor) -> Tensor:
        return min_over_critics(critic_outputs)

    def sample_conditions(
        self, replay: ReplayBuffer, normalizer: Normalizer, seed_index: int, rng: np.random.Generator
    ) -> Iterator[Tensor]:
        """One goal per episode: a stored state or, with probability 0.5, a success example if any exist."""
        candidates = replay.example_pool.get_indices(seed_index)
        uses_example = len(candidates) > 0 and rng.random() < 0.5
        if not uses_example:
            candidates = replay.get_state_indices(seed_index)
        index = candidates[rng.integers(len(candidates))]
        state = normalizer.normalize_seed_states(seed_index, replay.state[index])
        return repeat(self.conditioning.get_achieved_goal(state[None])[0].cpu())


def _sample_other_rows(values: Tensor, rng: PerSeedRng) -> Tensor:
    """For each row of `values` (seeds, batch, size), a uniformly sampled different row."""
    batch_size = values.shape[1]
    offsets = 1 + rng.integers(batch_size) % max(batch_size - 1, 1)
    indices = (torch.arange(batch_size, device=values.device) + offsets) % batch_size
    return values.take_along_dim(indices[..., None], 1)
