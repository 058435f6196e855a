"""How the scene returns to a start state between episodes: by homing, or by a simulator's reset."""

from typing import Protocol

import numpy as np

from robot_rl.robot.ipc.messages import NodeTransport, SimGroundTruth, SimResetRequest
from robot_rl.robot.runtime.homing import HomingRoutine
from robot_rl.robot.runtime.intervention import InterventionPolicy
from robot_rl.robot.runtime.safety_client import SafetyClient


class SceneReset(Protocol):
    """What the robot does between two episodes."""

    def prepare_episode(self, seed: int) -> None:
        """Called before the wait for an episode's start."""

    def run_idle_period(self, action: np.ndarray | None) -> None:
        """Run one control period of that wait, with the operator's action if there is one."""

    def finish_episode(self) -> None:
        """Called after a completed episode."""


class HomingReset:
    """A real arm moves to its home pose, and the operator arranges the objects."""

    def __init__(self, safety: SafetyClient, homing: HomingRoutine) -> None:
        self._safety = safety
        self._homing = homing

    def prepare_episode(self, seed: int) -> None:
        pass

    def run_idle_period(self, action: np.ndarray | None) -> None:
        self._safety.run_period("move", action)

    def finish_episode(self) -> None:
        self._homing.move_home()


class SimulatorReset:
    """A simulator jumps to the start state of a seed."""

    def __init__(self, transport: NodeTransport, safety: SafetyClient, policy: InterventionPolicy) -> None:
        self._transport = transport
        self._safety = safety
        self._policy = policy

    def prepare_episode(self, seed: int) -> None:
        # No setpoint from before the jump may be commanded after it.
        self._policy.gripper_command = None
        self._safety.run_period("release")
        while not self._safety.wait_for_acknowledgement() or self._safety.status.is_commanding:
            self._safety.run_period("release")
        while not self._has_reset(seed):
            self._transport.send_message(SimResetRequest(seed=seed))
            self._safety.run_period("release")
        self._safety.run_period("release")

    def run_idle_period(self, action: np.ndarray | None) -> None:
        if self._safety.status.armed:
            self._safety.run_period("move", action)
        else:
            self._safety.run_period("release")  # on which the safety node arms a simulated robot

    def finish_episode(self) -> None:
        pass

    def _has_reset(self, seed: int) -> bool:
        ground_truth = self._transport.message_cache.get_latest(SimGroundTruth)
        return ground_truth is not None and ground_truth.seed == seed
