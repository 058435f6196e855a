"""Writing episodes with Recorder and EpisodeWriter."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

from robot_datasets import Dataset, Ending, Episode, Recorder, UserError
from robot_datasets.errors import OutputPathError
from robot_datasets.hdf5 import schema, writer
from tests.support.synthetic import (
    CAMERA_SPEC,
    SPEC,
    assert_same_episode,
    make_random_steps,
    record_episode,
    record_random_episodes,
)


@pytest.fixture
def commit_every_step(monkeypatch):
    monkeypatch.setattr(writer, "COMMIT_SECONDS", 0)


@pytest.mark.parametrize("commit_seconds", [0, 0.0005, 60])
@pytest.mark.parametrize("ending", Ending)
def test_episode_round_trip(tmp_path, monkeypatch, commit_seconds, ending):
    monkeypatch.setattr(writer, "COMMIT_SECONDS", commit_seconds)
    first_frame, steps = make_random_steps(0, 30, CAMERA_SPEC, ending=ending)
    record_episode(Recorder(tmp_path, CAMERA_SPEC), first_frame, steps)
    (episode,) = Dataset(tmp_path).episodes()
    assert_same_episode(episode, Episode.from_steps(first_frame, steps))


def test_plain_h5py_reads_documented_layout(tmp_path):
    first_frame, steps = make_random_steps(0, 5, CAMERA_SPEC)
    path = record_episode(Recorder(tmp_path, CAMERA_SPEC), first_frame, steps, rewards=False)
    with h5py.File(path) as file:
        assert file.attrs["format_version"] == 1
        assert set(file) == {
            "observations",
            "stamps",
            "marks",
            "actions",
            "commanded",
            "controllers",
            "steps",
            "ending",
        }
        assert file["observations/camera"].shape == (6, 48, 64, 3)
        np.testing.assert_array_equal(file["observations/camera"][0], first_frame.observation["camera"])
        np.testing.assert_array_equal(file["actions"][4], steps[4].action)
        assert list(file["marks"]) == [0, 0, 0, 1, 1, 1]
        assert file["steps"][()] == 5
        assert file["ending"][()] == 1


def test_discarded_and_empty_episodes_leave_no_file(tmp_path, commit_every_step):
    recorder = Recorder(tmp_path, SPEC)
    first_frame, steps = make_random_steps(0, 3)
    with recorder.episode(first_frame) as episode_writer:
        episode_writer.append(steps[0])
        episode_writer.discard()
    record_episode(recorder, first_frame, [])
    assert not list(tmp_path.iterdir())


def test_nan_is_rejected_and_earlier_steps_are_saved(tmp_path):
    first_frame, steps = make_random_steps(0, 5)
    steps[3].frame.observation["position"][1] = np.nan
    with pytest.raises(UserError, match=r"'position'.*NaN"):
        record_episode(Recorder(tmp_path, SPEC), first_frame, steps)
    (episode,) = Dataset(tmp_path).episodes()
    assert_same_episode(episode, Episode.from_steps(first_frame, steps[:3]))


def test_low_disk_space_stops_recording_and_saves_committed_steps(tmp_path, monkeypatch, commit_every_step):
    first_frame, steps = make_random_steps(0, 5)
    with Recorder(tmp_path, SPEC).episode(first_frame, rewards=True) as episode_writer:
        episode_writer.append(steps[0])
        monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=2**20))
        with pytest.raises(OutputPathError, match="1 MB"):
            episode_writer.append(steps[1])
    (episode,) = Dataset(tmp_path).episodes()
    assert_same_episode(episode, Episode.from_steps(first_frame, steps[:1]))


def test_concurrent_recorders_use_one_directory(tmp_path, commit_every_step):
    first_frame, steps = make_random_steps(0, 6)
    with Recorder(tmp_path, SPEC).episode(first_frame, rewards=True) as episode_writer:
        episode_writer.append(steps[0])
        record_random_episodes(tmp_path, [1], step_count=4)
        assert Dataset(tmp_path).info().episodes == 1
        for step in steps[1:]:
            episode_writer.append(step)
    outer_episode, inner_episode = Dataset(tmp_path).episodes()
    assert_same_episode(outer_episode, Episode.from_steps(first_frame, steps))
    assert len(inner_episode) == 4


def test_recorder_rejects_dataset_with_different_spec(tmp_path):
    record_random_episodes(tmp_path, [0])
    with pytest.raises(UserError, match="rate_hz"):
        Recorder(tmp_path, replace(SPEC, rate_hz=10.0))


def test_saving_episode_does_not_access_existing_files(tmp_path, monkeypatch):
    (original_path,) = record_random_episodes(tmp_path, [0])
    for _ in range(999):
        schema.generate_path(tmp_path, schema.EPISODE_KIND).hardlink_to(original_path)
    recorder = Recorder(tmp_path, SPEC)
    calls = []

    def track_calls(owner, name):
        original = getattr(owner, name)

        def record_call(*args, **kwargs):
            calls.append(args)
            return original(*args, **kwargs)

        monkeypatch.setattr(owner, name, record_call)

    track_calls(h5py.h5f, "open")
    track_calls(type(tmp_path), "iterdir")
    track_calls(type(tmp_path), "glob")
    record_episode(recorder, *make_random_steps(1, 6))
    assert calls == []
    assert Dataset(tmp_path).info().episodes == 1001
    assert len(calls) > 1000
