"""Random number generation for multi-seed training."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor


class PerSeedRng:
    """One generator per seed, so that a seed's results do not depend on the seeds trained with it.

    Instances with the same seeds and different values of `stream` are independent.
    """

    def __init__(self, seeds: Sequence[int], device: torch.device, stream: int = 0) -> None:
        self.generators = [torch.Generator(device) for _ in seeds]
        self._device = device
        self._base_seeds = [
            int(np.random.SeedSequence(seed).generate_state(stream + 1)[stream]) for seed in seeds
        ]
        self.reseed(0)

    def reseed(self, counter: int) -> None:
        """Reseed every generator from `counter`, so that checkpoints need no device-specific RNG state."""
        for generator, base_seed in zip(self.generators, self._base_seeds, strict=True):
            generator.manual_seed(base_seed + counter)

    def normal(self, *shape: int) -> Tensor:
        """Standard normal samples, (seeds, *shape)."""
        return self._sample_values(Tensor.normal_, shape, torch.float32)

    def uniform(self, count: int) -> Tensor:
        """Uniform samples in [0, 1), (seeds, count)."""
        return self._sample_values(Tensor.uniform_, (count,), torch.float32)

    def integers(self, count: int) -> Tensor:
        """Uniform 63-bit integers, (seeds, count). Modulo any buffer size, their bias is negligible."""
        return self._sample_values(Tensor.random_, (count,), torch.int64)

    def _sample_values(
        self, fill_in_place: Callable[..., Tensor], shape: tuple[int, ...], dtype: torch.dtype
    ) -> Tensor:
        values = torch.empty(len(self.generators), *shape, dtype=dtype, device=self._device)
        for seed_values, generator in zip(values, self.generators, strict=True):
            fill_in_place(seed_values, generator=generator)
        return values
