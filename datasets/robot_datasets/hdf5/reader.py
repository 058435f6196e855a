"""Reads one dataset file, finished or partial, and validates it against the format.

It uses h5py's low-level API, which takes a third of the time of the high-level API on small files.
"""

import json
import math
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5f, h5p, h5s

from robot_datasets.episode import DEMONSTRATION_CONTROLLERS, Ending, Episode, Mark, Observation
from robot_datasets.errors import CorruptFileError, NonFiniteFileError, require_version
from robot_datasets.hdf5 import schema
from robot_datasets.hdf5.schema import ArraySchema
from robot_datasets.lazy_array import LazyArray
from robot_datasets.spec import Spec

# No HDF5 filter compresses better, so a larger declared size cannot be backed by data.
MAX_COMPRESSION_RATIO = 1100
MAX_UNCHECKED_BYTES = 2**20  # Arrays up to this size are not compared with the size of their file.

_parse_spec = lru_cache(maxsize=8)(Spec.from_json)


@dataclass(frozen=True)
class FileSummary:
    """The metadata of one dataset file, obtained without reading its observations."""

    path: Path
    spec: Spec
    step_count: int  # 0 for stand-alone examples
    example_count: int
    ending: Ending | None  # None for stand-alone examples
    motionless: bool = False
    demonstrated: bool = False  # whether any step is a demonstration
    missing_keys: frozenset[str] = frozenset()  # omitted observations; photos omit all but one camera


class EpisodeFileReader:
    """An open file of an episode or of stand-alone examples. Create one with `open_file`."""

    def __init__(self, path: Path, handle: h5f.FileID) -> None:
        self.path = path
        self.handle = handle
        require_version(int(self._read_attribute("format_version")), schema.FORMAT_VERSION, path)
        self.spec = _parse_spec(self._read_attribute("spec"))
        self.is_episode = self._read_attribute("kind") != schema.EXAMPLES_KIND
        if self.is_episode:
            self.step_count = self._read_integer("steps")
            # The initial frame is committed together with the first step.
            self.frame_count = self.step_count + 1 if self.step_count else 0
        else:
            self.step_count = 0
            self.frame_count = self._read_integer("count")

    @property
    def ending(self) -> Ending:
        if self.path.suffix == schema.PARTIAL_SUFFIX:
            return Ending.INTERRUPTED
        return Ending(self._read_integer("ending"))

    @property
    def missing_keys(self) -> frozenset[str]:
        """The names of the spec's observations that the file omits."""
        if not h5a.exists(self.handle, b"lacks"):
            return frozenset()
        return frozenset(json.loads(self._read_attribute("lacks")))

    @property
    def has_rewards(self) -> bool:
        return self.handle.links.exists(schema.REWARDS.name.encode())

    def list_schemas(self) -> list[ArraySchema]:
        return schema.list_episode_schemas(self.spec, self.has_rewards)

    def open_array(self, array_schema: ArraySchema) -> h5d.DatasetID:
        """Open an array, and validate its shape against the schema and the file size."""
        name = array_schema.name
        array = h5d.open(self.handle, name.encode())
        shape = array.shape
        row_count = self._get_row_count(array_schema)
        if not shape or shape[1:] != array_schema.row_shape or not 0 <= row_count <= shape[0]:
            raise ValueError(f"{name} has shape {shape}, not {(row_count, *array_schema.row_shape)}")
        byte_count = row_count * array_schema.row_bytes
        if byte_count > MAX_UNCHECKED_BYTES and byte_count > MAX_COMPRESSION_RATIO * self.path.stat().st_size:
            raise ValueError(f"{name} declares {row_count:,} rows, which the file is too small to hold")
        return array

    def read_array(self, array_schema: ArraySchema, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Read the rows `start:stop`, by default all committed rows, and verify that they are finite."""
        array = self.open_array(array_schema)
        if stop is None:
            stop = self._get_row_count(array_schema)
        values = np.empty((stop - start, *array_schema.row_shape), array_schema.dtype.str)
        if values.size:
            dataspace = array.get_space()
            dataspace.select_hyperslab((start, *[0] * len(array_schema.row_shape)), values.shape)
            array.read(h5s.create_simple(values.shape), dataspace, values)
        array_schema.require_finite(values)
        return values

    def _get_row_count(self, array_schema: ArraySchema) -> int:
        return self.frame_count if array_schema.per_frame else self.step_count

    def _read_attribute(self, name: str) -> Any:
        attribute = h5a.open(self.handle, name.encode())
        buffer = np.zeros(attribute.shape, attribute.dtype)
        attribute.read(buffer)
        value = buffer.item()
        return value.decode() if isinstance(value, bytes) else value

    def _read_integer(self, name: str) -> int:
        buffer = np.zeros((), np.int64)
        h5d.open(self.handle, name.encode()).read(h5s.create(h5s.SCALAR), h5s.ALL, buffer)
        return int(buffer)


@contextmanager
def open_file(path: Path) -> Iterator[EpisodeFileReader]:
    """Open a dataset file. Read errors, including those inside the block, become CorruptFileError."""
    is_finished = path.suffix != schema.PARTIAL_SUFFIX
    # A file whose writer died opens only in SWMR mode. That mode skips the check for truncation.
    mode = h5f.ACC_RDONLY if is_finished else h5f.ACC_RDONLY | h5f.ACC_SWMR_READ
    try:
        handle = h5f.open(os.fsencode(path), mode, _get_access_properties(is_finished))
        try:
            yield EpisodeFileReader(path, handle)
        finally:
            handle.close()
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        error_type = NonFiniteFileError if isinstance(error, schema.NonFiniteArrayError) else CorruptFileError
        raise error_type(f"{path} is damaged, or is not a robot_rl file: {error}", str(error)) from error


def read_summary(path: Path) -> FileSummary:
    with open_file(path) as file:
        if not file.is_episode:
            return FileSummary(
                path,
                file.spec,
                step_count=0,
                example_count=file.frame_count,
                ending=None,
                missing_keys=file.missing_keys,
            )
        actions = file.read_array(schema.make_action_schema("actions", file.spec))
        controllers = set(file.read_array(schema.CONTROLLERS).tolist())
        marks = file.read_array(schema.MARKS)
        return FileSummary(
            path,
            file.spec,
            step_count=file.step_count,
            example_count=int(np.count_nonzero(marks == Mark.YES)),
            ending=file.ending,
            motionless=file.spec.is_motionless(actions),
            demonstrated=not controllers.isdisjoint(DEMONSTRATION_CONTROLLERS),
        )


def read_episode(path: Path, *, lazily: bool = False) -> Episode:
    """Read an episode. With `lazily`, its images are LazyArrays, which reopen the file when sliced."""
    with open_file(path) as file:
        arrays: dict[str, Any] = {}
        for array_schema in file.list_schemas():
            if lazily and len(array_schema.row_shape) == 3:
                shape = (file.frame_count, *array_schema.row_shape)
                read_images = partial(read_rows, path, array_schema)
                arrays[array_schema.name] = LazyArray(shape, array_schema.dtype, read_images)
            else:
                arrays[array_schema.name] = file.read_array(array_schema)
        observations = {
            key.name: arrays.pop(ArraySchema.from_key(key).name) for key in file.spec.observations
        }
        rewards = arrays.pop(schema.REWARDS.name, None)
        return Episode(observations, rewards=rewards, ending=file.ending, **arrays)


def read_examples(path: Path, keys: Collection[str] | None = None) -> Observation:
    """Read stand-alone examples, or an episode's frames that are labelled as success, as (N, ...)."""
    with open_file(path) as file:
        selection = file.read_array(schema.MARKS) == Mark.YES if file.is_episode else slice(None)
        spec = file.spec.select_observations(keys) if keys else file.spec
        missing_keys = file.missing_keys
        stored_keys = [key for key in spec.observations if key.name not in missing_keys]
        return {key.name: file.read_array(ArraySchema.from_key(key))[selection] for key in stored_keys}


def read_rows(path: Path, array_schema: ArraySchema, start: int = 0, stop: int | None = None) -> np.ndarray:
    """Open a file, and read the rows `start:stop` of one array."""
    with open_file(path) as file:
        return file.read_array(array_schema, start, stop)


def require_self_contained(path: Path, max_bytes: int) -> None:
    """Raise CorruptFileError if a file refers to other files, or its arrays exceed `max_bytes` in memory.

    Call it before reading a file from another machine: an HDF5 file can name any path and declare any size.
    """
    with open_file(path) as reader:
        file = h5py.File(reader.handle)
        names: list[bytes] = []
        file.id.links.visit(names.append)
        if not all(isinstance(file.get(name, getlink=True), h5py.HardLink) for name in names):
            raise ValueError("it holds a link (soft or external)")
        nodes = (file[name] for name in names)
        arrays = [node for node in nodes if isinstance(node, h5py.Dataset)]
        if any(array.is_virtual or array.external for array in arrays):
            raise ValueError("it stores data in another file")
        byte_count = 0
        for array in arrays:
            # HDF5 allocates a full chunk even if the array is smaller.
            byte_count += max(array.size, math.prod(array.chunks or ())) * array.dtype.itemsize
        if byte_count > max_bytes:
            raise ValueError(f"it holds more than {max_bytes // 2**20} MB")


@cache
def _get_access_properties(is_finished: bool) -> h5p.PropFAID:
    properties = h5p.create(h5p.FILE_ACCESS)
    properties.set_file_locking(False, ignore_when_disabled=False)
    # With its default driver, HDF5 rejects a file that this process has open in h5py with locking enabled.
    if is_finished:
        properties.set_fapl_stdio()
    return properties
