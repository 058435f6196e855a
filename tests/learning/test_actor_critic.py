"""The values that the actor-critic update converges to."""

from dataclasses import replace

import numpy as np
import pytest

from robot_datasets import Ending
from robot_rl.config_loading import apply_overrides
from robot_rl.training.config.presets import PRESETS
from robot_rl.training.learner import Learner
from tests.support.synthetic import SMALL_SETTINGS, SPEC, make_random_episode


@pytest.mark.parametrize(
    ("ending", "expected_value"), [(Ending.TRUNCATED, 2), (Ending.INTERRUPTED, 2), (Ending.TERMINATED, 1)]
)
def test_value_is_bootstrapped_unless_the_episode_terminates(ending, expected_value):
    """One state, a reward of 1, a discount of 0.5, and one-step episodes."""
    settings = SMALL_SETTINGS | {
        "device": "cpu",
        "update.discount": 0.5,
        "update.polyak": 0.2,
        "update.learning_rate": 0.003,
        "update.entropy_weight": 0,
        "update.target_entropy": None,
    }
    learner = Learner(apply_overrides(PRESETS["sac"], settings, "test"), SPEC, [0], 200)
    observations = {key.name: np.zeros((2, *key.shape), np.float32) for key in SPEC.observations}
    for seed in range(100):
        episode = make_random_episode(seed, 1, ending=ending)
        learner.add_episode(replace(episode, observations=observations, rewards=np.ones(1)))
    for _ in range(400):
        learner.run_iteration()
    assert learner.get_diagnostics(0)["utility"] == pytest.approx(expected_value, abs=0.1)
