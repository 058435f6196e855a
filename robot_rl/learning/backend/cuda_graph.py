"""CUDA graph capture: record a function's kernels once, then replay them with a single launch."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

ResultT = TypeVar("ResultT")


def capture_cuda_graph(
    function: Callable[[], ResultT], state: Iterable[Tensor], generators: Sequence[torch.Generator]
) -> Callable[[], ResultT]:
    """Return a replacement for `function`, which may mutate only `state` and sample only from `generators`.

    Each call overwrites the tensors that the previous call returned.
    """
    tensors = list(state)
    backups = [tensor.clone() for tensor in tensors]
    with torch.cuda.device(tensors[0].device):
        # cuBLAS and autograd initialise on first use, which a graph must not record. The warm-up call
        # mutates `state`, so it is rolled back.
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            function()
        torch.cuda.current_stream().wait_stream(stream)
        for tensor, backup in zip(tensors, backups, strict=True):
            tensor.copy_(backup)

        graph = torch.cuda.CUDAGraph()
        for generator in generators:
            graph.register_generator_state(generator)
        with torch.cuda.graph(graph, stream=stream):
            result = function()

    def replay_graph() -> ResultT:
        graph.replay()
        return result

    return replay_graph
