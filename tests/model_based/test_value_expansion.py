"""Model-based value expansion against closed-form targets."""

from typing import NamedTuple

import numpy as np
import pytest
import torch

from robot_rl.learning.actor_critic import ActorCritic
from robot_rl.learning.objective import LossContext
from robot_rl.learning.replay.batch import Batch
from robot_rl.model_based.value_expansion import MveObjective, ValueExpansionConfig
from robot_rl.objectives.sac import SacObjective
from tests.support.analytic_models import (
    DISCOUNT,
    INITIAL_STATES,
    A,
    B,
    R,
    create_batch,
    create_linear_actor,
    create_rng,
    step_counter,
    step_linear_quadratic,
    train_small_learner,
)


class CounterExpansion(NamedTuple):
    states: np.ndarray
    q_values: np.ndarray
    weights: np.ndarray
    loss: float


def create_context(actor, critic, entropy_weight=0.0):
    return LossContext(
        actor, critic, critic, torch.tensor([[entropy_weight]]).double(), DISCOUNT, create_rng()
    )


def expand_counter(initial_count, horizon, td_k=True):
    """Expand the counter dynamics with a constant critic of 100 and an entropy bonus of 0.25 per action."""
    state = torch.tensor([[[initial_count]]], dtype=torch.float64)
    actor = create_linear_actor(torch.zeros(1, 1).double(), log_density=-0.5)
    context = create_context(
        actor, lambda state, action: torch.full_like(state.mT, 100.0), entropy_weight=0.5
    )
    objective = MveObjective(ValueExpansionConfig(horizon=horizon, td_k=td_k), step_counter)
    batch = create_batch(state, state, step_counter)
    targets = objective.compute_targets(context, batch)
    states, _, q_values, weights = np.array([[field.item() for field in target] for target in targets]).T
    return CounterExpansion(states, q_values, weights, objective.compute_critic_loss(context, batch).item())


def test_zero_horizon_equals_the_sac_loss():
    agent: ActorCritic = train_small_learner("sac").actor_critic
    rng = create_rng()
    batch = Batch(
        state=rng.normal(9, 4),
        action=rng.normal(9, 2),
        reward=rng.normal(9),
        next_state=rng.normal(9, 4),
        terminal=(rng.normal(9) > 0).float(),
    )

    def compute_loss(objective):
        context = LossContext(
            agent.actor, agent.critic, agent.target_critic, torch.ones(1, 1), DISCOUNT, create_rng()
        )
        return objective.compute_critic_loss(context, batch).item()

    mve_loss = compute_loss(MveObjective(ValueExpansionConfig(horizon=0), None))
    assert mve_loss == pytest.approx(compute_loss(SacObjective()), rel=1e-6)


@pytest.mark.parametrize("horizon", [1, 5])
def test_loss_is_zero_for_the_true_model_and_true_values(horizon):
    gain = np.array([[0.4, 0.7]])
    cost = np.zeros((2, 2))
    for _ in range(500):
        cost = np.eye(2) + R * gain.T @ gain + DISCOUNT * (A - B @ gain).T @ cost @ (A - B @ gain)
    batch = create_batch(INITIAL_STATES, INITIAL_STATES[..., :1].flip(1), step_linear_quadratic)
    objective = MveObjective(ValueExpansionConfig(horizon=horizon), step_linear_quadratic)

    def compute_loss(value_scale):
        def critic(state, action):
            next_state, reward, *_ = step_linear_quadratic(state, action)
            next_value = -(next_state @ torch.tensor(cost) * next_state).sum(-1)
            return value_scale * (reward + DISCOUNT * next_value)[:, None]

        context = create_context(create_linear_actor(torch.tensor(gain)), critic)
        return objective.compute_critic_loss(context, batch)

    assert compute_loss(1) < 1e-20
    assert compute_loss(1.1) > 1e-2


def test_each_target_is_discounted_over_the_remaining_horizon():
    horizon = 4
    expected = []
    for step in range(-1, horizon):
        rewards = sum(DISCOUNT ** (k - step) * (6 + k + DISCOUNT * 0.25) for k in range(step, horizon))
        expected.append(rewards + DISCOUNT ** (horizon - step) * 100)
    expansion = expand_counter(5.0, horizon)
    np.testing.assert_array_equal(expansion.states, [5, 6, 7, 8, 9])
    np.testing.assert_allclose(expansion.q_values, expected)
    assert expansion.loss == pytest.approx(np.mean((100 - expansion.q_values) ** 2))
    assert expand_counter(5.0, horizon, td_k=False).loss == pytest.approx((100 - expected[0]) ** 2)


def test_expansion_stops_at_a_predicted_terminal():
    expansion = expand_counter(1.0, 3)
    np.testing.assert_allclose(expansion.q_values[:2], [1 + DISCOUNT * (0.25 + 2), 2])
    np.testing.assert_array_equal(expansion.weights, [1, 1, 0, 0])


def test_expansion_stops_at_a_real_terminal():
    expansion = expand_counter(2.0, 3)
    assert expansion.q_values[0] == 2
    np.testing.assert_array_equal(expansion.weights, [1, 0, 0, 0])
