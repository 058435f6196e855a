"""From a user's request to a run's config: validate the request, gather the facts, and resolve once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robot_datasets import Dataset, Spec
from robot_rl.training.collection.episode_source import EpisodeSource
from robot_rl.training.collection.success_stopping import choose_stop_after_success
from robot_rl.training.config.layers import RunFacts
from robot_rl.training.config.observation_keys import (
    choose_example_keys,
    choose_policy_keys,
    detect_quaternions,
    includes_camera,
)
from robot_rl.training.config.presets import PRESETS
from robot_rl.training.config.resolution import ResolvedConfig, build_config, resolve_config
from robot_rl.training.config.schema import TrainConfig
from robot_rl.training.dataset_loading import open_datasets
from robot_rl.training.run.checkpoint import Checkpoint, load_checkpoint
from robot_rl.training.warm_start import INHERITED_FIELDS, get_inherited_settings


@dataclass(frozen=True)
class TrainRequest:
    """A preset and the user's overrides, validated before any simulator or dataset is opened."""

    preset: str
    overrides: Mapping[str, Any]
    provisional_config: TrainConfig  # says what to open. It lacks the rules that depend on the facts


@dataclass(frozen=True)
class RunPlan:
    """The config of a new run, and the inputs that were opened to resolve it."""

    resolved: ResolvedConfig
    spec: Spec
    datasets: list[Dataset]
    start_checkpoint: Checkpoint | None


def validate_request(preset: str, overrides: Mapping[str, Any]) -> TrainRequest:
    return TrainRequest(preset, overrides, build_config(preset, overrides))


def plan_run(request: TrainRequest, collectors: Sequence[EpisodeSource]) -> RunPlan:
    """Open the start run and the datasets, and resolve the config. No file is written.

    All `collectors` have the same spec and time limit. An offline run may have none.
    """
    requested = request.provisional_config
    start_checkpoint = None
    inherited_settings = {}
    if requested.start:
        start_checkpoint = load_checkpoint(Path(requested.start))
        inherited_settings = get_inherited_settings(start_checkpoint, PRESETS[request.preset])
        requested = _inherit_unset_fields(request, start_checkpoint.config)

    datasets, spec = open_datasets(requested, collectors[0].spec if collectors else None)
    has_demos = any(dataset.has_demos for dataset in datasets)
    example_keys = choose_example_keys(requested, datasets, spec)
    policy_keys = choose_policy_keys(requested, example_keys, has_demos, spec)
    required_keys = {}
    if example_keys != requested.example_keys:
        required_keys["example_keys"] = example_keys
    if policy_keys != requested.policy_keys:
        required_keys["policy_keys"] = policy_keys
    state_keys = policy_keys
    if requested.uses_examples and example_keys and not requested.detector:  # as in `get_policy_spec`
        state_keys = example_keys
    confirmation_steps = choose_stop_after_success(datasets, spec.rate_hz) if requested.detector else None

    facts = RunFacts(
        max_episode_steps=collectors[0].max_episode_steps if collectors else None,
        transition_count=sum(dataset.info().transitions for dataset in datasets),
        has_cameras=includes_camera(policy_keys, spec),
        has_demos=has_demos,
        demo_count=sum(
            summary.demonstrated > 0 for dataset in datasets for summary in dataset.file_summaries
        ),
        quaternions=detect_quaternions(datasets, state_keys, spec),
        rate_hz=spec.rate_hz,
        success_confirmation_steps=confirmation_steps,
        inherited_settings=inherited_settings,
        required_keys=required_keys,
    )
    return RunPlan(resolve_config(request.preset, request.overrides, facts), spec, datasets, start_checkpoint)


def _inherit_unset_fields(request: TrainRequest, start_config: TrainConfig) -> TrainConfig:
    """Fill in the start run's fields, which decide what datasets are opened and what keys they must have."""
    overridden_fields = {key.partition(".")[0] for key in request.overrides}
    fields = {name: getattr(start_config, name) for name in INHERITED_FIELDS - overridden_fields}
    return request.provisional_config.model_copy(update=fields)
