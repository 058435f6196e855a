"""The policy node's requests to the safety node, which alone commands the robot."""

import numpy as np

from robot_rl.robot.config.robot_config import RobotConfig
from robot_rl.robot.faults import Fault, FaultCode
from robot_rl.robot.ipc.messages import ActionRequest, NodeTransport, RequestMode, SafetyStatus
from robot_rl.robot.runtime.control_rate import ControlRate
from robot_rl.robot.runtime.intervention import InterventionPolicy

ACKNOWLEDGEMENT_POLL_INTERVAL = 0.001  # s
SAFETY_NODE_TIMEOUT = Fault(
    code=FaultCode.NODE_TIMEOUT, message="The safety node does not respond.", subject="safety node"
)
INITIAL_STATUS = SafetyStatus(active_fault=SAFETY_NODE_TIMEOUT)


class SafetyClient:
    """Sends one ActionRequest in each control period, and reads the safety node's status."""

    def __init__(
        self, robot: RobotConfig, transport: NodeTransport, rate: ControlRate, policy: InterventionPolicy
    ) -> None:
        self.rate = rate
        self._robot = robot
        self._transport = transport
        self._policy = policy
        self._tick = 0

    @property
    def status(self) -> SafetyStatus:
        return self._transport.message_cache.get_latest(SafetyStatus) or INITIAL_STATUS

    @property
    def is_acknowledged(self) -> bool:
        """Whether `status` reports the result of the latest request."""
        return self.status.tick == self._tick

    def send_request(self, mode: RequestMode, action: np.ndarray | None = None) -> None:
        """`action` has shape (action_size,). None requests no motion."""
        delta_size = len(self._robot.motion_actions)
        if action is None and self._robot.action.kind == "direct":
            mode = "release"  # with direct actions, zero is also a command
        values = [0.0] * delta_size if action is None else action.tolist()
        # A gripper that holds a tool must not open because an episode starts.
        has_gripper_command = len(values) > delta_size and self._policy.gripper_command is not None
        self._tick += 1
        request = ActionRequest(
            tick=self._tick,
            time=self._transport.get_robot_time(),
            mode=mode,
            delta=tuple(values[:delta_size]),
            gripper_command=values[-1] if has_gripper_command else None,
        )
        self._transport.send_message(request)

    def run_period(self, mode: RequestMode, action: np.ndarray | None = None) -> None:
        """Send a request and wait for the next tick."""
        self.send_request(mode, action)
        self.rate.wait_for_tick()

    def wait_for_acknowledgement(self) -> bool:
        """Returns False after a timeout of `robot.max_age`."""
        deadline = self._transport.get_monotonic_time() + self._robot.max_age
        while not self.is_acknowledged and self._transport.get_monotonic_time() < deadline:
            self._transport.wait_for_messages(ACKNOWLEDGEMENT_POLL_INTERVAL)
        return self.is_acknowledged
