"""Edits of finished files. A crash leaves either the old or the new file, and no file is deleted."""

import shutil
from pathlib import Path

import h5py
import numpy as np

from robot_datasets.atomic_io import atomic_write, rename_durably, require_free_space
from robot_datasets.hdf5 import schema


def set_marks(path: Path, marks: np.ndarray) -> None:
    """Replace an episode's success labels, (T + 1,)."""
    # Edit a copy, because HDF5 cannot open a file whose writer died.
    require_free_space(path.parent, path.stat().st_size)
    with atomic_write(path) as temporary_path:
        shutil.copy(path, temporary_path)
        with h5py.File(temporary_path, "r+", locking=False) as file:
            file[schema.MARKS.name][: len(marks)] = marks


def drop_file(path: Path) -> None:
    """Move a file into its dataset's `.dropped` directory, which readers ignore."""
    dropped_path = get_dropped_path(path)
    dropped_path.parent.mkdir(exist_ok=True)
    if dropped_path.exists():  # The file was dropped once, and then merged in again.
        rename_durably(dropped_path, schema.generate_path(dropped_path.parent, path.stem))
    rename_durably(path, dropped_path)


def restore_file(path: Path) -> None:
    """Move a dropped file back to `path`."""
    rename_durably(get_dropped_path(path), path)


def get_dropped_path(path: Path) -> Path:
    return path.parent / schema.DROPPED_DIRECTORY / path.name
