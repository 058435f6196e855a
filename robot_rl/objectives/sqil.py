"""Soft Q imitation learning (SQIL; Reddy, Dragan and Levine 2020). The targets are

    Q(example, a ~ pi) -> 1        Q(s, a) -> discount * Q'(s', a')

SQIL uses demonstrated transitions. This is the RCE paper's adaptation to success examples without actions.
"""

from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from robot_rl.config_loading import BoundedCount, StrictModel
from robot_rl.learning.objective import LossContext, compute_mse_loss, min_over_critics
from robot_rl.learning.replay.batch import Batch
from robot_rl.objectives.example_losses import compute_next_value, evaluate_examples_and_transitions


class SqilObjective(StrictModel):
    """SQIL on success examples."""

    kind: Literal["sqil"] = Field(default="sqil", description="Selects SQIL on success examples.")
    n_step: BoundedCount = Field(
        default=10, description="The TD target averages the values after 1 and after this many steps."
    )
    uses_examples: ClassVar[bool] = True

    def compute_critic_loss(self, context: LossContext, batch: Batch) -> Tensor:
        target = context.discount * compute_next_value(context, batch, lambda value: value.clamp(0, 1))
        example_values, transition_values = evaluate_examples_and_transitions(context, batch)
        example_loss = compute_mse_loss(example_values, torch.ones_like(target))
        return example_loss + compute_mse_loss(transition_values, target)

    def compute_q_value(self, critic_outputs: Tensor, state: Tensor) -> Tensor:
        return min_over_critics(critic_outputs)
