"""The robot's transfer endpoint: it uploads committed episodes, and validates and stores new policies."""

import logging
from pathlib import Path

from robot_datasets import Spec, UserError
from robot_datasets.atomic_io import atomic_write, rename_durably
from robot_rl.control.onnx_policy import OnnxPolicy
from robot_rl.robot.ipc.messages import RANDOM_POLICY_ID, SyncStatus
from robot_rl.robot.sync.chunked_file import OutgoingFile
from robot_rl.robot.sync.endpoint import FileRejectedError
from robot_rl.robot.sync.packets import FileAck, Heartbeat, LearnerProgress
from robot_rl.robot.sync.upload_queue import UploadQueue

log = logging.getLogger(__name__)

# Files in the robot's dataset directory.
RECEIVED_POLICY_FILENAME = ".policy.onnx"
RUN_TOKEN_FILENAME = ".run"


class ActorEndpoint:
    """A TransferEndpoint that stores no record of its uploads: each new peer is offered every file."""

    max_file_bytes = 2**30

    def __init__(self, dataset_directory: Path, spec: Spec, max_steps_ahead: int | None = None) -> None:
        """`max_steps_ahead` limits the steps by which data collection may lead the learner."""
        self.directory = dataset_directory
        self.spec = spec
        self._max_steps_ahead = max_steps_ahead
        self._uploads = UploadQueue(dataset_directory)
        self._peer_id: str | None = None
        self._run_token: str | None = None
        token_path = dataset_directory / RUN_TOKEN_FILENAME
        if token_path.exists():
            self._run_token = token_path.read_text() or None
        self._policy_digest: str | None = None
        self._use_random_policy = False  # until the first policy arrives
        self._progress: LearnerProgress | None = None
        self._target_steps = 0  # the dataset size at which the robot waits for the learner
        self._last_warning: str | None = None

    def get_status(self, connection_error: str | None) -> SyncStatus:
        """Return the status for the other nodes. `connection_error` is None while there is a connection."""
        progress = self._progress
        fallback_policy = RANDOM_POLICY_ID if self._use_random_policy else ""
        return SyncStatus(
            problem=connection_error or "",
            note=self._last_warning or "",
            policy=self._policy_digest or fallback_policy,
            target=self._target_steps,
            wanted=progress.total_steps if progress else 0,
            learned=progress.trained_steps if progress else 0,
            sent=self._uploads.listed_count - self._uploads.pending_count,
            unsent=self._uploads.pending_count,
            enough=progress is not None and progress.received_steps >= progress.total_steps,
        )

    def get_run_token(self) -> str | None:
        """The first episode binds the dataset to its run: another run's task may need other labels."""
        self._uploads.poll_manifest()
        return self._run_token if self._uploads.listed_count else None

    def get_progress(self) -> None:
        return None

    def get_outgoing_file(self) -> OutgoingFile | None:
        self._uploads.poll_manifest()
        return self._uploads.open_next_file()

    def has_file(self, digest: str) -> bool:
        return digest == self._policy_digest

    def accept_file(self, path: Path, digest: str) -> None:
        try:
            OnnxPolicy(path).spec.require_match(self.spec, "the received policy", "the robot")
        except UserError as error:
            self._report_warning(f"A new policy was rejected. {error}")
            raise FileRejectedError(str(error)) from None
        rename_durably(path, self.directory / RECEIVED_POLICY_FILENAME)
        self._policy_digest = digest

    def handle_heartbeat(self, peer_id: str, heartbeat: Heartbeat) -> None:
        if heartbeat.run_token != self._run_token:
            with atomic_write(self.directory / RUN_TOKEN_FILENAME) as temporary_path:
                temporary_path.write_text(heartbeat.run_token or "")
            self._run_token = heartbeat.run_token
        if peer_id != self._peer_id:
            self._peer_id = peer_id
            self._uploads = UploadQueue(self.directory)
        if heartbeat.ack:
            self._handle_ack(heartbeat.ack)
        self._uploads.poll_manifest()
        if heartbeat.progress:
            self._handle_progress(heartbeat.progress)

    def _handle_ack(self, ack: FileAck) -> None:
        path = self._uploads.acknowledge_file(ack.digest)
        if path and ack.rejection_reason is not None:
            self._report_warning(
                f"The workstation rejected {path.name}, which remains on the robot. {ack.rejection_reason}"
            )

    def _handle_progress(self, progress: LearnerProgress) -> None:
        self._progress = progress
        self._use_random_policy |= progress.needs_random_actions
        if self._uploads.pending_count:
            return  # it is not known yet how many of the received steps are from this dataset
        step_limit = progress.total_steps
        if self._max_steps_ahead:
            step_limit = min(step_limit, progress.trained_steps + self._max_steps_ahead)
        self._target_steps = self._uploads.acknowledged_steps + step_limit - progress.received_steps

    def _report_warning(self, message: str) -> None:
        log.warning("%s", message)
        self._last_warning = message
