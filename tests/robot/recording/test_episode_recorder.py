"""Success labels, snapshots, discards, and the undo of each."""

import numpy as np
import pytest

from robot_datasets import Controller, Dataset, Ending, Mark, UserError
from robot_rl.robot.ipc.upload_manifest import read_upload_manifest
from robot_rl.robot.recording.episode_recorder import EpisodeRecorder
from robot_rl.robot.recording.recorder_commands import (
    AppendStep,
    BeginEpisode,
    BeginSegment,
    CommitEpisodes,
    DeleteEpisode,
    DiscardEpisode,
    EndEpisode,
    FrameCommand,
    SaveSnapshot,
    UndoEdit,
)
from robot_rl.training.config.presets import PRESETS
from robot_rl.training.dataset_loading import load_datasets
from robot_rl.training.learner import Learner
from tests.support.robots import JOINT_ARM, create_robot

SPEC = create_robot(JOINT_ARM).spec
LABEL_SYMBOLS = {Mark.UNKNOWN: ".", Mark.NO: "-", Mark.YES: "#"}
SYMBOL_LABELS = {symbol: label for label, symbol in LABEL_SYMBOLS.items()}


class RecorderDriver:
    """Sends commands as the policy node would. A pattern has one of LABEL_SYMBOLS for each step."""

    def __init__(self, directory, is_online_training=False):
        self.directory = directory
        self.recorder = EpisodeRecorder(directory, SPEC, False, is_online_training)
        self._command_count = 0

    def send_command(self, command_type, **fields):
        self._command_count += 1
        if issubclass(command_type, FrameCommand):
            fields["stamp"] = self._command_count / 10
        observation = {"joints": np.full(3, self._command_count, np.float32)}
        return self.recorder.execute_command(command_type(**fields), observation)

    def send_steps(self, pattern, delta=0.1, end_reason=None):
        action = (delta, 0, 0)
        for step_number, symbol in enumerate(pattern, 1):
            self.send_command(
                AppendStep,
                label=SYMBOL_LABELS[symbol],
                action=action,
                commanded=action,
                controller=Controller.OPERATOR,
                end_reason=end_reason if step_number == len(pattern) else None,
            )

    def send_episode(self, pattern, delta=0.1):
        self.send_command(BeginEpisode)
        self.send_steps(pattern, delta, Ending.TRUNCATED)
        self.send_command(EndEpisode)

    def read_patterns(self):
        """Each stored episode's labels after its first frame. Also checks the status against the dataset."""
        dataset = Dataset(self.directory)
        info = dataset.info()
        status = self.recorder.status
        assert status.episodes == info.episodes
        assert status.examples == info.examples
        assert status.steps == info.transitions
        return [
            "".join(LABEL_SYMBOLS[label] for label in episode.marks[1:]) for episode in dataset.episodes()
        ]


@pytest.fixture
def driver(tmp_path):
    return RecorderDriver(tmp_path)


def test_frames_before_the_reaction_time_of_the_first_success_label_are_failures(driver):
    driver.send_episode("........###..#.")
    driver.send_episode("........")
    assert driver.read_patterns() == ["---.....###..#.", "........"]


def test_online_training_stores_only_pressed_labels_and_allows_edits_until_the_commit(tmp_path):
    driver = RecorderDriver(tmp_path, is_online_training=True)
    driver.send_episode("........--.##.-")
    driver.send_command(UndoEdit)
    assert driver.read_patterns() == ["........--.##.."]
    assert read_upload_manifest(tmp_path) == []
    for command_type in (CommitEpisodes, UndoEdit, DiscardEpisode):
        driver.send_command(command_type)
    assert driver.read_patterns() == ["........--.##.."]
    assert read_upload_manifest(tmp_path) == list(tmp_path.glob("*.h5"))


def test_undo_reverts_one_press_during_and_after_an_episode(driver):
    driver.send_command(BeginEpisode)
    driver.send_steps(".......##.###")
    driver.send_command(UndoEdit)
    driver.send_steps("#.##", end_reason=Ending.TRUNCATED)
    driver.send_command(EndEpisode)
    results = []
    for expected in ("--.....##....#.##", "--.....##....#...", "--.....##........", "." * 17, "." * 17):
        assert driver.read_patterns() == [expected]
        results.append(driver.send_command(UndoEdit))
    assert [result.success for result in results] == [True, True, True, False, False]
    assert driver.recorder.status.note == results[-1].message


def test_undo_reverts_discard_and_snapshot_and_earlier_launches_cannot_be_discarded(driver):
    driver.send_episode(".#")
    driver = RecorderDriver(driver.directory)
    driver.send_episode("..##")
    assert driver.send_command(SaveSnapshot).success
    assert driver.send_command(DiscardEpisode).success
    assert not driver.send_command(DiscardEpisode).success
    assert driver.read_patterns() == [".#"]
    assert driver.recorder.status.examples == 2
    assert driver.recorder.status.finished == 0
    driver.send_command(UndoEdit)
    assert driver.read_patterns() == [".#", "..##"]
    assert driver.recorder.status.finished == 1
    driver.send_command(UndoEdit)
    assert driver.read_patterns() == [".#", "..##"]
    assert not list(Dataset(driver.directory).read_standalone_examples())


def test_segments_are_stored_separately_and_discarded_together(driver):
    driver.send_command(BeginEpisode)
    driver.send_steps("..")
    driver.send_command(BeginSegment)
    driver.send_steps("...")
    driver.send_command(BeginSegment)
    driver.send_steps("..#", end_reason=Ending.TRUNCATED)
    driver.send_command(EndEpisode)
    assert driver.read_patterns() == ["..", "...", "..#"]
    assert driver.recorder.status.finished == 1
    for episode in Dataset(driver.directory).episodes():
        assert (np.diff(episode.observations["joints"], axis=0) == 1).all()
    driver.send_command(DiscardEpisode)
    assert not list(driver.directory.glob("*.h5"))
    with pytest.raises(UserError, match=driver.directory.name):
        Dataset(driver.directory)


def test_deleted_and_empty_episodes_leave_no_file(driver):
    driver.send_episode(".#")
    driver.send_command(BeginEpisode)
    driver.send_steps(".#.", end_reason=Ending.TRUNCATED)
    driver.send_command(DeleteEpisode)
    driver.send_command(BeginEpisode)
    driver.send_command(EndEpisode)
    assert driver.read_patterns() == [".#"]
    assert len(list(driver.directory.iterdir())) == 1


def test_motionless_demo_is_flagged_and_provides_examples_but_no_demo_steps(driver):
    driver.send_episode("..#")
    driver.send_episode("...##", delta=0)
    dataset = Dataset(driver.directory)
    assert "motionless" in driver.recorder.status.note
    assert "2 (1 motionless)" in str(dataset.info())
    learner = Learner(PRESETS["rce"].model_copy(update={"device": "cpu"}), SPEC, [0], 100)
    load_datasets(learner, [dataset])
    assert len(learner.replay.demo_pool.get_indices(0)) == 3
    assert len(learner.replay.example_pool.get_indices(0)) == 3
