"""Named algorithms, as choices of objective, success classifier, model strategy, sampler and update."""

from robot_datasets.errors import format_suggestion
from robot_rl.errors import ConfigError
from robot_rl.learning.actor_critic import ActorCriticConfig
from robot_rl.learning.replay.bc_weights import SelfImitationConfig
from robot_rl.learning.replay.sampler import SamplerConfig
from robot_rl.model_based.branched_rollouts import BranchedRolloutConfig
from robot_rl.model_based.dynamics.model import DynamicsModelConfig
from robot_rl.model_based.policy_gradient import ModelGradientConfig
from robot_rl.model_based.value_expansion import ValueExpansionConfig
from robot_rl.networks.mlp import MlpConfig
from robot_rl.objectives.c_learning import CLearningConfig
from robot_rl.objectives.rce import ClassifierRceObjective, PaperRceObjective
from robot_rl.objectives.sac import SacObjective
from robot_rl.objectives.sqil import SqilObjective
from robot_rl.objectives.success_classifier import SuccessClassifierConfig
from robot_rl.objectives.successor_features import SuccessorFeaturesConfig
from robot_rl.training.config.schema import TrainConfig

_SMALL_MLP = MlpConfig(hidden=(128, 128))
_CLASSIFIER_UPDATE = ActorCriticConfig(
    critic=MlpConfig(layer_norm=True), discount=0.97, entropy_weight=0.003, cloning=4
)
_SAC_UPDATE = ActorCriticConfig(entropy_weight=1, target_entropy=-1)
# Against overfitting to a few demos, which is the main failure of offline training and of image inputs.
_BC_REGULARIZATION = {"learning_rate": 1e-3, "cloning_noise": 0.1, "sparsity": 0.01, "actor_decay": 1.0}
# No online data corrects the critic, so a high BC weight keeps the actor close to the demos.
_RCE_OFFLINE = TrainConfig(
    preset="rce-offline",
    steps=10_000,
    offline=True,
    objective=ClassifierRceObjective(),
    detector=SuccessClassifierConfig(temperature=2),
    mix=SamplerConfig(batch_size=128, imitation=SelfImitationConfig()),
    update=_CLASSIFIER_UPDATE.model_copy(
        update=_BC_REGULARIZATION | {"discount": 0.95, "polyak": 0.02, "cloning": 6.0, "max_noise": 0.2}
    ),
    averaged_rounds=500,
)
_RCE = TrainConfig(
    preset="rce",
    steps=30_000,
    random_steps=0,
    objective=ClassifierRceObjective(),
    detector=SuccessClassifierConfig(network=_SMALL_MLP, rows=32, own_weight=0.5, temperature=3),
    mix=_RCE_OFFLINE.mix,
    update=_RCE_OFFLINE.update.model_copy(
        update={
            "actor": _SMALL_MLP,
            "critic": _SMALL_MLP.model_copy(update={"layer_norm": True}),
            "discount": 0.98,
            "cloning": 0.5,
            "early_cloning": 4.0,
        }
    ),
    averaged_rounds=500,
    threads=1,  # small networks gain little from a second thread, and stall if its core is busy
)
_MBPO = TrainConfig(
    preset="mbpo",
    steps=10_000,
    random_steps=500,
    updates_per_step=10,
    objective=SacObjective(),
    model=DynamicsModelConfig(),
    imagination=BranchedRolloutConfig(),
    update=_SAC_UPDATE,
    bfloat16=True,
)


def _derive_preset(base: TrainConfig, name: str, **changes: object) -> TrainConfig:
    """Return a validated copy of `base` under a new name, with top-level fields replaced."""
    return TrainConfig.model_validate({**dict(base), "preset": name, **changes})


_BACKPROP = _derive_preset(
    _MBPO,
    "backprop",
    updates_per_step=1,
    objective=None,
    imagination=ModelGradientConfig(),
    update=ActorCriticConfig(actor=MlpConfig(hidden=(64, 64)), learning_rate=1e-3, max_actor_gradient=1),
)

_CONFIGS = (
    _RCE,
    _RCE_OFFLINE,
    TrainConfig(
        preset="rce-mbpo",
        steps=10_000,
        updates_per_step=10,
        objective=ClassifierRceObjective(),
        detector=SuccessClassifierConfig(),
        model=DynamicsModelConfig(),
        imagination=BranchedRolloutConfig(horizon=10, starts=50, share=0.8, rows=200_000, cut_percentile=99),
        update=_CLASSIFIER_UPDATE,
        bfloat16=True,
    ),
    TrainConfig(
        preset="rce-paper",
        steps=100_000,
        random_steps=10_000,
        objective=PaperRceObjective(),
        mix=SamplerConfig(demo_share=0, max_examples=200),
        update=ActorCriticConfig(entropy_weight=1e-4),
    ),
    # This baseline shares every setting of `rce` that needs no success classifier.
    _derive_preset(_RCE, "sqil", objective=SqilObjective(), detector=None),
    TrainConfig(
        preset="bc",
        steps=6000,
        offline=True,
        objective=None,
        mix=SamplerConfig(batch_size=128, demo_share=1, imitation=SelfImitationConfig()),
        update=ActorCriticConfig(cloning=1).model_copy(update=_BC_REGULARIZATION),
        averaged_rounds=500,
    ),
    TrainConfig(preset="sac", steps=100_000, random_steps=1000, objective=SacObjective(), update=_SAC_UPDATE),
    _MBPO,
    _derive_preset(
        _MBPO, "mba", imagination=BranchedRolloutConfig(horizon=5, starts=80, action_noise=0.3, share=0.8)
    ),
    _derive_preset(_MBPO, "dyna", imagination=BranchedRolloutConfig(recorded_first=True, share=0.5)),
    _derive_preset(_MBPO, "mve", updates_per_step=4, imagination=ValueExpansionConfig()),
    _BACKPROP,
    _derive_preset(
        _BACKPROP, "model-pg", imagination=ModelGradientConfig(estimator="score", starts=25, repeats=8)
    ),
    TrainConfig(
        preset="successor",
        steps=15_000,
        random_steps=1000,
        objective=SuccessorFeaturesConfig(),
        update=ActorCriticConfig(learning_rate=1e-3, discount=0.6, polyak=0.02, entropy_weight=0.05),
        bfloat16=True,
    ),
    TrainConfig(
        preset="c-learning",
        steps=15_000,
        random_steps=1000,
        objective=CLearningConfig(),
        update=ActorCriticConfig(
            learning_rate=1e-3, discount=0.9, polyak=0.02, entropy_weight=0.05, cloning=1
        ),
        averaged_rounds=500,
        bfloat16=True,
    ),
)
PRESETS = {config.preset: config for config in _CONFIGS}


def get_preset(name: str) -> TrainConfig:
    """Return the preset called `name`, without the rules for a task or its data."""
    if name not in PRESETS:
        raise ConfigError(f"Unknown preset {name!r}. {format_suggestion(name, PRESETS)}")
    return PRESETS[name]
