"""The adapter for robosuite's GymWrapper, which omits most of Gymnasium's declarations.

The wrapper has no metadata and no success flag, reports its horizon as termination, and seeds a generator
that robosuite does not use.
"""

from typing import Any, cast

import gymnasium
import numpy as np

from robot_datasets import Ending, Frame
from robot_rl.console import suppress_warnings
from robot_rl.control.rollout import StepResult
from robot_rl.envs.gymnasium_env import GymEnvironment
from robot_rl.envs.manipulation_env import VIDEO_SHAPE
from robot_rl.envs.mujoco_rendering import OffscreenRenderer
from robot_rl.envs.robosuite.scene import DEFAULT_CAMERA, make_renderer, seed_placements


class RobosuiteGymEnvironment(GymEnvironment):
    """Reads the rate, horizon and success flag from the unwrapped robosuite environment."""

    def __init__(self, env: gymnasium.Env) -> None:
        self._robosuite_env = cast(Any, env.unwrapped)
        self._renderer: OffscreenRenderer | None = None
        super().__init__(env, self._robosuite_env.control_freq, self._robosuite_env.horizon)

    def reset(self, seed: int) -> Frame:
        self.close()  # a hard reset replaces the model that the renderer holds
        seed_placements(self._robosuite_env, seed)
        with suppress_warnings():
            return super().reset(seed)

    def step(self, action: np.ndarray) -> StepResult:
        result = super().step(action)
        ending = Ending.TRUNCATED if self._robosuite_env.done else result.ending
        success = bool(self._robosuite_env._check_success())
        return StepResult(
            result.observation, result.stamp, result.applied_action, result.reward, success, ending
        )

    def render(self) -> np.ndarray:
        if (
            self._robosuite_env.has_offscreen_renderer
        ):  # that renderer assumes that its OpenGL context stays current
            return self._robosuite_env.sim.render(*VIDEO_SHAPE, camera_name=DEFAULT_CAMERA)[::-1]
        if self._renderer is None:
            self._renderer = make_renderer(self._robosuite_env)
        return self._renderer.render(VIDEO_SHAPE)

    def close(self) -> None:
        """Release the renderer. The caller's environment stays open."""
        if self._renderer:
            self._renderer.close()
        self._renderer = None
