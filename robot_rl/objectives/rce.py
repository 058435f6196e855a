"""Recursive classification of examples (RCE; Eysenbach, Levine and Salakhutdinov 2021).

The critic is a classifier with logit z. Its odds w = exp(z) estimate the discounted probability of future
success. With g the discount and w' the target critic's odds at the next state, the paper's loss is

    (1 - g) E_examples[ softplus(-z) ]  +  E_replay[ g w' softplus(-z) + softplus(z) ]

`PaperRceObjective` implements it. Its implied reward is the density ratio of examples to replay data, which
is unbounded where replay data is sparse and shrinks where the policy succeeds.

`ClassifierRceObjective`, the default, departs from the paper. The derivation assumes that the examples are
the success states of the replay buffer. A success classifier e identifies those states, so the first term
moves inside the second:

    E_replay[ ((1 - g) e(s') + g min(w', 1)) softplus(-z) + softplus(z) ]

With `n_step` = n, s' is n steps later and g becomes g^n: the same recursion with a longer time step.
"""

from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import softplus

from robot_rl.config_loading import BoundedCount, StrictModel
from robot_rl.learning.objective import LossContext, compute_mse_loss, mean_per_seed, min_over_critics
from robot_rl.learning.replay.batch import Batch
from robot_rl.objectives.example_losses import compute_next_value, evaluate_examples_and_transitions

MAX_PROBABILITY = 1 - 1e-6  # Keeps the odds finite in float32.


def compute_odds_loss(logits: Tensor, target_odds: Tensor) -> Tensor:
    """A cross-entropy, (seeds,), that is minimal where exp(logits) equals the mean of `target_odds`.

    `logits` is (seeds, critics, batch) and `target_odds` is (seeds, batch).
    """
    return mean_per_seed(softplus(logits).addcmul(target_odds[:, None], softplus(-logits)))


class ClassifierRceObjective(StrictModel):
    """RCE with a success classifier, whose output is in `batch.reward`."""

    kind: Literal["rce"] = Field(default="rce", description="Selects RCE with a success classifier.")
    loss: Literal["classification", "squared"] = Field(
        default="classification",
        description="`classification` fits the critic's logit by cross-entropy. With `squared`, the critic "
        "outputs the odds and is fitted to the same target by mean squared error.",
    )
    n_step: BoundedCount = Field(default=1, description="Environment steps spanned by the TD target.")
    uses_examples: ClassVar[bool] = False

    def compute_critic_loss(self, context: LossContext, batch: Batch) -> Tensor:
        outputs_logits = self.loss == "classification"
        success = batch.reward
        next_value = context.compute_target_value(batch.bootstrap_state)
        next_odds = next_value.exp() if outputs_logits else next_value
        # A terminal state is absorbing, whether or not it is a success.
        next_odds = next_odds.clamp(0, 1).lerp(success, batch.terminal)
        step_count = 1 if batch.n_step_count is None else batch.n_step_count
        target_odds = success.lerp(next_odds, context.discount**step_count)
        critic_outputs = context.critic(batch.state, batch.action)
        if outputs_logits:
            return compute_odds_loss(critic_outputs, target_odds)
        return compute_mse_loss(critic_outputs, target_odds)

    def compute_q_value(self, critic_outputs: Tensor, state: Tensor) -> Tensor:
        return min_over_critics(critic_outputs)


class PaperRceObjective(StrictModel):
    """RCE as published."""

    kind: Literal["rce-paper"] = Field(default="rce-paper", description="Selects RCE as published.")
    n_step: BoundedCount = Field(
        default=10, description="The TD target averages the values after 1 and after this many steps."
    )
    uses_examples: ClassVar[bool] = True

    def compute_critic_loss(self, context: LossContext, batch: Batch) -> Tensor:
        next_probability = compute_next_value(context, batch, torch.sigmoid).clamp(max=MAX_PROBABILITY)
        example_logits, transition_logits = evaluate_examples_and_transitions(context, batch)
        target_odds = context.discount * next_probability / (1 - next_probability)
        transition_loss = compute_odds_loss(transition_logits, target_odds)
        example_loss = mean_per_seed(softplus(-example_logits))
        return (1 - context.discount) * example_loss + transition_loss

    def compute_q_value(self, critic_outputs: Tensor, state: Tensor) -> Tensor:
        return min_over_critics(critic_outputs).sigmoid()
