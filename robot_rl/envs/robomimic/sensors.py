"""Identifies the robosuite sensors that make up an observation stored in a robomimic file.

Versions of robosuite differ. Lift's gripper-to-cube vector changed its sign in 1.5. In Can and Square the
pose relative to the gripper moved to the front of `object`, where it is computed from the object's pose of
one frame earlier. So the layout is not assumed: it is found by comparing the file's values with the
simulator's at the same states.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from robot_datasets import Observation
from robot_rl.envs.robosuite.scene import RobosuiteSimulator

TOLERANCE = 0.005  # in the observation's unit: a live recording is one physics step behind its state
MIN_MATCHING_FRACTION = 0.9  # of the frames. Rounding flips a quaternion whose w is near 0


@dataclass(frozen=True)
class SensorReadings:
    """The values of all sensors at one simulator state."""

    current: Observation
    lagged: Observation  # as robosuite reports them, with the previous frame's values in some


def read_frame(simulator: RobosuiteSimulator, previous: SensorReadings | None) -> SensorReadings:
    """Read all sensors. `previous` is None in an episode's first frame, which is its own predecessor."""
    previous_values = previous.current if previous else simulator.read_sensors({})
    lagged = simulator.read_sensors(previous_values)
    return SensorReadings(simulator.read_sensors(lagged), lagged)


@dataclass(frozen=True)
class ObservationSegment:
    """The consecutive columns of an observation that come from one sensor."""

    sensor: str
    sign: int = 1
    lagged: bool = False

    def get_value(self, readings: SensorReadings) -> np.ndarray:
        values = readings.lagged if self.lagged else readings.current
        return self.sign * values[self.sensor]


def match_segments(
    stored: np.ndarray, frames: Sequence[SensorReadings], sensors: Sequence[str]
) -> list[ObservationSegment] | None:
    """Return the segments of `sensors` that reproduce `stored`, (frames, columns), or None if none do.

    Where the data is ambiguous, the sensors keep their order and sign.
    """
    candidates = {}
    for sensor, sign, lagged in product(sensors, (1, -1), (False, True)):
        segment = ObservationSegment(sensor, sign, lagged)
        candidates[segment] = np.array([segment.get_value(frame) for frame in frames])
    segments = []
    start_column = 0
    while start_column < stored.shape[1]:
        match = _match_leading_columns(stored[:, start_column:], candidates)
        if match is None:
            return None
        segments.append(match)
        start_column += candidates[match].shape[1]
        candidates = {
            segment: values for segment, values in candidates.items() if segment.sensor != match.sensor
        }
    return segments


def _match_leading_columns(
    stored: np.ndarray, candidates: dict[ObservationSegment, np.ndarray]
) -> ObservationSegment | None:
    """Return the most accurate variant of the first sensor that matches the first columns of `stored`."""
    mean_errors = {}
    for segment, values in candidates.items():
        column_count = values.shape[1]
        if column_count > stored.shape[1]:
            continue
        frame_errors = np.abs(stored[:, :column_count] - values).max(1)
        if np.mean(frame_errors <= TOLERANCE) >= MIN_MATCHING_FRACTION:
            mean_errors[segment] = frame_errors.mean().round(5)
    if not mean_errors:
        return None
    first_sensor = next(iter(mean_errors)).sensor
    variants = [segment for segment in mean_errors if segment.sensor == first_sensor]
    return min(variants, key=lambda segment: mean_errors[segment])
