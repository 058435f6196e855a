"""A generative policy over action chunks, by flow matching (Lipman et al. 2023).

A straight path leads from noise at t = 0 to a chunk at t = 1. From a point x on it, the network f(s, x, t)
predicts the chunk, so the velocity is (f - x) / (1 - t). A chunk is sampled by integrating that. Unlike a
regression, this picks one of the ways in which a task was demonstrated, and does not average them.

The paper's network predicts the velocity. A small network then spends most of its width on copying the noise.
"""

from collections.abc import Sequence

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from robot_rl.config_loading import BoundedCount, NonNegativeFloat, StrictModel, UnitInterval
from robot_rl.control.frame_stack import MAX_STACK_LENGTH
from robot_rl.networks.mlp import EnsembleMlp, MlpConfig

EULER_STEPS = 5
MAX_CHUNK_LENGTH = 256
MIN_ACTION_SCALE = 0.02  # where the action's bounds are -1 and 1


class ChunkConfig(StrictModel):
    """A flow-matching policy over action chunks, and the residual that practice adds to it."""

    length: int = Field(
        default=8, ge=1, le=MAX_CHUNK_LENGTH, description="Consecutive actions that the policy predicts."
    )
    executed: BoundedCount = Field(
        default=4, description="Actions of each chunk that are executed before the next chunk is predicted."
    )
    history: int = Field(
        default=2,
        ge=0,
        le=MAX_STACK_LENGTH,
        description="The policy also sees how the non-image observations have changed over this many steps. "
        "0 disables it.",
    )
    temperature: UnitInterval = Field(
        default=0.3,
        description="Standard deviation of the noise that sampling starts from. Training uses 1. A lower "
        "value selects more typical chunks.",
    )
    cloning_steps: int = Field(
        default=6000,
        ge=0,
        description="Initial training iterations that only clone and train the success classifier. The "
        "image encoders are then frozen, and the critic and the residual begin to train.",
    )
    mixup: NonNegativeFloat = Field(
        default=0.3,
        description="Standard deviation of the weight with which a cloned step is interpolated with a "
        "similar step of another episode. 0 disables it.",
    )
    correction: NonNegativeFloat = Field(
        default=0.4,
        description="Scale of the synthetic action errors from which cloning teaches recovery, in the unit "
        "of `max_residual`. 0 disables it.",
    )
    max_residual: NonNegativeFloat = Field(
        default=0.5,
        description="Bound on the residual. Its unit is twice the standard deviation of each cloned action.",
    )
    quaternions: tuple[int, ...] = Field(
        default=(),
        description="The first columns of the quaternions among the non-image observations, which the "
        "networks see as rotation matrices. By default they are detected in the datasets.",
    )

    @model_validator(mode="after")
    def _check_lengths(self) -> "ChunkConfig":
        if self.executed > self.length:
            raise ValueError(f"executed={self.executed} must not exceed length={self.length}.")
        return self


def append_state_change(state: Tensor, previous_vector: Tensor) -> Tensor:
    """Append the change of the non-image observations, which are the leading columns of `state`."""
    return torch.cat([state, state[..., : previous_vector.shape[2]] - previous_vector], 2)


class FlowNetwork(nn.Module):
    """Chunks are (seeds, batch, length, actions) in [-1, 1]. Points of the flow are flat and standardised."""

    def __init__(
        self,
        settings: ChunkConfig,
        state_size: int,
        action_size: int,
        architecture: MlpConfig,
        generators: Sequence[torch.Generator],
    ) -> None:
        super().__init__()
        self.settings = settings
        self.point_size = settings.length * action_size
        self.action_mean: Tensor = nn.Buffer(torch.zeros(len(generators), 1, 1, action_size))
        self.action_scale: Tensor = nn.Buffer(torch.ones(len(generators), 1, 1, action_size))
        self.mlp = EnsembleMlp(state_size + self.point_size + 1, self.point_size, architecture, generators)

    def fit_action_scale(self, seed_index: int, actions: Tensor) -> None:
        """Set one seed's standardisation from `actions`, (n, actions) in [-1, 1]."""
        std, mean = torch.std_mean(actions, 0, correction=0)
        self.action_mean[seed_index] = mean
        self.action_scale[seed_index] = (2 * std).clamp(min=MIN_ACTION_SCALE)

    def standardize_chunk(self, chunk: Tensor) -> Tensor:
        """Map chunks, or their first actions, to flat points."""
        return ((chunk - self.action_mean) / self.action_scale).flatten(2)

    def restore_chunk(self, point: Tensor) -> Tensor:
        """The inverse of `standardize_chunk`."""
        return self.action_mean + self.action_scale * point.unflatten(2, (-1, self.action_mean.shape[3]))

    def forward(self, state: Tensor, point: Tensor, time: Tensor) -> Tensor:
        """The standardised chunk that is predicted from `point`, at `time`, (seeds, batch, 1) in [0, 1]."""
        return self.mlp(torch.cat([state, point, 2 * time - 1], 2)).squeeze(1)

    def sample_point(self, state: Tensor, noise: Tensor) -> Tensor:
        """Transform standard normal `noise`, (seeds, batch, point size), into a flat point.

        The result holds only the actions that are executed.
        """
        point = self.settings.temperature * noise
        zeros = torch.zeros_like(point[..., :1])
        for step in range(EULER_STEPS):
            prediction = self(state, point, zeros + step / EULER_STEPS)
            point = point + (prediction - point) / (EULER_STEPS - step)
        return point[..., : self.settings.executed * self.action_mean.shape[3]]
