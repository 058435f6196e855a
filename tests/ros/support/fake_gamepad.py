"""A gamepad, as game_controller_node publishes it."""

import time
from enum import IntEnum

import numpy as np
from sensor_msgs.msg import Joy

BUTTON_COUNT = 21
PRESS_DURATION = 0.06  # s

Button = IntEnum("Button", "A B X Y BACK GUIDE START LEFT_STICK RIGHT_STICK LB RB", start=0)


class FakeGamepad:
    """Publishes `axes` and `pressed_buttons` on /joy while `is_connected`."""

    def __init__(self, peer):
        self.release_all()
        self.is_connected = True
        peer.publish_periodically("/joy", Joy, 100, self._create_message)

    def release_all(self):
        self.axes = [0.0] * 6
        self.pressed_buttons = set()

    def click_button(self, button):
        self.pressed_buttons.add(button)
        time.sleep(PRESS_DURATION)
        self.pressed_buttons.discard(button)
        time.sleep(PRESS_DURATION)

    def follow_script(self, translation, gripper_command):
        """Set the axes for a scripted policy's action, at reduced speed and outside the dead zone."""
        x, y, z = (translation / 0.04).clip(-1, 1) + 0.08 * np.sign(translation)
        self.axes = [y, x, 0, z, -(gripper_command < 0), -(gripper_command > 0)]

    def _create_message(self):
        if not self.is_connected:
            return None
        buttons = [int(index in self.pressed_buttons) for index in range(BUTTON_COUNT)]
        return Joy(axes=[float(axis) for axis in self.axes], buttons=buttons)
