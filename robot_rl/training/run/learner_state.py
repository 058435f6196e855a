"""Conversion between a learner and the named arrays of a checkpoint."""

from collections.abc import Mapping

import numpy as np
import torch

from robot_rl.learning.replay.buffer import ReplayBuffer
from robot_rl.model_based.branched_rollouts import ModelReplayBuffer
from robot_rl.training.learner import Learner
from robot_rl.training.run.array_names import (
    BC_CUMULATIVE_WEIGHTS,
    CACHED_ENCODER_OUTPUTS,
    EPISODE_START_INDICES,
    VARIABLE_SIZE_PREFIXES,
)


def get_learner_arrays(learner: Learner) -> dict[str, np.ndarray]:
    """Return all state that training depends on, except the iteration count and the image files.

    Buffers are trimmed to their filled part.
    """
    tensors = learner.state_dict()
    for prefix, module in learner.named_modules():
        if isinstance(module, ReplayBuffer | ModelReplayBuffer):
            tensors |= {
                f"{prefix}.{name}": tensor for name, tensor in module.get_trimmed_state_dict().items()
            }
    frame_count = int(learner.replay.size)
    for name in tensors.keys() & {EPISODE_START_INDICES, CACHED_ENCODER_OUTPUTS}:
        tensors[name] = tensors[name][:frame_count]
    if learner.bc_pool:
        tensors[BC_CUMULATIVE_WEIGHTS] = tensors[BC_CUMULATIVE_WEIGHTS][:, :frame_count]
    return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}


def load_learner_arrays(learner: Learner, arrays: Mapping[str, np.ndarray], iteration_count: int) -> None:
    """Restore the state that `get_learner_arrays` returned. The learner's buffers may be larger."""
    for name, tensor in learner.state_dict().items():
        saved = torch.from_numpy(arrays[name])
        if name.startswith(VARIABLE_SIZE_PREFIXES):
            filled_region = tuple(slice(length) for length in saved.shape)
            tensor[filled_region].copy_(saved)
        else:
            tensor.copy_(saved)
    if learner.vision:
        for image_file in learner.vision.replay.disk_arrays:
            image_file.require_rows(int(learner.replay.size))
    learner.iteration_count = iteration_count
