"""Malformed and out-of-range Joy messages."""

import math
from types import SimpleNamespace

import pytest

from robot_rl.robot.ipc.messages import TeleopInput
from robot_rl.robot.teleop.joy_mapping import parse_gamepad, parse_spacemouse


@pytest.mark.parametrize("parse_message", [parse_gamepad, parse_spacemouse])
def test_missing_and_non_finite_axes_are_zero(parse_message):
    assert parse_message(SimpleNamespace(axes=[math.nan, math.inf], buttons=[])) == TeleopInput()


def test_spacemouse_axes_saturate_at_full_scale():
    state = parse_spacemouse(SimpleNamespace(axes=[0.684, 0, -9, 0, 0, 0], buttons=[1]))
    assert state == TeleopInput(axes=(1, 0, -1, 0, 0, 0), engaged=True)
