"""Conversion between the robot's units and the networks', shared by training and the exported graph."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor, nn

from robot_datasets import Spec
from robot_rl.networks.rotation_features import RotationFeatures

# A dimension with a smaller standard deviation is constant except for sensor noise, and is not scaled.
# Scaling it would turn a millimetre of drift at deployment into many standard deviations.
CONSTANT_STD_THRESHOLD = 1e-3
MIN_SCALE = 1e-2
MIN_ROTATION_SCALE = 0.2  # so that an object's slight tilt is not magnified


def flatten_observations(spec: Spec, arrays: Sequence[Tensor]) -> Tensor:
    """Concatenate one array (batch, ...) per observation into raw states (batch, state), without images."""
    columns = []
    for key, array in zip(spec.observations, arrays, strict=True):
        if not key.is_camera:
            columns.append(array if array.ndim == 2 else array.reshape(-1, key.size))
    if not columns:
        return torch.zeros(arrays[0].shape[0], 0)
    return torch.cat(columns, 1)


def get_state_size(spec: Spec) -> int:
    """The length of the state vector, which excludes images."""
    return sum(key.size for key in spec.observations if not key.is_camera)


def get_column_indices(key_names: Collection[str], spec: Spec) -> Tensor:
    """The indices of the named observations in the state vector. `spec` must have no cameras."""
    selected_keys = spec.select_observations(key_names).observations
    is_selected = [key in selected_keys for key in spec.observations for _ in range(key.size)]
    return torch.tensor(is_selected).nonzero()[:, 0]


class Normalizer(nn.Module):
    """Standardises states per seed, and scales actions between their bounds and [-1, 1].

    The quaternions that start at the columns `quaternions` are first replaced by `RotationFeatures`.
    """

    def __init__(self, spec: Spec, seed_count: int, quaternions: Sequence[int] = ()) -> None:
        super().__init__()
        state_size = get_state_size(spec)
        self.rotation_features = RotationFeatures(state_size, quaternions) if quaternions else None
        self.output_size = self.rotation_features.output_size if self.rotation_features else state_size
        self.mean: Tensor = nn.Buffer(torch.zeros(seed_count, 1, self.output_size))
        self.scale: Tensor = nn.Buffer(torch.ones(seed_count, 1, self.output_size))
        self.low: Tensor = nn.Buffer(torch.tensor(spec.low), persistent=False)
        self.high: Tensor = nn.Buffer(torch.tensor(spec.high), persistent=False)

    def fit(self, seed_index: int, states: Tensor) -> None:
        """Set one seed's mean and scale from raw states (n, state)."""
        if not states.shape[1]:
            return
        features = self.compute_features(states)
        self.mean[seed_index] = features.mean(0)
        self.scale[seed_index] = self.compute_scale(features)

    def compute_features(self, states: Tensor) -> Tensor:
        """Map raw states (..., state) to unscaled features (..., `output_size`)."""
        return self.rotation_features(states) if self.rotation_features else states

    def compute_scale(self, features: Tensor) -> Tensor:
        """The divisors (`output_size`,) that standardise `features`, (n, `output_size`)."""
        std = features.std(0, correction=0)
        scale = torch.where(std < CONSTANT_STD_THRESHOLD, 1.0, std.clamp(min=MIN_SCALE))
        if self.rotation_features:
            scale[-self.rotation_features.feature_count :].clamp_(min=MIN_ROTATION_SCALE)
        return scale

    def forward(self, states: Tensor) -> Tensor:
        """Normalise raw states (seeds, batch, state)."""
        return (self.compute_features(states) - self.mean) / self.scale

    def normalize_seed_states(self, seed_index: int, states: Tensor) -> Tensor:
        """Normalise one seed's raw states (n, state)."""
        return (self.compute_features(states) - self.mean[seed_index]) / self.scale[seed_index]

    def denormalize_states(self, states: Tensor) -> Tensor:
        """The inverse of `forward`, for a normaliser without quaternions."""
        return self.mean.addcmul(self.scale, states)

    def normalize_action(self, action: Tensor) -> Tensor:
        """Map (..., actions) from the robot's units to [-1, 1]."""
        return (2 * (action - self.low) / (self.high - self.low) - 1).clamp(-1, 1)

    def denormalize_action(self, action: Tensor) -> Tensor:
        """Map (..., actions) from [-1, 1] to the robot's units. The clamp removes rounding overshoot."""
        return (self.low + (action + 1) / 2 * (self.high - self.low)).clamp(self.low, self.high)
