"""In-memory episode types. An episode has T steps between T + 1 frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

Observation = dict[str, np.ndarray]


class Mark(IntEnum):
    """The success label of a frame. Frames labelled YES are the success examples."""

    UNKNOWN = -1
    NO = 0
    YES = 1


class Controller(IntEnum):
    """The source of an action. Steps by a SCRIPT or an OPERATOR are demonstrations."""

    POLICY = 0
    RANDOM = 1
    SCRIPT = 2
    OPERATOR = 3


DEMONSTRATION_CONTROLLERS = (Controller.SCRIPT, Controller.OPERATOR)


class Ending(IntEnum):
    """The reason that an episode ended.

    TERMINATED means that the last frame is a terminal state. After TRUNCATED (a time limit) and INTERRUPTED
    (an abort or a crash) it is not, so value targets bootstrap from it.
    """

    INTERRUPTED = 0
    TRUNCATED = 1
    TERMINATED = 2


@dataclass(frozen=True)
class Frame:
    """One timestep's observation, timestamp and success label."""

    observation: Observation
    stamp: float  # seconds
    mark: Mark = Mark.UNKNOWN


@dataclass(frozen=True)
class Step:
    """An action and the frame that it led to."""

    action: np.ndarray  # as applied, after every limit
    commanded: np.ndarray  # as requested, before any limit
    controller: Controller
    frame: Frame
    reward: float | None = None
    ending: Ending | None = None  # set on the last step only


@dataclass(frozen=True)
class Episode:
    """The arrays of an episode of T steps. The field names are the array names in the HDF5 file."""

    observations: Observation  # arrays of (T + 1, ...)
    stamps: np.ndarray  # (T + 1,), in seconds
    marks: np.ndarray  # (T + 1,) of Mark
    actions: np.ndarray  # (T, actions)
    commanded: np.ndarray  # (T, actions)
    controllers: np.ndarray  # (T,) of Controller
    rewards: np.ndarray | None  # (T,)
    ending: Ending

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def demonstrated(self) -> np.ndarray:
        """A mask of the demonstration steps, (T,)."""
        return np.isin(self.controllers, DEMONSTRATION_CONTROLLERS)

    @classmethod
    def from_steps(cls, first: Frame, steps: Sequence[Step]) -> "Episode":
        """Stack the initial frame and one or more steps. `rewards` is None if any step has no reward."""
        frames = [first, *(step.frame for step in steps)]
        rewards = [step.reward for step in steps]
        return cls(
            observations=stack_observations([frame.observation for frame in frames]),
            stamps=np.array([frame.stamp for frame in frames], np.float64),
            marks=np.array([frame.mark for frame in frames], np.int8),
            actions=np.array([step.action for step in steps], np.float32),
            commanded=np.array([step.commanded for step in steps], np.float32),
            controllers=np.array([step.controller for step in steps], np.int8),
            rewards=None if None in rewards else np.array(rewards, np.float32),
            ending=steps[-1].ending or Ending.INTERRUPTED,
        )


def stack_observations(observations: Sequence[Observation]) -> Observation:
    """Stack N observations into one, with arrays of (N, ...)."""
    return {name: np.array([observation[name] for observation in observations]) for name in observations[0]}
