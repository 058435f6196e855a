"""The success rate and mean return of a policy over a set of episodes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean


@dataclass(frozen=True)
class EvaluationResult:
    """Statistics of an evaluation. The success fields are None if the task does not report success."""

    success_rate: float | None  # fraction of the episodes that are successful at their last step
    interval: tuple[float, float] | None  # 95% confidence interval of success_rate
    mean_return: float
    episodes: int
    ever_solved: float | None = None  # fraction of the episodes that are successful at any step
    # If the success classifier ends episodes: the fraction of those that are successful at their last step,
    classifier_precision: float | None = None
    # and the fraction of the episodes with a success at any step that it ends in success.
    classifier_recall: float | None = None

    @classmethod
    def from_episodes(
        cls,
        final_successes: Sequence[bool | None],
        returns: Sequence[float],
        any_step_successes: Sequence[bool | None] = (),
        classifier_stop_successes: Sequence[bool | None] | None = None,
    ) -> "EvaluationResult":
        """Aggregate sequences that have one element per episode. `any_step_successes` may be empty.

        `classifier_stop_successes` has an element for each episode that the success classifier ended.
        """
        episode_count = len(final_successes)
        mean_return = fmean(returns)
        if all(success is None for success in (*final_successes, *any_step_successes)):
            return cls(success_rate=None, interval=None, mean_return=mean_return, episodes=episode_count)
        success_count = final_successes.count(True)
        any_step_count = any_step_successes.count(True)
        precision = recall = None
        if classifier_stop_successes is not None:
            true_positive_count = classifier_stop_successes.count(True)
            if classifier_stop_successes:
                precision = true_positive_count / len(classifier_stop_successes)
            if any_step_count:
                recall = true_positive_count / any_step_count
        return cls(
            success_rate=success_count / episode_count,
            interval=compute_wilson_interval(success_count, episode_count),
            mean_return=mean_return,
            episodes=episode_count,
            ever_solved=any_step_count / episode_count if any_step_successes else None,
            classifier_precision=precision,
            classifier_recall=recall,
        )

    def __str__(self) -> str:
        return_text = f"mean return {self.mean_return:.1f}"
        if self.success_rate is None or self.interval is None:
            return f"{self.episodes} episodes, {return_text}. This task does not report success."
        low, high = self.interval
        summary = (
            f"Solved {self.success_rate:.0%} of {self.episodes} episodes "
            f"(95% interval {low:.0%} to {high:.0%}), {return_text}."
        )
        if self.ever_solved is not None:
            summary += f" Ever solved: {self.ever_solved:.0%}."
        return summary


def compute_wilson_interval(success_count: int, trial_count: int) -> tuple[float, float]:
    """Return the 95% Wilson score interval. Unlike the normal approximation, it is valid near 0 and 1."""
    z = NormalDist().inv_cdf(0.975)

    def compute_lower_bound(count: int) -> float:
        if count == 0:
            return 0.0
        margin = z * math.sqrt(count * (trial_count - count) / trial_count + z**2 / 4)
        return (count + z**2 / 2 - margin) / (trial_count + z**2)

    return compute_lower_bound(success_count), 1 - compute_lower_bound(trial_count - success_count)
