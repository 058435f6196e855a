"""The critic networks."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from robot_rl.networks.mlp import EnsembleMlp, MlpConfig


class TwinCritic(nn.Module):
    """Two critics per seed. The objective defines whether they output a value, a logit or features."""

    def __init__(
        self,
        state_size: int,
        action_size: int,
        architecture: MlpConfig,
        generators: Sequence[torch.Generator],
        output_size: int = 1,
    ) -> None:
        super().__init__()
        self._state_size = state_size
        self.mlp = EnsembleMlp(state_size + action_size, output_size, architecture, generators, members=2)

    def forward(self, state: Tensor, action: Tensor, frozen: bool = False) -> Tensor:
        """Map (seeds, batch, ...) to (seeds, 2, batch), or to (seeds, 2, batch, outputs) if outputs > 1.

        Columns of `state` beyond `state_size`, which only a residual actor reads, are ignored.
        """
        if state.shape[-1] > self._state_size:
            state = state[..., : self._state_size]
        outputs = self.mlp(torch.cat([state, action], -1), frozen)
        return outputs.squeeze(-1) if outputs.shape[-1] == 1 else outputs
