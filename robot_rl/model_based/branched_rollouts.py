"""Branched rollouts: short model rollouts from replayed states fill a second replay buffer.

    Dyna (Sutton 1990)          one step, with the recorded action
    MBA (Gu et al. 2016)        a few steps, with exploration noise
    MBPO (Janner et al. 2019)   a few steps of the current policy

MBA's authors use NAF and local linear models. Here it is SAC with the same ensemble as the other two.

Where the elites disagree, the rollout can be truncated, or the reward penalised after MOPO (Yu et al. 2020):

    r - penalty * max |real reward| * min(disagreement, 1)
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from robot_rl.config_loading import BoundedCount, NonNegativeFloat, StrictModel
from robot_rl.learning.backend.rng import PerSeedRng
from robot_rl.learning.replay.batch import Batch
from robot_rl.learning.replay.buffer import allocate_lazy_zeros
from robot_rl.model_based.dynamics.model import DynamicsModel
from robot_rl.model_based.model_rollout import ModelStepResult, roll_out_model
from robot_rl.networks.actor import TanhNormal

MAX_STEPS_PER_ITERATION = 1_000_000
TRANSITION_FIELDS = ("state", "action", "reward", "next_state", "terminal")
Horizon = Annotated[int, Field(ge=1, le=1000)]


class HorizonSchedule(StrictModel):
    """A linear schedule of the rollout horizon."""

    to: Horizon = Field(description="Final horizon, in model steps.")
    start: int = Field(ge=0, description="Environment step at which the horizon starts to change.")
    end: int = Field(description="Environment step at which the horizon reaches `to`.")

    @model_validator(mode="after")
    def _validate_interval(self) -> "HorizonSchedule":
        if self.end <= self.start:
            raise ValueError(f"end ({self.end}) must come after start ({self.start}).")
        return self


class BranchedRolloutConfig(StrictModel):
    """Settings of Dyna, MBA and MBPO."""

    kind: Literal["rollouts"] = Field(
        default="rollouts", description="Selects branched rollouts, which add model transitions to batches."
    )
    horizon: Horizon = Field(default=1, description="Model steps per rollout. With `growth`, initially.")
    growth: HorizonSchedule | None = Field(
        default=None, description="Linear schedule of the horizon. If null, the horizon is constant."
    )
    starts: BoundedCount = Field(
        default=400,
        description="Rollouts per training iteration. `starts` times the horizon may be at most 1,000,000.",
    )
    recorded_first: bool = Field(
        default=False, description="Use the recorded action for the first step of each rollout, as in Dyna."
    )
    action_noise: NonNegativeFloat = Field(
        default=0.0,
        description="Standard deviation of the noise added to the policy's sampled actions in [-1, 1].",
    )
    share: float = Field(
        default=0.95,
        ge=0,
        lt=1,
        description="Fraction of each batch that is model transitions. At 0, training is model-free.",
    )
    rows: int = Field(
        default=400_000,
        ge=1,
        le=20_000_000,
        description="Capacity of the model replay buffer, in transitions. Checkpoints include the buffer.",
    )
    penalty: NonNegativeFloat = Field(
        default=1.0,
        description="Until online training starts, model rewards are reduced by `penalty` times the ensemble "
        "disagreement times the largest absolute real reward. Raise it if an offline policy performs worse "
        "than the model predicts.",
    )
    cut_percentile: int | None = Field(
        default=None,
        ge=0,
        le=100,
        description="Truncate a rollout where the ensemble disagreement exceeds this percentile of the "
        "disagreement on holdout transitions. If null, rollouts are not truncated.",
    )

    @model_validator(mode="after")
    def _validate_step_count(self) -> "BranchedRolloutConfig":
        max_horizon = max(self.horizon, self.growth.to) if self.growth else self.horizon
        if self.starts * max_horizon > MAX_STEPS_PER_ITERATION:
            raise ValueError(
                f"starts ({self.starts}) times the horizon ({max_horizon}) may be at most "
                f"{MAX_STEPS_PER_ITERATION:,}."
            )
        return self

    def compute_horizon(self, environment_step: int) -> int:
        """The scheduled horizon at `environment_step`."""
        if self.growth is None:
            return self.horizon
        progress = (environment_step - self.growth.start) / (self.growth.end - self.growth.start)
        progress = min(max(progress, 0), 1)
        return int(self.horizon + progress * (self.growth.to - self.horizon))

    def count_model_rows(self, batch_size: int) -> int:
        """The number of model transitions per batch, which leaves at least one real transition."""
        return min(round(self.share * batch_size), batch_size - 1)


class ModelReplayBuffer(nn.Module):
    """A ring buffer of model transitions per seed. It is not cleared when the model is refitted."""

    def __init__(self, seed_count: int, capacity: int, state_size: int, action_size: int) -> None:
        super().__init__()
        self._capacity = capacity
        self._field_sizes = [state_size, action_size, 1, state_size, 1]
        # The last axis concatenates TRANSITION_FIELDS. Index 0 receives the discarded transitions.
        self.transitions: Tensor = nn.Buffer(
            allocate_lazy_zeros(seed_count, 1 + capacity, sum(self._field_sizes))
        )
        self.write_count: Tensor = nn.Buffer(torch.zeros(seed_count, 1, dtype=torch.int64))

    def add_transitions(self, batch: Batch, is_valid: Tensor) -> None:
        """Add the rows where `is_valid` (seeds, batch) is true. No tensor shape depends on its values."""
        transitions = torch.cat([torch.atleast_3d(getattr(batch, name)) for name in TRANSITION_FIELDS], 2)
        valid_count = is_valid.cumsum(1)
        is_stored = is_valid & (valid_count <= self._capacity)
        indices = (1 + (self.write_count + valid_count - 1) % self._capacity) * is_stored
        self.transitions.scatter_(1, indices[..., None].expand_as(transitions), transitions)
        self.transitions[:, 0].zero_()
        self.write_count += is_stored.sum(1, keepdim=True)

    def extend_batches(self, batches: list[Batch], row_count: int, rng: PerSeedRng) -> list[Batch]:
        """Append `row_count` uniformly sampled model transitions to each batch."""
        indices = 1 + rng.integers(len(batches) * row_count) % self.write_count.clamp(max=self._capacity)
        transitions = self.transitions.gather(1, indices[..., None].expand(-1, -1, self.transitions.shape[2]))
        chunks = transitions.split([row_count] * len(batches), 1)
        return [self._append_rows(batch, chunk) for batch, chunk in zip(batches, chunks, strict=True)]

    def get_trimmed_state_dict(self) -> dict[str, Tensor]:
        """The state dict without the unused capacity."""
        return self.state_dict() | {"transitions": self.transitions[:, : 1 + int(self.write_count.max())]}

    def _append_rows(self, batch: Batch, transitions: Tensor) -> Batch:
        fields: dict[str, Any] = {}
        columns = transitions.split(self._field_sizes, 2)
        for name, model_values in zip(TRANSITION_FIELDS, columns, strict=True):
            real_values = getattr(batch, name)
            if real_values.ndim == 2:
                model_values = model_values.squeeze(2)
            fields[name] = torch.cat([real_values, model_values], 1)
        return replace(batch, **fields)


@torch.no_grad()
def generate_rollouts(
    settings: BranchedRolloutConfig,
    model: DynamicsModel,
    actor: Callable[[Tensor], TanhNormal],
    start_batch: Batch,
    horizon: int,
    apply_penalty: bool,
    rng: PerSeedRng,
) -> tuple[Batch, Tensor]:
    """Model transitions from the states of `start_batch`, and their validity, (seeds, horizon * batch)."""
    model_env = model.model_env
    needs_disagreement = apply_penalty or settings.cut_percentile is not None
    action_shape = start_batch.action.shape[1:]

    def select_action(state: Tensor, step: int) -> Tensor:
        if settings.recorded_first and step == 0:
            return start_batch.action
        action = actor(state).sample(rng.normal(*action_shape))
        if settings.action_noise:
            action = action.add(rng.normal(*action_shape), alpha=settings.action_noise).clamp(-1, 1)
        return action

    def predict_step(state: Tensor, action: Tensor) -> ModelStepResult:
        return model_env(state, action, rng, needs_disagreement)

    trajectory = roll_out_model(predict_step, select_action, start_batch.state, horizon)
    is_valid = trajectory.survival_probability > 0.5
    if settings.cut_percentile is not None:
        threshold = model.disagreement_percentiles[:, settings.cut_percentile, None, None]
        is_valid &= (trajectory.disagreement > threshold).cumsum(1) == 0
    transitions = Batch(**{name: getattr(trajectory, name).flatten(1, 2) for name in TRANSITION_FIELDS})
    if apply_penalty:
        reward_scale = torch.maximum(model_env.max_reward, -model_env.min_reward)
        uncertainty = trajectory.disagreement.flatten(1).clamp(max=1)
        penalty = settings.penalty * reward_scale * uncertainty
        transitions = replace(transitions, reward=transitions.reward - penalty)
    return transitions, is_valid.flatten(1)
