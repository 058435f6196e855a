"""Named rules that adapt a preset's defaults to the task and the data.

A rule applies only to settings that the user has not set and that the run does not inherit.
"""

from collections.abc import Mapping
from typing import Any

from robot_rl.model_based.branched_rollouts import BranchedRolloutConfig
from robot_rl.model_based.policy_gradient import ModelGradientConfig
from robot_rl.training.config.chunk_rules import select_chunk_rules, uses_chunks
from robot_rl.training.config.layers import (
    REFERENCE_RATE_HZ,
    ConfigLayer,
    RunFacts,
    disables_cloning,
    make_rule,
    sets_section,
)
from robot_rl.training.config.presets import PRESETS
from robot_rl.training.config.schema import TrainConfig

MAX_PRETRAINING_ITERATIONS = 1000
MAX_DEMO_PRETRAINING_ITERATIONS = 1500
NEAR_MISS_SECONDS = 0.5
EXPLORATION_RANDOM_STEPS = 300
MAX_RATE_MULTIPLE = 10


# The termination conditions of Gymnasium's tasks, in versions 4 and 5.
_GYM_HEALTHY_RANGES = {
    "InvertedPendulum": [{"index": 1, "low": -0.2, "high": 0.2}],
    "Hopper": [{"index": 0, "low": 0.7}, {"index": 1, "low": -0.2, "high": 0.2}],
    "Walker2d": [{"index": 0, "low": 0.8, "high": 2.0}, {"index": 1, "low": -1.0, "high": 1.0}],
    "Ant": [{"index": 0, "low": 0.2, "high": 1.0}],
    "Humanoid": [{"index": 0, "low": 1.0, "high": 2.0}],
}
# The settings of MBPO's authors. Their target entropy is the sum over action dimensions, and ours the mean.
_MBPO_PAPER_SETTINGS: dict[str, dict[str, Any]] = {
    "InvertedPendulum": {"update.target_entropy": -0.05},
    "Hopper": {
        "steps": 100_000,
        "random_steps": 5000,
        "updates_per_step": 20,
        "update.target_entropy": -1 / 3,
        "imagination.growth": {"to": 15, "start": 20_000, "end": 150_000},
        "imagination.rows": 2_000_000,
    },
    "HalfCheetah": {
        "steps": 100_000,
        "random_steps": 5000,
        "updates_per_step": 40,
        "update.target_entropy": -3 / 6,
    },
    "Walker2d": {
        "steps": 100_000,
        "random_steps": 5000,
        "updates_per_step": 20,
        "update.target_entropy": -3 / 6,
    },
}
_OFFLINE = make_rule("datasets without a task", {"offline": True})
# Offline, an iteration is one gradient step, and the model is fitted only once.
_OFFLINE_MODEL = make_rule(
    "offline model-based training",
    {
        "offline": True,
        "steps": 20_000,
        "updates_per_step": 1,
        "model.fitting.max_epochs": 100,
        "imagination.starts": 40,
        "imagination.growth": None,
    },
)
# Sized for two CPU cores. With so few gradient steps, each must be larger.
_CAMERAS = make_rule(
    "cameras",
    {
        "updates_per_step": 1,
        "mix.batch_size": 64,
        "update.learning_rate": 1e-3,
        "update.polyak": 0.02,
        "bfloat16": True,
        "threads": 2,
        "averaged_rounds": 500,
    },
)
_CAMERA_CLASSIFIER = make_rule("cameras", {"detector.rows": 16})
# With no actions to clone, the policy must keep exploring until the critic is informative.
_NO_DEMOS = make_rule(
    "no demos",
    {
        "random_steps": EXPLORATION_RANDOM_STEPS,
        "mix.imitation": None,
        "update.max_noise": None,
        "update.actor_decay": 0,
    },
)
_RCE_OFFLINE = PRESETS["rce-offline"].model_dump()
_CAMERAS_WITHOUT_DEMOS = make_rule(
    "cameras without demos",
    {
        "steps": 25_000,
        "random_steps": 1000,
        "objective.n_step": 1,
        "detector": _RCE_OFFLINE["detector"] | {"temperature": 3},
        "update": PRESETS["rce-mbpo"].update.model_dump() | {"discount": 0.9, "entropy_weight": 0.03},
    },
)
_ADDED_MODEL = make_rule(
    "added dynamics model", {"objective.n_step": 1, "random_steps": EXPLORATION_RANDOM_STEPS}
)
# BC weights are recomputed more often, so that an intervention is cloned soon after it occurs.
_ROBOT_WITH_DEMOS = make_rule("robot with demos", {"steps": 15_000, "mix.imitation.every": 100})
# The actor's weight decay would also act on a tuned entropy weight.
_TUNED_ENTROPY = make_rule("tuned entropy weight", {"update.actor_decay": 0})


def select_rules(preset: TrainConfig, explicit: Mapping[str, Any], facts: RunFacts) -> list[ConfigLayer]:
    """Return the rules that apply, lowest priority first. `explicit` holds user and inherited settings."""
    rules = []
    if preset.model:
        rules += _select_model_rules(preset, explicit, facts)
    elif preset.is_conditioned:
        rules += _select_dataset_rules(preset.random_steps, explicit, facts, _OFFLINE)
    else:
        if preset.preset in ("rce", "sqil") and not explicit.get("offline"):
            rules += _select_online_example_rules(preset, explicit, facts)
        if uses_chunks(preset, explicit, facts):
            rules += select_chunk_rules(preset, explicit, facts)
        if facts.has_cameras:
            rules.append(_CAMERAS)
            if preset.detector:
                rules.append(_CAMERA_CLASSIFIER)
    if explicit.get("update.target_entropy") is not None:
        rules.append(_TUNED_ENTROPY)
    if facts.success_confirmation_steps is not None:
        rules.append(_make_success_stopping_rule(facts))
    return rules


def _select_model_rules(
    preset: TrainConfig, explicit: Mapping[str, Any], facts: RunFacts
) -> list[ConfigLayer]:
    rules = []
    random_steps = preset.random_steps
    task, _, version = str(explicit.get("task")).rpartition("-")
    if task.startswith("gym/") and version in ("v4", "v5"):
        gym_name = task.removeprefix("gym/")
        rules.append(make_rule("Gymnasium termination", {"model.alive": _GYM_HEALTHY_RANGES.get(gym_name)}))
        if preset.preset == "mbpo" and gym_name in _MBPO_PAPER_SETTINGS:
            paper_settings = _MBPO_PAPER_SETTINGS[gym_name]
            rules.append(make_rule(f"MBPO paper on {gym_name}", paper_settings))
            random_steps = paper_settings.get("random_steps", random_steps)

    strategy = preset.imagination
    if isinstance(strategy, ModelGradientConfig) and facts.max_episode_steps:
        horizon = min(strategy.horizon, facts.max_episode_steps)
        rules.append(make_rule("episode time limit", {"imagination.horizon": horizon}))
    uses_rewards = preset.uses_rewards and not sets_section(explicit, "detector")
    if isinstance(strategy, BranchedRolloutConfig) and uses_rewards:
        rules += _select_dataset_rules(random_steps, explicit, facts, _OFFLINE_MODEL)
    return rules


def _select_dataset_rules(
    random_steps: int, explicit: Mapping[str, Any], facts: RunFacts, offline_rule: ConfigLayer
) -> list[ConfigLayer]:
    """For presets that learn from any episodes: datasets replace online collection, or its random steps."""
    has_environment = explicit.get("task") or explicit.get("robot")
    if explicit.get("offline", explicit.get("data") and not has_environment):
        return [offline_rule]
    if facts.transition_count < random_steps:
        return []
    iteration_count = min(facts.transition_count, MAX_PRETRAINING_ITERATIONS)
    return [make_rule("datasets replace random steps", {"random_steps": 0, "head_start": iteration_count})]


def _select_online_example_rules(
    preset: TrainConfig, explicit: Mapping[str, Any], facts: RunFacts
) -> list[ConfigLayer]:
    """For `rce` and `sqil`. With demos, the policy is pretrained on them and takes no random steps."""
    excludes_demos = explicit.get("mix.demo_share") == 0
    clones_demos = facts.has_demos and not disables_cloning(explicit)
    # Exploration needs a short horizon in seconds, which at a higher control rate is more steps.
    rate_multiple = min(max(1, round(facts.rate_hz / REFERENCE_RATE_HZ)), MAX_RATE_MULTIPLE)

    rules = []
    if not clones_demos:
        rules.append(_NO_DEMOS)
        rules.append(make_rule("no demos", {"update.discount": 0.9 ** (1 / rate_multiple)}))
    if preset.detector and not clones_demos:
        if facts.has_cameras:
            rules.append(_CAMERAS_WITHOUT_DEMOS)
        else:
            rules.append(
                make_rule("no demos", {"objective.n_step": rate_multiple, "update.entropy_weight": 0.01})
            )
    if sets_section(explicit, "model"):
        return [*rules, _ADDED_MODEL]
    if clones_demos or (facts.has_cameras and not excludes_demos):
        iteration_count = min(facts.transition_count, MAX_DEMO_PRETRAINING_ITERATIONS)
        rules.append(make_rule("pretraining on the datasets", {"head_start": iteration_count}))
    if clones_demos and explicit.get("robot"):
        rules.append(_ROBOT_WITH_DEMOS)
    return rules


def _make_success_stopping_rule(facts: RunFacts) -> ConfigLayer:
    """A missed success continues for many frames, so online frames are weak evidence of failure."""
    values = {
        "stop_after_success": facts.success_confirmation_steps,
        "detector.near_miss_steps": max(1, round(NEAR_MISS_SECONDS * facts.rate_hz)),
        "detector.own_weight": 0.1,
        "detector.input_noise": 0.05,
        "detector.temperature": 1,
    }
    return make_rule("demos end at success", values)
