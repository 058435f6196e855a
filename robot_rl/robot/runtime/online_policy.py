"""The policy of online training, which the learner replaces between episodes."""

import logging
from pathlib import Path

import numpy as np

from robot_datasets import Controller, Observation, Spec, UserError
from robot_rl.control.onnx_policy import OnnxPolicy
from robot_rl.control.random_policy import RandomPolicy
from robot_rl.control.rollout import (
    Policy,
    discard_policy_chunk,
    get_stop_after_success,
    get_success_probability,
    reset_policy,
)
from robot_rl.robot.ipc.messages import RANDOM_POLICY_ID, MessageCache, SyncStatus
from robot_rl.robot.sync.actor_endpoint import RECEIVED_POLICY_FILENAME

log = logging.getLogger(__name__)


class HotSwapPolicy:
    """Runs the latest policy that the sync node has downloaded into the dataset directory."""

    def __init__(self, dataset_directory: Path, spec: Spec, cache: MessageCache) -> None:
        self.controller = Controller.POLICY
        self.version: int | None = None  # 0 for random actions
        self._path = dataset_directory / RECEIVED_POLICY_FILENAME
        self._spec = spec
        self._cache = cache
        self._policy: Policy | None = None
        self._policy_id = SyncStatus().policy  # of the last attempt to load one

    @property
    def sync_status(self) -> SyncStatus:
        return self._cache.get_latest(SyncStatus) or SyncStatus()

    @property
    def success(self) -> float | None:
        return get_success_probability(self._policy)

    @property
    def stop_after_success(self) -> int | None:
        return get_stop_after_success(self._policy)

    def reset(self) -> None:
        reset_policy(self._policy)

    def discard_chunk(self) -> None:
        discard_policy_chunk(self._policy)

    def __call__(self, observation: Observation, rng: np.random.Generator) -> np.ndarray:
        assert self._policy
        return self._policy(observation, rng)

    def load_latest_policy(self) -> None:
        """Load the latest policy, if it has changed. Call this only between episodes."""
        policy_id = self.sync_status.policy
        if policy_id == self._policy_id:
            return
        self._policy_id = policy_id
        if policy_id == RANDOM_POLICY_ID:
            self._policy = RandomPolicy(self._spec)
            self.version = 0
        else:
            try:
                onnx_policy = OnnxPolicy(self._path)
            except UserError as error:
                log.warning("The new policy cannot be loaded, so the current one remains. %s", error)
                return
            self._policy = onnx_policy
            self.version = onnx_policy.version
        self.controller = self._policy.controller

    def find_wait_reason(self, recorded_steps: int) -> str | None:
        """Why a robot with `recorded_steps` in its dataset must wait for the learner, if it must."""
        status = self.sync_status
        if self._policy is None:
            cause = status.problem or "The workstation is preparing the first one."
            return f"There is no policy yet. {cause}"
        if recorded_steps >= status.target:
            return status.problem or "The workstation is training on the episodes that it has received."
        return None
