"""Crash-safe file operations: atomic writes, staging directories, locks and a free-space check."""

import fcntl
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from robot_datasets.errors import OutputPathError

STAGING_PREFIX = ".robot_rl-staging-"
RESERVE_BYTES = 64 * 2**20  # of disk space that writers leave free


class FileLock:
    """An advisory lock on a file or directory. The kernel releases it when its process dies, even by SIGKILL.

    Raises BlockingIOError if a conflicting lock exists.
    """

    def __init__(self, path: Path, *, shared: bool = False) -> None:
        # NFS grants an exclusive lock only on a file that is open for writing.
        open_flags = os.O_RDONLY if shared or path.is_dir() else os.O_RDWR
        operation = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        self._descriptor = os.open(path, open_flags)
        try:
            fcntl.flock(self._descriptor, operation | fcntl.LOCK_NB)
        except OSError:
            self.close()
            raise

    def close(self) -> None:
        os.close(self._descriptor)


def fsync_path(path: Path) -> None:
    """Flush a file's content, or a directory's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def rename_durably(source: Path, target: Path) -> None:
    """Rename `source` to `target`, and flush both the content and the new name to the disk."""
    fsync_path(source)
    source.replace(target)
    fsync_path(target.parent)


def find_existing_ancestor(path: Path) -> Path:
    """Return `path` or its closest existing ancestor, which is on the file system that `path` will be on."""
    candidates = (path, *path.resolve().parents)
    return next(candidate for candidate in candidates if candidate.exists())


def require_free_space(directory: Path, byte_count: int) -> None:
    """Raise OutputPathError unless `byte_count` plus RESERVE_BYTES are free in `directory`.

    HDF5 can crash the process when the disk fills during a write, so writers must stop before that.
    """
    free_bytes = shutil.disk_usage(directory).free
    if free_bytes < byte_count + RESERVE_BYTES:
        raise OutputPathError(
            f"The disk that holds {directory} is nearly full ({free_bytes // 2**20} MB free). "
            "Data that was already saved is intact. Free some space and try again."
        )


def generate_temporary_path(path: Path) -> Path:
    """Return a unique hidden path in the same directory as `path`."""
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block exits without an exception."""
    temporary_path = generate_temporary_path(path)
    try:
        yield temporary_path
        rename_durably(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def stage_directory(target: Path) -> Iterator[Path]:
    """Yield a hidden directory, whose content moves into `target` if the block exits without an exception.

    Staging directories that killed processes left in the same location are removed first.
    """
    parent = find_existing_ancestor(target)
    _remove_abandoned_staging_directories(parent)
    directory = parent / f"{STAGING_PREFIX}{secrets.token_hex(4)}"
    directory.mkdir()
    try:
        with closing(FileLock(directory)):
            yield directory
            _commit_staging_directory(directory, target)
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def _remove_abandoned_staging_directories(parent: Path) -> None:
    for directory in parent.glob(f"{STAGING_PREFIX}*"):
        # Locking fails if the directory's process is alive.
        with suppress(OSError), closing(FileLock(directory)):
            shutil.rmtree(directory)


def _commit_staging_directory(directory: Path, target: Path) -> None:
    for path in (*directory.rglob("*"), directory):
        fsync_path(path)
    if target.exists():
        for path in sorted(directory.iterdir()):
            path.rename(target / path.name)
        fsync_path(target)
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        rename_durably(directory, target)
