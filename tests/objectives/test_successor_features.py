"""Successor features and GPI against their closed forms."""

import numpy as np
import pytest
import torch
from torch.nn.functional import one_hot

from robot_rl.learning.objective import LossContext
from robot_rl.learning.replay.batch import Batch
from robot_rl.objectives.gpi import GpiPolicy
from robot_rl.objectives.successor_features import SuccessorFeaturesConfig, SuccessorFeaturesObjective
from tests.support.tabular_mdp import (
    ACTION_VALUES,
    DISCOUNT,
    POLICIES,
    SPEC,
    STATE_COUNT,
    TRANSITION_COUNTS,
    compute_chain,
    compute_future_density,
    create_deterministic_actor,
    get_action_index,
    get_state_index,
    run_fitted_iteration,
)

OBJECTIVE = SuccessorFeaturesObjective(SuccessorFeaturesConfig(basis="linear", policies=2), SPEC)
COUNTS_PER_POLICY = np.broadcast_to(TRANSITION_COUNTS, (len(POLICIES), *TRANSITION_COUNTS.shape))


def get_policy_index(state):
    return (state[..., STATE_COUNT:] @ torch.tensor([1.0, 2.0])).long()


def create_actor():
    # The actor's output for the idle policy is nonzero, and must be ignored.
    action_indices = torch.tensor([[0] * STATE_COUNT, *POLICIES[1:].tolist()])
    return create_deterministic_actor(
        lambda state: action_indices[get_policy_index(state), get_state_index(state)]
    )


def create_critic(psi):
    """A critic that outputs psi - phi, from `psi` (critics, policy, state, action, feature)."""

    def critic(state, action):
        values = psi[:, get_policy_index(state), get_state_index(state), get_action_index(action)]
        return values.transpose(0, 1) - state[:, None, :, :STATE_COUNT]

    return critic


@pytest.fixture(scope="module")
def compute_loss():
    """The critic loss over every (policy, transition), as a function of psi and the target psi."""
    policies, states, actions, next_states = (
        torch.tensor(np.repeat(indices.ravel(), COUNTS_PER_POLICY.ravel()))[None]
        for indices in np.indices(COUNTS_PER_POLICY.shape)
    )
    codes = OBJECTIVE.codes[policies]
    batch = Batch(
        state=OBJECTIVE.conditioning(one_hot(states, STATE_COUNT).float(), codes),
        action=ACTION_VALUES[actions][..., None],
        reward=None,
        next_state=OBJECTIVE.conditioning(one_hot(next_states, STATE_COUNT).float(), codes),
        terminal=torch.zeros(policies.shape),
    )

    def compute_critic_loss(psi, target_psi):
        context = LossContext(
            create_actor(), create_critic(psi), create_critic(target_psi), None, DISCOUNT, None
        )
        return OBJECTIVE.compute_critic_loss(context, batch)

    return compute_critic_loss


@pytest.fixture(scope="module")
def psi(compute_loss):
    return run_fitted_iteration(compute_loss, torch.zeros(2, *COUNTS_PER_POLICY.shape), 50)


def test_one_hot_features_converge_to_each_policys_future_density(psi):
    np.testing.assert_allclose(psi[0], [compute_future_density(policy) for policy in POLICIES], atol=1e-5)


def test_target_is_the_entire_vector_of_the_lower_valued_critic(compute_loss, psi):
    # Its value under each policy's reward weights is higher, but some of its components are lower.
    optimistic_psi = psi[0] + 0.1 * (OBJECTIVE.codes @ OBJECTIVE.base_reward_weights)[:, None, None]
    assert (optimistic_psi < psi[0]).any()
    for target_psi in (torch.stack([psi[0], optimistic_psi]), torch.stack([optimistic_psi, psi[0]])):
        variable = psi.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(compute_loss(variable, target_psi).sum(), variable)
        assert gradient.abs().max() < 1e-6


def test_gpi_value_is_at_least_that_of_every_base_policy(psi):
    def evaluate_policy(policy, rewards):
        chain = compute_chain(policy)
        return np.linalg.solve(np.eye(STATE_COUNT) - DISCOUNT * chain, chain @ rewards)

    gpi = GpiPolicy(OBJECTIVE, create_critic(psi), 1)
    improvements = []
    for rewards in np.random.default_rng(2).normal(size=(50, STATE_COUNT)):
        gpi.reward_weights = torch.tensor(rewards).float()
        gpi_policy = get_action_index(gpi(create_actor(), torch.eye(STATE_COUNT)[None]))[0].numpy()
        best_base_values = np.max([evaluate_policy(policy, rewards) for policy in POLICIES], 0)
        improvements.append(evaluate_policy(gpi_policy, rewards) - best_base_values)
    assert np.min(improvements) > -1e-5
    assert np.mean(improvements) > 0.1
