"""The limiter, against finite differences of the path that it allows."""

import numpy as np
import pytest

from robot_rl.robot.safety.kinematic_limiter import KinematicLimiter, KinematicLimits


@pytest.mark.parametrize("seed", range(30))
def test_random_desired_velocities_keep_limits(seed):
    rng = np.random.default_rng(seed)
    euclidean = seed % 2 == 0
    axes = 3 if euclidean else 7
    interval = rng.choice([0.01, 0.05, 0.2])
    speed = rng.uniform(0.1, 2)
    acceleration = rng.uniform(0.2, 20)
    low = -rng.uniform(0, 0.4, axes) * (rng.random(axes) < 0.7)
    high = rng.uniform(0.01, 0.4, axes)
    limits = KinematicLimits(low, high, np.full(axes, speed), np.full(axes, acceleration), euclidean)
    limiter = KinematicLimiter(limits, interval, interval)
    path = [np.zeros(axes)] * 2
    velocity = [0.0] * axes
    for _ in range(40):
        desired = rng.normal(size=axes) * rng.choice([0, 1e-3, 0.1, 1e6]) / interval
        for _ in range(rng.integers(1, 30)):
            velocity = limiter.limit_velocity(path[-1], [0] * axes, velocity, desired)
            path.append(path[-1] + interval * np.array(velocity))
    assert (path >= low - 1e-9).all()
    assert (path <= high + 1e-9).all()
    for order, limit in ((1, speed), (2, acceleration)):
        rates = (
            np.linalg.norm(np.diff(path, order, axis=0), 2 if euclidean else np.inf, axis=1) / interval**order
        )
        assert 0.2 * min(limit, 0.5) < rates.max() <= limit * (1 + 1e-6)


@pytest.mark.parametrize(
    ("position", "uncertainty", "desired", "expected"),
    [
        ((0.5, 0.5, 0.5), (0, 0, 0), (0.1, -0.2, 0), (0.1, -0.2, 0)),
        ((0.5, 0.5, 0), (0, 0, 0), (0.3, 0, -0.3), (0.3, 0, 0)),
        ((0.5, 0.5, 0.2), (0, 0, 0.2), (0.3, 0, -0.3), (0.3, 0, 0)),
        ((2, -1, 0.5), (0, 0, 0), (0.1, 0.1, 0), (0, 0.1, 0)),
    ],
    ids=["inside", "along a limit", "possibly at a limit", "outside"],
)
def test_only_outward_velocity_component_is_removed(position, uncertainty, desired, expected):
    limiter = KinematicLimiter(
        KinematicLimits(np.zeros(3), np.ones(3), np.ones(3), np.full(3, 5.0), True), 0.1, 0.1
    )
    np.testing.assert_allclose(limiter.limit_velocity(position, uncertainty, [0.0] * 3, desired), expected)
