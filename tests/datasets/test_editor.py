"""Marking, dropping, undoing and merging."""

import shutil
from dataclasses import replace
from functools import partial

import h5py
import numpy as np
import pytest

from robot_datasets import Dataset, Ending, Episode, Key, Mark, Recorder, UserError, editor
from robot_datasets.errors import DatasetError
from robot_datasets.hdf5 import file_edits, writer
from tests.support.synthetic import (
    CAMERA_SPEC,
    SPEC,
    assert_same_episode,
    make_random_episode,
    make_random_steps,
    record_episode,
    record_random_episodes,
)

STEP_COUNT = 6


def create_dataset(directory, seeds, spec=CAMERA_SPEC):
    record_random_episodes(directory, seeds, spec, STEP_COUNT)
    return directory


def assert_has_episodes(directory, seeds):
    for episode, seed in zip(Dataset(directory).episodes(), seeds, strict=True):
        assert_same_episode(episode, make_random_episode(seed, STEP_COUNT, CAMERA_SPEC))


def read_visible_files(directory):
    return {path.name: path.read_bytes() for path in directory.glob("[!.]*")}


def test_merge_drop_and_undo_preserve_episode_content(tmp_path, cli):
    sources = [create_dataset(tmp_path / "a", [0, 1]), create_dataset(tmp_path / "b", [2, 3])]
    original_files = [read_visible_files(source) for source in sources]
    merged = tmp_path / "merged"

    assert cli("data", "merge", *sources, "--out", merged)[0] == 0
    assert "0 files" in cli("data", "merge", sources[0], "--out", merged)[1]
    assert_has_episodes(merged, [0, 1, 2, 3])
    assert cli("data", "drop", merged, 1, 3)[0] == 0
    assert cli("data", "drop", merged, 0, 1)[0] == 0
    assert not read_visible_files(merged)
    assert cli("data", "undo", merged)[0] == 0
    assert_has_episodes(merged, [0, 2])
    assert cli("data", "undo", merged)[0] == 0
    assert_has_episodes(merged, [0, 1, 2, 3])
    with pytest.raises(DatasetError, match="no mark or drop"):
        editor.undo(merged)
    assert [read_visible_files(source) for source in sources] == original_files


def test_merge_keeps_both_versions_of_edited_episode(tmp_path):
    original = create_dataset(tmp_path / "original", [0])
    edited = shutil.copytree(original, tmp_path / "edited")
    editor.mark(edited, 0, slice(0, 1), Mark.YES)
    assert editor.merge([original, edited, original], tmp_path / "merged") == 2


def test_merge_rejects_different_specs(tmp_path):
    sources = [create_dataset(tmp_path / "a", [0]), create_dataset(tmp_path / "b", [1], SPEC)]
    with pytest.raises(UserError, match="camera"):
        editor.merge(sources, tmp_path / "merged")
    assert not (tmp_path / "merged").exists()


def test_dropping_same_name_twice_keeps_both_files(tmp_path):
    source = create_dataset(tmp_path / "source", [0, 1])
    merged = tmp_path / "merged"
    for _ in range(2):
        editor.merge([source], merged)
        editor.drop(merged, [0])
    assert len(read_visible_files(merged / ".dropped")) == 2


def test_undo_reverts_interrupted_drop(tmp_path, monkeypatch):
    create_dataset(tmp_path, [0, 1, 2])
    original_drop = file_edits.drop_file

    def drop_and_fail(path):
        original_drop(path)
        raise InterruptedError

    monkeypatch.setattr(file_edits, original_drop.__name__, drop_and_fail)
    with pytest.raises(InterruptedError):
        editor.drop(tmp_path, [0, 2])
    editor.undo(tmp_path)
    assert_has_episodes(tmp_path, [0, 1, 2])


@pytest.mark.parametrize(
    ("frames", "expected_marks"),
    [("1:3", ".##.###"), ("2", "..#.###"), (":", "#######"), ("-4:", "...####"), ("-7", "#...###")],
)
def test_mark_changes_only_selected_frames_and_undo_restores_them(tmp_path, cli, frames, expected_marks):
    create_dataset(tmp_path, [0, 1])
    assert cli("data", "mark", tmp_path, 1, f"--frames={frames}")[0] == 0
    _, episode = Dataset(tmp_path).episodes()
    assert "".join(".#"[mark] for mark in episode.marks) == expected_marks
    cli("data", "undo", tmp_path)
    assert_has_episodes(tmp_path, [0, 1])


def test_file_open_in_h5py_can_be_read_and_marked(tmp_path):
    (path,) = record_random_episodes(tmp_path, [0], step_count=5)
    with h5py.File(path):
        assert Dataset(tmp_path).info().transitions == 5
        editor.mark(tmp_path, 0, slice(None), Mark.YES)
        assert Dataset(tmp_path).info().examples == 6


@pytest.mark.parametrize(
    ("command_line", "expected_text"),
    [
        ("mark 0 --frames 5:9", "frames 0:7"),
        ("mark 0 --frames 4:2", "frames 0:7"),
        ("mark 0 --frames 2-4", "START:STOP"),
        ("mark 1 --frames 2", "no episode 1"),
        ("drop 0 ../elsewhere.h5", "no file ../elsewhere.h5"),
    ],
)
def test_invalid_edit_changes_nothing(tmp_path, cli, command_line, expected_text):
    original_files = read_visible_files(create_dataset(tmp_path, [0]))
    command, *arguments = command_line.split()
    _, _, stderr = cli("data", command, tmp_path, *arguments)
    assert expected_text in stderr
    assert read_visible_files(tmp_path) == original_files
    assert not (tmp_path / ".history").exists()


def make_random_spec(rng):
    shapes = [tuple(rng.integers(1, 6, rng.integers(3)).tolist()) for _ in range(rng.integers(1, 4))]
    keys = [Key(f"key{index}", shape) for index, shape in enumerate(shapes)]
    camera = Key("camera", (*rng.integers(1, 50, 2).tolist(), 3), "uint8")
    if rng.integers(2):
        keys.append(camera)
    return replace(SPEC, observations=tuple(keys))


@pytest.mark.parametrize("seed", range(12))
def test_random_operation_sequence_matches_in_memory_model(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(writer, "COMMIT_SECONDS", rng.choice([0, 0.001, 10]))
    spec = make_random_spec(rng)
    episodes = []
    dropped_indices = set()
    undo_stack = []
    for _ in range(14):
        visible_indices = [index for index in range(len(episodes)) if index not in dropped_indices]
        operation = rng.choice(["record", "mark", "drop", "undo"]) if len(visible_indices) > 1 else "record"
        selector = int(rng.integers(len(visible_indices) or 1))
        if operation == "record":
            step_count = rng.choice([1, 2, 17, 70])
            first_frame, steps = make_random_steps(len(episodes), step_count, spec, ending=Ending.TERMINATED)
            record_episode(Recorder(tmp_path, spec), first_frame, steps)
            episodes.append(Episode.from_steps(first_frame, steps))
        elif operation == "mark":
            marks = episodes[visible_indices[selector]].marks
            previous_marks = marks.copy()
            frames = slice(rng.integers(len(marks)), None)
            value = Mark(rng.integers(-1, 2))
            marks[frames] = value
            if editor.mark(tmp_path, selector, frames, value):
                undo_stack.append(partial(np.copyto, marks, previous_marks))
        elif operation == "drop":
            editor.drop(tmp_path, [selector])
            dropped_indices.add(visible_indices[selector])
            undo_stack.append(partial(dropped_indices.remove, visible_indices[selector]))
        elif undo_stack:
            editor.undo(tmp_path)
            undo_stack.pop()()
        expected_episodes = [
            episode for index, episode in enumerate(episodes) if index not in dropped_indices
        ]
        for actual, expected in zip(Dataset(tmp_path).episodes(), expected_episodes, strict=True):
            assert_same_episode(actual, expected)
