"""The rolling statistics of online training."""

from robot_datasets import Controller
from robot_rl.robot.ipc.messages import OnlineTrainingStatus
from robot_rl.robot.runtime.episode_statistics import EpisodeStatistics


def test_statistics_cover_the_last_ten_episodes():
    statistics = EpisodeStatistics()
    assert statistics.get_status(None) == OnlineTrainingStatus()
    statistics.add_episode(True, [Controller.OPERATOR] * 100)
    for success in [True] * 3 + [False] * 5 + [None] * 2:
        statistics.add_episode(success, [Controller.OPERATOR] + [Controller.POLICY] * 3)
    assert statistics.get_status(7) == OnlineTrainingStatus(version=7, solved=3, judged=8, takeover=0.25)
