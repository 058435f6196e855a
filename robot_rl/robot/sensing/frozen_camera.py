"""Detects a camera that repeats one image under new stamps.

A noise-free camera also repeats its image while nothing moves, so only repeats during arm motion count.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from robot_datasets import Observation
from robot_rl.robot.config.observation_sources import ImageSource
from robot_rl.robot.config.robot_config import RobotConfig
from robot_rl.robot.faults import Fault, FaultCode
from robot_rl.robot.sensing.topic_buffer import TopicBuffer

FROZEN_TIMEOUT = 0.3  # s, or the camera's max_age if that is longer
UNIFORM_TIMEOUT = 2.0  # s, for an image of one colour: a real sensor has no noise while it is saturated
MIN_DISPLACEMENT = 2.0  # along any axis, in multiples of the largest action


@dataclass
class _RepeatedImage:
    """The arm's motion since a camera's image last changed."""

    change_count: int
    displacement: np.ndarray
    step_count: int = 0  # since the displacement reached MIN_DISPLACEMENT


class FrozenCameraDetector:
    """Sets a camera buffer's `frozen_fault`, which a changed image clears."""

    def __init__(self, robot: RobotConfig, buffers: Mapping[str, TopicBuffer]) -> None:
        self._period = robot.period
        self._max_deltas = np.array([action.high for action in robot.motion_actions])
        # A simulated task's camera cannot freeze by itself, and its arm may press on an object indefinitely.
        self._cameras = {
            name: buffer
            for name, buffer in buffers.items()
            if isinstance(buffer.source, ImageSource) and not buffer.source.may_repeat and not robot.sim
        }
        self._repeats: dict[str, _RepeatedImage] = {}

    def update(self, applied_delta: np.ndarray, observation: Observation) -> None:
        """Call it after each step, with the applied action less the gripper."""
        for name, buffer in self._cameras.items():
            repeat = self._repeats.get(name)
            if repeat is None or repeat.change_count != buffer.change_count:
                self._repeats[name] = _RepeatedImage(buffer.change_count, np.zeros_like(applied_delta))
                continue
            repeat.displacement = repeat.displacement + applied_delta
            # Time counts from the start of the motion, which a camera shows with a delay.
            if repeat.step_count or np.abs(repeat.displacement / self._max_deltas).max() >= MIN_DISPLACEMENT:
                repeat.step_count += 1
            duration = repeat.step_count * self._period
            timeout = max(FROZEN_TIMEOUT, buffer.max_age)
            if duration > timeout and (observation[name] == observation[name][0, 0]).all():
                timeout = max(timeout, UNIFORM_TIMEOUT)
            if duration > timeout:
                buffer.frozen_fault = _create_fault(buffer.source.topic, duration, timeout)


def _create_fault(topic: str, duration: float, timeout: float) -> Fault:
    message = (
        f"{topic} has repeated one image for {duration:.2f} s after the arm moved; the limit is "
        f"{timeout:g} s. Restart its driver, or set `may_repeat: true` for a noise-free camera."
    )
    return Fault(code=FaultCode.CAMERA_FROZEN, message=message, subject=topic, value=duration, limit=timeout)
