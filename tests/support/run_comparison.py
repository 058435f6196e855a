"""Settings, wrappers and assertions for tests that compare complete training runs."""

import json

import gymnasium
import numpy as np

from robot_rl.training.run.checkpoint import load_checkpoint
from robot_rl.training.run.metrics import read_metrics
from tests.support.synthetic import SMALL_SETTINGS

SHORT_RUN_SETTINGS = SMALL_SETTINGS | {"random_steps": 20, "device": "cpu"}


class RandomRewardWrapper(gymnasium.Wrapper):
    """Replaces the reward and the success flag with random values."""

    def __init__(self, env):
        super().__init__(env)
        self.rng = np.random.default_rng(0)

    def step(self, action):
        observation, _, terminated, truncated, _ = self.env.step(action)
        return observation, self.rng.normal(), terminated, truncated, {"success": self.rng.random() < 0.5}


def assert_equal_checkpoints(first_run, second_run):
    np.testing.assert_equal(load_checkpoint(first_run).arrays, load_checkpoint(second_run).arrays)


def read_metrics_without_time(run):
    return [{name: value for name, value in row.items() if name != "seconds"} for row in read_metrics(run)]


def format_assignments(settings):
    """Return `settings` as the KEY=VALUE arguments of --set."""
    return [f"{key}={json.dumps(value)}" for key, value in settings.items()]


def restore_run_learner(run):
    checkpoint = load_checkpoint(run)
    return checkpoint.restore_learner(checkpoint.config)
