"""A configured termination function: an episode terminates when an observation leaves its healthy range."""

import math
from collections.abc import Sequence

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from robot_datasets import Spec
from robot_datasets.errors import format_suggestion
from robot_rl.config_loading import StrictModel
from robot_rl.errors import ConfigError
from robot_rl.networks.normalizer import flatten_observations


class HealthyRange(StrictModel):
    """Bounds on one element of an observation."""

    key: str = Field(default="state", description="Name of the observation.")
    index: int = Field(default=0, ge=0, description="Index into the flattened observation.")
    low: float | None = Field(
        default=None, description="Lower bound, in the observation's units. If null, there is none."
    )
    high: float | None = Field(
        default=None, description="Upper bound, in the observation's units. If null, there is none."
    )

    @model_validator(mode="after")
    def _validate_bounds(self) -> "HealthyRange":
        if self.low is not None and self.high is not None and self.low >= self.high:
            raise ValueError(f"low ({self.low}) must be less than high ({self.high}).")
        return self


class TerminationFunction(nn.Module):
    """Tests raw states against `healthy_ranges`."""

    def __init__(self, healthy_ranges: Sequence[HealthyRange], spec: Spec) -> None:
        super().__init__()
        unbounded = torch.tensor([[-math.inf], [math.inf]])
        bounds_by_key = {key.name: unbounded.repeat(1, key.size) for key in spec.observations}
        for healthy_range in healthy_ranges:
            name = healthy_range.key
            index = healthy_range.index
            if name not in bounds_by_key:
                raise ConfigError(
                    f"model.alive: there is no observation {name!r}. {format_suggestion(name, bounds_by_key)}"
                )
            lows, highs = bounds_by_key[name]
            if index >= len(lows):
                raise ConfigError(
                    f"model.alive: index {index} is out of range; {name!r} has indices 0 to {len(lows) - 1}."
                )
            if healthy_range.low is not None:
                lows[index] = healthy_range.low
            if healthy_range.high is not None:
                highs[index] = healthy_range.high
        low, high = flatten_observations(spec, list(bounds_by_key.values()))
        self.low: Tensor = nn.Buffer(low, persistent=False)
        self.high: Tensor = nn.Buffer(high, persistent=False)

    def forward(self, states: Tensor) -> Tensor:
        """Map raw states (..., state) to 1 where the episode terminates and 0 elsewhere, (...)."""
        return ((states < self.low) | (states > self.high)).any(-1).to(states.dtype)
