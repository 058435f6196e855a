"""Rolling statistics of online training, for the operator."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from robot_datasets import Controller
from robot_rl.robot.ipc.messages import OnlineTrainingStatus

WINDOW_EPISODES = 10


class _EpisodeCounts(NamedTuple):
    success: bool | None
    step_count: int
    intervention_count: int


class EpisodeStatistics:
    """The success count and the intervention rate of the last WINDOW_EPISODES episodes."""

    def __init__(self) -> None:
        self._episodes: deque[_EpisodeCounts] = deque(maxlen=WINDOW_EPISODES)

    def add_episode(self, success: bool | None, controllers: Sequence[Controller]) -> None:
        """`success` is None for an episode without a score. `controllers` has one element for each step."""
        intervention_count = controllers.count(Controller.OPERATOR)
        self._episodes.append(_EpisodeCounts(success, len(controllers), intervention_count))

    def get_status(self, policy_version: int | None) -> OnlineTrainingStatus:
        successes = [episode.success for episode in self._episodes]
        step_count = sum(episode.step_count for episode in self._episodes)
        intervention_count = sum(episode.intervention_count for episode in self._episodes)
        return OnlineTrainingStatus(
            version=policy_version,
            solved=successes.count(True),
            judged=len(successes) - successes.count(None),
            takeover=intervention_count / max(1, step_count),
        )
