"""The configuration of a training run, which is saved in the run directory as config.yaml."""

from typing import Annotated

from pydantic import Field, model_validator

from robot_rl.config_loading import BoundedCount, ObservationKeys, PositiveFloat, StrictModel
from robot_rl.learning.actor_critic import ActorCriticConfig
from robot_rl.learning.replay.sampler import SamplerConfig
from robot_rl.model_based.branched_rollouts import BranchedRolloutConfig
from robot_rl.model_based.dynamics.model import DynamicsModelConfig
from robot_rl.model_based.policy_gradient import ModelGradientConfig
from robot_rl.model_based.value_expansion import ValueExpansionConfig
from robot_rl.networks.flow import ChunkConfig
from robot_rl.networks.image_encoders import VisionConfig
from robot_rl.objectives.c_learning import CLearningConfig
from robot_rl.objectives.conditioned import ConditionedObjectiveConfig
from robot_rl.objectives.rce import ClassifierRceObjective, PaperRceObjective
from robot_rl.objectives.sac import SacObjective
from robot_rl.objectives.sqil import SqilObjective
from robot_rl.objectives.success_classifier import SuccessClassifierConfig
from robot_rl.objectives.successor_features import SuccessorFeaturesConfig

MAX_STEPS = 10_000_000

ObjectiveSection = Annotated[
    SacObjective
    | ClassifierRceObjective
    | PaperRceObjective
    | SqilObjective
    | SuccessorFeaturesConfig
    | CLearningConfig,
    Field(discriminator="kind"),
]
ModelStrategySection = Annotated[
    BranchedRolloutConfig | ValueExpansionConfig | ModelGradientConfig, Field(discriminator="kind")
]


class TrainConfig(StrictModel):
    """Every setting that determines a run. The field names are the keys of `--set`."""

    preset: str = Field(description="Name of the preset that the run is based on.")
    task: str | None = Field(
        default=None, description="Simulated task to collect episodes in: a name, or a robomimic file."
    )
    own_environment: bool = Field(
        default=False,
        description="Whether the task was passed as a Python object. `task` then holds only its class name.",
    )
    robot: str | None = Field(
        default=None, description="Name of the robot, if episodes arrive over ROS. Set by train.launch.py."
    )
    data: tuple[str, ...] = Field(
        default=(), description="Dataset directories that are loaded into the replay buffer before training."
    )
    seed: int = Field(
        default=0, ge=0, lt=2**63, description="Seed of the initial weights, the batches and the episodes."
    )
    steps: int = Field(
        ge=1,
        le=MAX_STEPS,
        description="Length of the run, in environment steps, or in gradient steps if `offline` is true.",
    )
    offline: bool = Field(
        default=False, description="Train on the datasets alone, without collecting episodes."
    )
    random_steps: int = Field(
        default=300,
        ge=0,
        description="Initial environment steps that trigger no gradient step. Actions are random until the "
        "first gradient step. If this is not less than `steps`, half of `steps` is used.",
    )
    updates_per_step: BoundedCount = Field(
        default=1, description="Gradient steps per training iteration, that is, per environment step."
    )
    head_start: int = Field(
        default=0,
        ge=0,
        le=MAX_STEPS,
        description="Pretraining iterations on the datasets, before the first episode is collected.",
    )
    start: str | None = Field(
        default=None,
        description="Run directory to fine-tune from. Its weights, settings and datasets are inherited.",
    )
    policy_keys: ObservationKeys | None = Field(
        default=None, description="Observations that the policy receives. null selects all."
    )
    example_keys: ObservationKeys | None = Field(
        default=None,
        description="Observations from which success is classified. null selects those that all success "
        "examples contain.",
    )
    objective: ObjectiveSection | None = Field(
        description="The critic's loss, selected by `kind`. null trains no critic, for behaviour cloning or "
        "a policy gradient through the dynamics model."
    )
    detector: SuccessClassifierConfig | None = Field(
        default=None,
        description="The success classifier. If set, its output replaces the environment's reward.",
    )
    stop_after_success: BoundedCount | None = Field(
        default=None,
        description="End an episode once the success classifier reports success for this many consecutive "
        "steps. null leaves episodes running until their time limit.",
    )
    model: DynamicsModelConfig | None = Field(
        default=None, description="The learned dynamics model. Requires `imagination`."
    )
    imagination: ModelStrategySection | None = Field(
        default=None,
        description="How the dynamics model is used, selected by `kind`: branched rollouts, value expansion "
        "or a policy gradient. Requires `model`.",
    )
    mix: SamplerConfig = Field(
        default=SamplerConfig(), description="Batch size, and the mix of demonstrations and online data."
    )
    update: ActorCriticConfig = Field(
        default=ActorCriticConfig(), description="The actor, the critic and their gradient steps."
    )
    chunks: ChunkConfig | None = Field(
        default=None,
        description="A flow-matching policy over action chunks, which requires demonstrations. null selects "
        "a Gaussian policy over single actions.",
    )
    cameras: VisionConfig = Field(
        default=VisionConfig(), description="Image encoders, frame stacking and augmentation."
    )
    averaged_rounds: BoundedCount | None = Field(
        default=None,
        description="The policy's weights are an exponential moving average over about this many training "
        "iterations. null uses the latest weights.",
    )
    device: str = Field(
        default="auto", description="Training device: cpu, cuda, cuda:N, or auto for a GPU if there is one."
    )
    graph: bool = Field(default=True, description="On CUDA, replay each iteration as one CUDA graph.")
    bfloat16: bool = Field(
        default=False,
        description="Train with bfloat16 between hidden layers, on a CPU with AVX-512 BF16. The exported "
        "policy is float32.",
    )
    overlap: bool = Field(
        default=False,
        description="Collect the next simulated episode during the previous episode's gradient steps, with "
        "the policy from before those steps.",
    )
    threads: int = Field(default=2, ge=1, le=256, description="Maximum number of CPU threads for torch.")
    checkpoint_seconds: PositiveFloat = Field(
        default=60.0, description="Interval between checkpoints, in seconds."
    )

    @property
    def environment_label(self) -> str:
        """The task or robot, as error messages name it."""
        return f"the task {self.task}" if self.task else f"the robot {self.robot}"

    @property
    def uses_examples(self) -> bool:
        return self.detector is not None or (self.objective is not None and self.objective.uses_examples)

    @property
    def uses_rewards(self) -> bool:
        return not (self.is_bc_only or self.uses_examples or self.is_conditioned)

    @property
    def is_conditioned(self) -> bool:
        """Whether the policy is goal- or skill-conditioned, so that its task is chosen after training."""
        return isinstance(self.objective, ConditionedObjectiveConfig)

    @property
    def is_bc_only(self) -> bool:
        """Whether behaviour cloning is the actor's only loss."""
        return self.objective is None and self.imagination is None

    @model_validator(mode="after")
    def _check_combinations(self) -> "TrainConfig":
        _check_success_classifier(self)
        _check_dynamics_model(self)
        _check_actor_update(self)
        _check_chunks(self)
        _check_schedule(self)
        return self


def _format_objective(config: TrainConfig) -> str:
    return f"objective.kind={config.objective.kind}" if config.objective else "objective=null"


def _objective_reads_reward(config: TrainConfig) -> bool:
    """Whether the critic's target has a reward term, from the environment or the success classifier."""
    return isinstance(config.objective, SacObjective | ClassifierRceObjective)


def _check_success_classifier(config: TrainConfig) -> None:
    if config.detector is not None:
        if not _objective_reads_reward(config):
            raise ValueError(
                f"{_format_objective(config)} never reads a detector (success classifier). Set detector=null."
            )
        if config.model is not None and (config.offline or config.head_start):
            setting = "offline=true" if config.offline else f"head_start={config.head_start}"
            raise ValueError(
                f"`detector` with `model` requires online data to correct the success classifier on model "
                f"states, but {setting}. Use 'rce-offline', or set offline=false and head_start=0."
            )
        return
    if isinstance(config.objective, ClassifierRceObjective):
        raise ValueError(
            "objective.kind=rce needs a detector (success classifier), but detector=null. For RCE without "
            "one, use the preset 'rce-paper'."
        )
    if config.stop_after_success is not None:
        raise ValueError(
            f"stop_after_success={config.stop_after_success} needs a detector (success classifier), but "
            "detector=null. Set stop_after_success=null, or use the preset 'rce'."
        )
    if config.uses_examples and config.cameras.history > 1:
        raise ValueError(
            f"{_format_objective(config)} passes success examples, which are single frames, to the critic, "
            f"so it supports no cameras.history above 1, but cameras.history={config.cameras.history}. "
            "Set it to 1, or use the preset 'rce'."
        )


def _check_dynamics_model(config: TrainConfig) -> None:
    model = config.model
    strategy = config.imagination
    objective = config.objective
    if model is None and strategy is None:
        return
    if model is None or strategy is None:
        missing = "model" if model is None else "imagination"
        raise ValueError(f"Give both `model` and `imagination`, or neither, but {missing}=null.")
    if isinstance(strategy, BranchedRolloutConfig):
        if not _objective_reads_reward(config):
            raise ValueError(
                f"imagination.kind={strategy.kind} requires objective.kind 'sac' or 'rce', but "
                f"{_format_objective(config)}. To train from success examples, use 'rce-mbpo'."
            )
        if strategy.cut_percentile is not None and model.elites < 2:
            raise ValueError(
                f"imagination.cut_percentile={strategy.cut_percentile} compares the elites' predictions, so "
                f"model.elites must be 2 or more, but model.elites={model.elites}."
            )
    if isinstance(objective, ClassifierRceObjective) and objective.n_step > 1:
        raise ValueError(
            "Model rollouts are stored as single transitions, so with `model` objective.n_step must be 1, "
            f"but objective.n_step={objective.n_step}."
        )
    is_sac_on_rewards = isinstance(objective, SacObjective) and config.uses_rewards
    if isinstance(strategy, ValueExpansionConfig) and not is_sac_on_rewards:
        conflict = "`detector` is set" if config.detector else _format_objective(config)
        raise ValueError(
            f"imagination.kind={strategy.kind} requires objective.kind=sac and detector=null, but "
            f"{conflict}. To train from success examples, use 'rce-mbpo'."
        )
    if isinstance(strategy, ModelGradientConfig) and objective is not None:
        raise ValueError(
            f"imagination.kind={strategy.kind} replaces the critic, but {_format_objective(config)}. "
            "Set objective=null."
        )


def _check_actor_update(config: TrainConfig) -> None:
    update = config.update
    if update.target_entropy is not None:
        if update.actor_decay:
            raise ValueError(
                f"update.actor_decay={update.actor_decay} would also decay the entropy weight that "
                f"update.target_entropy={update.target_entropy} tunes. Set update.target_entropy=null or "
                "update.actor_decay=0."
            )
        if not (config.objective and update.entropy_weight):
            raise ValueError(
                f"update.target_entropy={update.target_entropy} requires an objective and a positive initial "
                f"update.entropy_weight, but {_format_objective(config)} and "
                f"update.entropy_weight={update.entropy_weight}."
            )
    if config.is_bc_only and not (config.offline and update.cloning and config.mix.demo_share):
        raise ValueError(
            "With objective=null the only loss is behaviour cloning, which requires offline=true and a "
            f"positive update.cloning and mix.demo_share, but offline={str(config.offline).lower()}, "
            f"update.cloning={update.cloning} and mix.demo_share={config.mix.demo_share}."
        )


def _check_chunks(config: TrainConfig) -> None:
    if config.chunks is None:
        return
    if not isinstance(config.objective, ClassifierRceObjective | SqilObjective | None) or config.model:
        conflict = "`model` is set" if config.model else _format_objective(config)
        raise ValueError(
            f"`chunks` requires objective.kind 'rce' or 'sqil', or objective=null, and no dynamics model, "
            f"but {conflict}. Set chunks=null."
        )
    update = config.update
    if not (config.mix.demo_share and update.cloning) or update.target_entropy is not None:
        raise ValueError(
            "`chunks` requires a positive mix.demo_share and update.cloning, and update.target_entropy=null, "
            f"but they are {config.mix.demo_share}, {update.cloning} and {update.target_entropy}. "
            "Set chunks=null."
        )


def _check_schedule(config: TrainConfig) -> None:
    if config.offline and config.head_start:
        raise ValueError(
            f"head_start={config.head_start} is pretraining for an online run, but offline=true. "
            "Set head_start=0."
        )
    if config.offline and config.updates_per_step != 1:
        raise ValueError(
            "With offline=true, `steps` counts gradient steps, so updates_per_step must be 1, but "
            f"updates_per_step={config.updates_per_step}."
        )
    if config.overlap and (config.offline or config.robot):
        conflict = "offline=true" if config.offline else f"robot={config.robot}"
        raise ValueError(f"overlap=true requires a simulator, but {conflict}. Set overlap=false.")
    if config.overlap and config.is_conditioned:
        raise ValueError(
            "overlap=true does not support the presets 'successor' and 'c-learning', but "
            f"{_format_objective(config)}. Set overlap=false."
        )
