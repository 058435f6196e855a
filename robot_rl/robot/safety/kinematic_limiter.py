"""Position, speed and acceleration limits for a point that moves in steps of a fixed interval.

The point only takes a velocity from which it can still brake, in a straight line, inside its position limits.
If the desired velocity is not one, it brakes. So no sequence of desired velocities exceeds a limit.
The code uses plain floats, because numpy is slow on a few numbers.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import truediv

import numpy as np


@dataclass(frozen=True)
class KinematicLimits:
    """Each array has one element for each axis, and is infinite where there is no limit."""

    low: np.ndarray
    high: np.ndarray
    speed: np.ndarray
    acceleration: np.ndarray
    is_euclidean: bool  # speed and acceleration limit a vector's norm, and not each axis


class KinematicLimiter:
    """It has no state: the caller passes the current position and velocity."""

    def __init__(self, limits: KinematicLimits, interval: float, reaction_time: float) -> None:
        """Near a position limit, the velocity leaves `reaction_time` seconds before braking has to start."""
        self.limits = limits
        self._interval = interval
        self._reaction_time = reaction_time
        # All axes may have to brake at once.
        deceleration = limits.acceleration / (math.sqrt(len(limits.low)) if limits.is_euclidean else 1)
        self._axes = np.array([limits.low, limits.high, deceleration]).T.tolist()
        self._max_speed = limits.speed.tolist()
        self._max_change = (limits.acceleration * interval).tolist()

    def limit_velocity(
        self,
        position: Sequence[float],
        uncertainty: Sequence[float],
        velocity: list[float],
        desired: Sequence[float],
    ) -> list[float]:
        """The next step's velocity. From outside a position limit, it never leads further out.

        The true position is between `position` and `position - uncertainty`.
        """
        if not any(desired) and not any(velocity):
            return velocity
        clearances = []
        goal = []
        for (low, high, deceleration), value, error, speed in zip(
            self._axes, position, uncertainty, desired, strict=True
        ):
            below = max(0.0, (value - error if error > 0 else value) - low)
            above = max(0.0, high - (value if error > 0 else value - error))
            clearances.append((below, above))
            top_speed = self._compute_top_speed(above if speed > 0 else below, deceleration)
            goal.append(top_speed if speed > top_speed else max(speed, -top_speed))

        excess = max(1.0, self.compute_speed_ratio(goal))
        change = [new / excess - old for new, old in zip(goal, velocity, strict=True)]
        excess = max(1.0, self.compute_braking_steps(change))
        candidate = [old + delta / excess for delta, old in zip(change, velocity, strict=True)]
        stopping_time = self._compute_stopping_time(candidate)
        for speed, (below, above) in zip(candidate, clearances, strict=True):
            if not -below - 1e-12 <= speed * stopping_time <= above + 1e-12:
                excess = max(1.0, self.compute_braking_steps(velocity))
                return [old - old / excess for old in velocity]
        return candidate

    def compute_approach_time(self, offset: list[float], speed_fraction: float) -> float:
        """The time t for which the velocity `offset / t` keeps `speed_fraction`, and can stop in time."""
        braking_time = math.sqrt(2 * self.compute_braking_steps(offset) * self._interval)
        return max(self.compute_speed_ratio(offset) / speed_fraction, braking_time)

    def compute_speed_ratio(self, velocity: list[float]) -> float:
        """Speed divided by the speed limit."""
        return self._compute_ratio(velocity, self._max_speed)

    def compute_braking_steps(self, velocity: list[float]) -> float:
        """The number of steps in which the acceleration limit brings `velocity` to zero."""
        return self._compute_ratio(velocity, self._max_change)

    def _compute_top_speed(self, clearance: float, deceleration: float) -> float:
        """The v for which v * reaction_time + v^2 / (2 * deceleration) = clearance."""
        if clearance == math.inf:
            return clearance
        reaction_time = self._reaction_time
        return 2 * clearance / (reaction_time + math.sqrt(reaction_time**2 + 2 * clearance / deceleration))

    def _compute_stopping_time(self, velocity: list[float]) -> float:
        """The distance of one step at `velocity` and then full braking, divided by the velocity."""
        steps = self.compute_braking_steps(velocity)
        full_steps = math.floor(steps)
        if not full_steps:
            return self._interval
        return self._interval * (full_steps + 1) * (1 - full_steps / (2 * steps))

    def _compute_ratio(self, vector: list[float], limit: list[float]) -> float:
        ratios = map(truediv, vector, limit)
        return math.hypot(*ratios) if self.limits.is_euclidean else max(map(abs, ratios))
