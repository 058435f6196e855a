"""Importing D4RL files."""

import h5py
import numpy as np
import pytest

from robot_datasets import Ending
from tests.support.format_fixtures import (
    PUBLIC_DATA_DIRECTORY,
    import_and_read,
    requires_public_data,
    write_d4rl_file,
)


@pytest.mark.parametrize(
    ("layout", "options"),
    [({"timeouts": True}, {}), ({"next_observations": True}, {}), ({}, {}), ({}, {"episode_steps": 40})],
)
def test_no_transition_spans_two_episodes(tmp_path, layout, options):
    terminal_flags = [False, True, False, False]
    trajectories = write_d4rl_file(tmp_path / "in.hdf5", [40, 25, 40, 30], terminal_flags, **layout)
    episodes = import_and_read(tmp_path / "in.hdf5", tmp_path / "data", **options)
    for episode, states, is_terminal in zip(episodes, trajectories, terminal_flags, strict=True):
        if "next_observations" in layout:
            expected_states = states
        elif is_terminal:
            expected_states = [*states[:-1], states[-2]]
        else:
            expected_states = states[:-1]
        np.testing.assert_array_equal(episode.observations["state"], expected_states)
        assert (episode.ending is Ending.TERMINATED) == is_terminal


@requires_public_data
def test_public_file_matches_its_next_observations(tmp_path):
    source = PUBLIC_DATA_DIRECTORY / "d4rl_style_expert_1000.hdf5"
    episodes = import_and_read(source, tmp_path)
    assert [len(episode) for episode in episodes] == [501, 499]
    next_states = np.concatenate([episode.observations["state"][1:] for episode in episodes])
    with h5py.File(source) as file:
        np.testing.assert_array_equal(next_states, file["next_observations"])
