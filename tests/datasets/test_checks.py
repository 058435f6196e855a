"""The findings of `robot-rl data check`."""

import json
from dataclasses import replace

import h5py
import numpy as np

from robot_datasets import Dataset, Mark
from robot_datasets.checks import check
from robot_datasets.hdf5 import schema
from robot_datasets.hdf5.writer import write_episode
from robot_rl import collect
from tests.support.synthetic import CAMERA_SPEC, make_random_episode, record_random_episodes


def write_defective_dataset(directory):
    """Write one valid episode, and then one per defect. Returns the paths of the latter, by finding kind."""
    valid = make_random_episode(0, 30, CAMERA_SPEC)
    valid.marks[:] = Mark.UNKNOWN
    write_episode(schema.generate_path(directory, schema.EPISODE_KIND), CAMERA_SPEC, valid)
    frozen_images = valid.observations["camera"].copy()
    frozen_images[5:28] = frozen_images[5]
    frozen_observations = valid.observations | {"camera": frozen_images}
    episodes = {
        "gap": replace(valid, stamps=valid.stamps + (np.arange(31) > 9)),
        "motionless": replace(valid, actions=np.zeros_like(valid.actions), observations=frozen_observations),
        "saturated": replace(valid, actions=np.c_[valid.actions[:, 0], np.sign(valid.actions[:, 1])]),
        "frozen camera": replace(valid, observations=frozen_observations),
        "nan": valid,
        "damaged": valid,
    }
    paths = {}
    for kind, episode in episodes.items():
        paths[kind] = schema.generate_path(directory, schema.EPISODE_KIND)
        write_episode(paths[kind], CAMERA_SPEC, episode)
    with h5py.File(paths["nan"], "r+") as file:
        file["observations/position"][3] = np.nan
    paths["damaged"].write_bytes(paths["damaged"].read_bytes()[:50_000])
    return paths


def test_scripted_demos_have_no_findings(tmp_path, cli):
    directory = collect("arm/push-pixels", tmp_path, episodes=2)
    status, stdout, _ = cli("data", "check", directory)
    assert status == 0
    assert len(stdout.splitlines()) == 1


def test_check_reports_each_defect_with_its_file(tmp_path, cli):
    paths = write_defective_dataset(tmp_path)

    status, stdout, _ = cli("data", "check", tmp_path, "--json")
    assert status == 1
    findings = [(finding["kind"], finding["file"]) for finding in json.loads(stdout)["findings"]]
    file_findings = [(kind, path.name) for kind, path in paths.items()]
    assert findings == [*file_findings, ("few examples", None)]

    gap_line = cli("data", "check", tmp_path)[1].splitlines()[0]
    assert gap_line.startswith("gap: episode 1:")
    assert "1 of 30 steps" in gap_line
    assert "1.05 s, after frame 9" in gap_line


def test_defective_dataset_loads_and_corrupt_file_can_be_dropped(tmp_path, cli):
    paths = write_defective_dataset(tmp_path)
    assert len(list(Dataset(tmp_path).episodes())) == 5
    assert cli("data", "drop", tmp_path, paths["damaged"].name)[0] == 0
    assert not Dataset(tmp_path).damaged


def test_finding_kind_does_not_depend_on_path(tmp_path):
    directory = tmp_path / "NaN"
    (path,) = record_random_episodes(directory, [0])
    path.write_bytes(path.read_bytes()[:-100])
    assert [finding.kind for finding in check(directory)] == ["damaged", "few examples"]
