"""An actor that adds a bounded offset to a chunk of the cloned policy."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from robot_rl.networks.actor import TanhNormal
from robot_rl.networks.flow import ChunkConfig
from robot_rl.networks.mlp import EnsembleMlp, MlpConfig


class ResidualDistribution(TanhNormal):
    """Flat, standardised chunks, (seeds, batch, executed * actions). Noise is (seeds, batch, actions).

    One offset applies to all steps of a chunk. Independent noise in each step would largely cancel, and the
    critic would learn little about it.
    """

    def __init__(self, base_chunk: Tensor, offset: Tensor, noise_std: float) -> None:
        super().__init__(offset, torch.full_like(offset, math.log(noise_std)))
        self.base_chunk = base_chunk

    def greedy(self) -> Tensor:
        return self._add_offset(self.mean)

    def sample(self, noise: Tensor) -> Tensor:
        return self._add_offset(self._sample_pre_tanh(noise))

    def _add_offset(self, offset: Tensor) -> Tensor:
        steps = self.base_chunk.unflatten(2, (-1, offset.shape[2]))
        return (steps + offset[:, :, None]).flatten(2)


class ResidualActor(nn.Module):
    """Its input, (seeds, batch, inputs), is the state followed by the base chunk. The offset starts at 0."""

    def __init__(
        self,
        settings: ChunkConfig,
        state_size: int,
        action_size: int,
        architecture: MlpConfig,
        generators: Sequence[torch.Generator],
        noise_std: float,
    ) -> None:
        super().__init__()
        self.chunk_size = settings.executed * action_size
        self._max_offset = settings.max_residual
        self._noise_std = noise_std
        self.mlp = EnsembleMlp(state_size + self.chunk_size, action_size, architecture, generators)
        self.mlp.zero_output_layer()

    def forward(self, inputs: Tensor) -> ResidualDistribution:
        offset = self._max_offset * self.mlp(inputs).squeeze(1).tanh()
        return ResidualDistribution(inputs[..., -self.chunk_size :], offset, self._noise_std)
