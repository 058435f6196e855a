"""The three uses of a dynamics model in training: in batches, in critic targets, in the actor's gradient."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from robot_datasets import Spec
from robot_rl.learning.backend.rng import PerSeedRng
from robot_rl.learning.objective import Objective
from robot_rl.learning.replay.batch import Batch
from robot_rl.learning.replay.buffer import ReplayBuffer
from robot_rl.learning.replay.sampler import BatchSampler, SamplerConfig
from robot_rl.model_based.branched_rollouts import BranchedRolloutConfig, ModelReplayBuffer, generate_rollouts
from robot_rl.model_based.dynamics.model import DynamicsModel
from robot_rl.model_based.model_rollout import ModelStepResult
from robot_rl.model_based.policy_gradient import ModelGradientConfig, estimate_model_return
from robot_rl.model_based.value_expansion import MveObjective, ValueExpansionConfig
from robot_rl.networks.actor import TanhNormal
from robot_rl.networks.normalizer import Normalizer, get_state_size

RNG_STREAM = 1


class RolloutSchedule(NamedTuple):
    """Constants of a training iteration. When they change, the learner rebuilds the iteration."""

    horizon: int = 0
    apply_penalty: bool = False


class ModelStrategy(nn.Module):
    """The hooks through which the learner uses a dynamics model. By default they change nothing."""

    def __init__(self, model: DynamicsModel, rng: PerSeedRng) -> None:
        super().__init__()
        self.model = model
        self.rng = rng

    def select_objective(self, configured_objective: Objective | None) -> Objective | None:
        """The objective that the critics are trained with."""
        return configured_objective

    def get_schedule(self, environment_step: int, is_online: bool) -> RolloutSchedule:
        """The schedule at `environment_step`, given whether online training has started."""
        return RolloutSchedule()

    def prepare_sampling(
        self,
        schedule: RolloutSchedule,
        sampler_config: SamplerConfig,
        replay: ReplayBuffer,
        normalizer: Normalizer,
    ) -> SamplerConfig:
        """Prepare for iterations under `schedule`. Returns the config for the real part of each batch."""
        return sampler_config

    def extend_batches(
        self, batches: list[Batch], actor: Callable[[Tensor], TanhNormal], metrics: dict[str, Tensor]
    ) -> list[Batch]:
        """The batches that one iteration trains on. May add entries to `metrics`."""
        return batches

    def estimate_actor_return(self, actor: Callable[[Tensor], TanhNormal], discount: float) -> Tensor | None:
        """A differentiable return (seeds,) for the actor to maximise, if any."""
        return None


class BranchedRolloutStrategy(ModelStrategy):
    """Fills part of each batch with model transitions, as in Dyna, MBA and MBPO."""

    def __init__(
        self, settings: BranchedRolloutConfig, model: DynamicsModel, rng: PerSeedRng, spec: Spec
    ) -> None:
        super().__init__(model, rng)
        self._settings = settings
        seed_count = len(rng.generators)
        self.replay = ModelReplayBuffer(seed_count, settings.rows, get_state_size(spec), len(spec.actions))

    def get_schedule(self, environment_step: int, is_online: bool) -> RolloutSchedule:
        apply_penalty = self._settings.penalty > 0 and not is_online
        return RolloutSchedule(self._settings.compute_horizon(environment_step), apply_penalty)

    def prepare_sampling(
        self,
        schedule: RolloutSchedule,
        sampler_config: SamplerConfig,
        replay: ReplayBuffer,
        normalizer: Normalizer,
    ) -> SamplerConfig:
        self._schedule = schedule
        self._model_row_count = self._settings.count_model_rows(sampler_config.batch_size)
        start_config = sampler_config.model_copy(update={"batch_size": self._settings.starts})
        self._start_sampler = BatchSampler(start_config, replay, normalizer, self.rng)
        if not self.replay.write_count.any():
            # Real transitions keep the buffer non-empty even if every rollout is truncated.
            (real_batch,) = self._start_sampler.sample_batches(1)
            self.replay.add_transitions(real_batch, torch.ones_like(real_batch.reward, dtype=torch.bool))
        return sampler_config.model_copy(
            update={"batch_size": sampler_config.batch_size - self._model_row_count}
        )

    def extend_batches(
        self, batches: list[Batch], actor: Callable[[Tensor], TanhNormal], metrics: dict[str, Tensor]
    ) -> list[Batch]:
        (start_batch,) = self._start_sampler.sample_batches(1)
        horizon, apply_penalty = self._schedule
        transitions, is_valid = generate_rollouts(
            self._settings, self.model, actor, start_batch, horizon, apply_penalty, self.rng
        )
        self.replay.add_transitions(transitions, is_valid)
        metrics["rollout_length"] = is_valid.sum(1) / self._settings.starts
        return self.replay.extend_batches(batches, self._model_row_count, self.rng)


class ValueExpansionStrategy(ModelStrategy):
    """Computes the critics' targets from model rollouts, as in MVE."""

    def __init__(self, settings: ValueExpansionConfig, model: DynamicsModel, rng: PerSeedRng) -> None:
        super().__init__(model, rng)
        self._settings = settings

    def select_objective(self, configured_objective: Objective | None) -> Objective | None:
        return MveObjective(self._settings, self.model.model_env)


class ModelGradientStrategy(ModelStrategy):
    """Trains the actor on the return of model rollouts."""

    def __init__(
        self, settings: ModelGradientConfig, model: DynamicsModel, rng: PerSeedRng, spec: Spec
    ) -> None:
        super().__init__(model, rng)
        self._settings = settings
        self._action_size = len(spec.actions)

    def estimate_actor_return(self, actor: Callable[[Tensor], TanhNormal], discount: float) -> Tensor | None:
        return estimate_model_return(
            self._settings,
            self._predict_step,
            actor,
            self.model.initial_states,
            discount,
            self.rng,
            self._action_size,
        )

    def _predict_step(self, state: Tensor, action: Tensor) -> ModelStepResult:
        return self.model.model_env(state, action, self.rng)


def build_model_strategy(
    settings: BranchedRolloutConfig | ValueExpansionConfig | ModelGradientConfig,
    model: DynamicsModel,
    spec: Spec,
    seeds: Sequence[int],
    device: torch.device,
) -> ModelStrategy:
    """Build the strategy that `settings` selects."""
    rng = PerSeedRng(seeds, device, RNG_STREAM)
    match settings:
        case BranchedRolloutConfig():
            return BranchedRolloutStrategy(settings, model, rng, spec)
        case ValueExpansionConfig():
            return ValueExpansionStrategy(settings, model, rng)
        case ModelGradientConfig():
            return ModelGradientStrategy(settings, model, rng, spec)
