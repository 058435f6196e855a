"""The forward and backward passes of `EnsembleMlp` on oneDNN, as a single autograd function.

torch computes float32 products with MKL, which runs at half speed on some AMD CPUs. oneDNN does not, and it
fuses the bias and the ReLU, but torch has no gradient for that operator. tests/networks/test_mlp.py compares
this module with autograd.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

aten = torch.ops.aten
MIN_MULTIPLICATIONS = 600_000  # For a smaller product, oneDNN's call overhead exceeds its gain.
LAYER_NORM_EPSILON = 1e-5


class _HiddenLayerCache(NamedTuple):
    """The values of one hidden layer that the backward pass needs."""

    linear_output: Tensor
    norm_statistics: Sequence[Tensor]  # The mean and reciprocal standard deviation. Empty without layer norm.
    activation_argument: Tensor  # The output of a ReLU, or the input of a SiLU.


class _MemberCache(NamedTuple):
    layer_inputs: list[Tensor]
    hidden_layers: list[_HiddenLayerCache]


def should_use_onednn(x: Tensor, max_weight_count: int) -> bool:
    """Whether oneDNN is available and faster for `x` (..., batch, inputs), given the largest layer's size."""
    is_large = x.shape[-2] * max_weight_count >= 4 * MIN_MULTIPLICATIONS
    return is_large and x.is_cpu and x.dtype == torch.float32 and torch.backends.mkldnn.is_available()


class OneDnnMlpFunction(torch.autograd.Function):
    """Maps (members, batch, inputs) to (members, batch, outputs).

    `parameters` alternates each layer's weight (members, inputs, outputs) and bias (members, 1, outputs).
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, layer_norm: bool, relu: bool, *parameters: Tensor) -> Tensor:
        weights = parameters[0::2]
        biases = parameters[1::2]
        weights_by_member = _unbind_members([weight.detach().mT for weight in weights])
        biases_by_member = _unbind_members([bias.detach().flatten(1) for bias in biases])
        outputs = []
        ctx.caches = []
        for member, inputs in enumerate(x.detach().unbind()):
            output, cache = _forward_member(
                inputs, weights_by_member[member], biases_by_member[member], layer_norm, relu
            )
            outputs.append(output)
            ctx.caches.append(cache)
        ctx.relu = relu
        ctx.save_for_backward(x, *weights)  # Lets autograd detect in-place changes before the backward pass.
        return torch.stack(outputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
        _, *weights = ctx.saved_tensors
        needs_input_gradient, _, _, needs_weight_gradients, *_ = ctx.needs_input_grad
        weights_by_member = _unbind_members([weight.detach() for weight in weights])
        members = zip(output_gradient.unbind(), weights_by_member, ctx.caches, strict=True)
        gradients_by_member = [
            _backward_member(*member, ctx.relu, needs_input_gradient, needs_weight_gradients)
            for member in members
        ]
        input_gradient, *parameter_gradients = map(_stack_members, zip(*gradients_by_member, strict=True))
        return input_gradient, None, None, *parameter_gradients


def _apply_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    """`functional.linear` with an optional fused ReLU. `weight` is (outputs, inputs)."""
    if x.numel() * weight.shape[0] >= MIN_MULTIPLICATIONS:
        return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "relu" if relu else "none", [], "")
    output = functional.linear(x, weight, bias)
    return output.relu_() if relu else output


def _forward_member(
    x: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor], layer_norm: bool, relu: bool
) -> tuple[Tensor, _MemberCache]:
    cache = _MemberCache(layer_inputs=[x], hidden_layers=[])
    for weight, bias in zip(weights[:-1], biases[:-1], strict=True):
        x = linear_output = _apply_linear(x, weight, bias, relu and not layer_norm)
        norm_statistics: list[Tensor] = []
        if layer_norm:
            x, *norm_statistics = torch.native_layer_norm(x, x.shape[1:], None, None, LAYER_NORM_EPSILON)
            if relu:
                x = x.relu_()
        cache.hidden_layers.append(_HiddenLayerCache(linear_output, norm_statistics, x))
        if not relu:
            x = functional.silu(x)
        cache.layer_inputs.append(x)
    return _apply_linear(x, weights[-1], biases[-1]), cache


def _backward_member(
    gradient: Tensor,
    weights: Sequence[Tensor],
    cache: _MemberCache,
    relu: bool,
    needs_input_gradient: bool,
    needs_weight_gradients: bool,
) -> list[Tensor | None]:
    """The gradients of one member's input, and then of each layer's weight and bias."""
    parameter_gradients: list[Tensor | None] = [None] * (2 * len(weights))
    for layer in reversed(range(len(weights))):
        if needs_weight_gradients:
            parameter_gradients[2 * layer] = _apply_linear(cache.layer_inputs[layer].t(), gradient.t())
            parameter_gradients[2 * layer + 1] = gradient.sum(0, keepdim=True)
        if layer > 0:
            gradient = _apply_linear(gradient, weights[layer])
            gradient = _backward_activation(gradient, cache.hidden_layers[layer - 1], relu)
    input_gradient = _apply_linear(gradient, weights[0]) if needs_input_gradient else None
    return [input_gradient, *parameter_gradients]


def _backward_activation(gradient: Tensor, cache: _HiddenLayerCache, relu: bool) -> Tensor:
    """Backpropagate through a hidden layer's activation and layer norm. It may overwrite `gradient`."""
    if relu:
        aten.threshold_backward.grad_input(gradient, cache.activation_argument, 0, grad_input=gradient)
    else:
        gradient = aten.silu_backward.default(gradient, cache.activation_argument)
    if cache.norm_statistics:
        output_mask = (True, False, False)  # The layer norm has no gain or bias.
        normalized_shape = cache.linear_output.shape[1:]
        gradient, *_ = aten.native_layer_norm_backward.default(
            gradient, cache.linear_output, normalized_shape, *cache.norm_statistics, None, None, output_mask
        )
    return gradient


def _unbind_members(tensors: Sequence[Tensor]) -> list[tuple[Tensor, ...]]:
    """Convert one tensor (members, ...) per layer to one tuple of layers per member."""
    return list(zip(*(tensor.unbind() for tensor in tensors), strict=True))


def _stack_members(gradients: tuple[Any, ...]) -> Tensor | None:
    if gradients[0] is None:
        return None
    if len(gradients) == 1:
        return gradients[0][None]  # Avoids the copy that `stack` makes.
    return torch.stack(gradients)
