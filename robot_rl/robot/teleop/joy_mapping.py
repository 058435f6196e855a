"""Maps the Joy messages of a gamepad and a SpaceMouse. docs/guides/recording.md lists the controls.

The events of a parsed message are the buttons that are down. TeleopMux detects the presses.
"""

import math
from collections.abc import Sequence
from typing import Any

from robot_rl.robot.ipc.messages import OperatorEvent, TeleopInput

DEAD_ZONE = 0.08
GRIPPER_EVENTS: tuple[OperatorEvent, ...] = ("open", "close", "toggle")

# game_controller_node's layout, which is the same for every gamepad.
LEFT_X, LEFT_Y, RIGHT_X, RIGHT_Y, LEFT_TRIGGER, RIGHT_TRIGGER = range(6)
A, B, X, Y, BACK, GUIDE, START, LEFT_STICK, RIGHT_STICK, LB, RB, UP, DOWN, LEFT, RIGHT = range(15)
BUTTON_EVENTS: dict[int, OperatorEvent] = {A: "start", B: "stop", X: "finish", Y: "snapshot"}
# These are ignored during teleoperation, in which a thumb also clicks the sticks by accident.
IDLE_BUTTON_EVENTS: dict[int, OperatorEvent] = {
    START: "arm",
    BACK: "discard",
    LEFT_STICK: "undo",
    RIGHT_STICK: "home",
}
TRIGGER_EVENTS: dict[int, OperatorEvent] = {LEFT_TRIGGER: "open", RIGHT_TRIGGER: "close"}
TRIGGER_THRESHOLD = -0.5  # a trigger reads 0 or 1 at rest, and -1 when it is pulled
SPACEMOUSE_FULL_SCALE = 350 / 512  # what spacenav_node reports at full deflection


def parse_gamepad(joy: Any) -> TeleopInput:
    axes = _apply_dead_zone(joy.axes)
    pressed = {index for index, is_down in enumerate(joy.buttons) if is_down}
    roll = (RIGHT in pressed) - (LEFT in pressed)
    pitch = (UP in pressed) - (DOWN in pressed)
    events = [event for button, event in (BUTTON_EVENTS | IDLE_BUTTON_EVENTS).items() if button in pressed]
    events += [event for axis, event in TRIGGER_EVENTS.items() if axes[axis] < TRIGGER_THRESHOLD]
    return TeleopInput(
        axes=(axes[LEFT_Y], axes[LEFT_X], axes[RIGHT_Y], roll, pitch, axes[RIGHT_X]),
        events=tuple(events),
        engaged=LB in pressed,
        success=RB in pressed,
        failure=GUIDE in pressed,
    )


def parse_spacemouse(joy: Any) -> TeleopInput:
    left_button, right_button = [*joy.buttons, 0, 0][:2]
    x, y, z, roll, pitch, yaw = _apply_dead_zone([value / SPACEMOUSE_FULL_SCALE for value in joy.axes])
    return TeleopInput(
        axes=(x, y, z, roll, pitch, yaw),
        engaged=bool(left_button),
        events=("toggle",) if right_button else (),
    )


def _apply_dead_zone(raw_axes: Sequence[float]) -> list[float]:
    """Six values in [-1, 1] that rise from 0 at the dead zone's edge. Missing or non-finite ones are 0."""
    axes = [0.0] * 6
    for index, value in enumerate(raw_axes[:6]):
        if DEAD_ZONE < abs(value) < math.inf:
            magnitude = min(1.0, (abs(value) - DEAD_ZONE) / (1 - DEAD_ZONE))
            axes[index] = math.copysign(magnitude, value)
    return axes
