"""Exporting to robomimic and LeRobot, verified by importing the result."""

import json
from dataclasses import replace

import numpy as np
import pytest

from robot_datasets import Controller, Dataset, Ending, Key, Recorder
from robot_datasets.errors import OutputPathError
from robot_rl import export_data
from tests.support.format_fixtures import import_and_read
from tests.support.synthetic import (
    CAMERA_SPEC,
    assert_same_episode,
    make_random_steps,
    record_episode,
    record_random_episodes,
)


def assert_round_trip(original_directory, export_path, import_directory):
    imported_episodes = import_and_read(export_path, import_directory)
    for imported, original in zip(imported_episodes, Dataset(original_directory).episodes(), strict=True):
        assert_same_episode(imported, original)


@pytest.mark.parametrize("output_name", ["out.hdf5", "lerobot"])
def test_export_round_trip_is_lossless(tmp_path, cli, output_name):
    extra_keys = (
        Key("grid", (2, 3), meaning="a crop"),
        Key("grey", (8, 8, 1), "uint8"),
        Key("depth", (40, 40, 1)),
    )
    spec = replace(CAMERA_SPEC, observations=(*CAMERA_SPEC.observations, *extra_keys), rate_hz=12.5)
    directory = tmp_path / "data"
    recorder = Recorder(directory, spec)
    for seed, (ending, controller) in enumerate(zip(Ending, Controller, strict=False)):
        first_frame, steps = make_random_steps(seed, 1 + 3 * seed, spec, controller, ending)
        record_episode(recorder, first_frame, steps, rewards=seed != 1)
    export_path = tmp_path / output_name

    assert cli("data", "export", directory, "--out", export_path)[0] == 0

    with pytest.raises(OutputPathError, match=output_name):
        export_data(directory, export_path)
    assert_round_trip(directory, export_path, tmp_path / "imported")
    assert Dataset(tmp_path / "imported").spec == spec


def test_large_lerobot_export_spans_several_files(tmp_path, monkeypatch):
    monkeypatch.setattr("robot_datasets.formats.lerobot_export.FILE_MEGABYTES", 0.05)
    monkeypatch.setattr("robot_datasets.formats.lerobot_export.BLOCK_BYTES", 20_000)
    monkeypatch.setattr("robot_datasets.lazy_array.BLOCK_BYTES", 30_000)
    directory = tmp_path / "data"
    record_random_episodes(directory, range(5), CAMERA_SPEC, step_count=4)

    export_path = export_data(directory, tmp_path / "out")

    assert len(list(export_path.glob("data/*/*.parquet"))) == 3
    assert_round_trip(directory, export_path, tmp_path / "imported")
    positions = np.concatenate(
        [episode.observations["position"] for episode in Dataset(directory).episodes()]
    )
    statistics = json.loads((export_path / "meta/stats.json").read_text())["observation.position"]
    np.testing.assert_allclose(statistics["std"], positions.std(0), rtol=1e-5)
