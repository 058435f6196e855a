"""The interface between the transfer protocol and the application on each machine."""

from pathlib import Path
from typing import Protocol

from robot_datasets import Spec, UserError
from robot_rl.robot.sync.chunked_file import OutgoingFile
from robot_rl.robot.sync.packets import Heartbeat, LearnerProgress


class FileRejectedError(UserError):
    """A file was transferred intact, but failed the receiver's validation."""


class TransferEndpoint(Protocol):
    """Supplies the files to send, and validates and stores those that are received."""

    spec: Spec
    directory: Path  # of received files
    max_file_bytes: int

    def get_run_token(self) -> str | None:
        """Return the token of the run that the endpoint's episodes belong to, or None to accept any run."""

    def get_progress(self) -> LearnerProgress | None:
        """Return the training progress to send to the peer, if there is any."""

    def get_outgoing_file(self) -> OutgoingFile | None: ...

    def has_file(self, digest: str) -> bool: ...

    def accept_file(self, path: Path, digest: str) -> None:
        """Move a downloaded file to its final path, or raise FileRejectedError."""

    def handle_heartbeat(self, peer_id: str, heartbeat: Heartbeat) -> None: ...
