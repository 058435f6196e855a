"""Model-based value expansion (MVE; Feinberg et al. 2018), with soft values.

A real transition leads to s_0, and the policy continues for H model steps. With the entropy bonus
h_t = -entropy_weight * log pi(a_t|s_t),

    V_H = min Q'(s_H, a_H) + h_H        Q_t = r_t + discount * (1 - terminal_t) * V_t+1        V_t = Q_t + h_t

The critics are fitted to Q_-1 at the real transition. With TD-k they are also fitted to Q_t at each model
step, because they would otherwise be evaluated on states that they are never trained on. The paper uses
DDPG, and this implementation uses SAC.
"""

from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from robot_rl.config_loading import StrictModel
from robot_rl.learning.objective import LossContext, mean_per_seed, min_over_critics
from robot_rl.learning.replay.batch import Batch
from robot_rl.model_based.dynamics.model_env import ModelEnv
from robot_rl.model_based.model_rollout import ModelStepResult, roll_out_model


class ValueExpansionConfig(StrictModel):
    """Settings of model-based value expansion."""

    kind: Literal["expansion"] = Field(
        default="expansion", description="Selects value expansion, which uses the model in the critic target."
    )
    horizon: int = Field(
        default=3, ge=0, le=100, description="Model steps after each real transition. 0 is one-step TD."
    )
    td_k: bool = Field(
        default=True, description="Also train the critics on the model transitions (the TD-k trick)."
    )


class ExpansionTarget(NamedTuple):
    """The regression target of the critics at one step. Every tensor is (seeds, batch, ...)."""

    state: Tensor
    action: Tensor
    q_value: Tensor
    weight: Tensor  # The probability that the episode reaches this step.


@dataclass(frozen=True)
class MveObjective:
    """The `Objective` that replaces `SacObjective` under value expansion."""

    settings: ValueExpansionConfig
    model_env: ModelEnv
    n_step: ClassVar[int] = 1
    uses_examples: ClassVar[bool] = False

    def compute_critic_loss(self, context: LossContext, batch: Batch) -> Tensor:
        targets = self.compute_targets(context, batch)
        if not self.settings.td_k:
            targets = targets[:1]
        state, action, q_value, weight = (torch.cat(field, 1) for field in zip(*targets, strict=True))
        errors = context.critic(state, action) - q_value[:, None]
        return mean_per_seed(errors.square() * weight[:, None])

    def compute_q_value(self, critic_outputs: Tensor, state: Tensor) -> Tensor:
        return min_over_critics(critic_outputs)

    @torch.no_grad()
    def compute_targets(self, context: LossContext, batch: Batch) -> list[ExpansionTarget]:
        """The target at the real transition, followed by one per model step."""
        if self.settings.horizon:
            model_targets, next_value = self._expand_value(context, batch)
        else:
            model_targets = []
            next_value = context.compute_soft_target_value(batch.next_state)
        q_value = _compute_backup(batch.reward, batch.terminal, next_value, context.discount)
        return [ExpansionTarget(batch.state, batch.action, q_value, torch.ones_like(q_value)), *model_targets]

    def _expand_value(self, context: LossContext, batch: Batch) -> tuple[list[ExpansionTarget], Tensor]:
        """The targets at the model steps, and V_0, (seeds, batch)."""
        log_densities = []

        def select_action(state: Tensor, step: int) -> Tensor:
            noise = context.rng.normal(*batch.action.shape[1:])
            action, log_density = context.actor(state).sample_with_log_density(noise)
            log_densities.append(log_density)
            return action

        def predict_step(state: Tensor, action: Tensor) -> ModelStepResult:
            return self.model_env(state, action, context.rng)

        trajectory = roll_out_model(predict_step, select_action, batch.next_state, self.settings.horizon)
        value = context.compute_soft_target_value(trajectory.next_state[:, -1])
        targets = []
        for step in reversed(range(self.settings.horizon)):
            reward = trajectory.reward[:, step]
            q_value = _compute_backup(reward, trajectory.terminal[:, step], value, context.discount)
            weight = trajectory.survival_probability[:, step] * (1 - batch.terminal)
            targets.append(
                ExpansionTarget(trajectory.state[:, step], trajectory.action[:, step], q_value, weight)
            )
            value = q_value.addcmul(context.entropy_weight, log_densities[step], value=-1)
        return targets[::-1], value


def _compute_backup(reward: Tensor, terminal: Tensor, next_value: Tensor, discount: float) -> Tensor:
    return reward.addcmul(1 - terminal, next_value, value=discount)
