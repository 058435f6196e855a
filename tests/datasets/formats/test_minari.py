"""Importing datasets that the minari package wrote."""

import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

from robot_datasets import Dataset, Ending, Mark
from robot_rl import open_task
from tests.support.format_fixtures import import_and_read

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def write_minari_dataset(root, monkeypatch, buffers, **options):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(root))
    minari.create_dataset_from_buffers("synthetic-v0", buffers, **options)
    return root / "synthetic-v0"


def test_dict_observations_images_and_success_flags(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    observation_space = spaces.Dict(
        arm=spaces.Dict(angle=spaces.Box(-9, 9, (2,))), camera=spaces.Box(0, 255, (40, 48, 3), np.uint8)
    )
    angles = np.float32(rng.normal(size=(4, 2)))
    images = np.zeros((4, 40, 48, 3), np.uint8)
    images[..., 0] = 200
    images[2:, :8] = 90  # The encoded JPEGs must differ in length.
    buffers = [
        EpisodeBuffer(
            observations={"arm": {"angle": angles + index}, "camera": images},
            actions=np.float32(rng.uniform(-2, 2, (3, 1))),
            rewards=[0.1, 0.2, 0.3],
            terminations=[False, False, index == 0],
            truncations=[False, False, index != 0],
            infos={"success": np.array([False, False, index == 0, index == 0])},
        )
        for index in range(11)
    ]
    source = write_minari_dataset(
        tmp_path,
        monkeypatch,
        buffers,
        observation_space=observation_space,
        action_space=spaces.Box(-3, 3, (1,)),
    )

    episodes = import_and_read(source, tmp_path / "data", rate=50)

    spec = Dataset(tmp_path / "data").spec
    assert spec.high.tolist() == [3]
    assert spec.rate_hz == 50
    for index, (episode, buffer) in enumerate(zip(episodes, buffers, strict=True)):
        np.testing.assert_array_equal(episode.observations["arm.angle"], angles + index)
        np.testing.assert_array_equal(episode.actions, buffer.actions)
        assert np.abs(episode.observations["camera"] - images.astype(float)).mean() < 5
    success, failure, *_ = episodes
    assert success.marks.tolist() == [Mark.NO, Mark.NO, Mark.YES, Mark.YES]
    assert success.ending is Ending.TERMINATED
    assert success.demonstrated.any()
    assert failure.marks.tolist() == [Mark.NO] * 4
    assert failure.ending is Ending.TRUNCATED
    assert not failure.demonstrated.any()


def test_discrete_actions_match_spec_of_gymnasium_task(tmp_path, monkeypatch):
    buffer = EpisodeBuffer(
        observations=np.zeros((3, 4), np.float32),
        actions=np.array([1, 0]),
        rewards=[1, 1],
        terminations=[0, 0],
        truncations=[0, 1],
    )
    source = write_minari_dataset(tmp_path, monkeypatch, [buffer], env="CartPole-v1")
    (episode,) = import_and_read(source, tmp_path / "data", task="gym/CartPole-v1")
    assert episode.actions.argmax(1).tolist() == [1, 0]
    with open_task("gym/CartPole-v1") as env:
        assert Dataset(tmp_path / "data").spec == env.spec
