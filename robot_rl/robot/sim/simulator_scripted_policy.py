"""The scripted policy, as the policy node sees it."""

import numpy as np

from robot_datasets import Controller, Observation
from robot_rl.errors import PolicyError
from robot_rl.robot.ipc.messages import MessageCache, SimGroundTruth


class SimulatorScriptedPolicy:
    """Returns the action that the simulator's node computes, because a script reads the true state."""

    controller = Controller.SCRIPT

    def __init__(self, cache: MessageCache) -> None:
        self._cache = cache

    def __call__(self, observation: Observation, rng: np.random.Generator) -> np.ndarray:
        ground_truth = self._cache.get_latest(SimGroundTruth)
        if not ground_truth or not ground_truth.scripted_action:
            raise PolicyError(
                "This simulator has no scripted policy. Set policy:= to random or an ONNX file."
            )
        return np.array(ground_truth.scripted_action)
