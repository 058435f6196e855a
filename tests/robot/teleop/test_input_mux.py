"""Joy messages to TeleopInput: the dead-man control, interventions, button presses and timeouts."""

from itertools import zip_longest
from types import SimpleNamespace

import pytest

from robot_rl.robot.ipc.messages import TeleopInput
from robot_rl.robot.teleop.input_mux import TeleopMux
from robot_rl.robot.teleop.joy_mapping import parse_gamepad

# game_controller_node's button indices.
A, B, X, Y, BACK, GUIDE, START, LEFT_STICK, RIGHT_STICK, LB, RB, UP, DOWN, LEFT, RIGHT = range(15)


def create_state(*pressed_buttons, axes=(0, 0, 0, 0, 0, 0)):
    buttons = [index in pressed_buttons for index in range(21)]
    return parse_gamepad(SimpleNamespace(axes=axes, buttons=buttons))


def run_mux(*gamepad_states, page_states=(), **options):
    """The output after each state, 10 ms apart. None stands for no message."""
    mux = TeleopMux()
    outputs = []
    for index, (gamepad_state, page_state) in enumerate(zip_longest(gamepad_states, page_states)):
        now = index / 100
        if gamepad_state:
            mux.add_joy_state("gamepad", gamepad_state, now)
        if page_state:
            mux.add_page_state("input/tab", page_state, now)
        outputs.append(mux.compute_input(now, **options))
    return outputs


NEUTRAL = create_state()
FORWARD = create_state(axes=(0, 1, 0, 0, 0, 0))
OFF_CENTRE = create_state(axes=(0.18, 0, 0, 0, 0, 0))
SIDEWAYS = create_state(axes=(1, 0, 0, 0, 0, 0))


def test_axes_require_the_dead_man_control_and_expire():
    axes = (1, -1, 0.54, 0.05, 0, 0)
    outputs = run_mux(create_state(axes=axes), create_state(LB, RB, UP, RIGHT, axes=axes), *[None] * 9)
    assert outputs[0] == TeleopInput()
    assert outputs[1].success
    assert outputs[1].axes == pytest.approx((-1, 1, 0, 1, 1, 0.5))
    assert outputs[-1] == TeleopInput()


def test_touch_engages_until_the_stick_is_centred():
    drift = create_state(GUIDE, axes=(0.12, 0, 0, 0, 0, 0))
    drifting, touched, clicked, *centred = run_mux(
        drift, FORWARD, create_state(LEFT_STICK), *[NEUTRAL] * 40, engages_on_touch=True
    )
    assert drifting == TeleopInput(failure=True)
    assert touched == TeleopInput(axes=(1, 0, 0, 0, 0, 0), engaged=True)
    assert not clicked.events
    assert centred[25].engaged
    assert not centred[30].engaged


def test_gripper_trigger_engages_on_touch():
    outputs = run_mux(NEUTRAL, create_state(axes=(0, 0, 0, 0, 0, -1)), engages_on_touch=True)
    assert outputs[-1] == TeleopInput(engaged=True, events=("close",))


def test_off_centre_axis_engages_only_after_it_was_centred():
    assert not any(output.engaged for output in run_mux(*[OFF_CENTRE] * 200, engages_on_touch=True))
    assert run_mux(OFF_CENTRE, NEUTRAL, OFF_CENTRE, engages_on_touch=True)[-1].engaged
    outputs = run_mux(OFF_CENTRE, create_state(axes=(0.18, 1, 0, 0, 0, 0)), engages_on_touch=True)
    assert outputs[-1] == TeleopInput(axes=(1, 0, 0, 0, 0, 0), engaged=True)


def test_small_constant_deflection_ends_an_intervention():
    outputs = run_mux(NEUTRAL, SIDEWAYS, *[OFF_CENTRE] * 200, engages_on_touch=True)
    assert outputs[50].engaged
    assert not any(output.engaged for output in outputs[140:])
    assert run_mux(NEUTRAL, *[SIDEWAYS] * 200, engages_on_touch=True)[-1].engaged


@pytest.mark.parametrize("state", [create_state(LB, axes=(0, 1, 0, 0, 0, 0)), FORWARD])
def test_timeout_during_an_intervention_is_a_fault_and_stays_engaged(state):
    outputs = run_mux(NEUTRAL, state, *[None] * 200, NEUTRAL, engages_on_touch=True, is_policy_running=True)
    assert all(output.engaged for output in outputs[1:-1])
    assert outputs[-1] == TeleopInput()
    for output in outputs[10:-1]:
        assert (output.fault.code, output.fault.subject) == ("takeover_device_lost", "gamepad")
        assert not any(output.axes)


PRESENT = [TeleopInput()] * 200
LOST = [TeleopInput()] * 10 + [None] * 190
ABSENT = [None] * 200


@pytest.mark.parametrize(
    ("gamepad_states", "page_states", "subject"),
    [
        (ABSENT, LOST, "page"),
        (LOST, ABSENT, "gamepad"),
        (LOST, PRESENT, "gamepad"),
        (PRESENT, LOST, None),
        (ABSENT, PRESENT, None),
        (ABSENT, ABSENT, None),
    ],
)
def test_stop_control_timeout_is_a_fault_only_during_autonomous_motion(gamepad_states, page_states, subject):
    outputs = run_mux(*gamepad_states, page_states=page_states, needs_stop_control=True)
    assert not any(output.fault for output in outputs[:45])
    for output in outputs[55:]:
        if subject:
            assert (output.fault.code, output.fault.subject) == ("stop_control_lost", subject)
        else:
            assert output.fault is None
    assert not any(output.fault for output in run_mux(*gamepad_states, page_states=page_states))


def test_only_rising_edges_are_events_except_stop():
    outputs = run_mux(
        create_state(A, B, START), NEUTRAL, create_state(A), create_state(A), create_state(LB, LEFT_STICK)
    )
    assert [output.events for output in outputs] == [("stop",), (), ("start",), (), ()]


@pytest.mark.parametrize("rest_value", [0, 1])
def test_gripper_trigger_requires_the_dead_man_control(rest_value):
    released = (0, 0, 0, 0, rest_value, rest_value)
    pulled = (0, 0, 0, 0, rest_value, -1)
    outputs = run_mux(
        create_state(axes=released),
        create_state(axes=pulled),
        create_state(LB, axes=released),
        create_state(LB, axes=pulled),
    )
    assert [output.events for output in outputs] == [(), (), (), ("close",)]
