"""Writes dataset files. A streamed episode loses at most its last second to SIGKILL or a full disk.

A streamed file is in HDF5's SWMR mode, and its `steps` scalar counts the committed steps: the rows are
flushed first, and then the count. The file is named *.partial, and locked, until the episode ends.
"""

import math
import time
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from robot_datasets.atomic_io import (
    FileLock,
    fsync_path,
    generate_temporary_path,
    rename_durably,
    require_free_space,
)
from robot_datasets.episode import Ending, Episode, Frame, Observation, Step
from robot_datasets.errors import SpecError
from robot_datasets.hdf5 import schema
from robot_datasets.lazy_array import iterate_blocks
from robot_datasets.spec import Spec

COMMIT_SECONDS = 0.5


def write_episode(path: Path, spec: Spec, episode: Episode) -> None:
    """Write a complete episode, whose arrays may be LazyArrays, to a path that readers do not list yet.

    Raises ValueError if an array has the wrong shape or is not finite.
    """
    directory = path.parent
    with schema.create_file(path, spec, schema.EPISODE_KIND) as file, np.errstate(over="ignore"):
        _create_scalars(file, len(episode), episode.ending)
        for array_schema in schema.list_episode_schemas(spec, episode.rewards is not None):
            values = array_schema.get_values(episode)
            row_count = array_schema.get_row_count(len(episode))
            expected_shape = (row_count, *array_schema.row_shape)
            if values.shape != expected_shape:
                raise ValueError(f"{array_schema.name} has shape {values.shape}, not {expected_shape}")
            array = array_schema.create_array(file, row_count)
            for rows, block in iterate_blocks(values):
                require_free_space(directory, block.nbytes)
                converted_block = np.ascontiguousarray(block, array_schema.dtype.str)
                array_schema.require_finite(converted_block)
                schema.write_rows(array, rows.start, converted_block)


def write_examples(path: Path, spec: Spec, examples: Observation) -> None:
    """Write stand-alone examples, given as arrays of (N, ...) for some or all observations of `spec`."""
    example_count = len(next(iter(examples.values())))
    missing_keys = [key.name for key in spec.observations if key.name not in examples]
    with schema.create_file(path, spec, schema.EXAMPLES_KIND, missing_keys) as file:
        file["count"] = example_count
        for key in spec.observations:
            if key.name in examples:
                array = schema.ArraySchema.from_key(key).create_array(file, example_count)
                array[:] = examples[key.name]


def _create_scalars(file: h5py.File, step_count: int, ending: Ending) -> None:
    file.create_dataset("steps", data=step_count, dtype="int64")
    file.create_dataset("ending", data=ending, dtype=schema.make_enum_dtype(Ending))


class SwmrEpisodeFile:
    """An HDF5 episode file that grows by atomically committed blocks of steps."""

    def __init__(self, path: Path, spec: Spec, has_rewards: bool) -> None:
        self.step_count = 0
        self._directory = path.parent
        self._file = schema.create_file(path, spec, schema.EPISODE_KIND)
        self._arrays = {
            array_schema: array_schema.create_array(self._file)
            for array_schema in schema.list_episode_schemas(spec, has_rewards)
        }
        _create_scalars(self._file, 0, Ending.INTERRUPTED)
        self._steps_scalar = self._file["steps"]
        self._ending_scalar = self._file["ending"]
        self._file.swmr_mode = True

    def append_block(self, block: Episode) -> None:
        """Commit the steps of `block`, whose first frame is the last frame of the previous block."""
        byte_count = sum(array_schema.get_values(block).nbytes for array_schema in self._arrays)
        require_free_space(self._directory, byte_count)
        new_step_count = self.step_count + len(block)
        for array_schema, array in self._arrays.items():
            stored_row_count = array_schema.get_row_count(self.step_count) if self.step_count else 0
            overlap_row_count = stored_row_count - self.step_count
            array.resize(array_schema.get_row_count(new_step_count), axis=0)
            array[stored_row_count:] = array_schema.get_values(block)[overlap_row_count:]
        self._file.flush()
        self._steps_scalar[()] = new_step_count
        self.step_count = new_step_count
        self._file.flush()
        self._ending_scalar[()] = block.ending

    def set_marks(self, marks: np.ndarray) -> None:
        self._arrays[schema.MARKS][:] = marks
        self._file.flush()

    def close(self) -> None:
        self._file.close()


class EpisodeWriter:
    """Streams steps to disk. As a context manager, it saves the appended steps even after an exception."""

    def __init__(self, directory: Path, spec: Spec, first_frame: Frame, has_rewards: bool) -> None:
        self.path = schema.generate_path(directory, schema.EPISODE_KIND)
        self._partial_path = self.path.with_suffix(schema.PARTIAL_SUFFIX)
        self._spec = spec
        self._has_rewards = has_rewards
        self._block_first_frame = self._validate_frame(first_frame)
        self._pending_steps: list[Step] = []
        self._last_commit_time = time.monotonic()
        self._is_open = True

        # The file stays hidden until it is readable and locked. Otherwise it would appear abandoned.
        require_free_space(directory, 0)
        temporary_path = generate_temporary_path(self.path)
        self._file = SwmrEpisodeFile(temporary_path, spec, has_rewards)
        self._lock = FileLock(temporary_path)
        rename_durably(temporary_path, self._partial_path)

    def append(self, step: Step) -> None:
        """Validate and queue a step. The queue is committed every COMMIT_SECONDS."""
        if self._has_rewards and (step.reward is None or not math.isfinite(step.reward)):
            raise SpecError(
                f"This episode records rewards, which must be finite, but a reward is {step.reward}."
            )
        validated_step = replace(
            step,
            action=self._spec.validate_action(step.action),
            commanded=self._spec.validate_action(step.commanded),
            frame=self._validate_frame(step.frame),
        )
        self._pending_steps.append(validated_step)
        if time.monotonic() - self._last_commit_time >= COMMIT_SECONDS:
            self._commit_pending_steps()
            fsync_path(self._partial_path)

    def set_marks(self, marks: np.ndarray) -> None:
        """Replace the success labels of all frames so far, (T + 1,). Requires at least one step."""
        self._commit_pending_steps()
        self._file.set_marks(marks)

    def close(self) -> None:
        """Save the episode, unless it is empty. It is INTERRUPTED unless its last step has an `ending`."""
        if self._is_open:
            try:
                self._commit_pending_steps()
            finally:
                self._close_file(save=self._file.step_count > 0)

    def discard(self) -> None:
        """Close and delete the episode."""
        if self._is_open:
            self._close_file(save=False)

    def __enter__(self) -> "EpisodeWriter":
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def _validate_frame(self, frame: Frame) -> Frame:
        return replace(frame, observation=self._spec.validate_observation(frame.observation))

    def _commit_pending_steps(self) -> None:
        # Clear the queue first, so that close() does not repeat a commit that Ctrl-C interrupted.
        steps = self._pending_steps
        self._pending_steps = []
        if steps:
            first_frame = self._block_first_frame
            self._block_first_frame = steps[-1].frame
            self._file.append_block(Episode.from_steps(first_frame, steps))
        self._last_commit_time = time.monotonic()

    def _close_file(self, save: bool) -> None:
        self._is_open = False
        try:
            self._file.close()
            if save:
                rename_durably(self._partial_path, self.path)
            else:
                self._partial_path.unlink()
        finally:
            self._lock.close()
