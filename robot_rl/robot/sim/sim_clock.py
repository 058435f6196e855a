"""Paces a simulator: in real time, or in lock step with the safety node on /clock."""

import time
from collections.abc import Callable

from robot_rl.robot.ipc.messages import MessageCache, SafetyStatus

LOCK_STEP_TIMEOUT = 1.0  # s of real time for which /clock waits, if the previous period was acknowledged
INITIAL_TIME = 10.0  # s on /clock. Zero would mean that a stamp is not set


class SimulationClock:
    """Times the control periods of a simulator, at `speed` times real time.

    In lock step, a period lasts until the safety node has acknowledged that period's request.
    """

    def __init__(
        self,
        period: float,
        cache: MessageCache,
        *,
        speed: float = 1.0,
        is_lock_step: bool = False,
        get_monotonic_time: Callable[[], float] = time.monotonic,
    ) -> None:
        self.is_lock_step = is_lock_step
        self._period = period
        self._cache = cache
        self._speed = speed
        self._get_monotonic_time = get_monotonic_time
        self._simulated_time = INITIAL_TIME
        self._due_time = get_monotonic_time()
        self._was_acknowledged = False

    def get_ros_time(self) -> float:
        return self._simulated_time if self.is_lock_step else time.time()

    def wait_for_next_period(self, start_time: float, receive_messages: Callable[[float], None]) -> None:
        """End the period that began at the monotonic `start_time`. `receive_messages` takes a timeout."""
        self._due_time = max(self._due_time + self._period / self._speed, start_time)
        deadline = self._due_time
        if self.is_lock_step:
            timeout = LOCK_STEP_TIMEOUT if self._was_acknowledged else self._period
            deadline = max(deadline, start_time + timeout)
        receive_messages(0)
        while True:
            end_time = self._due_time if self._is_acknowledged() else deadline
            remaining_time = end_time - self._get_monotonic_time()
            if remaining_time <= 0:
                break
            receive_messages(remaining_time)
        self._was_acknowledged = self._is_acknowledged()
        self._simulated_time += self._period

    def _is_acknowledged(self) -> bool:
        # A hold for a late node lasts for real time, in which a fast clock would waste much of an episode.
        status = self._cache.get_latest(SafetyStatus) or SafetyStatus()
        return status.time > self._simulated_time - self._period / 2 and not status.active_fault
