"""Divergence checks, which run before a policy is saved, exported or executed."""

from collections.abc import Iterable

from torch import Tensor

from robot_rl.errors import DivergenceError
from robot_rl.model_based.branched_rollouts import BranchedRolloutConfig
from robot_rl.training.config.schema import TrainConfig

MAX_OVERESTIMATION = 10  # a critic may exceed the largest possible return, but not by this factor


def check_weights(weights: Iterable[Tensor]) -> None:
    """Raise DivergenceError if any weight is NaN."""
    if any(weight.isnan().any() for weight in weights):
        raise _make_error("the weights contain NaN")


def check_q_values(q_values: Tensor, rewards: Tensor, action_size: int, config: TrainConfig) -> None:
    """Raise DivergenceError if `q_values`, (seeds, batch), far exceed the largest return of `rewards`.

    Only a critic of environment rewards needs this check: the other objectives have bounded targets.
    """
    strategy = config.imagination
    penalty = strategy.penalty if isinstance(strategy, BranchedRolloutConfig) else 0
    max_reward = float(rewards.abs().max()) * (1 + penalty)
    max_entropy_bonus = max(config.update.entropy_weight, 1) * action_size
    max_return = (max_reward + max_entropy_bonus) / (1 - config.update.discount)
    magnitude = float(q_values.abs().mean(1).max())
    if not magnitude < MAX_OVERESTIMATION * max_return:  # negated, so that NaN fails
        raise _make_error(
            f"the critic's values have reached {magnitude:.3g}, and the largest possible return is "
            f"{max_return:.3g}"
        )


def _make_error(symptom: str) -> DivergenceError:
    return DivergenceError(
        f"Training diverged: {symptom}. The last valid checkpoint is intact. Check the scale of rewards and "
        "observations, lower update.learning_rate, or set update.critic.layer_norm=true."
    )
