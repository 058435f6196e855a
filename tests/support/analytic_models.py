"""Dynamics and actors with closed-form solutions, for tests of the model-based strategies."""

from types import SimpleNamespace

import numpy as np
import torch

from robot_datasets import Controller
from robot_rl.config_loading import apply_overrides
from robot_rl.learning.backend.rng import PerSeedRng
from robot_rl.learning.replay.batch import Batch
from robot_rl.model_based.model_rollout import ModelStepResult
from robot_rl.training.config.presets import PRESETS
from robot_rl.training.learner import Learner
from tests.support.model_settings import get_small_model_settings
from tests.support.synthetic import SMALL_SETTINGS, SPEC, make_random_episode

# A linear-quadratic task: x' = A x + B u, with the reward -(x'x + R u'u).
A = np.array([[1.0, 0.3], [0.0, 0.9]])
B = np.array([[0.0], [0.5]])
R = 0.2
DISCOUNT = 0.9
INITIAL_STATES = torch.tensor(np.random.default_rng(0).normal(size=(1, 50, 2)))


def create_rng():
    return PerSeedRng([0], torch.device("cpu"))


def step_linear_quadratic(state, action, rng=None):
    next_state = state @ torch.tensor(A.T) + action @ torch.tensor(B.T)
    reward = -state.square().sum(-1) - R * action.square().sum(-1)
    zeros = torch.zeros_like(reward)
    return ModelStepResult(next_state, reward, terminal=zeros, disagreement=zeros)


def step_counter(state, action, rng=None, with_disagreement=False):
    """The state counts steps and equals the reward. State 3 is terminal. The disagreement peaks at 11."""
    count = state[..., 0]
    terminal = (count == 2).to(count.dtype)
    return ModelStepResult(state + 1, count, terminal, disagreement=torch.where(count == 11, 0.5, 0.01))


def create_linear_actor(gain, log_density=0.0):
    """A deterministic actor with u = -gain x and a constant log density."""

    def actor(state):
        action = -state @ gain.T
        log_densities = torch.full_like(action[..., 0], log_density)
        return SimpleNamespace(
            mean=action,
            sample=lambda noise: action,
            sample_with_log_density=lambda noise: (action, log_densities),
        )

    return actor


def create_batch(state, action, dynamics):
    result = dynamics(state, action)
    return Batch(state, action, result.reward, result.next_state, result.terminal)


def train_small_learner(preset, **overrides):
    """A CPU learner after ten iterations on random transitions."""
    settings = SMALL_SETTINGS | get_small_model_settings(preset) | {"device": "cpu"} | overrides
    learner = Learner(apply_overrides(PRESETS[preset], settings, preset), SPEC, [0], 200)
    learner.add_episode(make_random_episode(0, 100, controller=Controller.POLICY))
    for _ in range(10):
        learner.run_iteration()
    return learner
