"""A random MDP with one-hot states and one discretised action, and fitted iteration of tabular critics."""

from types import SimpleNamespace

import numpy as np
import torch

from robot_datasets import Action, Key, Spec

STATE_COUNT = 4
DISCOUNT = 0.7
ACTION_VALUES = torch.tensor([-1, -0.5, 0, 0.5, 1])  # These include all of GPI's candidates.
SPEC = Spec((Key("cell", (STATE_COUNT,)),), (Action("push", -1, 1),), 1)
TRANSITION_COUNTS = (
    np.random.default_rng(0).integers(1, 4, (STATE_COUNT, len(ACTION_VALUES), STATE_COUNT)) ** 2
)
DYNAMICS = TRANSITION_COUNTS / TRANSITION_COUNTS.sum(2, keepdims=True)
# The action index in each state. The first policy is idle.
POLICIES = np.array([[2, 2, 2, 2], [0, 4, 4, 0], [4, 0, 4, 4]])


def compute_chain(policy):
    """P_pi, for action indices (states,) or action probabilities (states, actions)."""
    if policy.ndim == 1:
        return DYNAMICS[range(STATE_COUNT), policy]
    return np.einsum("sa,sat->st", policy, DYNAMICS)


def compute_future_density(policy):
    """(1 - g) P (I - g P_pi)^-1, as (state, action, future state)."""
    return (1 - DISCOUNT) * DYNAMICS @ np.linalg.inv(np.eye(STATE_COUNT) - DISCOUNT * compute_chain(policy))


def get_state_index(state):
    return state[..., :STATE_COUNT].argmax(-1)


def get_action_index(action):
    return (action[..., 0] * 2 + 2).round().long()


def create_deterministic_actor(select_action_index):
    def actor(state):
        action = ACTION_VALUES[select_action_index(state)][..., None]
        return SimpleNamespace(mean=action, greedy=lambda: action, sample=lambda noise: action)

    return actor


def run_fitted_iteration(compute_loss, table, iteration_count):
    """Minimise `compute_loss(table, target_table)` by Newton's method. A table's Hessian is diagonal."""
    for _ in range(iteration_count):
        variable = table.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(compute_loss(variable, table).sum(), variable, create_graph=True)
        (curvature,) = torch.autograd.grad(gradient.sum(), variable)
        table = table - (gradient / curvature).detach().clamp(-1, 1)
    return table
