"""Terms shared by the objectives that train the critic directly on success examples: paper RCE and SQIL."""

from collections.abc import Callable

import torch
from torch import Tensor

from robot_rl.learning.objective import LossContext
from robot_rl.learning.replay.batch import Batch


def evaluate_examples_and_transitions(context: LossContext, batch: Batch) -> tuple[Tensor, Tensor]:
    """The critics at (example, policy action) and at the batch's (state, action), in one forward pass.

    Both results are (seeds, critics, batch).
    """
    assert batch.example is not None
    states = torch.cat([batch.example, batch.state], 1)
    actions = torch.cat([context.sample_action(batch.example), batch.action], 1)
    example_outputs, transition_outputs = context.critic(states, actions).chunk(2, 2)
    return example_outputs, transition_outputs


def compute_next_value(context: LossContext, batch: Batch, transform: Callable[[Tensor], Tensor]) -> Tensor:
    """v(s_1), or the RCE authors' n-step form (v(s_1) + discount^n v(s_n)) / 2, as (seeds, batch).

    v is `transform` of the target value. The n-step form is not a Bellman backup, so the closed-form
    solutions hold only for n = 1. Terminals are ignored.
    """
    if batch.n_step_state is None or batch.n_step_count is None:
        return transform(context.compute_target_value(batch.next_state))
    states = torch.cat([batch.next_state, batch.n_step_state], 1)
    next_value, n_step_value = transform(context.compute_target_value(states)).chunk(2, 1)
    return (next_value + context.discount**batch.n_step_count * n_step_value) / 2
