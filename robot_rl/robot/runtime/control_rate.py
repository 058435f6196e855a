"""The control rate: ticks on a fixed grid, each shifted to just after the arrival of new observations."""

import math

from robot_rl.robot.ipc.messages import NodeTransport
from robot_rl.robot.sensing.time_sync import TimeSynchronizer

MAX_EARLY_TIME = 0.0025  # s, by which a tick may precede its due time
TIME_TOLERANCE = 1e-6  # s


class ControlRate:
    """A fixed-rate timer in the robot's time."""

    def __init__(self, transport: NodeTransport, synchronizer: TimeSynchronizer, period: float) -> None:
        self._transport = transport
        self._synchronizer = synchronizer
        self._period = period
        self._early_time = min(MAX_EARLY_TIME, period / 4)
        self.last_tick_time = transport.get_robot_time()
        self.lost_tick_count = 0
        self._due_time = self.last_tick_time + period

    def wait_for_tick(self) -> None:
        """Wait until the due time, or until readings arrive just before it.

        If no reading has arrived since the last tick, wait for one for up to half a period more.
        """
        transport = self._transport
        due_time = self._due_time
        earliest_time = due_time - self._early_time
        latest_time = due_time + self._period / 2
        while transport.get_robot_time() < earliest_time:
            transport.wait_for_messages(earliest_time - transport.get_robot_time())
        transport.wait_for_messages(0)
        window_start_time = transport.get_robot_time()
        while (now := transport.get_robot_time()) < latest_time:
            arrival_time = self._synchronizer.arrival_time
            is_due = now >= due_time - TIME_TOLERANCE
            if arrival_time > window_start_time or (is_due and arrival_time > self.last_tick_time):
                break
            wake_time = latest_time if is_due else due_time
            transport.wait_for_messages(wake_time - now, eager=True)
        skipped_count = max(0, math.floor((now - due_time) / self._period + 0.4))
        self.last_tick_time = now
        self.lost_tick_count += skipped_count
        self._due_time = due_time + (1 + skipped_count) * self._period

    def align_to_readings(self) -> None:
        """Tick when readings arrive, and move the grid there, in phase with a sensor at the control rate."""
        transport = self._transport
        earliest_time = self._due_time - self._early_time
        deadline = earliest_time + self._period
        while self._synchronizer.arrival_time < earliest_time and transport.get_robot_time() < deadline:
            transport.wait_for_messages(deadline - transport.get_robot_time(), eager=True)
        self.last_tick_time = transport.get_robot_time()
        self._due_time = self.last_tick_time + self._period
