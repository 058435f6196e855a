"""The critic loss of soft actor-critic (SAC; Haarnoja et al. 2018), as published. The target is

Q(s, a) -> r + discount * (1 - terminal) * (min Q'(s', a') - entropy_weight * log pi(a'|s'))
"""

from typing import ClassVar, Literal

from pydantic import Field
from torch import Tensor

from robot_rl.config_loading import StrictModel
from robot_rl.learning.objective import LossContext, compute_mse_loss, min_over_critics
from robot_rl.learning.replay.batch import Batch


class SacObjective(StrictModel):
    """One-step soft TD learning on `batch.reward`."""

    kind: Literal["sac"] = Field(default="sac", description="Selects soft actor-critic.")
    n_step: ClassVar[int] = 1
    uses_examples: ClassVar[bool] = False

    def compute_critic_loss(self, context: LossContext, batch: Batch) -> Tensor:
        next_value = context.compute_soft_target_value(batch.next_state)
        target = batch.reward.addcmul(1 - batch.terminal, next_value, value=context.discount)
        return compute_mse_loss(context.critic(batch.state, batch.action), target)

    def compute_q_value(self, critic_outputs: Tensor, state: Tensor) -> Tensor:
        return min_over_critics(critic_outputs)
