"""The policy network: a diagonal Gaussian squashed by tanh, with actions in [-1, 1]."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from robot_rl.networks.mlp import EnsembleMlp, MlpConfig

MIN_LOG_STD = -5.0
MAX_LOG_STD = 2.0


class TanhNormal:
    """The action distribution at a batch of states. Parameters and noise are (seeds, batch, actions)."""

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self.mean = mean
        self.log_std = log_std

    def greedy(self) -> Tensor:
        """The action at zero noise."""
        return self.mean.tanh()

    def sample(self, noise: Tensor) -> Tensor:
        """Transform standard normal `noise` into an action, differentiably."""
        return self._sample_pre_tanh(noise).tanh()

    def sample_with_log_density(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """An action and its log density, (seeds, batch).

        Uses log(1 - tanh(u)^2) = 2 (log 2 + u - softplus(2u)), which stays finite where tanh saturates.
        """
        pre_tanh = self._sample_pre_tanh(noise)
        # Each term takes one kernel, and the constants are added once, after the sum.
        negative_log_density = (
            self.log_std.addcmul(noise, noise, value=0.5)
            .add(pre_tanh, alpha=2)
            .sub(softplus(pre_tanh, beta=2), alpha=4)
        )
        constant = pre_tanh.shape[-1] * (0.5 * math.log(2 * math.pi) + 2 * math.log(2))
        return pre_tanh.tanh(), -constant - negative_log_density.sum(-1)

    def compute_score_surrogate(self, noise: Tensor) -> Tensor:
        """A value (seeds, batch) with the gradient of the log density at the fixed action `sample(noise)`."""
        z_score = (self._sample_pre_tanh(noise).detach() - self.mean) / self.log_std.exp()
        return -self.log_std.addcmul(z_score, z_score, value=0.5).sum(-1)

    def _sample_pre_tanh(self, noise: Tensor) -> Tensor:
        return self.mean.addcmul(self.log_std.exp(), noise)


class Actor(nn.Module):
    """Maps states (seeds, batch, state) to an action distribution. `max_std` applies before tanh."""

    def __init__(
        self,
        state_size: int,
        action_size: int,
        architecture: MlpConfig,
        generators: Sequence[torch.Generator],
        max_std: float | None = None,
    ) -> None:
        super().__init__()
        self._max_log_std = MAX_LOG_STD if max_std is None else math.log(max_std)
        self.mlp = EnsembleMlp(state_size, 2 * action_size, architecture, generators)

    def forward(self, state: Tensor) -> TanhNormal:
        mean, raw_log_std = self.mlp(state).squeeze(1).chunk(2, -1)
        log_std = MIN_LOG_STD + (self._max_log_std - MIN_LOG_STD) * raw_log_std.sigmoid()
        return TanhNormal(mean, log_std)
