"""Watches the safety node's inputs: sensors, the other nodes, the ROS graph and the operator's controls."""

import math
from collections.abc import Sequence

from robot_rl.config_loading import StrictModel
from robot_rl.robot.config.command_interfaces import COMMAND_TIMEOUT_PERIODS
from robot_rl.robot.config.robot_config import RobotConfig
from robot_rl.robot.faults import Fault, FaultCode
from robot_rl.robot.ipc.messages import (
    ActionRequest,
    EpisodeStatus,
    MessageCache,
    RecorderStatus,
    TeleopInput,
)
from robot_rl.robot.safety.reading_validation import create_validated_streams

# A peer's name is the subject of its fault.
LAUNCHER = "launcher"
RECORDER = "recorder"
HEARTBEAT_TYPES: dict[str, tuple[type[StrictModel], ...]] = {
    "teleop node": (TeleopInput,),
    "policy node": (EpisodeStatus, ActionRequest),
    RECORDER: (RecorderStatus,),
}


def list_peers(*, has_recorder: bool) -> list[str]:
    """The processes that must be responsive while the arm moves."""
    nodes = [peer for peer in HEARTBEAT_TYPES if has_recorder or peer != RECORDER]
    return [*nodes, LAUNCHER]


class Watchdog:
    """Finds the fault that holds the arm, or that prevents arming."""

    def __init__(self, robot: RobotConfig, message_cache: MessageCache, peers: Sequence[str]) -> None:
        self.streams = create_validated_streams(robot)
        self.last_seen_times = dict.fromkeys(peers, -math.inf)  # monotonic, by peer
        self.graph_fault: Fault | None = None  # set by the node, which has access to the ROS graph
        self.are_readings_valid = False  # as of the last `find_fault`
        self._message_cache = message_cache
        self._peer_timeout = COMMAND_TIMEOUT_PERIODS * robot.period
        self._operator_fault_time = math.inf

    def update_last_seen_times(self, launcher_time: float) -> None:
        """Take each node's time from its latest message. The launcher sends none."""
        for peer in self.last_seen_times:
            if peer == LAUNCHER:
                self.last_seen_times[peer] = launcher_time
            else:
                self.last_seen_times[peer] = max(
                    map(self._message_cache.get_send_time, HEARTBEAT_TYPES[peer])
                )

    def find_fault(self, now: float, monotonic_time: float) -> tuple[Fault | None, float]:
        """The fault that has lasted longest, and for how many seconds. Infinity means an immediate stop."""
        faults: list[tuple[Fault | None, float]] = []
        for stream in self.streams.values():
            if (overdue := stream.get_overdue_time(now)) > 0:
                faults.append((stream.find_fault(now), overdue))
        self.are_readings_valid = not faults
        if self.graph_fault:
            return self.graph_fault, math.inf
        for peer, last_seen in self.last_seen_times.items():
            if (silence := monotonic_time - last_seen) > self._peer_timeout:
                faults.append((self._create_peer_fault(peer, silence), silence - self._peer_timeout))
        teleop_input = self._message_cache.get_latest(TeleopInput)
        if teleop_input and teleop_input.fault:
            self._operator_fault_time = min(self._operator_fault_time, monotonic_time)
            faults.append((teleop_input.fault, monotonic_time - self._operator_fault_time))
        else:
            self._operator_fault_time = math.inf
        return max(faults, key=lambda fault_and_duration: fault_and_duration[1], default=(None, 0.0))

    def _create_peer_fault(self, peer: str, silence: float) -> Fault:
        limit = self._peer_timeout
        if silence == math.inf:
            message = f"The {peer} has not responded yet."
            return Fault(code=FaultCode.NODE_TIMEOUT, message=message, subject=peer, limit=limit)
        message = f"The {peer} has not responded for {silence:.2f} s; the limit is {limit:g} s."
        return Fault(code=FaultCode.NODE_TIMEOUT, message=message, subject=peer, value=silence, limit=limit)
