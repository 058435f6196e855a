"""The success label buttons."""

from robot_datasets import Mark
from robot_rl.robot.ipc.messages import TeleopInput
from robot_rl.robot.runtime.scoring import SuccessLabelButtons


def test_label_requires_a_press_of_one_button_within_the_episode():
    buttons = SuccessLabelButtons()
    assert buttons.read_label(TeleopInput(success=True)) is Mark.UNKNOWN
    assert buttons.read_label(TeleopInput()) is Mark.UNKNOWN
    assert buttons.read_label(TeleopInput(success=True)) is Mark.YES
    assert buttons.read_label(TeleopInput(failure=True)) is Mark.NO
    assert buttons.read_label(TeleopInput(success=True, failure=True)) is Mark.UNKNOWN
    assert buttons.last_label is Mark.NO
