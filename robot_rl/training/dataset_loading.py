"""Loading datasets into a learner's replay buffer, with checks that the preset can learn from them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from robot_datasets import Controller, Dataset, Episode, Mark, Observation, Spec
from robot_datasets.errors import DatasetError
from robot_rl.training.config.schema import TrainConfig
from robot_rl.training.learner import Learner


def open_datasets(config: TrainConfig, task_spec: Spec | None) -> tuple[list[Dataset], Spec]:
    """Return the datasets of `config.data`, and the spec that they and the task share."""
    datasets = [Dataset(directory) for directory in config.data]
    requires_dataset = config.offline or config.head_start or config.uses_examples or task_spec is None
    if requires_dataset and not datasets:
        if config.robot:
            advice = "Pass one with data:=."
        else:
            advice = "Record one with `robot-rl collect`, and pass it with --data."
        raise DatasetError(f"The preset {config.preset!r} requires a dataset. {advice}")
    spec = task_spec or datasets[0].spec
    spec_source = config.environment_label if task_spec else config.data[0]
    for dataset in datasets:
        dataset.spec.require_match(spec, f"the dataset {dataset.directory}", spec_source)
    return datasets, spec


def count_max_frames(datasets: Sequence[Dataset]) -> int:
    """Return an upper bound on the number of frames that `datasets` add to a replay buffer."""
    summaries = [dataset.info() for dataset in datasets]
    return sum(summary.transitions + summary.episodes + summary.examples for summary in summaries)


def load_datasets(learner: Learner, datasets: Sequence[Dataset]) -> None:
    """Add the episodes and success examples of `datasets` to the replay buffer, for all seeds."""
    config = learner.config
    policy_keys = {key.name for key in learner.policy_spec.observations}
    for dataset in datasets:
        for episode in dataset.episodes():
            _load_episode(learner, dataset, episode)
        has_complete_examples = policy_keys <= set(dataset.example_keys)
        if config.uses_examples or (config.is_conditioned and has_complete_examples):
            for examples in dataset.read_standalone_examples():
                learner.add_examples(examples)
    _require_usable_data(learner)
    if config.mix.max_examples:
        for seed_index, seed in enumerate(learner.seeds):
            generator = torch.Generator().manual_seed(seed)
            learner.replay.example_pool.subsample_indices(config.mix.max_examples, seed_index, generator)


def _load_episode(learner: Learner, dataset: Dataset, episode: Episode) -> None:
    config = learner.config
    if config.uses_rewards and episode.rewards is None:
        alternative = "rce-mbpo" if config.model else "rce"
        raise DatasetError(
            f"The preset {config.preset!r} learns from rewards, but {dataset.directory} has an episode "
            f"without rewards. To learn from success examples, use {alternative!r}."
        )
    if config.is_bc_only:  # every step counts as a demonstration, whichever controller produced it
        episode = replace(episode, controllers=np.full_like(episode.controllers, Controller.OPERATOR))
    # A motionless demo would teach the policy to stand still.
    excludes_demo = config.mix.demo_share == 0 or dataset.spec.is_motionless(episode.actions)
    if excludes_demo and episode.demonstrated.any():
        learner.add_examples(_extract_success_examples(episode))
    else:
        learner.add_episode(episode)


def _extract_success_examples(episode: Episode) -> Observation:
    return {name: array[episode.marks == Mark.YES] for name, array in episode.observations.items()}


def _require_usable_data(learner: Learner) -> None:
    config = learner.config
    replay = learner.replay
    dataset_names = ", ".join(config.data)
    if config.uses_examples and replay.example_pool.is_empty():
        raise DatasetError(
            f"The preset {config.preset!r} needs success examples, but {dataset_names} has none. "
            "Record episodes with success labels, for instance with `robot-rl collect --policy scripted`."
        )
    if config.chunks and replay.demo_pool.is_empty():
        raise DatasetError(
            f"`chunks` requires demonstrations, but {dataset_names or 'the run'} has none. Set chunks=null."
        )
    if (
        (config.offline or config.head_start)
        and replay.demo_pool.is_empty()
        and replay.online_pool.is_empty()
    ):
        setting = "offline=true" if config.offline else f"head_start={config.head_start}"
        raise DatasetError(f"{setting} needs episodes, but {dataset_names} has no usable ones.")
