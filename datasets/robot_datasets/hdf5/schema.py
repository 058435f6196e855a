"""File names, HDF5 array names, dtypes and chunking. datasets/README.md specifies the format."""

import json
import math
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from enum import IntEnum
from pathlib import Path

import h5py
import numpy as np
from h5py import h5d, h5p, h5s, h5t

from robot_datasets.episode import Controller, Episode, Mark
from robot_datasets.spec import Key, Spec

FORMAT_VERSION = 4  # the highest version that this release reads
EPISODE_KIND = "episode"
EXAMPLES_KIND = "examples"
FINISHED_SUFFIX = ".h5"
PARTIAL_SUFFIX = ".partial"
DROPPED_DIRECTORY = ".dropped"
HISTORY_DIRECTORY = ".history"
CHUNK_BYTES = 4096  # An image is larger, so each image is one chunk.


class NonFiniteArrayError(ValueError):
    """An array that is read or written holds NaN or infinity, which the format forbids."""


def select_format_version(spec: Spec, missing_keys: Sequence[str]) -> int:
    """Return the lowest format version that can represent a file, so that older releases can read it.

    Version 2 adds examples that lack some of the spec's observations, and version 4 structured spec keys.
    """
    return max(spec.format_version, 2 if missing_keys else 1)


def create_file(path: Path, spec: Spec, kind: str, missing_keys: Sequence[str] = ()) -> h5py.File:
    """Create a dataset file with its attributes. `missing_keys` are the observations that it omits."""
    # HDF5 releases its lock in SWMR mode, so writers use a FileLock instead.
    file = h5py.File(path, "w", libver=("v110", "v110"), locking=False)
    version = select_format_version(spec, missing_keys)
    file.attrs.update(kind=kind, format_version=version, spec=spec.to_json())
    if missing_keys:
        file.attrs["lacks"] = json.dumps(missing_keys)
    return file


def generate_path(directory: Path, kind: str) -> Path:
    """Return a file path that sorts by time, and is unique without coordination between writers or hosts."""
    timestamp = f"{datetime.now(timezone.utc):%Y%m%dT%H%M%S.%f}"
    return directory / f"{kind}-{timestamp}-{secrets.token_hex(3)}{FINISHED_SUFFIX}"


def make_enum_dtype(enum: type[IntEnum]) -> np.dtype:
    return h5py.enum_dtype({member.name: member.value for member in enum}, basetype="i1")


def create_contiguous_array(
    group: h5py.Group, name: str, shape: tuple[int, ...], dtype: np.dtype
) -> h5py.Dataset:
    """Equivalent to `group.create_dataset`, in a fraction of the time for small arrays."""
    link_properties = h5p.create(h5p.LINK_CREATE)
    link_properties.set_create_intermediate_group(True)
    link_properties.set_char_encoding(h5t.CSET_UTF8)
    datatype = h5t.py_create(dtype, logical=True)
    dataspace = h5s.create_simple(shape)
    return h5py.Dataset(h5d.create(group.id, name.encode(), datatype, dataspace, lcpl=link_properties))


def write_rows(array: h5py.Dataset, start: int, rows: np.ndarray) -> None:
    """Equivalent to `array[start : start + len(rows)] = rows`, in a fraction of the time for small arrays."""
    dataspace = array.id.get_space()
    dataspace.select_hyperslab((start, *[0] * (rows.ndim - 1)), rows.shape)
    array.id.write(h5s.create_simple(rows.shape), dataspace, np.ascontiguousarray(rows))


@dataclass(frozen=True)
class ArraySchema:
    """The name, row shape and dtype of an HDF5 array that grows by one row per step."""

    name: str
    row_shape: tuple[int, ...]
    dtype: np.dtype
    per_frame: bool  # T + 1 rows if true, and otherwise T

    @classmethod
    def from_key(cls, key: Key) -> "ArraySchema":
        return cls(f"observations/{key.name}", key.shape, np.dtype(key.dtype), per_frame=True)

    @property
    def row_bytes(self) -> int:
        return math.prod(self.row_shape) * self.dtype.itemsize

    def get_row_count(self, step_count: int) -> int:
        return step_count + 1 if self.per_frame else step_count

    def get_values(self, episode: Episode) -> np.ndarray:
        """Return the field or observation of `episode` that this array stores."""
        field_name, _, key_name = self.name.partition("/")
        if key_name:
            return episode.observations[key_name]
        return getattr(episode, field_name)

    def require_finite(self, values: np.ndarray) -> None:
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise NonFiniteArrayError(f"{self.name} holds NaN or infinity")

    def create_array(self, file: h5py.File, row_count: int = 0) -> h5py.Dataset:
        """Create the array. `row_count` 0 makes it resizable; otherwise small rows need no chunks."""
        shape = (row_count, *self.row_shape)
        rows_per_chunk = max(1, CHUNK_BYTES // self.row_bytes)
        if row_count and rows_per_chunk > 1:
            return create_contiguous_array(file, self.name, shape, self.dtype)
        return file.create_dataset(
            self.name,
            shape,
            self.dtype,
            maxshape=(None, *self.row_shape),
            chunks=(rows_per_chunk, *self.row_shape),
            # Compress only single-row chunks: appending to a compressed chunk rewrites committed rows.
            compression="lzf" if rows_per_chunk == 1 else None,
        )


STAMPS = ArraySchema("stamps", (), np.dtype("float64"), per_frame=True)
MARKS = ArraySchema("marks", (), make_enum_dtype(Mark), per_frame=True)
CONTROLLERS = ArraySchema("controllers", (), make_enum_dtype(Controller), per_frame=False)
REWARDS = ArraySchema("rewards", (), np.dtype("float32"), per_frame=False)


def make_action_schema(name: str, spec: Spec) -> ArraySchema:
    return ArraySchema(name, (len(spec.actions),), np.dtype("float32"), per_frame=False)


def list_episode_schemas(spec: Spec, has_rewards: bool) -> list[ArraySchema]:
    """List an episode file's arrays. Except for the observations, they are named after Episode's fields."""
    schemas = [
        *(ArraySchema.from_key(key) for key in spec.observations),
        STAMPS,
        MARKS,
        make_action_schema("actions", spec),
        make_action_schema("commanded", spec),
        CONTROLLERS,
    ]
    if has_rewards:
        schemas.append(REWARDS)
    return schemas
