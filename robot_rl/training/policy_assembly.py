"""Assembly of one seed's inference policy from networks that hold the weights of all seeds."""

import copy
from collections.abc import Mapping
from typing import Any

from torch import nn

from robot_datasets import Spec
from robot_rl.learning.actor_critic import ActorCritic
from robot_rl.learning.flow_cloning import FlowCloner
from robot_rl.learning.objective import ConditionedObjective
from robot_rl.learning.vision.encoder_trainer import EncoderTrainer
from robot_rl.networks.inference_policy import InferencePolicy, extract_seed_module
from robot_rl.networks.normalizer import Normalizer
from robot_rl.objectives.gpi import GpiPolicy
from robot_rl.objectives.success_classifier import MaskedClassifier, SuccessClassifier
from robot_rl.objectives.successor_features import SuccessorFeaturesObjective
from robot_rl.training.run.array_names import ACTOR_NETWORK, CLASSIFIER_NETWORK, ENCODER_NETWORK, FLOW_NETWORK


def get_policy_networks(
    actor: nn.Module,
    flow_cloner: FlowCloner | None,
    classifier: SuccessClassifier | None,
    vision: EncoderTrainer | None,
) -> dict[str, nn.Module]:
    """Return the trainable networks that are part of an exported policy, by name."""
    networks = {ACTOR_NETWORK: actor}
    if flow_cloner:
        networks[FLOW_NETWORK] = flow_cloner.flow
    if classifier:
        networks[CLASSIFIER_NETWORK] = classifier.mlp
    if vision:
        networks[ENCODER_NETWORK] = vision.encoders.camera_encoders
    return networks


def assemble_policy(
    networks: Mapping[str, Any],
    seed_index: int,
    *,
    policy_spec: Spec,
    normalizer: Normalizer,
    classifier: SuccessClassifier | None,
    vision: EncoderTrainer | None,
    conditioned_objective: ConditionedObjective | None,
    actor_critic: ActorCritic,
) -> InferencePolicy:
    """Return a CPU copy of one seed's policy.

    `networks` has the keys of `get_policy_networks`, and supplies the weights: the latest ones, their moving
    average or a snapshot. `classifier` and `vision` supply only the input mask and the frozen parts.
    """
    masked_classifier = (
        MaskedClassifier(networks[CLASSIFIER_NETWORK], classifier.input_mask) if classifier else None
    )
    encoders = vision.encoders if vision else None
    policy = InferencePolicy(
        policy_spec,
        normalizer,
        networks[ACTOR_NETWORK],
        seed_index,
        encoders,
        masked_classifier,
        networks.get(FLOW_NETWORK),
    )
    if policy.encoders:
        policy.encoders.camera_encoders.load_state_dict(networks[ENCODER_NETWORK].state_dict())
    if conditioned_objective:
        policy.conditioning = copy.deepcopy(conditioned_objective.conditioning).cpu()
    if isinstance(conditioned_objective, SuccessorFeaturesObjective):
        seed_count = len(normalizer.mean)
        critic = extract_seed_module(actor_critic.target_critic, seed_index, seed_count)
        policy.action_selector = GpiPolicy(
            copy.deepcopy(conditioned_objective).cpu(), critic, len(policy_spec.actions)
        )
    return policy
