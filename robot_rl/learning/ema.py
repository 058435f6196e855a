"""An exponential moving average (EMA) of the policy's weights, which varies less than the weights do."""

import copy
from collections.abc import Mapping

import torch
from torch import Tensor, nn


class WeightEma(nn.Module):
    """Averages `modules` over about `window` updates, or over the last tenth of a shorter run."""

    def __init__(self, modules: Mapping[str, nn.Module], window: int) -> None:
        super().__init__()
        self.averaged_modules = copy.deepcopy(nn.ModuleDict(modules)).requires_grad_(False)
        self.update_count: Tensor = nn.Buffer(torch.zeros(()))
        self._sources = tuple(modules.values())
        self._window = window

    def overwrite_sources(self) -> None:
        """Replace the current weights by their averages."""
        for averaged_module, source in zip(self.averaged_modules.values(), self._sources, strict=True):
            source.load_state_dict(averaged_module.state_dict())

    @torch.no_grad()
    def update(self) -> None:
        """Move the averages towards the current weights."""
        self.update_count.add_(1)
        rate = (10 / self.update_count).clamp(1 / self._window, 1)
        for averaged_module, source in zip(self.averaged_modules.values(), self._sources, strict=True):
            source_tensors = source.state_dict()
            for name, average in averaged_module.state_dict().items():
                average.lerp_(source_tensors[name], rate)
