"""Training of one seed's ensemble on real transitions, with a holdout set and early stopping."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass

import torch
from pydantic import Field
from torch import Tensor, nn

from robot_rl.config_loading import BoundedCount, NonNegativeFloat, PositiveFloat, StrictModel
from robot_rl.errors import DivergenceError
from robot_rl.learning.backend.cuda_graph import capture_cuda_graph
from robot_rl.learning.backend.fused_adam import CapturableAdam
from robot_rl.learning.backend.rng import PerSeedRng
from robot_rl.model_based.dynamics.ensemble import DynamicsEnsemble

HOLDOUT_FRACTION = 0.2
MAX_HOLDOUT_SIZE = 5000
HOLDOUT_SEGMENT_LENGTH = 10  # Consecutive transitions are held out, so that rollouts can be evaluated.
GOLDEN_RATIO = (5**0.5 - 1) / 2
MIN_RELATIVE_IMPROVEMENT = 0.01
MIN_BATCHES_PER_EPOCH = 25  # Fewer batches show no trend in the holdout error.
MAX_BATCHES_PER_EPOCH = 400  # Bounds the interval between evaluations on a large dataset.
TERMINATION_WEIGHT = 20.0  # The gradients of a narrow Gaussian would otherwise dominate this loss.
DIVERGENCE_THRESHOLD = 1e4  # Relative to the error of predicting the mean.


class ModelTrainingConfig(StrictModel):
    """Training schedule and hyperparameters of the dynamics ensemble."""

    every: BoundedCount = Field(
        default=250, description="Training iterations (environment steps, when online) between fits."
    )
    learning_rate: PositiveFloat = Field(default=1e-3, description="Adam learning rate of the ensemble.")
    weight_decay: NonNegativeFloat = Field(default=5e-5, description="L2 penalty on the ensemble's weights.")
    batch_size: BoundedCount = Field(default=256, description="Transitions per member and gradient step.")
    patience: BoundedCount = Field(
        default=6,
        description="A fit stops after this many consecutive epochs in which no member's holdout error "
        "improves by 1%.",
    )
    max_epochs: BoundedCount = Field(
        default=20, description="Maximum epochs per fit. The next fit continues from the resulting weights."
    )


@dataclass(frozen=True)
class TransitionSet:
    """One seed's real transitions, oldest first."""

    inputs: Tensor  # (n, state + actions)
    targets: Tensor  # (n, 1 + state): the reward, then the state delta.
    terminal: Tensor  # (n,)
    indices: Tensor  # (n,) replay buffer indices, consecutive exactly for consecutive steps of an episode.

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Tensor) -> "TransitionSet":
        return TransitionSet(
            self.inputs[index], self.targets[index], self.terminal[index], self.indices[index]
        )


def split_holdout(transitions: TransitionSet) -> tuple[TransitionSet, TransitionSet]:
    """Split into a training set and a holdout set.

    The split depends only on position, so a training transition never enters the holdout set of a later fit.
    Segments are selected by multiples of the golden ratio, which cannot alias with any episode length. Beyond
    MAX_HOLDOUT_SIZE, the oldest holdout transitions move to the training set. If there are too few
    transitions for a holdout segment, both sets contain all of them.
    """
    segment_indices = (
        torch.arange(len(transitions), device=transitions.indices.device) // HOLDOUT_SEGMENT_LENGTH
    )
    is_holdout = (segment_indices + 1).double() * GOLDEN_RATIO % 1 < HOLDOUT_FRACTION
    newer_holdout_count = is_holdout.sum() - is_holdout.cumsum(0)
    is_holdout &= newer_holdout_count < MAX_HOLDOUT_SIZE
    if not is_holdout.any():
        return transitions, transitions
    return transitions[~is_holdout], transitions[is_holdout]


class EnsembleTrainer(nn.Module):
    """One seed's ensemble and its optimiser. Each fit continues from the previous one."""

    def __init__(self, ensemble: DynamicsEnsemble, settings: ModelTrainingConfig) -> None:
        super().__init__()
        self.ensemble = ensemble
        self._settings = settings
        self.optimizer = CapturableAdam(ensemble.parameters(), settings.learning_rate, settings.weight_decay)

    def fit(
        self,
        transitions: TransitionSet,
        rng: PerSeedRng,
        rng_counter: int,
        use_cuda_graph: bool,
        on_epoch: Callable[[int], None],
    ) -> tuple[Tensor, int]:
        """Train, and restore each member's best epoch. Returns holdout errors (members,) and the epoch count.

        It seeds `rng` with `rng_counter` and `rng_counter + 1`. An exception rolls back all changes.
        """
        initial_state = deepcopy(self.state_dict())
        try:
            self.ensemble.fit_statistics(transitions.inputs, transitions.targets)
            training_set, holdout = split_holdout(transitions)
            rng.reseed(rng_counter)
            train_step = self._build_train_step(training_set, rng)
            if use_cuda_graph:
                train_step = capture_cuda_graph(train_step, self.state_dict().values(), rng.generators)
            rng.reseed(rng_counter + 1)
            return self._train_with_early_stopping(train_step, len(training_set), holdout, on_epoch)
        except BaseException:
            self.load_state_dict(initial_state)
            raise

    def _build_train_step(self, training_set: TransitionSet, rng: PerSeedRng) -> Callable[[], None]:
        """A gradient step in which each member samples its batch from a separate bootstrap resample."""

        def sample_indices(count: int) -> Tensor:
            return rng.integers(self.ensemble.member_count * count).view(1, -1, count) % len(training_set)

        bootstrap_indices = sample_indices(len(training_set))
        termination_weight = TERMINATION_WEIGHT if training_set.terminal.any() else 1.0

        def train_step() -> None:
            batch = training_set[bootstrap_indices.gather(2, sample_indices(self._settings.batch_size))]
            loss = self.ensemble.compute_loss(batch.inputs, batch.targets, batch.terminal, termination_weight)
            self.optimizer.backward_and_step(loss)

        return train_step

    def _train_with_early_stopping(
        self,
        train_step: Callable[[], None],
        training_size: int,
        holdout: TransitionSet,
        on_epoch: Callable[[int], None],
    ) -> tuple[Tensor, int]:
        settings = self._settings
        batch_count = training_size // settings.batch_size
        batch_count = min(max(batch_count, MIN_BATCHES_PER_EPOCH), MAX_BATCHES_PER_EPOCH)
        weights = [weight.detach() for weight in self.ensemble.parameters()]
        best_weights = [weight.clone() for weight in weights]
        best_errors = self._compute_holdout_errors(holdout)
        epoch = 0
        last_improved_epoch = 0
        while epoch - last_improved_epoch < settings.patience and epoch < settings.max_epochs:
            epoch += 1
            on_epoch(epoch)
            for _ in range(batch_count):
                train_step()
            errors = self._compute_holdout_errors(holdout)
            _check_divergence(errors)
            has_improved = errors < (1 - MIN_RELATIVE_IMPROVEMENT) * best_errors
            best_errors = errors.where(has_improved, best_errors)
            best_weights = [
                weight.where(has_improved[:, None, None], best_weight)
                for weight, best_weight in zip(weights, best_weights, strict=True)
            ]
            if has_improved.any():
                last_improved_epoch = epoch
        torch._foreach_copy_(weights, best_weights)
        return best_errors, epoch

    @torch.no_grad()
    def _compute_holdout_errors(self, holdout: TransitionSet) -> Tensor:
        return self.ensemble.compute_error(holdout.inputs[None, None], holdout.targets, holdout.terminal)[0]


def _check_divergence(holdout_errors: Tensor) -> None:
    median_error = float(holdout_errors.median())
    if not median_error < DIVERGENCE_THRESHOLD:  # Also true for NaN.
        raise DivergenceError(
            f"The dynamics model diverged: its holdout error is {median_error:.3g}; the limit is "
            f"{DIVERGENCE_THRESHOLD:g}. The last valid checkpoint is kept. Check the data for outliers, or "
            "lower model.fitting.learning_rate."
        )
