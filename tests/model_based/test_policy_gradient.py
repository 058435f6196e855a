"""Both gradient estimators against finite differences, the Riccati solution and each other."""

import numpy as np
import pytest
import torch

from robot_rl.model_based.dynamics.model import DynamicsModel
from robot_rl.model_based.policy_gradient import ModelGradientConfig, estimate_model_return
from robot_rl.networks.actor import TanhNormal
from tests.support.analytic_models import (
    DISCOUNT,
    INITIAL_STATES,
    A,
    B,
    R,
    create_linear_actor,
    create_rng,
    step_linear_quadratic,
    train_small_learner,
)


def solve_riccati_gain():
    cost = np.eye(2)
    for _ in range(500):
        gain = DISCOUNT * np.linalg.solve(R + DISCOUNT * B.T @ cost @ B, B.T @ cost @ A)
        cost = np.eye(2) + DISCOUNT * A.T @ cost @ (A - B @ gain)
    return gain


def test_backprop_matches_finite_differences_through_a_learned_model():
    learner = train_small_learner("backprop").double()
    model: DynamicsModel = learner.model_strategy.model
    actor = learner.actor_critic.actor
    settings = ModelGradientConfig(horizon=8)

    def compute_return():
        rng = create_rng()

        def predict_step(state, action):
            return model.model_env(state, action, rng)

        return estimate_model_return(
            settings, predict_step, actor, model.initial_states, DISCOUNT, rng, 2
        ).sum()

    weights = list(actor.parameters())
    for weight, gradient in zip(weights, torch.autograd.grad(compute_return(), weights), strict=True):
        perturbation = 1e-7 * torch.randn(weight.shape, dtype=torch.float64, generator=torch.manual_seed(0))
        with torch.no_grad():
            weight += perturbation
            forward_return = compute_return()
            weight -= 2 * perturbation
            backward_return = compute_return()
            weight += perturbation
        assert forward_return != backward_return
        central_difference = (forward_return - backward_return) / 2
        np.testing.assert_allclose(central_difference, (gradient * perturbation).sum(), rtol=1e-5)


def test_backprop_converges_to_the_riccati_gain():
    gain = torch.full((1, 2), 0.1, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([gain], max_iter=100, line_search_fn="strong_wolfe")
    settings = ModelGradientConfig(horizon=60)
    actor = create_linear_actor(gain)

    def compute_loss():
        optimizer.zero_grad()
        loss = -estimate_model_return(
            settings, step_linear_quadratic, actor, INITIAL_STATES, DISCOUNT, create_rng(), 1
        )
        loss.backward()
        return loss.detach()

    optimizer.step(compute_loss)
    np.testing.assert_allclose(gain.detach(), solve_riccati_gain(), rtol=1e-4)


@pytest.mark.parametrize(("starts", "repeats"), [(8000, 1), (2000, 4)])
def test_score_estimator_matches_backprop_in_expectation(starts, repeats):
    sample_count = 30
    weights = torch.tensor([-0.3, -0.5, -0.7], dtype=torch.float64, requires_grad=True)

    def actor(state):
        mean = state @ weights[:2, None]
        return TanhNormal(mean, weights[2].expand_as(mean))

    def sample_estimates(estimator):
        settings = ModelGradientConfig(estimator=estimator, horizon=6, starts=starts, repeats=repeats)
        rng = create_rng()
        returns = []
        gradients = []
        for _ in range(sample_count):
            value = estimate_model_return(
                settings, step_linear_quadratic, actor, INITIAL_STATES / 3, DISCOUNT, rng, 1
            )
            returns.append(value.item())
            gradients.append(torch.autograd.grad(value, weights)[0].numpy())
        return np.array(returns), np.array(gradients)

    score_returns, score_gradients = sample_estimates("score")
    backprop_returns, backprop_gradients = sample_estimates("backprop")
    differences = score_gradients - backprop_gradients
    standard_error = differences.std(0) / sample_count**0.5
    np.testing.assert_allclose(score_returns, backprop_returns)
    assert (np.abs(differences.mean(0)) < 3.5 * standard_error).all()
    assert (standard_error < 0.05 * np.abs(backprop_gradients.mean(0))).all()
