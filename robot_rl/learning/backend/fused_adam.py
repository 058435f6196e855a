"""torch's fused Adam kernel, with the optimiser state preallocated for CUDA graphs and checkpoints."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

CHUNK_COUNT = 24  # Together with the small tensors, few enough for a single kernel launch.


def split_tensors(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Split CUDA tensors into flat views of about equal size. CPU tensors are returned unchanged.

    torch's multi-tensor kernels assign up to 65,536 elements to each thread block, so an unsplit small
    network occupies only three or four blocks and leaves the rest of the GPU idle.
    """
    if not tensors[0].is_cuda:
        return list(tensors)
    element_count = sum(tensor.numel() for tensor in tensors)
    chunk_size = 1024 * (1 + element_count // (1024 * CHUNK_COUNT))
    return [chunk for tensor in tensors for chunk in tensor.detach().view(-1).split(chunk_size)]


class CapturableAdam(nn.Module):
    """Adam, or AdamW if `decoupled`. The step count and both moment estimates are module buffers."""

    def __init__(
        self,
        parameters: Iterable[Tensor],
        learning_rate: float,
        weight_decay: float = 0.0,
        decoupled: bool = False,
    ) -> None:
        super().__init__()
        self._weights = list(parameters)
        self._learning_rate = learning_rate
        self._weight_decay = weight_decay
        self._decoupled = decoupled
        self.step: Tensor = nn.Buffer(torch.zeros(()))
        for index, weight in enumerate(self._weights):
            self.register_buffer(f"mean{index}", torch.zeros_like(weight))
            self.register_buffer(f"square{index}", torch.zeros_like(weight))

    def backward_and_step(
        self, loss: Tensor, max_norm: float | None = None, inputs: Sequence[Tensor | None] = ()
    ) -> None:
        """Take one step on `loss`, (seeds,). Adam is elementwise, so summing keeps the seeds independent.

        Each seed's gradient is clipped to `max_norm`. Tensors in `inputs` that require a gradient
        accumulate it in their `grad`.
        """
        gradients = self._compute_gradients(loss, inputs)
        if max_norm is not None:
            _clip_gradients([gradient.view(len(loss), -1) for gradient in gradients], max_norm)
        step, *moments = self.buffers()
        weights = split_tensors(self._weights)
        adam_kernel = torch._fused_adamw_ if self._decoupled else torch._fused_adam_
        with torch.no_grad():
            step.add_(1)
            adam_kernel(
                weights,
                split_tensors(gradients),
                split_tensors(moments[0::2]),
                split_tensors(moments[1::2]),
                max_exp_avg_sqs=[],
                state_steps=[step] * len(weights),
                lr=self._learning_rate,
                beta1=0.9,
                beta2=0.999,
                weight_decay=self._weight_decay,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )

    def _compute_gradients(self, loss: Tensor, inputs: Sequence[Tensor | None]) -> list[Tensor]:
        """Differentiate for this optimiser's weights and `inputs` only, not for other networks in `loss`."""
        leaves = [tensor for tensor in inputs if tensor is not None and tensor.requires_grad]
        gradients = torch.autograd.grad(loss.sum(), [*leaves, *self._weights], materialize_grads=True)
        for leaf, gradient in zip(leaves, gradients, strict=False):
            leaf.grad = gradient if leaf.grad is None else leaf.grad + gradient
        return [gradient.contiguous() for gradient in gradients[len(leaves) :]]


def _clip_gradients(gradients: list[Tensor], max_norm: float) -> None:
    """Clip each seed's joint norm in place. Each gradient is (seeds, elements)."""
    # The square of a product of many Jacobians can overflow float32.
    norm = torch.linalg.vector_norm(torch.cat(gradients, 1), dim=1, keepdim=True, dtype=torch.float64)
    factor = (max_norm / norm).clamp(max=1).float()
    for gradient in gradients:
        gradient.mul_(factor)
