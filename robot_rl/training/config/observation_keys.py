"""Which observations the policy and the success classifier receive, and their columns in the state.

A state is the concatenated values of all non-camera observations, followed by each camera's features.
"""

from collections.abc import Collection, Sequence
from itertools import islice, pairwise

import numpy as np
import torch
from torch import Tensor

from robot_datasets import Dataset, Key, Spec
from robot_rl.errors import ConfigError
from robot_rl.networks.normalizer import get_state_size
from robot_rl.networks.rotation_features import QUATERNION_SIZE, find_quaternions
from robot_rl.training.config.schema import TrainConfig

QUATERNION_EPISODE_COUNT = 20
MAX_QUATERNION_KEY_SIZE = 256  # a larger observation, such as a depth image, is not searched


def choose_example_keys(
    config: TrainConfig, datasets: Sequence[Dataset], spec: Spec
) -> tuple[str, ...] | None:
    """Return the requested `example_keys`, or else those that all examples have. None means all keys."""
    if not config.uses_examples:
        return config.example_keys
    all_keys = [key.name for key in spec.observations]
    common_keys = [name for name in all_keys if all(name in dataset.example_keys for dataset in datasets)]
    for name in config.example_keys or ():
        if name in all_keys and name not in common_keys:
            raise ConfigError(
                f"example_keys names {name!r}, which some success examples lack. All of them have "
                f"{common_keys}."
            )
    if common_keys == all_keys:
        return config.example_keys
    policy_keys = config.policy_keys or all_keys
    usable_keys = tuple(name for name in common_keys if name in policy_keys)
    if not usable_keys:
        raise ConfigError(
            f"No observation is both in all success examples ({common_keys}) and in policy_keys "
            f"({list(policy_keys)}). Photos must all be of one camera, and policy_keys must include it."
        )
    return config.example_keys or usable_keys


def choose_policy_keys(
    config: TrainConfig, example_keys: Sequence[str] | None, has_demos: bool, spec: Spec
) -> tuple[str, ...] | None:
    """Return the requested `policy_keys`, or else the default for the data. None means all keys."""
    if config.policy_keys or has_demos or not example_keys or not includes_camera(example_keys, spec):
        return config.policy_keys
    # Without demos, the encoder of a camera that the examples lack would learn only from a sparse reward,
    # and would slow the critic down.
    return tuple(key.name for key in spec.observations if key.name in example_keys or not key.is_camera)


def includes_camera(keys: Sequence[str] | None, spec: Spec) -> bool:
    """Whether any of `keys` is a camera. None means all of the spec's observations."""
    selected = spec.select_observations(keys) if keys else spec
    return any(key.is_camera for key in selected.observations)


def get_policy_spec(config: TrainConfig, spec: Spec) -> Spec:
    """Return `spec` without the observations that the policy does not receive."""
    policy_spec = spec.select_observations(config.policy_keys) if config.policy_keys else spec
    if config.uses_examples and config.example_keys:
        example_spec = spec.select_observations(config.example_keys)
        if not set(example_spec.observations) <= set(policy_spec.observations):
            raise ConfigError(f"policy_keys must include all example_keys: {', '.join(config.example_keys)}.")
        if config.detector is None:
            # The critic receives the examples, and could recognise them by their missing observations.
            policy_spec = example_spec
    if config.chunks:
        _require_valid_quaternions(config.chunks.quaternions, get_state_size(policy_spec))
    camera_names = [key.name for key in policy_spec.observations if key.is_camera]
    if camera_names and (config.model or config.is_conditioned):
        predictor = "A dynamics model" if config.model else f"The preset {config.preset!r}"
        raise ConfigError(
            f"{predictor} cannot predict images, and {camera_names[0]!r} is a camera. Observe the objects' "
            "poses instead, as a task without '-pixels' does, or use the preset 'rce'."
        )
    return policy_spec


def _require_valid_quaternions(first_columns: Sequence[int], state_size: int) -> None:
    boundaries = [-QUATERNION_SIZE, *first_columns, state_size]
    if any(second - first < QUATERNION_SIZE for first, second in pairwise(boundaries)):
        raise ConfigError(
            f"chunks.quaternions={list(first_columns)} must ascend by at least {QUATERNION_SIZE}, and fit "
            f"into the {state_size} columns of the policy's non-image observations."
        )


def detect_quaternions(
    datasets: Sequence[Dataset], policy_keys: Sequence[str] | None, spec: Spec
) -> list[int]:
    """Return the first state column of each quaternion in the first episodes of `datasets`."""
    policy_spec = spec.select_observations(policy_keys) if policy_keys else spec
    all_episodes = (episode for dataset in datasets for episode in dataset.episodes(lazily=True))
    blocks: dict[Key, list[np.ndarray]] = {key: [] for key in policy_spec.observations if not key.is_camera}
    for episode in islice(all_episodes, QUATERNION_EPISODE_COUNT):
        for key, key_blocks in blocks.items():
            if key.size <= MAX_QUATERNION_KEY_SIZE:
                key_blocks.append(episode.observations[key.name][:].reshape(-1, key.size))
    first_columns = []
    offset = 0
    for key, key_blocks in blocks.items():
        if key_blocks:
            first_columns += [offset + column for column in find_quaternions(np.concatenate(key_blocks))]
        offset += key.size
    return first_columns


def compute_state_mask(
    example_keys: Collection[str], config: TrainConfig, policy_spec: Spec
) -> Tensor | None:
    """Return a mask, (state size,), of the columns that an example has, or None if it has all of them."""
    feature_count = config.cameras.features
    mask: list[bool] = []
    for key in sorted(policy_spec.observations, key=lambda key: key.is_camera):
        is_included = key.name in example_keys
        if key.is_camera:  # an example is a single frame, which is the newest of the frame stack
            mask += [False] * ((config.cameras.history - 1) * feature_count)
            mask += [is_included] * feature_count
        else:
            mask += [is_included] * key.size
    return None if all(mask) else torch.tensor(mask).float()
