"""Debounces a gripper that is commanded through an action, where each goal cancels the last."""

import math

from robot_rl.robot.config.command_interfaces import GripperConfig

MIN_GOAL_INTERVAL = 0.5  # s
DEAD_BAND = 0.2  # of a command from -1 (open) to 1 (closed)


class GripperFilter:
    """Commands on a topic pass unchanged. Action goals are binary and rate-limited."""

    def __init__(self, gripper: GripperConfig | None) -> None:
        self._gripper = gripper
        self.last_command: float | None = None
        self._command_time = -math.inf

    def filter_command(self, command: float | None, now: float) -> float | None:
        """The command to send, or None to send nothing."""
        if command is None or self._gripper is None:
            return None
        if self._gripper.action:
            is_undecided = abs(command) < DEAD_BAND and self.last_command is not None
            command = 1.0 if command > 0 else -1.0
            if is_undecided or command == self.last_command or now - self._command_time < MIN_GOAL_INTERVAL:
                return None
        self.last_command = command
        self._command_time = now
        return command
