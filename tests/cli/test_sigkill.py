"""Every writer, killed with SIGKILL at random times: twice by default, and 100 times in the slow tests."""

import multiprocessing
import shutil
import signal
import time
from dataclasses import replace

import numpy as np
import pytest
import torch

from robot_datasets import Dataset, Episode, Mark, Recorder, UserError, editor
from robot_datasets.hdf5 import writer
from robot_rl import OnnxPolicy, export, export_data, import_data, resume, train
from robot_rl.training.run.checkpoint import load_checkpoint
from robot_rl.training.run.metrics import read_metrics
from tests.support.format_fixtures import write_robomimic_file
from tests.support.synthetic import (
    CAMERA_SPEC,
    SMALL_SETTINGS,
    assert_same_episode,
    make_random_steps,
    record_episode,
)

FORK = multiprocessing.get_context("fork")


@pytest.fixture(params=[2, pytest.param(100, marks=pytest.mark.slow)])
def iterate_kills(request, tmp_path):
    """A generator function. It runs `operation` in copies of a directory, and yields each killed copy."""
    directory = tmp_path / "killed"

    def run_with_timeout(operation, initial_directory, timeout):
        """Return the exit status and the duration in seconds."""

        def call_operation():
            torch.set_num_threads(1)
            operation(directory)

        shutil.rmtree(directory, ignore_errors=True)
        shutil.copytree(initial_directory, directory)
        process = FORK.Process(target=call_operation)
        start_time = time.monotonic()
        process.start()
        process.join(timeout)
        process.kill()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)
        return process.exitcode, time.monotonic() - start_time

    def generate_kills(operation, initial_directory):
        status, full_duration = run_with_timeout(operation, initial_directory, 200)
        assert status == 0
        rng = np.random.default_rng(0)
        kill_count = 0
        while kill_count < request.param:
            status, duration = run_with_timeout(operation, initial_directory, rng.uniform(0, full_duration))
            if status:
                kill_count += 1
                yield directory
            else:
                full_duration = duration

    return generate_kills


@pytest.fixture
def initial_directory(tmp_path):
    for seed in range(3):
        record_episode(
            Recorder(tmp_path / "start/data", CAMERA_SPEC), *make_random_steps(seed, 6, CAMERA_SPEC)
        )
    return tmp_path / "start"


def read_visible_files(directory):
    return {path.name: path.read_bytes() for path in directory.glob("[!.]*")}


def read_episodes(directory):
    dataset = Dataset(directory)
    loaded_episodes = list(dataset.episodes())
    assert not dataset.damaged
    return loaded_episodes


def test_recorder_keeps_committed_steps(iterate_kills, initial_directory, monkeypatch):
    monkeypatch.setattr(writer, "COMMIT_SECONDS", 0)
    recordings = [make_random_steps(seed, 8, CAMERA_SPEC) for seed in range(3, 6)]

    def operation(directory):
        recorder = Recorder(directory / "data", CAMERA_SPEC)
        step_log = (directory / "step_log").open("ab", 0)  # one byte for each committed step
        for first, steps in recordings:
            with recorder.episode(first, rewards=True) as episode:
                for step in steps:
                    episode.append(step)
                    step_log.write(b".")

    (initial_directory / "step_log").touch()
    for directory in iterate_kills(operation, initial_directory):
        Recorder(directory / "data", CAMERA_SPEC)
        assert (
            read_visible_files(initial_directory / "data").items()
            <= read_visible_files(directory / "data").items()
        )
        new_episodes = read_episodes(directory / "data")[3:]
        assert sum(map(len, new_episodes)) >= (directory / "step_log").stat().st_size
        for episode, (first, steps) in zip(new_episodes, recordings, strict=False):
            expected = Episode.from_steps(first, steps[: len(episode)])
            assert_same_episode(episode, replace(expected, ending=episode.ending))


@pytest.mark.parametrize("out", ["new", "old"])
def test_import_is_atomic(iterate_kills, tmp_path, out):
    source = write_robomimic_file(tmp_path / "source.hdf5", demos=6)
    existing_dataset = tmp_path / "start/old"
    import_data(source, existing_dataset)
    for directory in iterate_kills(
        lambda directory: import_data(source, directory / out), existing_dataset.parent
    ):
        import_data(source, directory / out)
        assert read_visible_files(existing_dataset).items() <= read_visible_files(directory / "old").items()
        assert len(read_episodes(directory / out)) - 6 * (out == "old") in (6, 12)
        assert not list(directory.rglob(".*/*"))


def test_interrupted_edits_are_recoverable(iterate_kills, initial_directory):
    def operation(directory):
        editor.merge([directory / "data"], directory / "merged")
        editor.mark(directory / "data", 0, slice(0, 3), Mark.YES)
        editor.drop(directory / "data", [0, 2])
        editor.undo(directory / "data")
        editor.mark(directory / "data", 1, slice(None), Mark.UNKNOWN)
        editor.drop(directory / "data", [1])

    for directory in iterate_kills(operation, initial_directory):
        for _ in range(3):
            try:
                editor.undo(directory / "data")
            except UserError as error:
                assert "to undo" in str(error)
        editor.merge([initial_directory / "data"], directory / "merged")
        for name in ("data", "merged"):
            for pair in zip(
                read_episodes(directory / name), read_episodes(initial_directory / "data"), strict=True
            ):
                assert_same_episode(*pair)


@pytest.mark.parametrize("name", ["out.hdf5", "lerobot"])
def test_dataset_export_is_atomic(iterate_kills, initial_directory, name):
    # This export loads the libraries before the fork.
    export_data(initial_directory / "data", initial_directory.parent / name)
    for directory in iterate_kills(
        lambda directory: export_data(directory / "data", directory / name), initial_directory
    ):
        if not (directory / name).exists():
            export_data(directory / "data", directory / name)
        assert not list(directory.glob(".*/*"))
        import_data(directory / name, directory / "again")
        for pair in zip(
            read_episodes(directory / "again"), read_episodes(initial_directory / "data"), strict=True
        ):
            assert_same_episode(*pair)


def test_policy_export_is_atomic(iterate_kills, point_run, tmp_path):
    initial_directory = tmp_path / "start"
    initial_directory.mkdir()
    (initial_directory / "policy.onnx").write_text("old")
    observation = {"position": [0.3], "sensor": [0.7]}
    expected = OnnxPolicy(export(point_run, tmp_path / "reference.onnx"))(observation)
    for directory in iterate_kills(
        lambda directory: export(point_run, directory / "policy.onnx", overwrite=True), initial_directory
    ):
        path = directory / "policy.onnx"
        assert path.read_bytes() == b"old" or OnnxPolicy(path)(observation) == expected


def test_resumed_run_matches_uninterrupted_run(iterate_kills, point_demos, tmp_path, no_export):
    settings = SMALL_SETTINGS | {"checkpoint_seconds": 0.02, "head_start": 10, "device": "cpu", "threads": 1}

    def operation(directory):
        train("rce", directory / "run", task="gym/Point-v0", data=point_demos, steps=60, settings=settings)

    def read_run_state(directory):
        rows = [row | {"seconds": 0} for row in read_metrics(directory / "run")]
        return load_checkpoint(directory / "run").arrays, rows

    reference_directory = tmp_path / "uninterrupted"
    operation(reference_directory)
    initial_directory = tmp_path / "start"
    initial_directory.mkdir()
    for directory in iterate_kills(operation, initial_directory):
        if (directory / "run/checkpoint.npz").exists():
            resume(directory / "run")
        else:
            operation(directory)
        np.testing.assert_equal(read_run_state(directory), read_run_state(reference_directory))
