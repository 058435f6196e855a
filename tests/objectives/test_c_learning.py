"""C-learning against the closed-form density of future states."""

import numpy as np
import pytest
import torch

from robot_rl.learning.backend.rng import PerSeedRng
from robot_rl.learning.objective import LossContext
from robot_rl.learning.replay.batch import Batch
from robot_rl.learning.replay.buffer import ReplayBuffer
from robot_rl.learning.replay.sampler import BatchSampler, SamplerConfig
from robot_rl.networks.normalizer import Normalizer
from robot_rl.objectives.c_learning import CLearningConfig, CLearningObjective
from tests.support.tabular_mdp import (
    ACTION_VALUES,
    DISCOUNT,
    DYNAMICS,
    SPEC,
    STATE_COUNT,
    compute_future_density,
    create_deterministic_actor,
    get_action_index,
    get_state_index,
    run_fitted_iteration,
)

BEHAVIOUR_POLICY = np.array([0.5, 0.15, 0.1, 0.1, 0.15]) * np.ones((STATE_COUNT, 1))
GOAL_POLICIES = np.array([[4, 4, 1, 3], [0, 2, 4, 4], [3, 4, 4, 1], [4, 1, 2, 4]])  # (goal, state)


@pytest.fixture(scope="module")
def sampler():
    """Samples from one long episode of the behaviour policy."""
    step_count = 150_000
    rng = np.random.default_rng(3)
    actions = rng.choice(len(ACTION_VALUES), step_count, p=BEHAVIOUR_POLICY[0])
    cumulative_dynamics = DYNAMICS.cumsum(2).tolist()
    states = [0]
    for action, quantile in zip(actions.tolist(), rng.random(step_count).tolist(), strict=True):
        states.append(sum(quantile > bound for bound in cumulative_dynamics[states[-1]][action]))
    replay = ReplayBuffer(SPEC, 1, step_count + 1)
    replay.state[:] = torch.eye(STATE_COUNT)[states]
    replay.action[:-1, 0] = ACTION_VALUES[actions]
    replay.episode_end_index[:] = step_count
    replay.online_pool.extend(np.arange(step_count), 0)
    sampler_rng = PerSeedRng([0], torch.device("cpu"))
    return BatchSampler(SamplerConfig(batch_size=8192), replay, Normalizer(SPEC, 1), sampler_rng)


def get_goal_index(state):
    return (state[..., :STATE_COUNT] + state[..., STATE_COUNT:]).argmax(-1)


def create_critic(logits):
    def critic(state, action):
        return logits[get_state_index(state), get_action_index(action), get_goal_index(state)][:, None]

    return critic


def fit_future_density(sampler: BatchSampler, td_share):
    """The fitted odds times the density of goals, as (state, action, goal)."""
    objective = CLearningObjective(CLearningConfig(td_share=td_share, clip=False), SPEC, DISCOUNT)
    batches = [objective.condition_batch(batch, sampler) for batch in sampler.sample_batches(20)]
    fields = ("state", "action", "reward", "next_state", "terminal", "future_state")
    full_batch = Batch(**{name: torch.cat([getattr(batch, name) for batch in batches], 1) for name in fields})
    actor = create_deterministic_actor(
        lambda state: torch.tensor(GOAL_POLICIES)[get_goal_index(state), get_state_index(state)]
    )

    def compute_loss(logits, target_logits):
        sampler.rng.reseed(0)
        context = LossContext(
            actor, create_critic(logits), create_critic(target_logits), None, DISCOUNT, sampler.rng
        )
        return objective.compute_critic_loss(context, full_batch)

    logits = run_fitted_iteration(compute_loss, torch.zeros(DYNAMICS.shape), 20)
    return (logits.exp() * sampler.replay.state.mean(0)).numpy()


@pytest.mark.parametrize("td_share", [0, 0.5, 1], ids=["monte-carlo", "mixed", "td"])
def test_odds_converge_to_the_density_of_future_states(sampler, td_share):
    goals = np.arange(STATE_COUNT)
    on_policy_density = np.stack(
        [compute_future_density(GOAL_POLICIES[goal])[..., goal] for goal in goals], 2
    )
    behaviour_density = compute_future_density(BEHAVIOUR_POLICY)
    assert np.abs(on_policy_density - behaviour_density).max() > 0.1  # The two forms are distinguishable.

    expected = behaviour_density
    for _ in range(100):
        next_density = expected[range(STATE_COUNT), GOAL_POLICIES, goals[:, None]]
        td_target = (1 - DISCOUNT) * DYNAMICS + DISCOUNT * np.einsum("sat,gt->sag", DYNAMICS, next_density)
        expected = (1 - td_share) * behaviour_density + td_share * td_target
    if td_share == 1:
        np.testing.assert_allclose(expected, on_policy_density)

    fitted_density = fit_future_density(sampler, td_share)
    np.testing.assert_allclose(fitted_density, expected, atol=0.05)
    assert np.abs(fitted_density - expected).mean() < 0.012
