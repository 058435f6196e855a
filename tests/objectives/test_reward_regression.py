"""Reward regression against closed-form solutions."""

import numpy as np
import pytest
import torch

from robot_rl.objectives.reward_regression import fit_concave_quadratic, fit_rewards, fit_success_labels


def compute_quadratic_features(x):
    return torch.tensor(np.c_[x, x * x / 2]).float()


def test_reward_fit_matches_least_squares():
    rng = np.random.default_rng(4)
    features = rng.normal(size=(500, 3))
    rewards = features @ [1, -2, 0.5] + 7 + rng.normal(size=500)
    expected, (residual,), *_ = np.linalg.lstsq(np.c_[features, np.ones(500)], rewards, rcond=None)
    weights, explained_variance = fit_rewards(torch.tensor(features), torch.tensor(rewards))
    np.testing.assert_allclose(weights, expected[:3], atol=1e-4)
    assert explained_variance == pytest.approx(1 - residual / 500 / rewards.var(), abs=1e-5)


def test_logistic_weight_of_a_binary_feature_is_the_log_odds_ratio():
    positives = torch.tensor([[1.0]] * 3 + [[0.0]])
    negatives = torch.tensor([[1.0]] * 2 + [[0.0]] * 8)
    weights, _ = fit_success_labels(positives, [negatives])
    assert weights.item() == pytest.approx(np.log(3 / (2 / 8)), abs=1e-4)


def test_logistic_fit_of_non_finite_features_is_nan():
    _, explained_variance = fit_success_labels(torch.ones(2, 1), [torch.full((2, 1), torch.inf)])
    assert np.isnan(explained_variance)


def test_quadratic_reward_peaks_at_the_examples_and_ignores_free_dimensions():
    rng = np.random.default_rng(5)
    negative_states, positive_states = rng.uniform(-2, 2, (2, 2000, 2))
    positive_states[:, 0] = rng.normal(1.6, 0.05, 2000)
    negatives = compute_quadratic_features(negative_states)
    weights, explained_variance = fit_concave_quadratic(
        compute_quadratic_features(positive_states), [negatives]
    )
    assert -weights[0] / weights[2] == pytest.approx(1.6, abs=0.01)
    assert abs(weights[3]) < 0.01 * -weights[2]
    assert explained_variance > 0.8

    _, chance_explained_variance = fit_concave_quadratic(negatives[:1000], [negatives[1000:]])
    assert chance_explained_variance < 0.02
