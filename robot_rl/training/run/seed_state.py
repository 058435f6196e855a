"""Conversion between the arrays of a multi-seed learner and those that each seed would have alone."""

from collections.abc import Mapping, Sequence

import numpy as np

from robot_rl.learning.replay.bc_weights import TOTAL_WEIGHT
from robot_rl.training.run.array_names import (
    ALL_POOLS,
    BC_CUMULATIVE_WEIGHTS,
    CONDITIONING_PREFIX,
    ENSEMBLE_SEED_INDEX,
    INDEX_TABLES,
    MODEL_TRANSITIONS,
    POOL_COUNT_SUFFIX,
    POOL_INDICES_SUFFIX,
    REPLAY_SIZE,
    REPLAY_TABLES,
    TRANSITION_POOLS,
)

Arrays = Mapping[str, np.ndarray]


def extract_seed_state(group: Arrays, seed_index: int, seed_count: int) -> dict[str, np.ndarray]:
    """Return one seed's arrays. Only the replay frames that it uses remain, and they are renumbered."""
    if seed_count == 1:
        return dict(group)
    pool_indices = {pool: _get_pool_indices(group, pool, seed_index) for pool in ALL_POOLS}
    next_frames = [pool_indices[pool] + 1 for pool in TRANSITION_POOLS]
    used_frames = np.unique(np.concatenate([*pool_indices.values(), *next_frames]))

    state = {}
    for name, array in group.items():
        ensemble_match = ENSEMBLE_SEED_INDEX.search(name)
        if ensemble_match:
            if int(ensemble_match[0]) == seed_index:
                state[ENSEMBLE_SEED_INDEX.sub("0", name)] = array
        elif name in REPLAY_TABLES:
            state[name] = array[used_frames]
        elif _is_shared_by_seeds(name, array):
            state[name] = array
        else:
            state[name] = np.split(array, seed_count)[seed_index]

    state[REPLAY_SIZE] = np.array(len(used_frames))
    for name in state.keys() & set(INDEX_TABLES):
        state[name] = used_frames.searchsorted(state[name])
    for pool, indices in pool_indices.items():
        renumbered = used_frames.searchsorted(indices)
        state[pool + POOL_INDICES_SUFFIX] = np.pad(renumbered, (0, len(used_frames) - len(indices)))[None]
    if BC_CUMULATIVE_WEIGHTS in state:
        state[BC_CUMULATIVE_WEIGHTS] = state[BC_CUMULATIVE_WEIGHTS][:, used_frames]
    return state


def merge_seed_states(states: Sequence[Arrays]) -> dict[str, np.ndarray]:
    """Join runs with equal settings and iteration counts. Their replay tables are concatenated."""
    if len(states) == 1:
        return dict(states[0])
    frame_counts = [int(state[REPLAY_SIZE]) for state in states]
    *offsets, total_frames = np.cumsum([0, *frame_counts]).tolist()
    group = {}
    for name, first_array in states[0].items():
        arrays = [state[name] for state in states]
        if ENSEMBLE_SEED_INDEX.search(name):
            for seed_index, array in enumerate(arrays):
                group[ENSEMBLE_SEED_INDEX.sub(str(seed_index), name)] = array
        elif _is_shared_by_seeds(name, first_array):
            group[name] = first_array
        else:
            group[name] = np.concatenate(_align_arrays(name, arrays, offsets, total_frames))
    group[REPLAY_SIZE] = np.array(total_frames)
    return group


def _get_pool_indices(group: Arrays, pool: str, seed_index: int) -> np.ndarray:
    count = group[pool + POOL_COUNT_SUFFIX][seed_index, 0]
    return group[pool + POOL_INDICES_SUFFIX][seed_index, :count]


def _is_shared_by_seeds(name: str, array: np.ndarray) -> bool:
    return array.ndim == 0 or name.startswith(CONDITIONING_PREFIX)


def _align_arrays(
    name: str, arrays: list[np.ndarray], offsets: Sequence[int], total_frames: int
) -> list[np.ndarray]:
    """Prepare each seed's array for concatenation. `offsets` are the seeds' first merged replay indices."""
    is_pool = name.endswith(POOL_INDICES_SUFFIX)
    if is_pool or name in INDEX_TABLES:
        arrays = [array + offset for array, offset in zip(arrays, offsets, strict=True)]
    if is_pool or name == MODEL_TRANSITIONS:  # each seed has filled a different length
        width = max(array.shape[1] for array in arrays)
        return [_pad_columns(array, 0, width) for array in arrays]
    if name == BC_CUMULATIVE_WEIGHTS:
        # Other seeds' frames get no weight: the cumulative sum is 0 before a seed's frames, and TOTAL after.
        return [
            _pad_columns(array, offset, total_frames, end_value=TOTAL_WEIGHT)
            for array, offset in zip(arrays, offsets, strict=True)
        ]
    return arrays


def _pad_columns(array: np.ndarray, offset: int, width: int, end_value: int = 0) -> np.ndarray:
    """Pad axis 1 to `width`, with `offset` zeros in front and `end_value` at the end."""
    padding = [(0, 0)] * array.ndim
    padding[1] = (offset, width - offset - array.shape[1])
    return np.pad(array, padding, constant_values=(0, end_value))
