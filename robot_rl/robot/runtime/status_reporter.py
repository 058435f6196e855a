"""The policy node's output to the operator: its status, and the results of events."""

import logging
from typing import Any

from robot_rl.robot.ipc.messages import EpisodeStatus, EventResult, NodeTransport, OperatorEvent

log = logging.getLogger(__name__)


class EpisodeStatusReporter:
    """Owns the EpisodeStatus. Each `changes` argument maps its field names to new values."""

    def __init__(self, transport: NodeTransport) -> None:
        self.status = EpisodeStatus()
        self._transport = transport

    def update_status(self, **changes: Any) -> None:
        if any(getattr(self.status, name) != value for name, value in changes.items()):
            self.status = self.status.model_copy(update=changes)
        self._transport.publish_status(self.status)

    def log_status(self, message: str, **changes: Any) -> None:
        """Show `message` in the log and on the operator page."""
        log.info("%s", message)
        self.update_status(note=message, **changes)

    def send_result(self, event: OperatorEvent, message: str, *, success: bool = True) -> None:
        self._transport.send_message(EventResult(event=event, success=success, message=message))

    def reject_event(self, event: OperatorEvent, message: str) -> None:
        """Send a failure result, and also show it as the status message."""
        self.log_status(message)
        self.send_result(event, message, success=False)
