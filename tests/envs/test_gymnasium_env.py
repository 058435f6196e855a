"""The adapter for Gymnasium environments."""

import subprocess
import sys

import gymnasium
import numpy as np
import pytest

from robot_datasets import Dataset, Ending, UserError
from robot_rl import collect, open_task
from tests.support.synthetic import PointEnv


@pytest.mark.parametrize(
    ("task", "ending", "rate_hz"),
    [
        ("gym/Pendulum-v1", Ending.TRUNCATED, 20),
        ("gym/InvertedPendulum-v5", Ending.TERMINATED, 25),
        ("gym/CartPole-v1", Ending.TERMINATED, 50),
        ("gym/Blackjack-v1", Ending.TERMINATED, 4),
    ],
)
def test_registered_environment_records_ending_and_rate(tmp_path, task, ending, rate_hz):
    dataset = Dataset(collect(task, tmp_path, policy="random", episodes=2))
    assert [episode.ending for episode in dataset.episodes()] == [ending, ending]
    assert dataset.spec.rate_hz == rate_hz


def test_mujoco_environment_renders_headless_and_exits_cleanly():
    script = """
import robot_rl
with robot_rl.open_task("gym/InvertedPendulum-v5", video=True) as env:
    env.reset(0)
    print(env.render().std() > 5)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "True\n"
    assert result.stderr == ""


def test_dict_space_maps_to_named_keys():
    with open_task(PointEnv()) as env:
        assert [key.name for key in env.spec.observations] == ["position", "sensor"]
        np.testing.assert_array_equal([env.spec.low, env.spec.high], np.float32([[-0.02], [0.05]]))


@pytest.mark.parametrize(("time_limit", "expected_step_count"), [(None, 1000), (1200, 1200)])
def test_non_terminating_environment_has_time_limit(tmp_path, time_limit, expected_step_count):
    class NonTerminatingEnv(PointEnv):
        def step(self, action):
            return self.get_observation(), 0.0, False, False, {}

    env = gymnasium.wrappers.TimeLimit(NonTerminatingEnv(), time_limit) if time_limit else NonTerminatingEnv()
    dataset = Dataset(collect(env, tmp_path, policy="random", episodes=1))
    assert dataset.info().transitions == expected_step_count


def test_unbounded_action_space_is_rejected():
    env = PointEnv()
    env.action_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    with pytest.raises(UserError, match="action_0"), open_task(env):
        pass
