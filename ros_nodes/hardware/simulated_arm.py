"""How the safety node treats a simulated arm differently. robot_rl.robot.safety has no such branch."""

import math

from robot_rl.robot.config.robot_config import RobotConfig
from robot_rl.robot.faults import FaultCode
from robot_rl.robot.ipc.messages import ActionRequest, MessageCache
from robot_rl.robot.safety.supervisor import SafetySupervisor
from robot_rl.robot.safety.tracking_error_guard import DEFAULT_TWIST_STALL_ALLOWANCE


class SimAutoArmer:
    """Arms a simulated arm between episodes, as an operator would, unless the operator has stopped it."""

    def __init__(self, supervisor: SafetySupervisor, message_cache: MessageCache) -> None:
        self._supervisor = supervisor
        self._message_cache = message_cache

    def arm_if_resetting(self) -> None:
        """Call it after each update of the supervisor."""
        stop_fault = self._supervisor.stop_fault
        if stop_fault and stop_fault.code is FaultCode.OPERATOR_STOP:
            return
        request = self._message_cache.get_latest(ActionRequest)
        if request and request.mode == "release":
            self._supervisor.arm()


def get_twist_stall_allowance(robot: RobotConfig) -> float:
    """It is unlimited in simulation, where a task may press on its objects indefinitely."""
    return math.inf if robot.sim else DEFAULT_TWIST_STALL_ALLOWANCE
