"""Multiplexes all devices, the operator page and the services into one TeleopInput.

All times are monotonic, in seconds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import cast

from robot_rl.robot.faults import Fault, FaultCode
from robot_rl.robot.ipc.messages import OperatorEvent, TeleopAxes, TeleopInput
from robot_rl.robot.teleop.joy_mapping import GRIPPER_EVENTS, IDLE_BUTTON_EVENTS

# An unplugged device sends no final, neutral message.
AXES_TIMEOUT = 0.08
STOP_CONTROL_TIMEOUT = 0.4
DEVICE_TIMEOUT = 0.8

# In online training, an axis that is deflected this far starts an intervention without the dead-man control.
# The intervention ends once the axis has been centred for TOUCH_HOLD_TIME.
TOUCH_THRESHOLD = 0.1
TOUCH_HOLD_TIME = 0.3
# A worn stick returns to a small, constant deflection. A thumb does not hold one constant.
MAX_REST_DEFLECTION = 0.3
REST_TIME = 1.0

ZERO_AXES = TeleopInput().axes


@dataclass
class _InputDevice:
    name: str  # "page" for every tab of the page
    is_page: bool
    state: TeleopInput
    last_seen_time: float
    axes_change_time: float
    centred_axes: set[int] = field(default_factory=set)  # only these can intervene without the dead-man
    touch_time: float | None = None  # set while it has control without the dead-man
    has_new_gripper_event: bool = False  # since the last `compute_input`

    @property
    def is_engaged(self) -> bool:
        return self.state.engaged or self.touch_time is not None

    def get_commanded_axes(self) -> TeleopAxes:
        return self.state.axes if self.state.engaged else self._get_touch_axes()

    def clear_touch(self) -> None:
        self.centred_axes.clear()
        self.touch_time = None

    def update_touch(self, now: float) -> None:
        deflections = [abs(value) for value in self.state.axes]
        is_constant = not self.is_page and now - self.axes_change_time > REST_TIME
        if is_constant and max(deflections) < MAX_REST_DEFLECTION:
            self.centred_axes.clear()
        self.centred_axes.update(index for index, value in enumerate(deflections) if value < TOUCH_THRESHOLD)
        if self.has_new_gripper_event or max(map(abs, self._get_touch_axes())) >= TOUCH_THRESHOLD:
            self.touch_time = now
        elif self.touch_time is not None:
            if _has_gripper_event(self.state.events):  # the button is still down
                self.touch_time = now
            elif now - self.touch_time > TOUCH_HOLD_TIME:
                self.touch_time = None

    def create_timeout_fault(self, code: FaultCode, now: float, timeout: float) -> Fault:
        age = round(now - self.last_seen_time + 0.05, 1)  # coarse, because each new value is another message
        message = (
            f"The operator's {self.name} has sent no input for up to {age:g} s; the limit is {timeout:g} s."
        )
        return Fault(code=code, message=message, subject=self.name, value=age, limit=timeout)

    def _get_touch_axes(self) -> TeleopAxes:
        axes = (value if index in self.centred_axes else 0.0 for index, value in enumerate(self.state.axes))
        return cast(TeleopAxes, tuple(axes))


class TeleopMux:
    """Detects button presses and device timeouts, and selects the device that has control."""

    def __init__(self) -> None:
        self._devices: dict[str, _InputDevice] = {}
        self._events: list[OperatorEvent] = []
        # Both retain a device after its timeout.
        self._intervening_devices: dict[str, _InputDevice] = {}
        self._stop_controls: dict[str, _InputDevice] = {}

    def add_joy_state(self, device_id: str, state: TeleopInput, now: float) -> None:
        """For a device whose events are the buttons that are down. Only a rising edge is a press."""
        # A button that is down in a device's first message is not a press. Stop always is.
        previous_state = self._devices[device_id].state if self.is_connected(device_id, now) else state
        device = self._update_device(device_id, state, now, is_page=False)
        ignored_events = set(previous_state.events)
        if device.is_engaged:
            ignored_events.update(IDLE_BUTTON_EVENTS.values())
        presses = [event for event in state.events if event == "stop" or event not in ignored_events]
        self._add_presses(device, presses)

    def add_page_state(self, tab_id: str, state: TeleopInput, now: float) -> None:
        """For one tab of the page, whose events are presses."""
        device = self._update_device(tab_id, state, now, is_page=True)
        self._add_presses(device, state.events)

    def add_event(self, event: OperatorEvent) -> None:
        self._events.append(event)

    def is_connected(self, device_id: str, now: float) -> bool:
        device = self._devices.get(device_id)
        return device is not None and now - device.last_seen_time <= DEVICE_TIMEOUT

    def compute_input(
        self,
        now: float,
        *,
        is_policy_running: bool = False,
        engages_on_touch: bool = False,
        needs_stop_control: bool = False,
    ) -> TeleopInput:
        """Each event is returned once. With `engages_on_touch`, the dead-man control is not required."""
        self._devices = self._select_recent_devices(now, DEVICE_TIMEOUT)
        active_devices = self._select_recent_devices(now, AXES_TIMEOUT)
        for device_id, device in self._devices.items():
            if not engages_on_touch:
                device.clear_touch()
            elif device_id in active_devices:
                device.update_touch(now)
            device.has_new_gripper_event = False
        engaged_devices = {
            device_id: device for device_id, device in active_devices.items() if device.is_engaged
        }

        # A timeout during an intervention does not return control to the policy.
        lost_devices = {
            device_id: device
            for device_id, device in self._intervening_devices.items()
            if is_policy_running and device_id not in active_devices
        }
        self._intervening_devices = lost_devices | engaged_devices
        fault = self._find_stop_control_fault(now, needs_stop_control)
        for device in lost_devices.values():
            fault = device.create_timeout_fault(FaultCode.TAKEOVER_DEVICE_LOST, now, AXES_TIMEOUT)

        commanded_axes = (device.get_commanded_axes() for device in engaged_devices.values())
        return TeleopInput(
            axes=next(filter(any, commanded_axes), ZERO_AXES),
            engaged=bool(self._intervening_devices),
            success=any(device.state.success for device in active_devices.values()),
            failure=any(device.state.failure for device in active_devices.values()),
            events=self._pop_events(allows_gripper_events=bool(engaged_devices)),
            fault=fault,
        )

    def _select_recent_devices(self, now: float, timeout: float) -> dict[str, _InputDevice]:
        return {
            device_id: device
            for device_id, device in self._devices.items()
            if now - device.last_seen_time <= timeout
        }

    def _pop_events(self, *, allows_gripper_events: bool) -> tuple[OperatorEvent, ...]:
        """In order, without duplicates."""
        events = [event for event in self._events if allows_gripper_events or event not in GRIPPER_EVENTS]
        self._events = []
        return tuple(dict.fromkeys(events))

    def _add_presses(self, device: _InputDevice, events: Sequence[OperatorEvent]) -> None:
        self._events += events
        device.has_new_gripper_event |= _has_gripper_event(events)

    def _update_device(
        self, device_id: str, state: TeleopInput, now: float, *, is_page: bool
    ) -> _InputDevice:
        if not self.is_connected(device_id, now):
            self._devices[device_id] = _InputDevice(
                "page" if is_page else device_id, is_page, state, now, now
            )
        device = self._devices[device_id]
        if state.axes != device.state.axes:
            device.axes_change_time = now
        device.state = state
        device.last_seen_time = now
        return device

    def _find_stop_control_fault(self, now: float, needs_stop_control: bool) -> Fault | None:
        """Each device that was present during this motion must remain, except the page beside a gamepad."""
        if not needs_stop_control:
            self._stop_controls = {}
            return None
        recent_devices = self._select_recent_devices(now, STOP_CONTROL_TIMEOUT).values()
        for device in sorted(recent_devices, key=lambda device: device.last_seen_time):
            self._stop_controls[device.name] = device  # the most recent tab represents the page
        has_gamepad = "gamepad" in self._stop_controls  # a SpaceMouse has no stop button
        for device in self._stop_controls.values():
            is_required = not (device.is_page and has_gamepad)
            if is_required and now - device.last_seen_time > STOP_CONTROL_TIMEOUT:
                return device.create_timeout_fault(FaultCode.STOP_CONTROL_LOST, now, STOP_CONTROL_TIMEOUT)
        return None


def _has_gripper_event(events: Sequence[OperatorEvent]) -> bool:
    return any(event in GRIPPER_EVENTS for event in events)
