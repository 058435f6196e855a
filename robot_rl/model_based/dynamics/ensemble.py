"""A probabilistic ensemble (Chua et al. 2018). Each member maps a state and an action to

    a diagonal Gaussian over (reward, state delta),  and the logit of termination.

Unlike in MBPO's code, the targets are also standardised and the bounds of the variance are fixed.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from robot_rl.networks.mlp import EnsembleMlp, MlpConfig

MIN_LOG_VARIANCE = -10.0
MAX_LOG_VARIANCE = 0.5
# In normalised state units. They prevent amplifying the jitter of an object at rest.
MIN_INPUT_SCALE = 1e-2
MIN_TARGET_SCALE = 1e-3
MAX_INPUT = 100.0  # Standard deviations. With bounded inputs, a rollout cannot overflow.


class GaussianPrediction(NamedTuple):
    """The ensemble's prediction, in standardised units."""

    mean: Tensor  # (..., 1 + state): the reward, then the state delta.
    log_variance: Tensor  # (..., 1 + state)
    termination_logit: Tensor  # (...)

    @classmethod
    def from_outputs(cls, outputs: Tensor) -> "GaussianPrediction":
        """Split the outputs of `DynamicsEnsemble`, and softly clamp the log variance."""
        target_size = outputs.shape[-1] // 2
        mean, raw_log_variance, termination_logit = outputs.split([target_size, target_size, 1], -1)
        distance_to_max = softplus(MAX_LOG_VARIANCE - raw_log_variance)
        log_variance = MIN_LOG_VARIANCE + softplus(MAX_LOG_VARIANCE - MIN_LOG_VARIANCE - distance_to_max)
        return cls(mean, log_variance, termination_logit.squeeze(-1))


class DynamicsEnsemble(nn.Module):
    """Tensors are (seeds, members, batch, ...). Inputs shared by all members have a members axis of 1."""

    def __init__(
        self,
        state_size: int,
        action_size: int,
        architecture: MlpConfig,
        member_count: int,
        generators: Sequence[torch.Generator],
    ) -> None:
        super().__init__()
        self.member_count = member_count
        input_size = state_size + action_size
        target_size = 1 + state_size
        self.mlp = EnsembleMlp(input_size, 2 * target_size + 1, architecture, generators, member_count)
        seed_count = len(generators)
        self.input_mean: Tensor = nn.Buffer(torch.zeros(seed_count, 1, 1, input_size))
        self.input_scale: Tensor = nn.Buffer(torch.ones(seed_count, 1, 1, input_size))
        self.target_mean: Tensor = nn.Buffer(torch.zeros(seed_count, 1, 1, target_size))
        self.target_scale: Tensor = nn.Buffer(torch.ones(seed_count, 1, 1, target_size))

    def fit_statistics(self, inputs: Tensor, targets: Tensor) -> None:
        """Set the standardisation of a one-seed ensemble from `inputs` and `targets`, each (n, size)."""
        self.input_mean[:] = inputs.mean(0)
        self.input_scale[:] = inputs.std(0, correction=0).clamp(min=MIN_INPUT_SCALE)
        self.target_mean[:] = targets.mean(0)
        self.target_scale[:] = targets.std(0, correction=0).clamp(min=MIN_TARGET_SCALE)

    def forward(self, inputs: Tensor) -> Tensor:
        """Map concatenated states and actions to the argument of `GaussianPrediction.from_outputs`."""
        standardised_inputs = (inputs - self.input_mean) / self.input_scale
        return self.mlp(standardised_inputs.clamp(-MAX_INPUT, MAX_INPUT))

    def decode_targets(self, standardised_targets: Tensor) -> tuple[Tensor, Tensor]:
        """Map (seeds, batch, 1 + state) to the reward (seeds, batch) and the normalised state delta."""
        targets = self.target_mean[:, 0].addcmul(self.target_scale[:, 0], standardised_targets)
        return targets[..., 0], targets[..., 1:]

    def compute_loss(
        self, inputs: Tensor, targets: Tensor, terminal: Tensor, termination_weight: float
    ) -> Tensor:
        """The weighted sum of the Gaussian and Bernoulli negative log-likelihoods, (seeds, members)."""
        mean, log_variance, termination_logit = GaussianPrediction.from_outputs(self(inputs))
        squared_residuals = self._compute_residuals(mean, targets).square()
        gaussian_loss = log_variance.addcmul(squared_residuals, (-log_variance).exp())
        termination_loss = binary_cross_entropy_with_logits(termination_logit, terminal, reduction="none")
        return gaussian_loss.mean(3).add(termination_loss, alpha=termination_weight).mean(2)

    def compute_error(self, inputs: Tensor, targets: Tensor, terminal: Tensor) -> Tensor:
        """The mean squared error, (seeds, members). Predicting the mean of every target scores about 1."""
        prediction = GaussianPrediction.from_outputs(self(inputs))
        residuals = self._compute_residuals(prediction.mean, targets)
        termination_residuals = prediction.termination_logit.sigmoid() - terminal
        return torch.cat([residuals, termination_residuals[..., None]], 3).square().mean((2, 3))

    @torch.no_grad()
    def copy_members(self, seed_index: int, source: "DynamicsEnsemble", member_indices: Tensor) -> None:
        """Overwrite one seed with the members `member_indices` of the one-seed ensemble `source`."""
        for parameter, source_parameter in zip(self.parameters(), source.parameters(), strict=True):
            parameter.unflatten(0, (-1, self.member_count))[seed_index] = source_parameter[member_indices]
        for buffer, source_buffer in zip(self.buffers(), source.buffers(), strict=True):
            buffer[seed_index] = source_buffer[0]

    def _compute_residuals(self, mean: Tensor, targets: Tensor) -> Tensor:
        return mean - (targets - self.target_mean) / self.target_scale


def compute_disagreement(outputs: Tensor) -> Tensor:
    """The root mean variance of the members' means: (seeds, members, batch, outputs) to (seeds, batch).

    At 1 the members vary as much as the data does, so the ensemble has no information about that input.
    """
    means = GaussianPrediction.from_outputs(outputs).mean
    return (means - means.mean(1, keepdim=True)).square().mean((1, 3)).sqrt()
