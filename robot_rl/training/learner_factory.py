"""Construction of a learner's buffers and networks from a config."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from robot_datasets import Spec
from robot_rl.errors import ConfigError
from robot_rl.learning.actor_critic import ActorCritic
from robot_rl.learning.ema import WeightEma
from robot_rl.learning.flow_cloning import FlowCloner
from robot_rl.learning.objective import ConditionedObjective
from robot_rl.learning.replay.bc_weights import WeightedBcPool
from robot_rl.learning.replay.buffer import ReplayBuffer
from robot_rl.learning.vision.encoder_trainer import EncoderTrainer
from robot_rl.model_based.dynamics.model import DynamicsModel
from robot_rl.model_based.strategy import ModelStrategy, build_model_strategy
from robot_rl.networks.normalizer import Normalizer, get_state_size
from robot_rl.objectives.c_learning import CLearningConfig, CLearningObjective
from robot_rl.objectives.success_classifier import SuccessClassifier
from robot_rl.objectives.successor_features import SuccessorFeaturesConfig, SuccessorFeaturesObjective
from robot_rl.training.config.observation_keys import compute_state_mask
from robot_rl.training.config.schema import TrainConfig
from robot_rl.training.policy_assembly import get_policy_networks


@dataclass(frozen=True)
class LearnerComponents:
    """The modules of a learner, on the CPU. A component is None if the config does not use it."""

    replay: ReplayBuffer
    normalizer: Normalizer
    vision: EncoderTrainer | None
    bc_pool: WeightedBcPool | None
    model_strategy: ModelStrategy | None
    conditioned_objective: ConditionedObjective | None
    flow_cloner: FlowCloner | None
    actor_critic: ActorCritic
    success_classifier: SuccessClassifier | None
    weight_ema: WeightEma | None
    actor_snapshot: nn.Module | None  # with `overlap`, the weights that collect the next episode
    flow_snapshot: nn.Module | None  # likewise, with `chunks`
    classifier_snapshot: nn.Module | None  # likewise, if the classifier ends episodes


def build_components(
    config: TrainConfig,
    policy_spec: Spec,
    seeds: Sequence[int],
    capacity: int,
    run_directory: Path | None,
    device: torch.device,
) -> LearnerComponents:
    """Build the components for `seeds`, with a replay buffer of `capacity` frames."""
    # Weights are drawn on the CPU, so a seed has the same initial weights on any device. The encoders, the
    # actor-critic and the classifier share these generators, so the order of construction matters.
    generators = [torch.Generator().manual_seed(seed) for seed in seeds]
    chunks = config.chunks
    replay = ReplayBuffer(policy_spec, len(seeds), capacity, stores_neighbors=bool(chunks and chunks.mixup))
    normalizer = Normalizer(policy_spec, len(seeds), chunks.quaternions if chunks else ())
    vision = _build_vision(config, policy_spec, capacity, run_directory, generators)
    input_size = normalizer.output_size + (vision.encoders.output_size if vision else 0)
    actor_input_size = input_size + (normalizer.output_size if chunks and chunks.history else 0)
    action_size = len(policy_spec.actions)

    bc_pool = None
    if config.mix.imitation:
        # With cameras alone, a pause cannot be told from a constant motion.
        pause_steps = chunks.executed if chunks and normalizer.output_size else None
        bc_pool = WeightedBcPool(config.mix.imitation, len(seeds), capacity, pause_steps)
    model_strategy = None
    if config.model and config.imagination:
        model = DynamicsModel(config.model, policy_spec, seeds, normalizer)
        model_strategy = build_model_strategy(config.imagination, model, policy_spec, seeds, device)
    conditioned_objective = _build_conditioned_objective(config, policy_spec)
    actor_critic = _build_actor_critic(
        config, actor_input_size, action_size, conditioned_objective, model_strategy, generators
    )
    classifier = _build_success_classifier(config, policy_spec, normalizer, input_size, generators)
    flow_cloner = None
    if chunks:
        flow_cloner = FlowCloner(config.update, chunks, normalizer, actor_input_size, generators)

    weight_ema = None
    if config.averaged_rounds:
        networks = get_policy_networks(actor_critic.actor, flow_cloner, classifier, vision)
        weight_ema = WeightEma(networks, config.averaged_rounds)
    actor_snapshot = None
    flow_snapshot = None
    classifier_snapshot = None
    if config.overlap:
        actor_snapshot = copy.deepcopy(actor_critic.actor).requires_grad_(False)
        if flow_cloner:
            flow_snapshot = copy.deepcopy(flow_cloner.flow).requires_grad_(False)
        if classifier and config.stop_after_success:
            classifier_snapshot = copy.deepcopy(classifier.mlp).requires_grad_(False)

    return LearnerComponents(
        replay=replay,
        normalizer=normalizer,
        vision=vision,
        bc_pool=bc_pool,
        model_strategy=model_strategy,
        conditioned_objective=conditioned_objective,
        flow_cloner=flow_cloner,
        actor_critic=actor_critic,
        success_classifier=classifier,
        weight_ema=weight_ema,
        actor_snapshot=actor_snapshot,
        flow_snapshot=flow_snapshot,
        classifier_snapshot=classifier_snapshot,
    )


def _build_vision(
    config: TrainConfig,
    policy_spec: Spec,
    capacity: int,
    run_directory: Path | None,
    generators: Sequence[torch.Generator],
) -> EncoderTrainer | None:
    cameras = [key for key in policy_spec.observations if key.is_camera]
    if not cameras:
        return None
    if len(generators) > 1 or config.overlap:
        raise ConfigError(
            f"--seeds and overlap require a run without cameras, but {cameras[0].name!r} is a camera."
        )
    assert run_directory
    learning_rate = config.update.learning_rate
    return EncoderTrainer(
        config.cameras, cameras, capacity, run_directory, learning_rate, generators[0], bool(config.chunks)
    )


def _build_conditioned_objective(config: TrainConfig, policy_spec: Spec) -> ConditionedObjective | None:
    if isinstance(config.objective, CLearningConfig):
        return CLearningObjective(config.objective, policy_spec, config.update.discount)
    if isinstance(config.objective, SuccessorFeaturesConfig):
        return SuccessorFeaturesObjective(config.objective, policy_spec)
    return None


def _build_actor_critic(
    config: TrainConfig,
    input_size: int,
    action_size: int,
    conditioned_objective: ConditionedObjective | None,
    model_strategy: ModelStrategy | None,
    generators: Sequence[torch.Generator],
) -> ActorCritic:
    objective: Any = config.objective
    critic_output_size = 1
    if conditioned_objective:
        objective = conditioned_objective
        input_size += conditioned_objective.conditioning.size
        critic_output_size = conditioned_objective.critic_output_size
    if model_strategy:
        objective = model_strategy.select_objective(objective)
    return ActorCritic(
        config.update, objective, input_size, action_size, generators, critic_output_size, config.chunks
    )


def _build_success_classifier(
    config: TrainConfig,
    policy_spec: Spec,
    normalizer: Normalizer,
    input_size: int,
    generators: Sequence[torch.Generator],
) -> SuccessClassifier | None:
    if config.detector is None:
        return None
    example_keys = config.example_keys or [key.name for key in policy_spec.observations]
    state_mask = compute_state_mask(example_keys, config, policy_spec)
    if state_mask is not None and normalizer.rotation_features:
        camera_mask = state_mask[get_state_size(policy_spec) :]
        state_mask = torch.cat([state_mask[normalizer.rotation_features.get_source_columns()], camera_mask])
    return SuccessClassifier(config.detector, input_size, generators, state_mask, example_keys)
