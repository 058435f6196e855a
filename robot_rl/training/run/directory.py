"""Run directories: each holds one run, and is locked by the one process that trains in it."""

import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path

from robot_datasets.atomic_io import FileLock
from robot_datasets.errors import OutputPathError
from robot_rl.learning.vision.encoder_trainer import IMAGE_DIRECTORY_NAME
from robot_rl.robot.config.launch_config import ONLINE_DATASET_DIRECTORY
from robot_rl.training.run.checkpoint import CHECKPOINT_FILENAME


def get_seed_directory(group_directory: Path, seed: int) -> Path:
    return group_directory / f"seed-{seed}"


def list_run_directories(directory: Path) -> list[Path]:
    """Return the runs that `--seeds` created in `directory`, in order of seed, or else `directory` itself."""
    if (directory / CHECKPOINT_FILENAME).exists():
        return [directory]
    seed_directories = [path.parent for path in directory.glob(f"seed-*/{CHECKPOINT_FILENAME}")]
    return sorted(seed_directories, key=lambda path: (len(path.name), path.name)) or [directory]


def require_unused_directory(directory: Path) -> None:
    """Raise OutputPathError if `directory` holds more than hidden files and a robot's recorded episodes."""
    if (list_run_directories(directory)[0] / CHECKPOINT_FILENAME).exists():
        raise OutputPathError(
            f"{directory} already holds a run. Continue it with `robot-rl resume {directory}`, or choose "
            "another --out."
        )
    if not directory.exists():
        return
    if not directory.is_dir() or any(
        path.name != ONLINE_DATASET_DIRECTORY for path in directory.glob("[!.]*")
    ):
        raise OutputPathError(f"{directory} is not an empty directory. Choose another --out.")


def lock_run_directory(run_directory: Path) -> AbstractContextManager[FileLock]:
    """Lock `run_directory` without waiting. The returned context manager releases the lock."""
    try:
        return closing(FileLock(run_directory))
    except BlockingIOError:
        raise OutputPathError(
            f"Another process is training in {run_directory}. Stop it first, or choose another directory."
        ) from None


@contextmanager
def create_run_directory(run_directory: Path) -> Iterator[None]:
    """Create and lock `run_directory`. If the block fails before the first checkpoint, remove it again."""
    new_directories = [path for path in (run_directory, *run_directory.parents) if not path.exists()]
    run_directory.mkdir(parents=True, exist_ok=True)
    with lock_run_directory(run_directory):
        require_unused_directory(run_directory)
        try:
            yield
        finally:
            if not (run_directory / CHECKPOINT_FILENAME).exists():
                shutil.rmtree(run_directory / IMAGE_DIRECTORY_NAME, ignore_errors=True)
                with suppress(OSError):
                    for directory in new_directories:
                        directory.rmdir()
