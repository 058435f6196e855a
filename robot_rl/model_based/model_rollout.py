"""A rollout through a dynamics model: differentiable, with static shapes and no host synchronisation."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


class ModelStepResult(NamedTuple):
    """A model's prediction for one step. Every tensor is (seeds, batch, ...)."""

    next_state: Tensor
    reward: Tensor
    terminal: Tensor  # The probability that the episode terminates at `next_state`.
    disagreement: Tensor  # Zero unless requested.


class ModelTrajectory(NamedTuple):
    """Every tensor is (seeds, horizon, batch, ...). Rollouts continue past a termination."""

    state: Tensor
    action: Tensor
    survival_probability: Tensor  # The probability that the episode has not terminated before this step.
    next_state: Tensor
    reward: Tensor
    terminal: Tensor
    disagreement: Tensor


Dynamics = Callable[[Tensor, Tensor], ModelStepResult]  # Takes a state and an action.


def roll_out_model(
    dynamics: Dynamics, policy: Callable[[Tensor, int], Tensor], state: Tensor, horizon: int
) -> ModelTrajectory:
    """Take `horizon` steps from `state` (seeds, batch, state). `policy` takes a state and the step index."""
    steps = []
    survival_probability = torch.ones_like(state[..., 0])
    for step_index in range(horizon):
        action = policy(state, step_index)
        result = dynamics(state, action)
        steps.append((state, action, survival_probability, *result))
        state = result.next_state
        survival_probability = survival_probability.addcmul(survival_probability, result.terminal, value=-1)
    return ModelTrajectory(*(torch.stack(field, 1) for field in zip(*steps, strict=True)))
