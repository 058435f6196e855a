"""Detects the format of a path, and opens it with the matching reader."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py

from robot_datasets.errors import SourceFormatError
from robot_datasets.formats import d4rl, minari, robomimic
from robot_datasets.formats.base import ImportSource, translate_read_errors

SUPPORTED_FORMATS = "a ROS 2 bag, or a dataset of robomimic, robosuite, D4RL, Minari in HDF5 or LeRobot v3"


def is_lerobot_dataset(path: Path) -> bool:
    return (path / "meta/info.json").is_file()


def find_main_file(path: Path) -> Path | None:
    """Return `path` if it is a file, or the HDF5 file of a Minari or robosuite directory."""
    names = (minari.MAIN_FILE_NAME, f"data/{minari.MAIN_FILE_NAME}", "demo.hdf5")
    for candidate in (path, *(path / name for name in names)):
        if candidate.is_file():
            return candidate
    return None


@contextmanager
def open_source(path: Path, replay: robomimic.Replayer, episode_steps: int | None) -> Iterator[ImportSource]:
    """Open a dataset for import. Read errors, including those inside the block, become SourceFormatError."""
    if is_lerobot_dataset(path):
        from robot_datasets.formats import lerobot_import

        with translate_read_errors(path, *lerobot_import.LIBRARY_ERRORS):
            yield lerobot_import.read_source(path)
        return
    main_path = find_main_file(path)
    if main_path is None or not h5py.is_hdf5(main_path):
        raise SourceFormatError(f"{path} is not {SUPPORTED_FORMATS}.")
    with translate_read_errors(path), h5py.File(main_path, "r", locking=False) as file:
        if "data" in file:
            yield robomimic.read_source(file, replay)
        elif "episode_0" in file:
            yield minari.read_source(file)
        elif "terminals" in file:
            yield d4rl.read_source(file, episode_steps)
        elif "spec" in file.attrs:
            raise SourceFormatError(
                f"{path} is already in robot_rl's format. Copy it into the dataset, "
                "or use `robot-rl data merge`."
            )
        else:
            content = ", ".join(list(file)[:8]) or "nothing"
            raise SourceFormatError(f"{path} is not {SUPPORTED_FORMATS}. It holds {content}.")
