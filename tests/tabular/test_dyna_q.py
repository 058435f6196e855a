"""Tabular Dyna-Q against Q-learning and value iteration."""

import gymnasium
import numpy as np
import pytest

from robot_datasets.errors import ArgumentError
from robot_rl import dyna_q
from robot_rl.errors import TaskError

DISCOUNT = 0.7
CLIFF_START_STATE = 36


def create_frozen_lake():
    """A stochastic task with a hole, a goal, and a time limit that most random episodes reach."""
    return gymnasium.make("FrozenLake-v1", desc=["SFF", "FHG"], max_episode_steps=6)


def run_value_iteration(env, discount):
    values = np.zeros((env.observation_space.n, env.action_space.n))
    for _ in range(200):
        for state, action in np.ndindex(values.shape):
            values[state, action] = sum(
                probability * (reward + discount * (not terminated) * values[next_state].max())
                for probability, next_state, reward, terminated in env.unwrapped.P[state][action]
            )
    return values


class TransitionLogger(gymnasium.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.transitions = []

    def step(self, action):
        state = self.unwrapped.s
        result = self.env.step(action)
        self.transitions.append((state, action, *result[:3]))
        return result


def test_zero_planning_steps_equal_q_learning():
    env = TransitionLogger(create_frozen_lake())
    values = dyna_q(env, 2000, planning=0, discount=DISCOUNT, step_size=0.3)
    expected = np.zeros((6, 4))
    for state, action, next_state, reward, terminated in env.transitions:
        target = reward + DISCOUNT * (not terminated) * expected[next_state].max()
        expected[state, action] += 0.3 * (target - expected[state, action])
    assert expected.max() > 0.1
    np.testing.assert_allclose(values, expected)


def test_values_converge_to_value_iteration_on_a_stochastic_task():
    values = dyna_q(create_frozen_lake(), 60_000, planning=5, discount=DISCOUNT, exploration=1)
    np.testing.assert_allclose(values, run_value_iteration(create_frozen_lake(), DISCOUNT), atol=0.04)


def test_planning_converges_in_fewer_environment_steps():
    env = gymnasium.make("CliffWalking-v1")
    optimal_value = run_value_iteration(env, 0.95)[CLIFF_START_STATE].max()
    with_planning = dyna_q(env, 800, planning=20, step_size=1)[CLIFF_START_STATE].max()
    without_planning = dyna_q(env, 800, planning=0, step_size=1)[CLIFF_START_STATE].max()
    assert with_planning == pytest.approx(optimal_value)
    assert without_planning != pytest.approx(optimal_value, rel=0.05)


def test_continuous_task_raises_task_error():
    with pytest.raises(TaskError, match="'dyna'"):
        dyna_q(gymnasium.make("Pendulum-v1"), 10)


@pytest.mark.parametrize(("name", "value"), [("discount", 95), ("planning", -1), ("step_size", 0)])
def test_out_of_range_argument_raises_argument_error(name, value):
    with pytest.raises(ArgumentError, match=f"{name}.*{value}"):
        dyna_q(create_frozen_lake(), 10, **{name: value})
