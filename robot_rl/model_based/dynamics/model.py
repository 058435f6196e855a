"""The dynamics models of all seeds: periodic refitting, elite selection and error metrics."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from robot_datasets import Spec
from robot_rl.config_loading import BoundedCount, StrictModel
from robot_rl.learning.backend.rng import PerSeedRng
from robot_rl.learning.replay.buffer import ReplayBuffer
from robot_rl.model_based.dynamics.ensemble import DynamicsEnsemble, compute_disagreement
from robot_rl.model_based.dynamics.model_env import ModelEnv
from robot_rl.model_based.dynamics.prediction_error import compute_rollout_errors
from robot_rl.model_based.dynamics.termination import HealthyRange, TerminationFunction
from robot_rl.model_based.dynamics.trainer import (
    HOLDOUT_SEGMENT_LENGTH,
    EnsembleTrainer,
    ModelTrainingConfig,
    TransitionSet,
    split_holdout,
)
from robot_rl.networks.mlp import MlpConfig
from robot_rl.networks.normalizer import Normalizer, get_state_size

RNG_STREAM = 2
INITIAL_STATE_COUNT = 1024
PERCENTILE_COUNT = 101
REPORTED_HORIZONS = (1, 2, 5, HOLDOUT_SEGMENT_LENGTH)


class DynamicsModelConfig(StrictModel):
    """Settings of the dynamics ensemble."""

    network: MlpConfig = Field(
        default=MlpConfig(hidden=(200, 200, 200, 200), activation="swish"),
        description="Architecture of each ensemble member.",
    )
    members: int = Field(default=7, ge=1, le=64, description="Number of ensemble members.")
    elites: BoundedCount = Field(
        default=5, description="Number of members, those with the lowest holdout error, used for rollouts."
    )
    fitting: ModelTrainingConfig = Field(
        default=ModelTrainingConfig(), description="Training schedule and hyperparameters of the ensemble."
    )
    alive: tuple[HealthyRange, ...] | None = Field(
        default=None,
        description="Bounds on observations, outside which a model rollout terminates. With `[]`, it never "
        "terminates. If null, termination is learned.",
    )

    @model_validator(mode="after")
    def _validate_elite_count(self) -> "DynamicsModelConfig":
        if self.elites > self.members:
            raise ValueError(f"elites ({self.elites}) cannot be more than members ({self.members}).")
        return self


class DynamicsModel(nn.Module):
    """One ensemble per seed, because seeds stop early at different epochs. One `ModelEnv` has all elites."""

    def __init__(
        self, settings: DynamicsModelConfig, spec: Spec, seeds: Sequence[int], normalizer: Normalizer
    ) -> None:
        super().__init__()
        self.settings = settings
        self._spec = spec
        self._seeds = seeds
        self._typed_trainers = [
            EnsembleTrainer(self._build_ensemble(settings.members, [seed]), settings.fitting)
            for seed in seeds
        ]
        self.trainers = nn.ModuleList(self._typed_trainers)
        termination_function = None if settings.alive is None else TerminationFunction(settings.alive, spec)
        self.model_env = ModelEnv(
            self._build_ensemble(settings.elites, seeds), termination_function, normalizer
        )

        # Results of each seed's latest fit.
        seed_count = len(seeds)
        self.transition_count: Tensor = nn.Buffer(torch.zeros(seed_count, dtype=torch.int64))
        # A sample of the normalised states in which episodes started.
        self.initial_states: Tensor = nn.Buffer(
            torch.zeros(seed_count, INITIAL_STATE_COUNT, get_state_size(spec))
        )
        # Percentiles 0 to 100 of the elites' disagreement on the holdout set.
        self.disagreement_percentiles: Tensor = nn.Buffer(torch.zeros(seed_count, PERCENTILE_COUNT))
        self.holdout_error: Tensor = nn.Buffer(torch.zeros(seed_count))
        self.rollout_error: Tensor = nn.Buffer(torch.zeros(seed_count, HOLDOUT_SEGMENT_LENGTH))
        self.epoch_count: Tensor = nn.Buffer(torch.zeros(seed_count))

    def refit_if_due(
        self,
        replay: ReplayBuffer,
        normalizer: Normalizer,
        iteration: int,
        use_cuda_graph: bool = False,
        on_epoch: Callable[[int], None] = lambda epoch: None,
    ) -> None:
        """If a fit is due at `iteration`, refit every seed that has new transitions."""
        if iteration % self.settings.fitting.every:
            return
        for seed_index, (seed, trainer) in enumerate(zip(self._seeds, self._typed_trainers, strict=True)):
            if len(replay.get_transition_indices(seed_index)) == self.transition_count[seed_index]:
                continue
            transitions = build_transition_set(replay, normalizer, seed_index)
            if self.model_env.termination_function:
                # The ensemble need not spend capacity on predicting termination.
                transitions = replace(transitions, terminal=torch.zeros_like(transitions.terminal))
            rng = PerSeedRng([seed], self.initial_states.device, RNG_STREAM)
            errors, epoch_count = trainer.fit(transitions, rng, 2 * iteration, use_cuda_graph, on_epoch)
            elite_errors, elite_indices = errors.topk(self.settings.elites, largest=False)
            self.model_env.set_elites(seed_index, trainer.ensemble, elite_indices, transitions)
            self.epoch_count[seed_index] = epoch_count
            self.transition_count[seed_index] = len(transitions)
            self.holdout_error[seed_index] = elite_errors.mean()
            self._evaluate_elites(seed_index, trainer.ensemble, elite_indices, transitions)
            self.initial_states[seed_index] = self._sample_initial_states(transitions, rng)

    def get_metrics(self) -> dict[str, Tensor]:
        """Metrics of the latest fit, each (seeds,)."""
        metrics = {"model_holdout_error": self.holdout_error}
        for horizon in REPORTED_HORIZONS:
            metrics[f"model_error_after_{horizon}"] = self.rollout_error[:, horizon - 1]
        metrics["model_epochs"] = self.epoch_count
        return metrics

    def _build_ensemble(self, member_count: int, seeds: Sequence[int]) -> DynamicsEnsemble:
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        return DynamicsEnsemble(
            get_state_size(self._spec),
            len(self._spec.actions),
            self.settings.network,
            member_count,
            generators,
        )

    def _evaluate_elites(
        self, seed_index: int, ensemble: DynamicsEnsemble, elite_indices: Tensor, transitions: TransitionSet
    ) -> None:
        _, holdout = split_holdout(transitions)
        elites = self._build_ensemble(self.settings.elites, self._seeds[:1])
        elites.to(elite_indices.device).requires_grad_(False)
        elites.copy_members(0, ensemble, elite_indices)
        self.rollout_error[seed_index] = compute_rollout_errors(elites, holdout, HOLDOUT_SEGMENT_LENGTH)
        disagreement = compute_disagreement(elites(holdout.inputs[None, None]))
        quantiles = torch.linspace(0, 1, PERCENTILE_COUNT, device=disagreement.device)
        self.disagreement_percentiles[seed_index] = disagreement.quantile(quantiles)

    def _sample_initial_states(self, transitions: TransitionSet, rng: PerSeedRng) -> Tensor:
        is_episode_start = transitions.indices.diff(prepend=transitions.indices[:1]) != 1
        initial_states = transitions.inputs[is_episode_start, : get_state_size(self._spec)]
        return initial_states[rng.integers(INITIAL_STATE_COUNT)[0] % len(initial_states)]


def build_transition_set(replay: ReplayBuffer, normalizer: Normalizer, seed_index: int) -> TransitionSet:
    """One seed's transitions from the replay buffer, as normalised training data for the ensemble."""
    indices = replay.get_transition_indices(seed_index)
    state = normalizer.normalize_seed_states(seed_index, replay.state[indices])
    next_state = normalizer.normalize_seed_states(seed_index, replay.state[indices + 1])
    inputs = torch.cat([state, normalizer.normalize_action(replay.action[indices])], 1)
    targets = torch.cat([replay.reward[indices, None], next_state - state], 1)
    return TransitionSet(inputs, targets, replay.terminal[indices], indices)
