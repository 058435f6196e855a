"""Recovery after a recording process is killed with SIGKILL."""

import subprocess
import sys
import time

import h5py
import numpy as np
import pytest

from robot_datasets import Dataset, Ending, Episode, Recorder
from tests.datasets import recorder_process
from tests.support.synthetic import CAMERA_SPEC, assert_same_episode, record_random_episodes


def run_and_kill_recorder(directory, period, step_count, delay=0.0):
    """Kill the recorder `delay` seconds after step `step_count` of its fourth episode.

    Returns the content of the three finished files, and the number of steps appended to the fourth episode.
    """
    command = [sys.executable, "-m", recorder_process.__name__, directory, str(period)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        for _ in range(step_count):
            assert process.stdout.readline()
        finished_files = {path: path.read_bytes() for path in directory.glob("*.h5")}
        time.sleep(delay)
        process.kill()
        return finished_files, step_count + len(process.stdout.readlines())


def assert_is_prefix_of_fourth_episode(episode):
    first_frame, steps = recorder_process.make_fourth_episode_steps()
    assert episode.ending is Ending.INTERRUPTED
    assert_same_episode(episode, Episode.from_steps(first_frame, steps[: len(episode)]))


def test_sigkill_loses_under_one_second_and_preserves_finished_files(tmp_path):
    finished_files, appended_count = run_and_kill_recorder(tmp_path, period=0.05, step_count=47)
    *_, unrecovered_episode = Dataset(tmp_path).episodes()

    record_random_episodes(tmp_path, [4], CAMERA_SPEC, step_count=10)

    assert len(finished_files) == 3
    for path, content in finished_files.items():
        assert path.read_bytes() == content
    episodes = list(Dataset(tmp_path).episodes())
    assert len(episodes) == 5
    assert len(episodes[4]) == 10
    recovered_episode = episodes[3]
    assert appended_count - len(recovered_episode) < 20
    assert_is_prefix_of_fourth_episode(recovered_episode)
    assert_same_episode(unrecovered_episode, recovered_episode)
    for path in tmp_path.iterdir():
        with h5py.File(path) as file:
            assert len(file["actions"]) == file["steps"][()]


@pytest.mark.parametrize("seed", range(6))
def test_sigkill_during_commit_loses_no_committed_step(tmp_path, seed):
    delay = np.random.default_rng(seed).random() / 20
    _, committed_count = run_and_kill_recorder(tmp_path, period=0, step_count=5, delay=delay)
    Recorder(tmp_path, CAMERA_SPEC)
    *_, recovered_episode = Dataset(tmp_path).episodes()
    assert len(recovered_episode) >= committed_count
    assert_is_prefix_of_fourth_episode(recovered_episode)


def test_sigkill_before_first_commit_leaves_no_corrupt_file(tmp_path):
    run_and_kill_recorder(tmp_path, period=10, step_count=1)
    dataset = Dataset(tmp_path)
    assert dataset.info().episodes == 3
    assert dataset.damaged == []
    Recorder(tmp_path, CAMERA_SPEC)
    assert len(list(tmp_path.iterdir())) == 3


def test_interrupted_recovery_does_not_duplicate_episode(tmp_path):
    run_and_kill_recorder(tmp_path, period=0, step_count=5)
    (partial_path,) = tmp_path.glob("*.partial")
    content = partial_path.read_bytes()
    Recorder(tmp_path, CAMERA_SPEC)
    partial_path.write_bytes(content)
    assert Dataset(tmp_path).info().episodes == 4
    Recorder(tmp_path, CAMERA_SPEC)
    assert len(list(tmp_path.iterdir())) == 4
