"""Range checks and selection of goals. A goal holds target values for a subset of the observations."""

import json
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from robot_datasets import Dataset, Observation
from robot_datasets.errors import DatasetError
from robot_rl.errors import PolicyError

# Added to a range or a standard deviation, in the observation's unit. Both are 0 for a constant observation.
MIN_SCALE = 0.01


@dataclass(frozen=True)
class GoalBounds:
    """The element-wise minimum and maximum of each goal observation in the training data."""

    bounds: dict[str, np.ndarray]  # (2, *key.shape): the minimum, then the maximum

    @classmethod
    def from_frames(cls, frames: Observation) -> "GoalBounds":
        """Compute the bounds of arrays of shape (frame_count, *key.shape)."""
        return cls({name: np.stack([values.min(0), values.max(0)]) for name, values in frames.items()})

    @classmethod
    def from_json(cls, text: str) -> "GoalBounds":
        return cls({name: np.array(bounds) for name, bounds in json.loads(text).items()})

    def to_json(self) -> str:
        return json.dumps({name: bounds.tolist() for name, bounds in self.bounds.items()})

    def require_in_range(self, goal: Observation, description: str) -> None:
        """Raise PolicyError if `goal` is outside the bounds by more than their width.

        A policy's behaviour is undefined for such a goal, which usually has the wrong unit or frame.
        `description` is the subject of the error message.
        """
        for name, (low, high) in self.bounds.items():
            margin = high - low + MIN_SCALE
            is_outside = (goal[name] < low - margin) | (goal[name] > high + margin)
            if is_outside.any():
                raise PolicyError(
                    f"{description} has {name} at {_format_vector(goal[name])}, far from the range "
                    f"{_format_vector(low)} to {_format_vector(high)} that training saw. Check its units and "
                    "frame, or train on data that covers the goal."
                )


def select_example_goal(dataset: Dataset, keys: Collection[str]) -> Observation:
    """Return the values of `keys` in the medoid of the dataset's success examples."""
    if not dataset.info().examples:
        raise DatasetError(f"{dataset.directory} has no success examples to select a goal from.")
    return find_medoid(dataset.read_examples(keys))


def find_medoid(frames: Observation) -> Observation:
    """Return the frame nearest to the element-wise median, in standardised distance.

    The median itself may be an infeasible state. Each array of `frames` is (frame_count, *key.shape).
    """
    vectors = np.concatenate([values.reshape(len(values), -1) for values in frames.values()], 1)
    standardized = (vectors - np.median(vectors, 0)) / (vectors.std(0) + MIN_SCALE)
    index = np.square(standardized).sum(1).argmin()
    return {name: values[index] for name, values in frames.items()}


def _format_vector(values: np.ndarray) -> str:
    return "[" + ", ".join(f"{value:.3g}" for value in values.ravel()) + "]"
