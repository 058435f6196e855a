"""Policy gradients through the model, without a critic. From initial states, both estimators maximise

    J = E[ sum over t < horizon of discount^t * survival_probability_t * r_t ]

`backprop` differentiates J through the model and the reparameterised actions. It multiplies one Jacobian per
step, so its gradient explodes or vanishes with the horizon.

`score` is REINFORCE (Williams 1992), E[ sum of grad log pi(a_t|s_t) * (return from t - baseline) ], here with
a leave-one-out baseline. It needs no derivative of the model, and has a higher variance.
"""

import math
from collections.abc import Callable
from typing import Literal

import torch
from pydantic import Field, model_validator
from torch import Tensor

from robot_rl.config_loading import BoundedCount, StrictModel
from robot_rl.learning.backend.rng import PerSeedRng
from robot_rl.model_based.model_rollout import Dynamics, roll_out_model
from robot_rl.networks.actor import TanhNormal

MAX_STEPS_PER_UPDATE = 250_000  # Each model step holds its activations until the backward pass.


class ModelGradientConfig(StrictModel):
    """Settings of the policy gradient through the model."""

    kind: Literal["gradient"] = Field(
        default="gradient", description="Selects training the actor on the return of model rollouts."
    )
    estimator: Literal["backprop", "score"] = Field(
        default="backprop",
        description="`backprop` differentiates through the model. `score` is the REINFORCE estimator.",
    )
    horizon: int = Field(default=200, ge=1, le=1000, description="Model steps per rollout.")
    starts: BoundedCount = Field(
        default=60,
        description="Initial states per gradient step. `starts * repeats * horizon` may be at most 250,000.",
    )
    repeats: int = Field(
        default=1,
        ge=1,
        le=256,
        description="Rollouts per initial state. With `score`, the others' mean is each one's baseline.",
    )

    @model_validator(mode="after")
    def _validate_step_count(self) -> "ModelGradientConfig":
        if self.starts * self.repeats * self.horizon > MAX_STEPS_PER_UPDATE:
            raise ValueError(
                f"starts ({self.starts}) times repeats ({self.repeats}) times horizon ({self.horizon}) "
                f"may be at most {MAX_STEPS_PER_UPDATE:,}."
            )
        return self


def estimate_model_return(
    settings: ModelGradientConfig,
    dynamics: Dynamics,
    actor: Callable[[Tensor], TanhNormal],
    initial_states: Tensor,
    discount: float,
    rng: PerSeedRng,
    action_size: int,
) -> Tensor:
    """An estimate of J, (seeds,), whose gradient estimates J's. `initial_states` is (seeds, n, state)."""
    start_indices = rng.integers(settings.starts) % initial_states.shape[1]
    start_states = initial_states.take_along_dim(start_indices.repeat(1, settings.repeats)[..., None], 1)
    rollout_count = start_states.shape[1]
    action_noise = rng.normal(settings.horizon, rollout_count, action_size)

    def select_action(state: Tensor, step: int) -> Tensor:
        return actor(state).sample(action_noise[:, step])

    with torch.set_grad_enabled(settings.estimator == "backprop"):
        trajectory = roll_out_model(dynamics, select_action, start_states, settings.horizon)
    step_indices = torch.arange(settings.horizon, device=start_states.device, dtype=start_states.dtype)
    discounts = (step_indices * math.log(discount)).exp()
    discounted_rewards = trajectory.reward * trajectory.survival_probability * discounts[:, None]
    mean_return = discounted_rewards.sum(1).mean(1)
    if settings.estimator == "backprop":
        return mean_return

    advantages = _compute_advantages(discounted_rewards, settings.repeats)
    scores = actor(trajectory.state.flatten(1, 2)).compute_score_surrogate(action_noise.flatten(1, 2))
    surrogate = (scores * advantages).sum(1) / rollout_count
    return mean_return + surrogate - surrogate.detach()


def _compute_advantages(discounted_rewards: Tensor, repeats: int) -> Tensor:
    """Map rewards (seeds, horizon, rollouts) to returns minus baselines, (seeds, horizon * rollouts)."""
    returns = discounted_rewards.flip(1).cumsum(1).flip(1).unflatten(2, (repeats, -1))
    baselines = (returns.sum(2, keepdim=True) - returns) / max(repeats - 1, 1)
    return (returns - baselines).flatten(1)
