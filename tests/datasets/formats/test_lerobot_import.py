"""Importing LeRobot v3 datasets."""

import numpy as np

from robot_datasets import Dataset, Mark
from tests.support.format_fixtures import import_and_read


def test_video_frames_are_matched_to_rows_by_timestamp(lerobot_dataset, tmp_path):
    episodes = import_and_read(lerobot_dataset, tmp_path)
    assert [len(episode) for episode in episodes] == [7, 29, 5]
    assert [action.name for action in Dataset(tmp_path).spec.actions] == ["pan", "lift"]
    for episode in episodes:
        grey_levels = episode.observations["top"].mean((1, 2, 3))
        row_indices = episode.observations["state"][:, 0]
        np.testing.assert_allclose(grey_levels, 4 * row_indices, atol=1.9)
    final_marks = [episode.marks[-2:].tolist() for episode in episodes]
    assert final_marks == [[Mark.NO, Mark.YES], [Mark.NO, Mark.NO], [Mark.NO, Mark.YES]]


def test_keys_accepts_full_feature_names(lerobot_dataset, tmp_path):
    episodes = import_and_read(lerobot_dataset, tmp_path, keys=["observation.state"])
    assert list(episodes[0].observations) == ["state"]
