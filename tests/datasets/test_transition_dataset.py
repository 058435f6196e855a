"""Random access to transitions, through a torch DataLoader."""

import numpy as np
import pytest
from torch.utils.data import DataLoader

from robot_datasets import Dataset, Ending
from robot_datasets.hdf5 import schema
from robot_datasets.hdf5.writer import write_episode
from robot_rl import TorchDataset
from tests.support.synthetic import CAMERA_SPEC, make_random_episode, record_random_episodes


@pytest.mark.parametrize(
    "loader_options", [{}, {"num_workers": 2}, {"num_workers": 1, "multiprocessing_context": "spawn"}]
)
def test_dataloader_yields_every_transition_once(tmp_path, loader_options):
    # The first episode has arrays of several chunks, and the second has contiguous arrays.
    record_random_episodes(tmp_path, [0], CAMERA_SPEC, step_count=400)
    terminated_episode = make_random_episode(1, 9, CAMERA_SPEC, ending=Ending.TERMINATED)
    write_episode(schema.generate_path(tmp_path, schema.EPISODE_KIND), CAMERA_SPEC, terminated_episode)
    transitions_by_reward = {}
    for episode in Dataset(tmp_path).episodes():
        for step, reward in enumerate(episode.rewards.tolist()):
            transitions_by_reward[reward] = (episode, step)

    dataset = TorchDataset(tmp_path)
    assert dataset[-1]["terminal"]  # A read in the parent process must not affect the workers.
    for batch in DataLoader(dataset, 64, shuffle=True, **loader_options):
        for row, reward in enumerate(batch["reward"].tolist()):
            episode, step = transitions_by_reward.pop(reward)
            for name, values in episode.observations.items():
                np.testing.assert_array_equal(batch["observation"][name][row], values[step])
                np.testing.assert_array_equal(batch["next_observation"][name][row], values[step + 1])
            np.testing.assert_array_equal(batch["action"][row], episode.actions[step])
            assert batch["mark"][row] == episode.marks[step + 1]
            is_terminal = len(episode) == 9 and step == 8
            assert batch["terminal"][row] == is_terminal
    assert not transitions_by_reward
