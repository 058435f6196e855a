"""The simulator's state topics that the lift task's scripted policy reads."""

import numpy as np
from std_msgs.msg import Float64MultiArray

from tests.ros.support.waiting import wait_until

STATE_KEYS = ("gripper", "object_pos", "hand_to_object")


class LiftStateSubscriber:
    def __init__(self, peer):
        self._records = {key: peer.record_topic(f"/sim/state/{key}", Float64MultiArray) for key in STATE_KEYS}

    @property
    def step_count(self):
        return len(self._records["gripper"])

    def get_state(self):
        wait_until(lambda: all(self._records.values()), f"the simulator has published {STATE_KEYS}")
        return {key: np.array(records[-1][1].data) for key, records in self._records.items()}

    def wait_for_step_after(self, step_count):
        wait_until(lambda: self.step_count > step_count, "the simulator has stepped")
