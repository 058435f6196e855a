"""Schedules the command gate's steps: a control period for each request, then braking if no other follows.

A position target is the sum of the applied moves. Adding each move to the measured pose would let an arm that
sags under its load creep.
"""

import math

import numpy as np

from robot_rl.robot.config.command_interfaces import COMMAND_TIMEOUT_PERIODS, MIN_TRAJECTORY_PERIODS, Setpoint
from robot_rl.robot.safety.command_gate import CommandGate
from robot_rl.robot.sensing.arm_pose import ArmPose

REQUEST_TOLERANCE = MIN_TRAJECTORY_PERIODS - 1  # how late a request may be, in periods, before braking starts
GOAL_TOLERANCE = 1e-9  # m and rad


class SetpointGenerator:
    """Decides when the gate steps, and with which desired velocity. Times are the robot's."""

    def __init__(self, gate: CommandGate, *, has_stepped_clock: bool) -> None:
        """A stepped clock, such as /clock, may skip intervals. Their steps then merge into one setpoint."""
        self._gate = gate
        self._has_stepped_clock = has_stepped_clock
        self._period = gate.interval * gate.steps_per_period
        self._velocity = gate.zero  # desired
        self._goal: ArmPose | None = None
        self._start_time = -math.inf  # of the current control period
        self._step_index = 0  # in the current control period
        self._step_budget = 0  # steps that belong to the current request. Later ones belong to the next
        self._is_braking = False
        self._reported_travel: np.ndarray | None = None  # the gate's travel that `report_move` has covered

    @property
    def is_idle(self) -> bool:
        return self._goal is None and self._gate.is_at_rest

    def start_period(self, velocity: np.ndarray, request_time: float, now: float) -> Setpoint | None:
        """Follow a request. `now` must not be before the gate's `earliest_time`."""
        gate = self._gate
        used_steps = max(0, self._step_index - self._step_budget)
        if gate.is_at_rest or self._reported_travel is None:
            used_steps = 0
            self._reported_travel = gate.travel
        if used_steps >= gate.steps_per_period:
            # Braking has used this request's period. Another step would delay every later request.
            if request_time < gate.earliest_time:
                self._step_budget = self._step_index
                return None
            used_steps = 0
        self._velocity = velocity
        self._goal = None
        self._is_braking = False
        self._start_time = now
        self._step_index = 0
        self._step_budget = gate.steps_per_period - used_steps
        return self._step(now)

    def report_move(self) -> np.ndarray:
        """The offset that the latest request results in. Call it once after each `start_period`."""
        travel = self._gate.predict_travel(self._velocity, self._step_budget - self._step_index)
        assert self._reported_travel is not None
        move = travel - self._reported_travel
        self._reported_travel = travel
        return move

    def brake(self) -> None:
        """Drop the rest of the current request."""
        self._velocity = self._gate.zero
        self._goal = None
        self._is_braking = True
        self._step_budget = 0
        self._reported_travel = None

    def approach(self, goal: ArmPose, now: float) -> None:
        """Move to `goal` in a straight line, as far as the position limits allow."""
        self._goal = self._gate.clip_to_position_limits(goal)
        self._start_time = now
        self._step_index = 0

    def get_due_time(self) -> float:
        """When the next step is due, unless a request comes first."""
        gate = self._gate
        due_time = self._start_time + self._step_index * gate.interval
        if self._goal is None and self._step_index >= self._step_budget:
            if gate.is_at_rest:
                return math.inf
            if not self._is_braking:  # leave time for a late request
                due_time += REQUEST_TOLERANCE * gate.interval
                if self._has_expired() and gate.can_stop_in_one_step:
                    due_time = max(due_time, self._start_time + COMMAND_TIMEOUT_PERIODS * self._period)
        return max(due_time, gate.earliest_time)

    def advance(self, now: float) -> Setpoint | None:
        """The setpoint that is due, if one is. In real time, a late step is never made up for."""
        if not self._has_stepped_clock:
            return self._step(now) if self.get_due_time() <= now else None
        setpoint = None
        while (due_time := self.get_due_time()) <= now:
            setpoint = self._step(due_time)
        return setpoint

    def _has_expired(self) -> bool:
        return self._step_index >= int((1 + REQUEST_TOLERANCE) * self._gate.steps_per_period)

    def _step(self, time: float) -> Setpoint:
        gate = self._gate
        assert gate.pose is not None
        velocity = gate.zero if self._has_expired() else self._velocity
        if self._goal is not None:
            offset = gate.pose.compute_offset_to(self._goal)
            velocity = gate.compute_approach_velocity(offset, 1.0, gate.interval)
            if np.abs(offset).max() < GOAL_TOLERANCE:
                self.brake()
                velocity = gate.zero
        self._step_index += 1
        return gate.step(velocity, time)
