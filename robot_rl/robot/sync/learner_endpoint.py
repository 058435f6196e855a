"""The workstation's transfer endpoint: it validates and stores episodes, and offers the newest policy."""

import logging
import re
from dataclasses import replace
from pathlib import Path
from threading import Event

from robot_datasets import Spec, UserError
from robot_datasets.atomic_io import rename_durably
from robot_datasets.errors import DatasetError
from robot_datasets.hdf5 import schema
from robot_datasets.hdf5.reader import (
    FileSummary,
    read_episode,
    read_examples,
    read_summary,
    require_self_contained,
)
from robot_rl.robot.sync.chunked_file import OutgoingFile
from robot_rl.robot.sync.endpoint import FileRejectedError
from robot_rl.robot.sync.packets import FileAck, Heartbeat, LearnerProgress

log = logging.getLogger(__name__)

RECEIVED_DIRECTORY_NAME = "received"  # a dataset inside the run directory
_FILENAME_PATTERN = re.compile(r"(?P<index>\d{7})-(?P<digest>[0-9a-f]{64})\.h5")


class LearnerEndpoint:
    """A TransferEndpoint that two threads share.

    The transfer thread appends to `received_files` and sets `file_received`. The training thread reads those,
    and sets `policy_file`, `progress` and `requires_rewards`.
    """

    max_file_bytes = 2**32

    def __init__(self, run_directory: Path, spec: Spec) -> None:
        self.directory = run_directory / RECEIVED_DIRECTORY_NAME
        self.spec = spec
        self.requires_rewards = False
        self.received_files: list[FileSummary] = []
        self.file_received = Event()
        self.policy_file: OutgoingFile | None = None
        self.progress: LearnerProgress | None = None  # None until the trainer is ready
        self.robot_has_pending_files = True
        self._digests: set[str] = set()
        self._received_steps = 0
        self._run_token: str | None = None
        self._last_rejection: FileAck | None = None

    def open_run(self, run_token: str) -> None:
        """Load the files received so far. Call it with the run locked; `run_token` identifies the run."""
        self._run_token = run_token
        for path in sorted(self.directory.glob(f"[!.]*{schema.FINISHED_SUFFIX}")):
            match = _FILENAME_PATTERN.fullmatch(path.name)
            if not match or int(match["index"]) != len(self.received_files):
                raise DatasetError(
                    f"{self.directory} was modified: expected file number {len(self.received_files)}, "
                    f"but found {path.name}. Restore the directory, or pass it to a new run as data:=."
                )
            self._register_file(read_summary(path), match["digest"])

    def get_run_token(self) -> str | None:
        return self._run_token

    def get_progress(self) -> LearnerProgress | None:
        """Return the trainer's `progress`, with the current count of received steps."""
        progress = self.progress
        if progress is None:
            return None
        return LearnerProgress(
            total_steps=progress.total_steps,
            received_steps=self._received_steps,
            trained_steps=progress.trained_steps,
            needs_random_actions=progress.needs_random_actions,
        )

    def get_outgoing_file(self) -> OutgoingFile | None:
        return self.policy_file

    def has_file(self, digest: str) -> bool:
        return digest in self._digests

    def accept_file(self, path: Path, digest: str) -> None:
        try:
            summary = self._validate_file(path)
        except UserError as error:
            log.warning("A file from the robot was rejected. %s", error)
            raise FileRejectedError(str(error)) from None
        stored_path = self.directory / f"{len(self.received_files):07}-{digest}{schema.FINISHED_SUFFIX}"
        rename_durably(path, stored_path)
        self._register_file(replace(summary, path=stored_path), digest)

    def handle_heartbeat(self, peer_id: str, heartbeat: Heartbeat) -> None:
        self.robot_has_pending_files = heartbeat.offer is not None
        ack = heartbeat.ack
        if ack and ack.rejection_reason is not None and ack != self._last_rejection:
            log.warning("The robot rejected a policy: %r", ack.rejection_reason)
            self._last_rejection = ack

    def _validate_file(self, path: Path) -> FileSummary:
        """Read all of the file, so that the trainer cannot fail on it later."""
        require_self_contained(path, self.max_file_bytes)
        summary = read_summary(path)
        summary.spec.require_match(self.spec, "the uploaded file", "the run")
        if summary.step_count:
            if read_episode(path).rewards is None and self.requires_rewards:
                raise DatasetError(
                    "The uploaded episode has no rewards, which this run requires. "
                    "Give both machines the same robot.yaml."
                )
        elif summary.missing_keys:
            raise DatasetError(
                "The uploaded file has no transitions, and its examples lack the observations "
                f"{sorted(summary.missing_keys)}. Pass image-only examples to the workstation with "
                "data:=DIRECTORY."
            )
        elif not summary.example_count:
            raise DatasetError("The uploaded file has neither transitions nor success examples.")
        else:
            read_examples(path)
        return summary

    def _register_file(self, summary: FileSummary, digest: str) -> None:
        self._digests.add(digest)
        self._received_steps += summary.step_count
        self.received_files.append(summary)
        self.file_received.set()
