"""Frame stacking: the most recent images of each camera, as input to a policy."""

from collections import deque

import numpy as np

from robot_datasets import Observation, Spec

MAX_STACK_LENGTH = 16  # frames


class FrameStack:
    """Stacks the last `length` images of each camera into (length, height, width, channels).

    The oldest image is first, and the episode's first image pads the stack. With a `length` of 1 no axis is
    added. Keys that are not cameras pass through unchanged.
    """

    def __init__(self, spec: Spec, length: int) -> None:
        self._keys = spec.observations
        self._length = length
        self._observations: deque[Observation] = deque(maxlen=length)

    def reset(self) -> None:
        self._observations.clear()

    def __call__(self, observation: Observation) -> Observation:
        """Append `observation`, and return the stacked values of the spec's keys, in the spec's order."""
        repeat_count = 1 if self._observations else self._length
        self._observations.extend([observation] * repeat_count)
        stacked = {}
        for key in self._keys:
            if key.is_camera and self._length > 1:
                stacked[key.name] = np.stack([frame[key.name] for frame in self._observations])
            else:
                stacked[key.name] = observation[key.name]
        return stacked
