"""Importing robomimic files and raw robosuite demos."""

import h5py
import numpy as np
import pytest

from robot_datasets import Dataset, Ending, Mark, UserError
from robot_datasets.errors import ArgumentError
from robot_rl import OnnxPolicy, import_data, open_task, train
from tests.support.format_fixtures import import_and_read, write_robomimic_file
from tests.support.synthetic import SMALL_SETTINGS

UNKNOWN = Mark.UNKNOWN
NO = Mark.NO
YES = Mark.YES


@pytest.mark.parametrize("next_obs", [True, False])
def test_demos_are_imported_in_numerical_order(tmp_path, cli, next_obs):
    source = write_robomimic_file(tmp_path / "any name", next_obs=next_obs)
    frame_count = 6 if next_obs else 5
    status, _, stderr = cli("data", "import", source, "--out", tmp_path / "data")
    assert status == 0
    assert "robomimic: 12 episodes" in stderr
    assert "the source's rewards" in stderr
    dataset = Dataset(tmp_path / "data")
    assert dataset.spec.rate_hz == 10
    assert dataset.spec.low.tolist() == [-1, -1]
    np.testing.assert_allclose(dataset.spec.high, [1.2 if next_obs else 1, 1])
    times = range(frame_count)
    for number, episode in enumerate(dataset.episodes(), 1):
        assert episode.observations["position"].tolist() == [[number, time] for time in times]
        assert episode.observations["front_image"][:, 0, 0, 0].tolist() == [10 * time for time in times]
        assert episode.marks.tolist() == [UNKNOWN, NO, NO, NO, YES, YES][:frame_count]
        assert episode.ending is Ending.TRUNCATED
        assert episode.demonstrated.all()


@pytest.mark.parametrize(
    ("dones", "options", "expected_marks", "expected_text"),
    [
        ((0, 0, 1, 1, 1), [], [UNKNOWN, NO, NO, YES, YES, YES], "the source's flags"),
        ((0, 1, 0, 0, 1), [], [UNKNOWN, NO, YES, NO, NO, NO], "the source's flags"),
        ((0, 0, 0, 0, 1), ["--last", 2], [UNKNOWN] * 4 + [YES] * 2, "last 2 frames"),
        ((0, 0, 1, 1, 1), ["--success", "last", "--last", 1], [UNKNOWN] * 5 + [YES], "last 1 frames"),
        ((0, 0, 1, 1, 1), ["--success", "none"], [UNKNOWN] * 6, "No frame"),
    ],
)
def test_success_rule_is_applied_and_logged(tmp_path, cli, dones, options, expected_marks, expected_text):
    source = write_robomimic_file(tmp_path / "in.hdf5", 1, rewards=np.linspace(0, 1, 5), dones=dones)
    _, _, stderr = cli("data", "import", source, "--out", tmp_path / "data", *options)
    assert expected_text in stderr
    (episode,) = Dataset(tmp_path / "data").episodes()
    assert episode.marks.tolist() == expected_marks


def test_imported_dataset_trains_offline(tmp_path):
    import_data(write_robomimic_file(tmp_path / "in.hdf5"), tmp_path / "data", keys=["position"])
    settings = SMALL_SETTINGS | {"update.learning_rate": 0.01}
    policy_path = train("rce-offline", tmp_path / "run", data=tmp_path / "data", steps=300, settings=settings)
    policy = OnnxPolicy(policy_path)
    np.testing.assert_allclose(policy({"position": [6, 2]}), [0.6, -0.2], atol=0.15)


@pytest.mark.slow
def test_raw_robosuite_demos_are_replayed_in_simulator(tmp_path):
    pytest.importorskip("robosuite")
    source = tmp_path / "demo.hdf5"
    actions = np.tile([1.7, 0.2, 0, 0, 0, 0, -1], (4, 1))
    states = []
    observations = []
    with open_task("robosuite/Door") as env, h5py.File(source, "w") as file:
        simulator = env.scene._env
        env.reset(5)
        demo = file.create_group("data/demo_1")
        demo.attrs["model_file"] = simulator.sim.model.get_xml()
        for action in actions:
            simulator.sim.forward()
            states.append(simulator.sim.get_state().flatten())
            observations.append(env.get_observation())
            simulator.step(action)
        demo["actions"] = actions
        demo["states"] = states

    with pytest.raises(ArgumentError, match="--task"):
        import_data(source, tmp_path / "data")
    with pytest.raises(UserError, match="version of robosuite"):
        import_data(source, tmp_path / "data", task="robosuite/Lift")
    (episode,) = import_and_read(tmp_path, tmp_path / "data", task="robosuite/Door")
    for name, values in episode.observations.items():
        np.testing.assert_allclose(values, [observation[name] for observation in observations], atol=1e-4)
    np.testing.assert_allclose(episode.actions, [[0.05, 0.01, 0, -1]] * 3)
    assert episode.marks.tolist() == [NO] * 4
    assert Dataset(tmp_path / "data").spec == env.spec

    with h5py.File(source, "r+") as file:
        file["data"].attrs["env"] = "Door"
        file["data/demo_1/actions"][:, 3] = 3
    (episode,) = import_and_read(source, tmp_path / "rotation")
    assert episode.actions[0, 3] == 0.5
    assert Dataset(tmp_path / "rotation").spec.high.tolist()[3:5] == pytest.approx([0.5, 0.15])
