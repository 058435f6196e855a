"""The uniformly random policy."""

import numpy as np

from robot_datasets import Controller, Observation, Spec


class RandomPolicy:
    """Samples each action uniformly within the bounds of the spec."""

    controller = Controller.RANDOM

    def __init__(self, spec: Spec) -> None:
        self._spec = spec

    def __call__(self, observation: Observation, rng: np.random.Generator) -> np.ndarray:
        return rng.uniform(self._spec.low, self._spec.high)
