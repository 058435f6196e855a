"""The successor representation (Dayan 1993) of a Markov chain P, such as a task under a fixed policy:

    mu = (1 - g) (I - g P)^-1        V = mu r / (1 - g)

g is the discount. Row s of mu is the discounted state occupancy from s. The paper omits the factor 1 - g,
which makes each row sum to 1.
"""

from collections import Counter
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from robot_datasets.errors import ArgumentError
from robot_rl.tabular.dyna_q import STEP_SIZE_EXPONENT


class SuccessorRepresentation:
    """`occupancy` is mu, (states, states)."""

    def __init__(self, occupancy: np.ndarray, discount: float) -> None:
        self.occupancy = occupancy
        self.discount = discount

    @classmethod
    def exact(cls, chain: ArrayLike, discount: float) -> "SuccessorRepresentation":
        """Solve in closed form. `chain[s, t]` is the probability of a transition from s to t."""
        _validate_discount(discount)
        matrix = np.asarray(chain, float)
        if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
            raise ArgumentError(f"chain must be a square matrix, but has the shape {matrix.shape}.")
        if not ((matrix >= 0).all() and np.allclose(matrix.sum(1), 1)):
            raise ArgumentError("Each row of chain must hold non-negative probabilities that sum to 1.")
        return cls((1 - discount) * np.linalg.inv(np.eye(len(matrix)) - discount * matrix), discount)

    @classmethod
    def by_td(
        cls, steps: Iterable[tuple[int, int]], states: int, discount: float
    ) -> "SuccessorRepresentation":
        """Learn by TD(0) from (state, next state) pairs. A row's nth update has the step size n ** -0.7."""
        _validate_discount(discount)
        occupancy = np.eye(states)
        update_counts: Counter[int] = Counter()
        for state, next_state in steps:
            if not (0 <= state < states and 0 <= next_state < states):
                raise ArgumentError(
                    f"steps contains {state, next_state}, but states must be in [0, {states - 1}]."
                )
            update_counts[state] += 1
            td_error = discount * occupancy[next_state] - occupancy[state]
            td_error[state] += 1 - discount
            occupancy[state] += update_counts[state] ** -STEP_SIZE_EXPONENT * td_error
        return cls(occupancy, discount)

    def values(self, rewards: ArrayLike) -> np.ndarray:
        """The state values (states,) for the state rewards `rewards` (states,)."""
        return self.occupancy @ np.asarray(rewards) / (1 - self.discount)


def _validate_discount(discount: float) -> None:
    if not 0 <= discount < 1:
        raise ArgumentError(f"discount must be in [0, 1), but is {discount}.")
