"""Executes recorder commands: writes episodes and success examples, with discard and undo."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from robot_datasets import Dataset, Ending, Frame, Mark, Observation, Recorder, Spec, Step, UserError
from robot_datasets.atomic_io import require_free_space
from robot_datasets.dataset import list_data_files
from robot_datasets.hdf5 import file_edits
from robot_datasets.hdf5.reader import read_summary
from robot_datasets.hdf5.writer import EpisodeWriter
from robot_rl.robot.ipc.messages import EventResult, OperatorEvent, RecorderStatus
from robot_rl.robot.ipc.upload_manifest import write_upload_manifest
from robot_rl.robot.recording.recorder_commands import (
    AppendStep,
    BeginEpisode,
    BeginSegment,
    CommitEpisodes,
    DeleteEpisode,
    DiscardEpisode,
    EndEpisode,
    RecorderCommand,
    SaveSnapshot,
    UndoEdit,
)

log = logging.getLogger(__name__)
REACTION_TIME = 0.5  # s, by which a success may precede the operator's label


@dataclass
class EpisodeSegment:
    """One file of an episode."""

    path: Path
    writer: EpisodeWriter | None  # None once the file is closed
    labels: list[Mark] = field(default_factory=lambda: [Mark.UNKNOWN])  # as pressed, one for each frame

    @property
    def step_count(self) -> int:
        return len(self.labels) - 1


@dataclass(eq=False)
class RecordedEpisode:
    """What the operator sees as one episode. Each gap in its observations starts another segment."""

    segments: list[EpisodeSegment] = field(default_factory=list)
    is_finished: bool = False


@dataclass(frozen=True)
class _UndoAction:
    description: str
    revert: Callable[[], None]


@dataclass
class _RecorderCounts:
    """The counters of RecorderStatus, by the same names."""

    episodes: int = 0
    steps: int = 0
    examples: int = 0
    handled: int = 0
    finished: int = 0
    sealed: int = 0


class EpisodeRecorder:
    """Adds episodes to a dataset. Another thread may read `status` at any time.

    In online training it commits the existing files at once, and stores labels only where they were pressed.
    """

    def __init__(
        self, dataset_directory: Path, spec: Spec, has_rewards: bool, is_online_training: bool = False
    ) -> None:
        self._recorder = Recorder(dataset_directory, spec)
        require_free_space(dataset_directory, 0)
        self._has_rewards = has_rewards
        # An operator who only supervises may press at any time after a success.
        self._infers_failure_labels = not is_online_training
        self._reaction_steps = round(REACTION_TIME * spec.rate_hz)
        self._episodes: list[RecordedEpisode] = []  # that can still be discarded
        self._open_segment: EpisodeSegment | None = None
        self._undo_stack: list[_UndoAction] = []
        self._status_message = ""
        self._counts = _RecorderCounts()
        with suppress(UserError):  # the dataset is new
            info = Dataset(dataset_directory).info()
            self._counts = _RecorderCounts(info.episodes, info.transitions, info.examples)
        if is_online_training:
            self._commit_episodes()
        self._update_status()

    def execute_command(self, command: RecorderCommand, observation: Observation) -> EventResult | None:
        """Returns the result if the command stands for an operator's event."""
        result = None
        match command:
            case AppendStep():
                self._append_step(command, observation)
                self._apply_end_reason(command.end_reason)
            case BeginEpisode():
                self._episodes.append(RecordedEpisode())
                self._begin_segment(Frame(observation, command.stamp))
            case BeginSegment():
                self._begin_segment(Frame(observation, command.stamp))
                self._apply_end_reason(command.end_reason)
            case EndEpisode():
                self._end_episode()
            case DeleteEpisode():
                self._delete_episode()
            case CommitEpisodes():
                self._commit_episodes()
            case SaveSnapshot():
                result = self._save_snapshot(observation)
            case DiscardEpisode():
                result = self._discard_episode()
            case UndoEdit():
                result = self._undo_edit()
        self._counts.handled += 1
        if not isinstance(command, AppendStep):
            self._counts.finished = sum(episode.is_finished for episode in self._episodes)
        self._update_status()
        return result

    def close(self) -> None:
        """Close the open segment, if there is one."""
        segment = self._open_segment
        self._open_segment = None
        if segment is None or segment.writer is None:
            return
        writer = segment.writer
        segment.writer = None
        writer.close()
        if segment.step_count:
            self._counts.episodes += 1
        else:  # the writer deletes a file with no step
            self._episodes[-1].segments.remove(segment)

    def _begin_segment(self, first_frame: Frame) -> None:
        self.close()
        writer = self._recorder.episode(first_frame, rewards=self._has_rewards)
        self._open_segment = EpisodeSegment(writer.path, writer)
        self._episodes[-1].segments.append(self._open_segment)

    def _apply_end_reason(self, end_reason: Ending | None) -> None:
        if end_reason is not None:
            self._episodes[-1].is_finished = True

    def _append_step(self, command: AppendStep, observation: Observation) -> None:
        segment = self._open_segment
        assert segment and segment.writer
        label = command.label
        frame = Frame(observation, command.stamp, label)
        action = np.array(command.action)
        commanded = np.array(command.commanded)
        step = Step(action, commanded, command.controller, frame, command.reward, command.end_reason)
        segment.writer.append(step)
        is_new_press = label not in (Mark.UNKNOWN, segment.labels[-1])
        segment.labels.append(label)
        self._counts.steps += 1
        self._counts.examples += label is Mark.YES
        if is_new_press:
            description = "the last success label" if label is Mark.YES else "the last failure label"
            revert = partial(self._clear_labels, segment, segment.step_count)
            self._undo_stack.append(_UndoAction(description, revert))
            self._write_labels(segment)

    def _clear_labels(self, segment: EpisodeSegment, start_index: int) -> None:
        """Clear the labels of the button press that begins at `start_index`."""
        label = segment.labels[start_index]
        index = start_index
        while index < len(segment.labels) and segment.labels[index] is label:
            segment.labels[index] = Mark.UNKNOWN
            self._counts.examples -= label is Mark.YES
            index += 1
        self._write_labels(segment)

    def _write_labels(self, segment: EpisodeSegment) -> None:
        """Frames well before the first success label are failures. Frames after a release stay unknown."""
        labels = np.array(segment.labels, np.int8)
        if self._infers_failure_labels:
            first_success_index = int(np.argmax(labels == Mark.YES))
            labels[: max(0, first_success_index - self._reaction_steps)] = Mark.NO
        if segment.writer:
            segment.writer.set_marks(labels)
        else:
            file_edits.set_marks(segment.path, labels)

    def _end_episode(self) -> None:
        self.close()
        segments = self._episodes[-1].segments
        if not segments:
            self._episodes.pop()
        elif all(read_summary(segment.path).motionless for segment in segments):
            self._log_status("Nothing moved in that episode, so it is flagged as motionless.")

    def _delete_episode(self) -> None:
        self.close()
        episode = self._episodes.pop()
        self._update_counts(episode, sign=-1)
        self._undo_stack.clear()
        for segment in episode.segments:
            segment.path.unlink()

    def _save_snapshot(self, observation: Observation) -> EventResult:
        path = self._recorder.add_examples([observation])
        self._counts.examples += 1

        def remove_snapshot() -> None:
            file_edits.drop_file(path)
            self._counts.examples -= 1

        self._undo_stack.append(_UndoAction("the last snapshot", remove_snapshot))
        return self._report_result("snapshot", "Saved a snapshot as a success example.")

    def _discard_episode(self) -> EventResult:
        if not self._episodes:
            message = "There is no episode that can still be discarded."
            return self._report_result("discard", message, success=False)
        episode = self._episodes.pop()
        index = len(self._episodes)
        self._update_counts(episode, sign=-1)
        for segment in episode.segments:
            file_edits.drop_file(segment.path)

        def restore_episode() -> None:
            for segment in episode.segments:
                file_edits.restore_file(segment.path)
            self._episodes.insert(index, episode)
            self._update_counts(episode, sign=1)

        self._undo_stack.append(_UndoAction("the discard", restore_episode))
        return self._report_result("discard", "Discarded the last episode.")

    def _undo_edit(self) -> EventResult:
        if not self._undo_stack:
            return self._report_result("undo", "There is nothing to undo.", success=False)
        action = self._undo_stack.pop()
        action.revert()
        return self._report_result("undo", f"Undid {action.description}.")

    def _commit_episodes(self) -> None:
        self._episodes.clear()
        self._undo_stack.clear()
        dataset_directory = self._recorder.directory
        paths = list_data_files(dataset_directory)
        write_upload_manifest(dataset_directory, paths)
        self._counts.sealed = len(paths)

    def _update_counts(self, episode: RecordedEpisode, sign: int) -> None:
        for segment in episode.segments:
            self._counts.episodes += sign
            self._counts.steps += sign * segment.step_count
            self._counts.examples += sign * segment.labels.count(Mark.YES)

    def _report_result(self, event: OperatorEvent, message: str, *, success: bool = True) -> EventResult:
        self._log_status(message)
        return EventResult(event=event, success=success, message=message)

    def _log_status(self, message: str) -> None:
        log.info("%s", message)
        self._status_message = message

    def _update_status(self) -> None:
        """Replace `status` as one object, so that another thread never reads a partial update."""
        self.status = RecorderStatus(
            initial_file_count=self._recorder.initial_file_count,
            note=self._status_message,
            **vars(self._counts),
        )
