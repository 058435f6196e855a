"""Reports the safety node's state on /diagnostics and in the log."""

import logging
import math
from collections.abc import Mapping
from typing import Any

from robot_rl.robot.config.command_interfaces import build_header_fields
from robot_rl.robot.faults import Fault
from robot_rl.robot.ipc.messages import EpisodeStatus, SafetyState, SafetyStatus
from robot_rl.robot.sensing.topic_buffer import TopicBuffer
from ros_nodes.transport.node_transport import RosNodeTransport

log = logging.getLogger(__name__)
LOG_DELAY = 3.0  # s, for which a fault must be active before it is logged
# The levels of a DiagnosticStatus.
OK = b"\0"
WARN = b"\1"
ERROR = b"\2"

LEVELS = {SafetyState.ARMED: OK, SafetyState.DISARMED: WARN, SafetyState.HOLDING: WARN}


class DiagnosticsPublisher:
    """Publishes a DiagnosticStatus for the safety state, each monitored topic and the observations."""

    def __init__(self, transport: RosNodeTransport, streams: Mapping[str, TopicBuffer]) -> None:
        self._transport = transport
        self._streams = streams
        self._publish = transport.node.create_publisher(
            "/diagnostics", "diagnostic_msgs/msg/DiagnosticArray", 10
        )
        self._last_status = SafetyStatus()
        self._log_time = math.inf  # when to log the active fault

    def publish_status(self, status: SafetyStatus) -> None:
        transport = self._transport
        self._log_changes(status)
        summary = "Armed." if status.armed else status.reason
        if status.active_fault:
            summary += f" {status.active_fault}"
        level = LEVELS.get(status.state, ERROR)
        safety = self._create_diagnostic("safety", level, summary, status.stop_fault or status.active_fault)
        safety["values"].append({"key": "state", "value": status.state.value})
        diagnostics = [safety]

        faults = {
            name: stream.find_fault(transport.get_robot_time()) for name, stream in self._streams.items()
        }
        if episode_status := transport.message_cache.get_latest(EpisodeStatus):
            faults["observations"] = episode_status.fault
        for name, fault in faults.items():
            level = ERROR if fault else OK
            diagnostics.append(self._create_diagnostic(name, level, str(fault or "Up to date."), fault))
        self._publish(build_header_fields(transport.node.get_ros_time()) | {"status": diagnostics})

    def _log_changes(self, status: SafetyStatus) -> None:
        last_status = self._last_status
        self._last_status = status
        if status.armed and not last_status.armed:
            log.info("Armed.")
        elif status.stop_fault and not status.stop_fault.has_same_cause(last_status.stop_fault):
            log.info("Stopped. %s", status.stop_fault)
        if status.active_fault is None:
            return
        if not status.active_fault.has_same_cause(last_status.active_fault):
            self._log_time = self._transport.get_monotonic_time() + LOG_DELAY
        elif self._transport.get_monotonic_time() > self._log_time:
            self._log_time = math.inf
            log.warning("Cannot arm. %s", status.active_fault)

    def _create_diagnostic(self, name: str, level: bytes, text: str, fault: Fault | None) -> dict[str, Any]:
        fields = fault.model_dump(mode="json", exclude={"message"}, exclude_none=True) if fault else {}
        return {
            "name": f"robot_rl: {name}",
            "level": level,
            "message": text,
            "hardware_id": self._transport.launch_config.robot.name,
            "values": [{"key": key, "value": value} for key, value in fields.items()],
        }
