"""Reads D4RL's flat HDF5 files, in which the episode boundaries must be inferred."""

import logging
from dataclasses import dataclass
from itertools import pairwise

import h5py
import numpy as np

from robot_datasets.episode import Ending
from robot_datasets.formats.base import ImportedEpisode, ImportSource
from robot_datasets.formats.untrusted_input import open_child, read_child_array
from robot_datasets.lazy_array import concatenate_rows, iterate_blocks, slice_rows

log = logging.getLogger(__name__)
MAX_SAMPLE_ROWS = 20_000  # for estimating the standard deviation of the states
JUMP_FACTOR = 3  # times the 90th percentile of the step distances
MIN_JUMP_DISTANCE = 0.5  # in standard deviations


@dataclass(frozen=True)
class _D4rlArrays:
    """The arrays of all episodes, with one row per step."""

    states: h5py.Dataset
    actions: h5py.Dataset
    rewards: h5py.Dataset
    next_states: h5py.Dataset | None
    terminals: np.ndarray
    timeouts: np.ndarray | None


def read_source(file: h5py.File, episode_steps: int | None) -> ImportSource:
    """Open a D4RL file for import. `episode_steps` is the task's time limit, if known."""
    arrays = _open_arrays(file)
    boundaries = _find_episode_boundaries(arrays, episode_steps)
    episodes = (_read_episode(arrays, start, stop) for start, stop in pairwise(boundaries))
    return ImportSource("D4RL", episodes, len(boundaries) - 1)


def _open_arrays(file: h5py.File) -> _D4rlArrays:
    arrays = _D4rlArrays(
        states=open_child(file, "observations"),
        actions=open_child(file, "actions"),
        rewards=open_child(file, "rewards"),
        next_states=open_child(file, "next_observations") if "next_observations" in file else None,
        terminals=read_child_array(file, "terminals").ravel() != 0,
        timeouts=read_child_array(file, "timeouts").ravel() != 0 if "timeouts" in file else None,
    )
    row_count = len(arrays.states)
    for array in (arrays.actions, arrays.rewards, arrays.terminals, arrays.next_states):
        if array is not None and len(array) != row_count:
            raise ValueError(f"it has {row_count} observations, and another array has {len(array)} rows")
    return arrays


def _find_episode_boundaries(arrays: _D4rlArrays, episode_steps: int | None) -> list[int]:
    """Return the index of each episode's first row, followed by the total row count."""
    states = arrays.states
    is_last_step = arrays.terminals.copy()
    if arrays.timeouts is not None:
        is_last_step |= arrays.timeouts
    if arrays.next_states is not None:
        for rows, following_states in iterate_blocks(slice_rows(states, 1, len(states))):
            is_close = np.isclose(following_states, arrays.next_states[rows], rtol=1e-6, atol=1e-7)
            is_last_step[rows] |= ~is_close.reshape(len(following_states), -1).all(axis=1)
    elif arrays.timeouts is None and not episode_steps:
        is_jump = _find_jumps(states) & ~is_last_step
        is_last_step |= is_jump
        log.warning(
            "The file has no timeouts, so episodes were also split at %d jumps in the observations. "
            "If you know the time limit, pass it as --episode-steps.",
            is_jump.sum(),
        )

    boundaries = [0]
    for stop in np.unique([*(np.flatnonzero(is_last_step) + 1), len(states)]).tolist():
        if episode_steps:
            boundaries.extend(range(boundaries[-1] + episode_steps, stop, episode_steps))
        boundaries.append(stop)
    return boundaries


def _find_jumps(states: h5py.Dataset) -> np.ndarray:
    """Return a mask of the rows after which the state changes far more than in a typical step."""
    _, sample = next(iterate_blocks(slice_rows(states, 0, min(len(states), MAX_SAMPLE_ROWS))))
    std = sample.reshape(len(sample), -1).std(axis=0) + 1e-6
    distances = np.zeros(len(states), np.float32)
    for rows, following_states in iterate_blocks(slice_rows(states, 1, len(states))):
        differences = following_states.astype(np.float32) - states[rows]
        distances[rows] = np.linalg.norm(differences.reshape(len(differences), -1) / std, axis=1)
    return distances > max(JUMP_FACTOR * float(np.quantile(distances, 0.9)), MIN_JUMP_DISTANCE)


def _read_episode(arrays: _D4rlArrays, start: int, stop: int) -> ImportedEpisode:
    is_terminal = arrays.terminals[stop - 1]
    states = slice_rows(arrays.states, start, stop)
    if arrays.next_states is not None:
        states = concatenate_rows(states, slice_rows(arrays.next_states, stop - 1, stop))
    elif is_terminal:
        # Repeat the last state as the missing terminal state. No value target bootstraps from it.
        states = concatenate_rows(states, slice_rows(arrays.states, stop - 1, stop))
    step_count = states.shape[0] - 1
    return ImportedEpisode(
        name=f"rows {start} to {stop}",
        observations={"state": states},
        actions=arrays.actions[start : start + step_count],
        rewards=arrays.rewards[start:stop].ravel(),
        ending=Ending.TERMINATED if is_terminal else Ending.TRUNCATED,
    )
