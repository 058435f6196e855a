"""Bounds the position from which a trajectory controller will start the next trajectory.

Nothing acknowledges a command, so the controller may be at its observed position, or on its way to any target
that is not known to be superseded. A target is superseded once a joint has moved past it or away from it.
It uses plain floats, because numpy is slow on a few numbers.
"""

from collections import deque

MOTION_TOLERANCE = 0.001  # rad. A smaller change may be noise


class TrajectoryStartBounds:
    """Tracks the targets that may still be active. Positions have one element for each joint, in rad."""

    def __init__(self, position: list[float], max_target_count: int) -> None:
        """A target that is `max_target_count` commands old is superseded or reached."""
        self._observed = position
        self._last_motion = list(position)  # each joint's position when it last moved
        self._targets: deque[list[float]] = deque(maxlen=max_target_count)  # oldest first

    def add_target(self, target: list[float]) -> None:
        self._targets.append(target)

    def observe(self, position: list[float]) -> None:
        """`position` is the measured one, or the controller's reference if trajectories start there."""
        self._observed = position
        targets = self._targets
        for index, value in enumerate(position):
            change = value - self._last_motion[index]
            if abs(change) > MOTION_TOLERANCE:
                self._last_motion[index] = value
                while len(targets) > 1 and (targets[0][index] - value) * change < 0:
                    targets.popleft()
        while len(targets) > 1 and (targets[0] == targets[1] or _is_near(targets[0], position)):
            targets.popleft()

    def compute_bounds(self) -> tuple[list[float], list[float]]:
        """The lowest and the highest start of each joint."""
        columns = list(zip(self._observed, *self._targets, strict=True))
        return list(map(min, columns)), list(map(max, columns))


def _is_near(first: list[float], second: list[float]) -> bool:
    return all(abs(a - b) <= MOTION_TOLERANCE / 10 for a, b in zip(first, second, strict=True))
