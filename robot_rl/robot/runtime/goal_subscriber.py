"""Goals for a goal-conditioned policy, from a topic."""

import logging
from typing import Any

import numpy as np

from robot_datasets import Observation, UserError
from robot_datasets.errors import SpecError
from robot_rl.control.onnx_policy import OnnxPolicy
from robot_rl.robot.runtime.start_gate import BlockerKind, StartBlocker

log = logging.getLogger(__name__)


class GoalSubscriber:
    """Sets the policy's goal from each message, and is the StartCondition that the policy has one.

    A message holds the values of the goal's keys, flattened and in order. An invalid one changes nothing.
    """

    def __init__(self, topic: str, policy: OnnxPolicy) -> None:
        self.topic = topic
        self._policy = policy
        self._keys = policy.spec.select_observations(policy.goal_keys).observations
        self._layout = ", then ".join(f"{key.size} for {key.name}" for key in self._keys)
        self._rejection_reason: str | None = None

    def handle_message(self, message: Any) -> None:
        try:
            self._policy.set_goal(self._parse_goal(message))
        except UserError as error:
            if str(error) != self._rejection_reason:  # a publisher may repeat it at a high rate
                log.warning("A goal on %s was rejected. %s", self.topic, error)
            self._rejection_reason = str(error)
        else:
            self._rejection_reason = None

    def find_blocker(self, previous_blocker: StartBlocker | None) -> StartBlocker | None:
        if self._policy.goal is not None:
            return None
        message = f"The policy is waiting for a goal on {self.topic}: a Float64MultiArray of {self._layout}."
        if self._rejection_reason is not None:
            message += f" The last goal was rejected. {self._rejection_reason}"
        blocker = StartBlocker(BlockerKind.GOAL, message)
        if blocker != previous_blocker:
            log.info("%s", message)
        return blocker

    def _parse_goal(self, message: Any) -> Observation:
        end_indices = np.cumsum([key.size for key in self._keys])
        if len(message.data) != end_indices[-1]:
            raise SpecError(f"The message has {len(message.data)} values; a goal has {self._layout}.")
        arrays = np.split(np.array(message.data), end_indices[:-1])
        return {key.name: array.reshape(key.shape) for key, array in zip(self._keys, arrays, strict=True)}
