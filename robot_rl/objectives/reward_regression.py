"""Regression of the weights w for which phi . w is a new task's reward (Barreto et al. 2017).

The paper regresses on rewards. The fits to success examples are additions. Each function takes features phi
of shape (n, features), and returns w, (features,), and the fraction of the variance that w explains.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import expit, log_expit
from torch import Tensor

RIDGE = 1e-6  # Keeps the weights finite for collinear features and for separable classes.
GRADIENT_TOLERANCE = 1e-12


def fit_rewards(features: Tensor, rewards: Tensor) -> tuple[Tensor, float]:
    """Least squares on `rewards` (n,). The intercept is dropped, because it does not affect the policy."""
    x = features.double() - features.double().mean(0)
    y = rewards.double() - rewards.double().mean()
    covariance = x.T @ x / len(x) + RIDGE * torch.eye(x.shape[1])
    weights = torch.linalg.solve(covariance, x.T @ y / len(x))
    unexplained_variance = (x @ weights - y).square().sum() / y.square().sum()
    return weights.float(), 1 - float(unexplained_variance)


def fit_success_labels(positives: Tensor, negative_groups: Sequence[Tensor]) -> tuple[Tensor, float]:
    """Class-balanced logistic regression, with equal weight per negative group. The reward is its logit.

    The explained variance uses only the first negative group, because the others may contain success
    states. Non-finite features give NaN.
    """
    groups = [group.double().numpy() for group in (positives, *negative_groups)]
    sizes = np.array([len(group) for group in groups])
    negative_count = len(negative_groups)
    labels = np.repeat([1.0] + [-1.0] * negative_count, sizes)
    group_weights = np.array([1.0] + [1 / negative_count] * negative_count)
    sample_weights = np.repeat(group_weights / sizes, sizes)
    design = np.column_stack([np.concatenate(groups), np.ones(len(labels))])
    if not np.isfinite(design).all():
        return torch.full(positives.shape[1:], math.nan), math.nan

    signed_design = labels[:, None] * design
    coefficients = _fit_logistic_regression(signed_design, sample_weights)
    squared_errors = expit(-signed_design @ coefficients) ** 2
    positive_errors, negative_errors, *_ = np.split(squared_errors, sizes.cumsum())
    explained_variance = 1 - 2 * (positive_errors.mean() + negative_errors.mean())
    return torch.from_numpy(coefficients[:-1]).float(), float(explained_variance)


def fit_concave_quadratic(positives: Tensor, negative_groups: Sequence[Tensor]) -> tuple[Tensor, float]:
    """`fit_success_labels` for features (x, x^2 / 2), constrained to peak at the median of the positives.

    An unconstrained fit, or least squares on the same labels, may peak elsewhere or be unbounded.
    """
    size = positives.shape[1] // 2
    centre = positives[:, :size].median(0).values
    proximities = [-(group[:, :size] - centre).square() / 2 for group in (positives, *negative_groups)]
    active_columns = torch.arange(size)
    while True:
        active_positives, *active_negatives = (group[:, active_columns] for group in proximities)
        weights, explained_variance = fit_success_labels(active_positives, active_negatives)
        if (weights >= 0).all():
            break
        # A negative weight would reward distance from the centre.
        active_columns = active_columns[weights >= 0]
    curvature = positives.new_zeros(size)
    curvature[active_columns] = weights
    return torch.cat([curvature * centre, -curvature]), explained_variance


def _fit_logistic_regression(signed_design: np.ndarray, sample_weights: np.ndarray) -> np.ndarray:
    """Minimise the weighted logistic loss. The last coefficient is the intercept, which has no penalty.

    `signed_design`, (n, coefficients), is the design matrix with each row multiplied by its label, 1 or -1.
    """
    ridge = np.full(signed_design.shape[1], RIDGE)
    ridge[-1] = 0

    def compute_loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        margins = signed_design @ coefficients
        loss = ridge @ coefficients**2 / 2 - sample_weights @ log_expit(margins)
        gradient = ridge * coefficients - signed_design.T @ (sample_weights * expit(-margins))
        return loss, gradient

    def compute_hessian(coefficients: np.ndarray) -> np.ndarray:
        margins = signed_design @ coefficients
        row_curvatures = sample_weights * expit(margins) * expit(-margins)
        return (signed_design.T * row_curvatures) @ signed_design + np.diag(ridge)

    # Nearly separable classes make the problem ill-conditioned, so use the exact Hessian.
    result = minimize(
        compute_loss_and_gradient,
        np.zeros_like(ridge),
        method="trust-exact",
        jac=True,
        hess=compute_hessian,
        options={"gtol": GRADIENT_TOLERANCE},
    )
    return result.x
