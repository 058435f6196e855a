"""Reading a dataset, including one with invalid files."""

import shutil
from dataclasses import replace

import h5py
import numpy as np
import pytest

from robot_datasets import Dataset, Recorder, UserError
from robot_datasets.errors import FormatVersionError
from robot_datasets.hdf5 import schema
from tests.support.synthetic import (
    CAMERA_SPEC,
    SPEC,
    make_random_steps,
    record_episode,
    record_random_episodes,
)


def test_info_counts_labelled_frames_and_standalone_examples(tmp_path):
    recorder = Recorder(tmp_path, SPEC)
    first_frame, steps = make_random_steps(0, 10)
    record_episode(recorder, first_frame, steps)
    record_episode(recorder, first_frame, steps[:4])
    recorder.add_examples([step.frame.observation for step in steps[:2]])
    dataset = Dataset(tmp_path)
    info = dataset.info()
    assert (info.episodes, info.transitions, info.examples, info.interrupted) == (2, 14, 5, 1)
    (examples,) = dataset.read_standalone_examples()
    np.testing.assert_array_equal(examples["position"][1], steps[1].frame.observation["position"])


def test_truncated_file_is_reported_and_skipped(tmp_path, caplog):
    truncated_path, *_ = record_random_episodes(tmp_path, range(3))
    content = truncated_path.read_bytes()[:-100]
    truncated_path.write_bytes(content)
    (tmp_path / "notes.txt").write_text("not data")
    (tmp_path / f"._{truncated_path.name}").write_text("macOS metadata")
    record_random_episodes(tmp_path, [3])
    dataset = Dataset(tmp_path)
    assert len(list(dataset.episodes())) == 3
    assert dataset.info().damaged == [truncated_path.name]
    assert truncated_path.name in caplog.text
    assert truncated_path.read_bytes() == content


def test_file_with_implausible_declared_size_is_skipped(tmp_path):
    path, _ = record_random_episodes(tmp_path, [0, 1], CAMERA_SPEC)
    with h5py.File(path, "r+") as file:
        file["steps"][()] = 10**11
        for name in ("actions", "marks", "controllers"):
            file[name].resize(10**11 + 1, axis=0)
    dataset = Dataset(tmp_path)
    assert dataset.info().episodes == 1
    assert dataset.damaged == [path]


def test_file_with_different_spec_is_rejected(tmp_path):
    record_random_episodes(tmp_path / "a", [0])
    (mismatched_path,) = record_random_episodes(tmp_path / "b", [0], replace(SPEC, rate_hz=10.0))
    shutil.copy(mismatched_path, tmp_path / "a")
    with pytest.raises(UserError, match=f"rate_hz.*{mismatched_path.name}"):
        Dataset(tmp_path / "a")


def test_newer_format_version_is_rejected(tmp_path):
    (path,) = record_random_episodes(tmp_path, [0])
    newer_version = schema.FORMAT_VERSION + 1
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = newer_version
    with pytest.raises(FormatVersionError, match=f"version {newer_version}"):
        Dataset(tmp_path)
