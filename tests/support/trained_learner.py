"""Learners that are trained for a few iterations on synthetic episodes."""

import torch

from robot_datasets import Controller
from robot_rl.config_loading import apply_overrides
from robot_rl.training.config.presets import PRESETS
from robot_rl.training.learner import Learner
from tests.support.model_settings import get_small_model_settings
from tests.support.synthetic import SPEC, make_random_episode

CHUNKS = {
    "chunks.cloning_steps": 1
}  # selects a policy over chunks, whose critic trains from the second iteration


def train_learner(preset, seeds, iteration_count, force_capture=False, **settings):
    """Twice, add an episode for each seed and then run `iteration_count` iterations."""
    if PRESETS[preset].model:
        settings = (
            get_small_model_settings(preset) | {"model.fitting.every": 2, "updates_per_step": 2} | settings
        )
    learner = Learner(
        apply_overrides(PRESETS[preset], {"device": "cpu", **settings}, preset), SPEC, seeds, 1000
    )
    learner.uses_cuda_graph |= force_capture
    learner.add_episode(make_random_episode(0, 50))
    for episode_index in range(2):
        for seed_index, seed in enumerate(seeds):
            episode = make_random_episode((seed, episode_index), 20 + seed, controller=Controller.POLICY)
            learner.add_episode(episode, seed_index)
        for _ in range(iteration_count):
            learner.run_iteration()
    return learner


def compute_actions(learner, seed_index):
    """Return one seed's actions, with zero noise, on a fixed set of observations."""
    arrays = [torch.from_numpy(array) for array in make_random_episode(9, 50).observations.values()]
    policy = learner.build_policy(seed_index)
    return policy.compute_outputs(*arrays, noise=torch.zeros(policy.get_noise_size(explores=True)))[0].numpy()
