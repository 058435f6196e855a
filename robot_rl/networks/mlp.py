"""Ensembles of independent MLPs, evaluated with batched matrix products.

Seeds, and the members of each seed such as the two critics, share the first axis of every weight. A GPU
therefore launches the same kernels for 30 seeds as for one, and no operation mixes two members.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum, auto
from itertools import pairwise
from typing import Literal

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional

from robot_rl.config_loading import BoundedCount, StrictModel
from robot_rl.networks import onednn_mlp

MAX_LAYERS = 32
MAX_WEIGHTS = 100_000_000


class MatmulBackend(Enum):
    """How the networks compute matrix products."""

    DEFAULT = auto()
    ONEDNN = auto()
    BFLOAT16 = auto()  # Between hidden layers only. Weights, inputs and outputs keep their dtype.


_matmul_backend = ContextVar("matmul_backend", default=MatmulBackend.DEFAULT)


@contextmanager
def use_matmul_backend(backend: MatmulBackend) -> Iterator[None]:
    """Select the backend of all networks evaluated in this context."""
    token = _matmul_backend.set(backend)
    try:
        yield
    finally:
        _matmul_backend.reset(token)


def get_hidden_dtype(input_dtype: torch.dtype) -> torch.dtype:
    """The dtype of hidden activations under the current backend."""
    return torch.bfloat16 if _matmul_backend.get() is MatmulBackend.BFLOAT16 else input_dtype


class MlpConfig(StrictModel):
    """The architecture of an MLP."""

    hidden: tuple[BoundedCount, ...] = Field(
        default=(256, 256),
        description="Widths of the hidden layers. At most 32 layers and 100 million weights.",
    )
    layer_norm: bool = Field(
        default=False, description="Apply layer normalisation, without gain or bias, before each activation."
    )
    activation: Literal["relu", "swish"] = Field(
        default="relu", description="Activation function of the hidden layers."
    )

    @model_validator(mode="after")
    def _validate_size(self) -> "MlpConfig":
        weight_count = sum(math.prod(shape) for shape in pairwise(self.hidden))
        if len(self.hidden) > MAX_LAYERS or weight_count > MAX_WEIGHTS:
            raise ValueError(
                f"hidden has {len(self.hidden)} layers and {weight_count:,} weights; the limits are "
                f"{MAX_LAYERS} layers and {MAX_WEIGHTS:,} weights."
            )
        return self


class EnsembleMlp(nn.Module):
    """`members` MLPs per seed, initialised from that seed's generator."""

    def __init__(
        self,
        input_size: int,
        output_size: int,
        architecture: MlpConfig,
        generators: Sequence[torch.Generator],
        members: int = 1,
    ) -> None:
        super().__init__()
        self._members = members
        self._layer_norm = architecture.layer_norm
        self._uses_relu = architecture.activation == "relu"
        self._hidden_layer_count = len(architecture.hidden)
        weight_shapes = list(pairwise((input_size, *architecture.hidden, output_size)))
        self._max_weight_count = max(math.prod(shape) for shape in weight_shapes)

        def create_parameter(shape: tuple[int, int], fan_in: int) -> nn.Parameter:
            samples = [torch.rand(members, *shape, generator=generator) for generator in generators]
            return nn.Parameter((2 * torch.cat(samples) - 1) / fan_in**0.5)

        for layer, (fan_in, fan_out) in enumerate(weight_shapes):
            self.register_parameter(f"weight{layer}", create_parameter((fan_in, fan_out), fan_in))
            self.register_parameter(f"bias{layer}", create_parameter((1, fan_out), fan_in))

    def zero_output_layer(self) -> None:
        """Make the initial output zero for every input."""
        for name in ("weight", "bias"):
            nn.init.zeros_(self.get_parameter(f"{name}{self._hidden_layer_count}"))

    def forward(self, x: Tensor, frozen: bool = False) -> Tensor:
        """Map (seeds, [members,] batch, inputs) to (seeds, members, batch, outputs).

        With `frozen`, the caller must not request the gradient of the weights.
        """
        if x.ndim == 3 and self._members > 1:
            x = x[:, None]
        if x.ndim == 4:
            x = x.expand(-1, self._members, -1, -1).flatten(0, 1)

        prefers_onednn = _matmul_backend.get() is MatmulBackend.ONEDNN
        if prefers_onednn and onednn_mlp.should_use_onednn(x, self._max_weight_count):
            outputs = self._forward_onednn(x, frozen)
        elif torch.compiler.is_exporting() and len(x) == 1:
            # onnxruntime fuses and prepacks only 2D matrix products.
            return self._forward_layers(x.squeeze(0))[None, None]
        else:
            outputs = self._forward_layers(x)
        return outputs.unflatten(0, (-1, self._members))

    def _forward_onednn(self, x: Tensor, frozen: bool) -> Tensor:
        parameters: list[Tensor] = [tensor for tensor in self._parameters.values() if tensor is not None]
        if frozen:
            parameters = [parameter.detach() for parameter in parameters]
        return onednn_mlp.OneDnnMlpFunction.apply(x, self._layer_norm, self._uses_relu, *parameters)

    def _forward_layers(self, x: Tensor) -> Tensor:
        input_dtype = x.dtype
        hidden_dtype = get_hidden_dtype(input_dtype)
        for layer in range(self._hidden_layer_count):
            x = self._apply_linear(layer, x).to(hidden_dtype)
            if self._layer_norm:
                # No gain or bias: they would cost two kernels, and the next layer can learn a gain.
                x = functional.layer_norm(x, x.shape[-1:])
            x = functional.relu(x, inplace=not self._layer_norm) if self._uses_relu else functional.silu(x)
        return self._apply_linear(self._hidden_layer_count, x.to(input_dtype))

    def _apply_linear(self, layer: int, x: Tensor) -> Tensor:
        weight = getattr(self, f"weight{layer}")
        bias = getattr(self, f"bias{layer}")
        if x.ndim == 2:
            return torch.addmm(bias.flatten(), x, weight.squeeze(0))
        return torch.baddbmm(bias.to(x.dtype), x, weight.to(x.dtype))
