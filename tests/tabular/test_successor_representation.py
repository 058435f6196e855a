"""The tabular successor representation against its definition."""

import numpy as np
import pytest

from robot_datasets.errors import ArgumentError
from robot_rl import SuccessorRepresentation
from tests.support.tabular_mdp import DISCOUNT, POLICIES, STATE_COUNT, compute_chain

CHAIN = compute_chain(POLICIES[1])


def test_exact_occupancy_equals_the_power_series():
    power_series = sum(DISCOUNT**k * np.linalg.matrix_power(CHAIN, k) for k in range(200))
    representation = SuccessorRepresentation.exact(CHAIN, DISCOUNT)
    np.testing.assert_allclose(representation.occupancy, (1 - DISCOUNT) * power_series)


def test_values_satisfy_the_bellman_equation():
    rewards = np.array([0.0, 2, -1, 5])
    values = SuccessorRepresentation.exact(CHAIN, DISCOUNT).values(rewards)
    np.testing.assert_allclose(values, rewards + DISCOUNT * CHAIN @ values)


def test_td_converges_to_the_exact_occupancy():
    rng = np.random.default_rng(1)
    states = rng.integers(STATE_COUNT, size=40_000)
    next_states = (rng.random((len(states), 1)) > CHAIN.cumsum(1)[states]).sum(1)
    learned = SuccessorRepresentation.by_td(zip(states, next_states, strict=True), STATE_COUNT, DISCOUNT)
    exact = SuccessorRepresentation.exact(CHAIN, DISCOUNT)
    np.testing.assert_allclose(learned.occupancy, exact.occupancy, atol=0.02)


@pytest.mark.parametrize(("chain", "discount"), [([[0.5, 0.4], [0, 1]], 0.9), ([[1, 0]], 0.9), ([[1]], 1)])
def test_invalid_chain_or_discount_raises_argument_error(chain, discount):
    with pytest.raises(ArgumentError):
        SuccessorRepresentation.exact(chain, discount)
