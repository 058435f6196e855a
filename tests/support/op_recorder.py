"""A CPU emulation of a CUDA graph: record the operators once, then replay only those on the same memory.

Python code does not run again, so a value that it baked in, or a tensor that it replaced, changes the result.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
# These read a value back, have a shape that depends on one, or copy from the host.
UNCAPTURABLE = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten._unique2, aten.lift_fresh}


class OperatorRecorder(TorchDispatchMode):
    """Records each operator call with its outputs, and rejects those that a CUDA graph cannot capture."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        assert operator.overloadpacket not in UNCAPTURABLE, operator
        if operator.overloadpacket in (aten.index, aten.index_put_):
            assert all(index is None or index.dtype != torch.bool for index in args[1])
        result = operator(*args, **kwargs)
        if not operator.is_view:
            self.calls.append((operator, args, kwargs, tree_leaves(result)))
        return result


def capture_operators(function, state, generators):
    """A replacement for the CUDA graph capture. Returns a function that replays the recorded operators."""
    initial_state = [(tensor, tensor.clone()) for tensor in state]
    with OperatorRecorder() as recorder:
        result = function()
    for tensor, initial_value in initial_state:
        tensor.copy_(initial_value)
    used_generators = {
        kwargs["generator"]._cdata for _, _, kwargs, _ in recorder.calls if "generator" in kwargs
    }
    assert used_generators <= {generator._cdata for generator in generators}

    @torch.no_grad()
    def replay_operators():
        for operator, args, kwargs, recorded_outputs in recorder.calls:
            new_outputs = tree_leaves(operator(*args, **kwargs))
            for recorded_output, new_output in zip(recorded_outputs, new_outputs, strict=True):
                if recorded_output is not new_output:
                    recorded_output.data.copy_(new_output)
        return result

    return replay_operators
