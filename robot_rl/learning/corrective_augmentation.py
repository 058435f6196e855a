"""Synthetic recoveries, after CCIL (Ke et al. 2024): demonstrations show few, and a cloned policy drifts.

A small network learns the matrix B(s) in `change of the state over one chunk = B(s) * mean action`. For a
random action error e, the state s + B(s) e is where that error leads, and the chunk a - e leads back from it.
This holds only for relative actions, so e is zero in every other dimension.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from robot_rl.learning.backend.rng import PerSeedRng
from robot_rl.networks.mlp import EnsembleMlp, MlpConfig

NETWORK = MlpConfig(hidden=(64, 64), layer_norm=True, activation="swish")
INPUT_NOISE = 0.3  # keeps B smooth
HUBER_THRESHOLD = 0.05  # contacts cause outliers
MIN_RELATIVE_CORRELATION = 0.5
MAX_STATE_SIZE = 512  # B has a row for each column of the state


class CorrectiveAugmentation(nn.Module):
    """States are normalised, and actions are in units of the flow network's `action_scale`."""

    def __init__(
        self, error_std: float, state_size: int, action_size: int, generators: Sequence[torch.Generator]
    ) -> None:
        super().__init__()
        self._error_std = error_std
        self.is_relative: Tensor = nn.Buffer(torch.zeros(len(generators), 1, action_size))
        self.mlp = EnsembleMlp(state_size, state_size * action_size, NETWORK, generators)
        self.mlp.zero_output_layer()

    def detect_relative_actions(self, seed_index: int, state_changes: Tensor, mean_actions: Tensor) -> None:
        """An action is relative if it correlates with the change of a state column. Both are (n, size)."""
        directions = [
            functional.normalize(values - values.mean(0), dim=0) for values in (state_changes, mean_actions)
        ]
        correlations = directions[0].T @ directions[1]
        self.is_relative[seed_index] = correlations.abs().amax(0) > MIN_RELATIVE_CORRELATION

    def forward(
        self, state: Tensor, state_change: Tensor, mean_action: Tensor, rng: PerSeedRng
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return offsets for the states and the actions, each (seeds, batch, size), and B's loss (seeds,)."""
        _, batch_size, state_size = state.shape
        noisy_state = state.add(rng.normal(batch_size, state_size), alpha=INPUT_NOISE)
        effects = self.mlp(noisy_state).squeeze(1).unflatten(2, (state_size, -1))
        predicted_change = (effects * mean_action[:, :, None]).sum(3)
        losses = functional.smooth_l1_loss(
            predicted_change, state_change, reduction="none", beta=HUBER_THRESHOLD
        )
        error_scale = self._error_std * rng.uniform(batch_size)[..., None] * self.is_relative
        error = error_scale * rng.normal(*mean_action.shape[1:])
        return (effects.detach() * error[:, :, None]).sum(3), -error, losses.mean((1, 2))
