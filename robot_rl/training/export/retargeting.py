"""Zero-shot transfer of a `successor` run: fit a new task's reward weights to a dataset, and export GPI."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from robot_datasets import Dataset, Mark, Observation, UserError
from robot_datasets.errors import DatasetError
from robot_rl.control.goal_bounds import find_medoid
from robot_rl.networks.normalizer import flatten_observations
from robot_rl.objectives.gpi import GpiPolicy
from robot_rl.objectives.reward_regression import fit_concave_quadratic, fit_rewards, fit_success_labels
from robot_rl.objectives.successor_features import SuccessorFeaturesObjective
from robot_rl.training.export.onnx_export import compute_goal_bounds, load_learner_for_export, write_policy
from robot_rl.training.learner import Learner

MIN_EXPLAINED_VARIANCE = 0.5
MAX_SAMPLES = 20_000  # of each class. A larger set is subsampled evenly
RewardSourceName = Literal["examples", "rewards"]


class RetargetError(UserError):
    """A run cannot be transferred to the task of a dataset."""


@dataclass(frozen=True)
class RetargetResult:
    """The exported policy, the data that its reward weights were fitted to, and the quality of that fit."""

    policy: Path
    source: RewardSourceName
    fit: float  # the fraction of the variance that the weights explain

    def __str__(self) -> str:
        return f"The weights explain {self.fit:.0%} of the {self.source}.\nPolicy: {self.policy}"


def retarget(
    run: str | Path,
    data: str | Path,
    out: str | Path,
    *,
    source: RewardSourceName | None = None,
    overwrite: bool = False,
) -> RetargetResult:
    """Fit reward weights to the dataset `data`, and export the GPI policy. A poor fit raises an error.

    `source` defaults to the success examples, or to the rewards if there are no examples.
    """
    output_path = Path(out)
    learner = load_learner_for_export(Path(run), output_path, overwrite)
    dataset = Dataset(data)
    objective = learner.conditioned_objective
    if not isinstance(objective, SuccessorFeaturesObjective):
        raise RetargetError(
            f"{run} is a run of {learner.config.preset!r}. Only a run of 'successor' can be retargeted."
        )
    learner.spec.require_match(dataset.spec, f"the run {run}", f"the dataset {data}")
    keys = objective.settings.resolve_keys(learner.policy_spec)
    if not source:
        source = "examples" if dataset.info().examples else "rewards"
    fit_weights = {"examples": _fit_to_examples, "rewards": _fit_to_rewards}[source]
    weights, explained_variance = fit_weights(learner, dataset, keys)
    if not explained_variance >= MIN_EXPLAINED_VARIANCE:  # negated, so that NaN fails
        raise RetargetError(
            f"The weights explain only {max(explained_variance, 0):.0%} of the {source} in {data}, and the "
            f"minimum is {MIN_EXPLAINED_VARIANCE:.0%}, so no policy was written. The "
            f"{objective.settings.basis} features of {', '.join(keys)} cannot express this task. Check the "
            f"{source}, or train 'successor' with other objective.keys."
        )
    net = learner.build_policy(0)
    assert isinstance(net.action_selector, GpiPolicy)
    net.action_selector.reward_weights = weights / weights.norm()
    write_policy(learner, output_path, net=net)
    return RetargetResult(output_path, source, explained_variance)


def _fit_to_examples(learner: Learner, dataset: Dataset, keys: Sequence[str]) -> tuple[Tensor, float]:
    if not dataset.info().examples:
        raise DatasetError(f"{dataset.directory} has no success examples.")
    failures = []
    for episode in dataset.episodes(lazily=True):
        failures.append({key: episode.observations[key][episode.marks == Mark.NO] for key in keys})
    return _fit_to_labels(
        learner, dataset.read_examples(keys), _concatenate_observations(failures), dataset.directory
    )


def _fit_to_rewards(learner: Learner, dataset: Dataset, keys: Sequence[str]) -> tuple[Tensor, float]:
    episode_observations = []
    episode_rewards = []
    for episode in dataset.episodes(lazily=True):
        if episode.rewards is not None:
            episode_observations.append({key: episode.observations[key][1:] for key in keys})
            episode_rewards.append(episode.rewards)
    rewards = np.concatenate([np.empty(0), *episode_rewards])
    reward_levels = np.unique(rewards)
    if len(reward_levels) < 2:
        missing = "no rewards that vary"
        if not dataset.info().examples:
            missing += ", and no success examples"
        raise DatasetError(f"{dataset.directory} has {missing}. Record the new task again.")
    observations = _concatenate_observations(episode_observations)
    if len(reward_levels) == 2:  # a binary reward is a success label
        is_success = rewards == reward_levels[1]
        is_failure = rewards == reward_levels[0]
        successes = {key: observations[key][is_success] for key in keys}
        failures = {key: observations[key][is_failure] for key in keys}
        return _fit_to_labels(learner, successes, failures, dataset.directory)
    if learner.replay.terminal.any():
        raise RetargetError(
            "This run's episodes can terminate. Its successor features treat a terminal state as absorbing, "
            "whereas rewards end there. Retarget it from success examples."
        )
    return fit_rewards(_compute_features(learner, observations), torch.from_numpy(_subsample_rows(rewards)))


def _fit_to_labels(
    learner: Learner, successes: Observation, failures: Observation, dataset_directory: Path
) -> tuple[Tensor, float]:
    """Fit weights that separate `successes` from `failures` and from the run's own states.

    Without the run's states as negatives, the reward could peak in a region that the dataset never visits.
    """
    compute_goal_bounds(learner, 0).require_in_range(
        find_medoid(successes), f"Success in {dataset_directory}"
    )
    replay = learner.replay
    indices = replay.get_state_indices(0, include_examples=False)
    replay_observations = replay.get_observations(
        indices[~torch.isin(indices, replay.example_pool.get_indices(0))]
    )
    replay_negatives = {key: replay_observations[key].numpy() for key in successes}
    negative_features = []
    for negatives in (failures, replay_negatives):
        if any(len(array) for array in negatives.values()):
            negative_features.append(_compute_features(learner, negatives))
    if not negative_features:
        raise DatasetError(
            f"Every frame of {dataset_directory} and of the run is labelled as a success. Add frames that "
            "are not."
        )
    fit_weights = (
        fit_concave_quadratic if _get_objective(learner).settings.basis == "quadratic" else fit_success_labels
    )
    return fit_weights(_compute_features(learner, successes), negative_features)


def _get_objective(learner: Learner) -> SuccessorFeaturesObjective:
    assert isinstance(learner.conditioned_objective, SuccessorFeaturesObjective)
    return learner.conditioned_objective


def _compute_features(learner: Learner, observations: Observation) -> Tensor:
    """Return the reward features, (samples, features), of at most MAX_SAMPLES of `observations`."""
    objective = _get_objective(learner)
    feature_spec = learner.policy_spec.select_observations(observations)
    arrays = [torch.from_numpy(_subsample_rows(observations[key.name])) for key in feature_spec.observations]
    values = flatten_observations(feature_spec, arrays)
    states = torch.zeros(len(values), learner.replay.state.shape[1]).index_copy(1, objective.columns, values)
    return objective.compute_features(learner.normalizer.normalize_seed_states(0, states))


def _concatenate_observations(batches: Sequence[Observation]) -> Observation:
    if not batches:
        return {}
    return {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}


def _subsample_rows(array: np.ndarray) -> np.ndarray:
    indices = np.linspace(0, len(array) - 1, min(len(array), MAX_SAMPLES)).astype(int)
    return array[indices]
