"""The robot's files that one workstation has not acknowledged yet."""

import logging
from collections import deque
from pathlib import Path

from robot_datasets import UserError
from robot_datasets.hdf5.reader import read_summary
from robot_rl.robot.ipc.upload_manifest import MANIFEST_NAME, read_upload_manifest
from robot_rl.robot.sync.chunked_file import OutgoingFile

log = logging.getLogger(__name__)


class UploadQueue:
    """Follows a dataset's upload manifest, in order. It is not persistent: a new queue has every file."""

    def __init__(self, dataset_directory: Path) -> None:
        self.acknowledged_steps = 0
        self._directory = dataset_directory
        self._manifest_size = 0  # bytes, when it was last read
        self._listed_paths: set[Path] = set()
        self._pending_paths: deque[Path] = deque()
        self._current_file: OutgoingFile | None = None  # the first pending file, once it is open
        self._current_steps = 0

    @property
    def listed_count(self) -> int:
        return len(self._listed_paths)

    @property
    def pending_count(self) -> int:
        return len(self._pending_paths)

    def poll_manifest(self) -> None:
        """Enqueue the files that the recorder has added to the manifest."""
        manifest_path = self._directory / MANIFEST_NAME
        if not manifest_path.exists():
            return
        size = manifest_path.stat().st_size
        if size == self._manifest_size:
            return
        new_paths = [path for path in read_upload_manifest(self._directory) if path not in self._listed_paths]
        self._pending_paths.extend(new_paths)
        self._listed_paths.update(new_paths)
        self._manifest_size = size

    def open_next_file(self) -> OutgoingFile | None:
        """Return the first pending file. Unreadable files are skipped, with a warning."""
        while self._pending_paths and not self._current_file:
            try:
                self._current_steps = read_summary(self._pending_paths[0]).step_count
                self._current_file = OutgoingFile(self._pending_paths[0])
            except UserError as error:
                log.warning("Skipping the upload of an unreadable file: %s", error)
                self._pending_paths.popleft()
        return self._current_file

    def acknowledge_file(self, digest: str) -> Path | None:
        """Dequeue the current file and return its path, if `digest` identifies it."""
        if not self._current_file or digest != self._current_file.file_offer.digest:
            return None
        self._current_file = None
        self.acknowledged_steps += self._current_steps
        return self._pending_paths.popleft()
