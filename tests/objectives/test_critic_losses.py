"""The minimiser of each critic loss on a small MDP, against its closed form."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn.functional import one_hot

from robot_rl.learning.objective import LossContext
from robot_rl.learning.replay.batch import Batch
from robot_rl.objectives.example_losses import compute_next_value
from robot_rl.objectives.rce import ClassifierRceObjective, PaperRceObjective
from robot_rl.objectives.sac import SacObjective
from robot_rl.objectives.sqil import SqilObjective
from tests.support.tabular_mdp import run_fitted_iteration

STATE_COUNT = 4
ACTION_COUNT = 2
DISCOUNT = 0.7
LOG_DENSITY = -0.5
ENTROPY_WEIGHT = 0.2
# The count of each (s, a, s') in the replay buffer, which defines both the dynamics and the data density.
COUNTS = np.random.default_rng(0).integers(1, 6, (STATE_COUNT, ACTION_COUNT, STATE_COUNT))
DYNAMICS = COUNTS / COUNTS.sum(2, keepdims=True)
DENSITY = COUNTS.sum(2) / COUNTS.sum()
POLICY = np.eye(ACTION_COUNT)[[0, 1, 1, 0]]
STATES, ACTIONS, NEXT_STATES = (
    torch.tensor(np.repeat(indices.ravel(), COUNTS.ravel()))[None] for indices in np.indices(COUNTS.shape)
)
EXAMPLES = torch.where(torch.arange(STATES.shape[1]) % 3 == 0, 2, 3)[None]
EXAMPLE_DENSITY = np.bincount(EXAMPLES[0], minlength=STATE_COUNT) / STATES.shape[1]
SUCCESS = np.array([0.0, 0.0, 0.0, 1.0])


def evaluate_policy(reward, continuation=1.0, discount=DISCOUNT):
    """(I - g P_pi)^-1 r over state-action pairs."""
    chain = np.einsum("sat,tb->satb", DYNAMICS * continuation, POLICY).reshape(reward.size, reward.size)
    return np.linalg.solve(np.eye(reward.size) - discount * chain, reward.ravel()).reshape(reward.shape)


def create_context(table, target_table):
    def actor(state):
        action = state @ torch.tensor(POLICY)
        log_density = torch.full(action.shape[:2], LOG_DENSITY, dtype=torch.float64)
        return SimpleNamespace(
            mean=action,
            sample=lambda noise: action,
            sample_with_log_density=lambda noise: (action, log_density),
        )

    def create_critic(values):
        return lambda state, action: torch.einsum("nrs,tsa,nra->ntr", state, values, action)

    rng = SimpleNamespace(normal=lambda *shape: None)
    entropy_weight = torch.tensor([[ENTROPY_WEIGHT]]).double()
    return LossContext(
        actor, create_critic(table), create_critic(target_table), entropy_weight, DISCOUNT, rng
    )


def find_fixed_point(objective, terminal_state=None, n_step=None):
    """The tabular critic (states, actions) that fitted iteration converges to."""
    batch = Batch(
        state=one_hot(STATES, STATE_COUNT).double(),
        action=one_hot(ACTIONS, ACTION_COUNT).double(),
        reward=torch.tensor(SUCCESS)[NEXT_STATES],
        next_state=one_hot(NEXT_STATES, STATE_COUNT).double(),
        terminal=NEXT_STATES.eq(-1 if terminal_state is None else terminal_state).double(),
        example=one_hot(EXAMPLES, STATE_COUNT).double(),
    )
    if n_step:  # Treat DYNAMICS as the n-step dynamics.
        n_step_count = torch.full_like(batch.reward, n_step)
        batch = replace(batch, next_state=None, n_step_state=batch.next_state, n_step_count=n_step_count)

    def compute_loss(table, target_table):
        return objective.compute_critic_loss(create_context(table, target_table), batch)

    initial_table = torch.zeros(2, STATE_COUNT, ACTION_COUNT, dtype=torch.float64)
    first_critic, second_critic = run_fitted_iteration(compute_loss, initial_table, 100)
    np.testing.assert_array_equal(first_critic, second_critic)
    return first_critic.numpy()


def test_paper_rce_odds_equal_the_value_of_a_density_ratio():
    reward = (1 - DISCOUNT) * EXAMPLE_DENSITY[:, None] * POLICY / DENSITY
    odds = np.exp(find_fixed_point(PaperRceObjective(n_step=1)))
    np.testing.assert_allclose(odds, evaluate_policy(reward), rtol=1e-6)


@pytest.mark.parametrize(("loss", "to_odds"), [("classification", np.exp), ("squared", np.array)])
def test_rce_odds_equal_the_discounted_success_probability(loss, to_odds):
    expected = evaluate_policy((1 - DISCOUNT) * DYNAMICS @ SUCCESS)
    odds = to_odds(find_fixed_point(ClassifierRceObjective(loss=loss)))
    np.testing.assert_allclose(odds, expected, rtol=1e-6)


def test_n_step_rce_raises_the_discount_to_the_power_n():
    expected = evaluate_policy((1 - DISCOUNT**3) * DYNAMICS @ SUCCESS, discount=DISCOUNT**3)
    odds = np.exp(find_fixed_point(ClassifierRceObjective(n_step=3), n_step=3))
    np.testing.assert_allclose(odds, expected, rtol=1e-6)


@pytest.mark.parametrize("terminal_state", [0, 3])
def test_rce_treats_terminal_states_as_absorbing(terminal_state):
    is_terminal = np.eye(STATE_COUNT)[terminal_state]
    reward = DYNAMICS @ (SUCCESS * (1 - DISCOUNT + DISCOUNT * is_terminal))
    odds = np.exp(find_fixed_point(ClassifierRceObjective(), terminal_state))
    np.testing.assert_allclose(odds, evaluate_policy(reward, continuation=1 - is_terminal), rtol=1e-6)


def test_sqil_interpolates_between_one_and_the_backup_by_example_density():
    example_density = EXAMPLE_DENSITY[:, None] * POLICY
    example_fraction = example_density / (example_density + DENSITY)
    expected = evaluate_policy(example_fraction, continuation=(1 - example_fraction)[..., None])
    np.testing.assert_allclose(find_fixed_point(SqilObjective(n_step=1)), expected, rtol=1e-6)


def test_sac_converges_to_soft_values_without_bootstrapping_terminals():
    continuation = 1 - np.eye(STATE_COUNT)[0]
    reward = DYNAMICS @ (SUCCESS - DISCOUNT * continuation * ENTROPY_WEIGHT * LOG_DENSITY)
    values = find_fixed_point(SacObjective(), terminal_state=0)
    np.testing.assert_allclose(values, evaluate_policy(reward, continuation), rtol=1e-6)


def test_n_step_value_averages_the_minimum_critic_probabilities():
    logits = torch.tensor(np.random.default_rng(1).normal(size=(2, STATE_COUNT, ACTION_COUNT)))
    next_state = one_hot(torch.tensor([[1]]), STATE_COUNT).double()
    n_step_state = one_hot(torch.tensor([[3]]), STATE_COUNT).double()
    batch = Batch(
        None, None, None, next_state, None, n_step_state=n_step_state, n_step_count=torch.tensor([[4.0]])
    )
    probability = 1 / (1 + np.exp(-logits.numpy().min(0)))
    expected = (probability[1, 1] + DISCOUNT**4 * probability[3, 0]) / 2
    value = compute_next_value(create_context(logits, logits), batch, torch.sigmoid)
    assert value.item() == pytest.approx(expected)
