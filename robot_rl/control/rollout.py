"""The Environment and Policy protocols, and the control loop of collection, training and evaluation."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol, runtime_checkable

import numpy as np

from robot_datasets import Controller, Ending, Frame, Observation, Spec, Step
from robot_datasets.errors import ArgumentError

SUCCESS_THRESHOLD = 0.5  # on a success classifier's probability


@dataclass(frozen=True)
class StepResult:
    """The result of one environment step."""

    observation: Observation
    stamp: float  # seconds
    applied_action: np.ndarray  # the action after the environment's own limits
    reward: float
    success: bool | None  # None if the environment does not report success
    ending: Ending | None


class Environment(Protocol):
    """A simulator or a robot, stepped once per control period."""

    spec: Spec

    @property
    def max_episode_steps(self) -> int | None:
        """The maximum number of steps in an episode, or None if there is no limit."""

    def reset(self, seed: int) -> Frame:
        """Start an episode. In a simulator it depends only on `seed`, which makes resuming exact."""

    def step(self, action: np.ndarray) -> StepResult:
        """Apply an action that is finite and within the spec's bounds."""

    def render(self) -> np.ndarray:
        """Return an RGB image for display, uint8 (height, width, 3)."""

    def close(self) -> None: ...


class Policy(Protocol):
    """Maps observations to actions.

    A policy may also have `reset`, `discard_chunk`, `success`, `stop_after_success` and a version. Users'
    policies can omit them, so access them only through the functions below.
    """

    controller: Controller

    def __call__(self, observation: Observation, rng: np.random.Generator) -> np.ndarray:
        """Return an action in the spec's units. All randomness must come from `rng`."""


@runtime_checkable
class VersionedPolicy(Protocol):
    """A policy from the sequence that online training publishes."""

    version: int


def reset_policy(policy: Policy | None) -> None:
    """Clear the state that `policy` keeps between steps, if it has a `reset` method."""
    reset = getattr(policy, "reset", None)
    if reset is not None:
        reset()


def discard_policy_chunk(policy: Policy | None) -> None:
    """Tell `policy` that its latest action was not applied, if it has a `discard_chunk` method."""
    discard_chunk = getattr(policy, "discard_chunk", None)
    if discard_chunk is not None:
        discard_chunk()


def get_success_probability(policy: Policy | None) -> float | None:
    """Return the output of the policy's success classifier for the latest observation, if it has one."""
    return getattr(policy, "success", None)


def get_stop_after_success(policy: Policy | None) -> int | None:
    """Return the number of consecutive steps classified as successful that end an episode, if any."""
    return getattr(policy, "stop_after_success", None)


def get_policy_version(policy: Policy | None) -> int:
    """Return the version that online training assigned to `policy`, or 0 if it has none."""
    return policy.version if isinstance(policy, VersionedPolicy) else 0


class SeedStream(IntEnum):
    """Independent streams of episode seeds, so that an evaluation never repeats a training episode."""

    COLLECTION = 0
    ONLINE_TRAINING = 1
    EVALUATION = 2


def require_valid_episode_arguments(episode_count: int, seed: int) -> None:
    """Raise ArgumentError unless `episode_count` is positive and `seed` is non-negative."""
    if episode_count < 1:
        raise ArgumentError(f"The number of episodes must be 1 or more, and is {episode_count}.")
    if seed < 0:
        raise ArgumentError(f"The seed must be 0 or more, and is {seed}.")


def create_episode_rng(stream: SeedStream, seed: int, *indices: int) -> np.random.Generator:
    """Create the random generator of the episode that `indices` identify within `stream`."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *indices)))


class Rollout:
    """One episode. The constructor resets the environment, and iteration steps it.

    The frames have no success labels. The environment's ground truth is a separate attribute, so it reaches
    a dataset or a learner only if a caller copies it there.

    A policy can end the episode through its optional attributes `success` and `stop_after_success`. When
    `success` has exceeded SUCCESS_THRESHOLD in that many consecutive steps, the last of them truncates the
    episode. A `success` of None restarts the count, which is how an operator overrides the classifier.
    """

    def __init__(self, env: Environment, policy: Policy, rng: np.random.Generator) -> None:
        self._env = env
        self._policy = policy
        self._rng = rng
        initial_frame = env.reset(int(rng.integers(2**63)))
        reset_policy(policy)
        self.first_frame = Frame(
            env.spec.validate_observation(initial_frame.observation), initial_frame.stamp
        )
        self.success: bool | None = None  # ground truth at the latest step
        self.any_step_success: bool | None = None  # ground truth at any step so far
        self.stopped_by_classifier = False
        self.total_reward = 0.0
        self._consecutive_success_count = 0

    def __iter__(self) -> Iterator[Step]:
        spec = self._env.spec
        frame = self.first_frame
        ending = None
        while ending is None:
            commanded = spec.validate_action(self._policy(frame.observation, self._rng))
            is_success_confirmed = self._confirm_success()
            result = self._env.step(commanded.clip(spec.low, spec.high))
            frame = Frame(spec.validate_observation(result.observation), result.stamp)
            ending = result.ending
            if is_success_confirmed and ending is None:
                ending = Ending.TRUNCATED
                self.stopped_by_classifier = True
            self.success = result.success
            if result.success is not None:
                self.any_step_success = self.any_step_success or result.success
            self.total_reward += result.reward
            yield Step(
                result.applied_action, commanded, self._policy.controller, frame, result.reward, ending
            )

    def _confirm_success(self) -> bool:
        """Count the policy's latest classification. Return whether the count ends the episode."""
        required_count = get_stop_after_success(self._policy)
        if not required_count:
            return False
        probability = get_success_probability(self._policy)
        if probability is not None and probability > SUCCESS_THRESHOLD:
            self._consecutive_success_count += 1
        else:
            self._consecutive_success_count = 0
        return self._consecutive_success_count >= required_count
