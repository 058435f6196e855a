"""The safety node's state machine. docs/concepts/safety.md describes its states.

A hold lasts while a fault is active, and ends by itself. A stop is latched until the operator arms again.
Both brake at the acceleration limit.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from robot_rl.robot.config.command_interfaces import Setpoint
from robot_rl.robot.config.robot_config import RobotConfig
from robot_rl.robot.faults import Fault, FaultCode
from robot_rl.robot.ipc.messages import ActionRequest, EventResult, MessageCache, SafetyState, SafetyStatus
from robot_rl.robot.safety.arm_commander import ArmCommander
from robot_rl.robot.safety.gripper_filter import GripperFilter
from robot_rl.robot.safety.limit_monitors import LimitMonitor, create_limit_monitors
from robot_rl.robot.safety.tracking_error_guard import DEFAULT_TWIST_STALL_ALLOWANCE
from robot_rl.robot.safety.watchdog import Watchdog

HOLD_TIMEOUT = 0.5  # s. A longer hold becomes a stop
FAULT_REFRESH_INTERVAL = 0.5  # s, between updates of an active fault's value, each of which is a message
MAX_REQUEST_AGE = 0.99  # periods. Following an older request would leave every later one a period late
OPERATOR_STOP = Fault(code=FaultCode.OPERATOR_STOP, message="The operator pressed stop.")
LAUNCH_ENDED = Fault(code=FaultCode.LAUNCH_ENDED, message="The launch has ended.")


@dataclass
class SafetyOutput:
    """What the node must publish after one update."""

    setpoint: Setpoint | None = None
    gripper_command: float | None = None  # from -1 (open) to 1 (closed)
    results: list[EventResult] = field(default_factory=list)


class SafetySupervisor:
    """Decides, from requests, operator events and faults, whether the arm follows, holds or stops."""

    def __init__(
        self,
        robot: RobotConfig,
        message_cache: MessageCache,
        peers: Sequence[str],
        *,
        has_stepped_clock: bool = False,
        twist_stall_allowance: float = DEFAULT_TWIST_STALL_ALLOWANCE,
    ) -> None:
        self._robot = robot
        self._message_cache = message_cache
        self.watchdog = Watchdog(robot, message_cache, peers)
        self.streams = self.watchdog.streams
        self.commander: ArmCommander | None = None  # a task with direct actions has no arm
        if robot.action.kind != "direct":
            self.commander = ArmCommander(
                robot,
                self.streams,
                has_stepped_clock=has_stepped_clock,
                twist_stall_allowance=twist_stall_allowance,
            )
        self._gripper = GripperFilter(robot.gripper)
        self._monitors: list[LimitMonitor] = []
        self._low, self._high = np.array([(move.low, move.high) for move in robot.motion_actions]).T

        self.state = SafetyState.DISARMED
        self.stop_fault: Fault | None = None
        self._active_fault: Fault | None = None
        self._is_shutting_down = False
        self._fault_refresh_time = -math.inf
        self._last_update_time = math.inf  # monotonic

        self._request = ActionRequest(tick=-1, time=0.0, mode="move")  # the last one that was processed
        self._applied: tuple[float, ...] | None = ()  # None until `get_status` has computed it
        self._is_at_home = False

    def get_status(self) -> SafetyStatus:
        """Call it after each `update`, once the output is published: it predicts the applied move."""
        commander = self.commander
        if self._applied is None:
            assert commander
            move = commander.report_move()[: len(self._low)]
            self._applied = tuple(np.minimum(np.maximum(move, self._low), self._high).tolist())
        return SafetyStatus(
            state=self.state,
            stop_fault=self.stop_fault,
            active_fault=self._active_fault,
            is_commanding=commander is not None and commander.is_commanding,
            tick=self._request.tick,
            time=self._request.time,
            applied=self._applied,
            grip=self._gripper.last_command,
            at_home=self._is_at_home,
        )

    def get_next_update_time(self) -> float:
        """The robot's time at which `update` has another setpoint to give."""
        if self.commander is None:
            return math.inf
        return self.commander.earliest_time if self._get_new_request() else self.commander.get_due_time()

    def update(self, now: float, monotonic_time: float) -> SafetyOutput:
        """Call it when a request arrives, at `get_next_update_time`, and at least twice in each period."""
        output = SafetyOutput()
        commander = self.commander
        self._check_inputs(now, monotonic_time)
        self._handle_events(monotonic_time, output)
        if (
            self.state.is_armed
            and self.watchdog.are_readings_valid
            and (fault := self._find_measured_fault(now))
        ):
            self.stop(fault)
        self._update_hold()

        request = self._get_new_request()
        if commander and (request is None or commander.get_due_time() < request.time):
            output.setpoint = commander.advance(now)
        if request and (commander is None or now >= commander.earliest_time):
            self._process_request(request, now, output)
        if commander and (self.state is SafetyState.STOPPING or self._request.mode == "release"):
            commander.continue_stop(now, are_readings_valid=self.watchdog.are_readings_valid)
        if self.state is SafetyState.STOPPING and not (commander and commander.is_commanding):
            self.state = SafetyState.STOPPED
        return output

    def arm(self) -> Fault | None:
        """Enable motion. Returns the fault that prevents it, if one does."""
        if self.state.is_armed:
            return None
        if self._is_shutting_down:
            return LAUNCH_ENDED
        if self._active_fault:
            return self._active_fault
        if self.commander:
            if fault := self.commander.find_motion_fault():
                return fault
            self.commander.begin_stop(may_retract=False)  # which cancels what is left of a stop
        self.state = SafetyState.ARMED
        self.stop_fault = None
        self._monitors = create_limit_monitors(self._robot, self.streams)
        return None

    def begin_shutdown(self) -> None:
        """Latch a stop that nothing can clear."""
        self._is_shutting_down = True
        self.stop(LAUNCH_ENDED)

    def stop(self, fault: Fault) -> None:
        """Latch a stop. The following calls of `update` carry it out."""
        if self.state.is_armed and self.commander:
            self.commander.begin_stop(may_retract=True)
        if self.state.is_armed or fault.code is FaultCode.OPERATOR_STOP:
            self.stop_fault = fault
            self.state = SafetyState.STOPPING

    def _get_new_request(self) -> ActionRequest | None:
        request = self._message_cache.get_latest(ActionRequest)
        return request if request and request.tick != self._request.tick else None

    def _check_inputs(self, now: float, monotonic_time: float) -> None:
        if self._request.mode == "release":  # a reset may move the arm discontinuously
            for stream in self.streams.values():
                stream.clear_jump_fault()
        fault, duration = self.watchdog.find_fault(now, monotonic_time)
        if not (
            fault and fault.has_same_cause(self._active_fault) and monotonic_time < self._fault_refresh_time
        ):
            self._active_fault = fault
            self._fault_refresh_time = monotonic_time + FAULT_REFRESH_INTERVAL
        if self.commander and self.watchdog.are_readings_valid:
            self.commander.observe(now)

        stall = monotonic_time - self._last_update_time
        self._last_update_time = monotonic_time
        if stall > HOLD_TIMEOUT:
            message = f"The safety node was stalled for {stall:.1f} s; the limit is {HOLD_TIMEOUT} s."
            self.stop(
                Fault(code=FaultCode.SAFETY_NODE_STALLED, message=message, value=stall, limit=HOLD_TIMEOUT)
            )
        if fault and duration > HOLD_TIMEOUT:
            self.stop(fault)

    def _handle_events(self, monotonic_time: float, output: SafetyOutput) -> None:
        events = self._message_cache.pop_events(monotonic_time)
        for event in events:
            if event == "stop":
                self.stop(OPERATOR_STOP)
                output.results.append(EventResult(event=event, success=True, message=str(OPERATOR_STOP)))
            elif event == "arm":
                rejection = OPERATOR_STOP if "stop" in events else self.arm()
                message = str(rejection or "Armed.")
                output.results.append(EventResult(event=event, success=not rejection, message=message))

    def _find_measured_fault(self, now: float) -> Fault | None:
        if self._request.mode == "release":
            return None
        has_request = self._get_new_request() is not None  # whose latency an averaged value must not add to
        for monitor in self._monitors:
            if not (has_request and monitor.is_averaged) and (fault := monitor.find_fault()):
                return fault
        return self.commander.find_tracking_fault(now) if self.commander else None

    def _update_hold(self) -> None:
        if self.state is SafetyState.ARMED and self._active_fault:
            self.state = SafetyState.HOLDING
            if self.commander:
                self.commander.brake()
        elif self.state is SafetyState.HOLDING and not self._active_fault:
            self.state = SafetyState.ARMED

    def _process_request(self, request: ActionRequest, now: float, output: SafetyOutput) -> None:
        commander = self.commander
        if self._request.mode == "release" and request.mode != "release":
            self._monitors = create_limit_monitors(self._robot, self.streams)
        self._request = request
        self._applied = (0.0,) * len(self._low)
        self._is_at_home = False
        if request.mode == "move" and len(request.delta) != len(self._low):
            count = len(request.delta)
            expected = len(self._low)
            message = f"A request has {count} moves, and the robot has {expected}."
            self.stop(Fault(code=FaultCode.INVALID_REQUEST, message=message, value=count, limit=expected))
        if request.mode == "release":
            self._gripper.last_command = None
            if commander:
                commander.begin_stop(may_retract=False)
                output.setpoint = commander.advance(now) or output.setpoint
            return
        if not self.state.is_armed or now - request.time >= MAX_REQUEST_AGE * self._robot.period:
            return

        move = None
        if self.state is SafetyState.ARMED and request.mode == "move":
            move = np.minimum(np.maximum(request.delta, self._low), self._high)
        if commander is None:
            if move is not None:
                output.setpoint = Setpoint(move, None, move)
                self._applied = tuple(move.tolist())
            return
        if self.state is SafetyState.HOLDING:
            if not commander.is_commanding:
                return
        elif not commander.is_commanding:
            commander.reset_to_measured_pose()
            move = None
        else:
            if request.mode == "home":
                move = commander.compute_home_move()
                self._is_at_home = move is None
            output.gripper_command = self._gripper.filter_command(request.gripper_command, now)
        output.setpoint = commander.start_move(move, request.time, now) or output.setpoint
        self._applied = None
