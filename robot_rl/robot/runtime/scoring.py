"""Who labels an episode's frames and scores it: the operator, or a simulator's ground truth."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from robot_datasets import Mark
from robot_rl.control.evaluation_result import EvaluationResult
from robot_rl.control.rollout import Rollout
from robot_rl.robot.ipc.messages import TeleopInput


class EpisodeScore(NamedTuple):
    """The result of one episode. A success is None where it is unknown."""

    success: bool | None  # at the last step
    success_at_any_step: bool | None
    total_reward: float
    is_stopped_by_classifier: bool


class SuccessLabelButtons:
    """The label buttons during one episode. A button that is still down from the last one is ignored."""

    def __init__(self) -> None:
        self.last_label = Mark.UNKNOWN  # that was pressed
        self._were_released = False

    def read_label(self, teleop_input: TeleopInput) -> Mark:
        self._were_released |= not (teleop_input.success or teleop_input.failure)
        if not self._were_released or teleop_input.success == teleop_input.failure:
            return Mark.UNKNOWN
        self.last_label = Mark(teleop_input.success)
        return self.last_label


class EpisodeScorer(Protocol):
    """The source of labels and scores. By default the operator labels frames, and every episode is stored."""

    def select_label(self, rollout: Rollout, operator_label: Mark) -> Mark:
        """The success label of the latest frame."""
        return operator_label

    def is_retained(self, success: bool | None) -> bool:
        """Whether an episode stays in the dataset, and counts as completed."""
        return True

    def get_success(self, rollout: Rollout, last_operator_label: Mark) -> bool | None:
        """The score of an episode that has ended."""

    def describe_end(self, episode_number: int, success: bool | None) -> str:
        return f"Episode {episode_number} has ended{' in success' if success else ''}."

    def summarize_scores(self, scores: Sequence[EpisodeScore]) -> str:
        success_count = sum(score.success is True for score in scores)
        return f"Episodes: {len(scores)}. Labelled as successes: {success_count}."


class OperatorScorer(EpisodeScorer):
    """On a real robot, the operator's last label is the score."""

    def get_success(self, rollout: Rollout, last_operator_label: Mark) -> bool | None:
        if last_operator_label is Mark.UNKNOWN:
            return None
        return last_operator_label is Mark.YES

    def describe_end(self, episode_number: int, success: bool | None) -> str:
        if success:
            return super().describe_end(episode_number, success)
        return f"Episode {episode_number} has ended without a success label."


class SimulatorScorer(EpisodeScorer):
    """The simulator's ground truth is the score. It does not reach the dataset."""

    def get_success(self, rollout: Rollout, last_operator_label: Mark) -> bool | None:
        return rollout.success

    def summarize_scores(self, scores: Sequence[EpisodeScore]) -> str:
        if not scores:
            return super().summarize_scores(scores)
        result = EvaluationResult.from_episodes(
            [score.success for score in scores],
            [score.total_reward for score in scores],
            [score.success_at_any_step for score in scores],
        )
        return str(result)


class ScriptedDemoScorer(SimulatorScorer):
    """For scripted demonstrations, the ground truth also labels the frames, and failures are deleted."""

    def select_label(self, rollout: Rollout, operator_label: Mark) -> Mark:
        return Mark(bool(rollout.success))

    def is_retained(self, success: bool | None) -> bool:
        return bool(success)
