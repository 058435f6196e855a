"""The recorder node's queue and its back-pressure limit."""

import threading
from contextlib import closing

import pytest

from robot_rl.robot.ipc.messages import EventResult
from robot_rl.robot.recording.recorder_commands import EndEpisode, UndoEdit
from robot_rl.robot.recording.write_queue import MAX_BACKLOG_BYTES, WriteBacklogError, WriteQueue


def test_backlog_above_the_limit_is_an_error():
    disk_available = threading.Event()

    def execute_command(command, observation):
        assert disk_available.wait(10)

    with closing(WriteQueue(execute_command, frame_bytes=MAX_BACKLOG_BYTES // 2)) as queue:
        queue.submit_commands([(EndEpisode(), {})] * 2)
        queue.check_backlog()
        queue.submit_commands([(EndEpisode(), {})])
        assert list(queue.pop_results()) == []
        with pytest.raises(WriteBacklogError, match="1024 MB"):
            queue.check_backlog()
        disk_available.set()


def test_results_are_returned_and_close_raises_a_write_error():
    result = EventResult(event="undo", success=True, message="")
    last_command_started = threading.Event()
    results_read = threading.Event()

    def execute_command(command, observation):
        if isinstance(command, UndoEdit):
            return result
        last_command_started.set()
        assert results_read.wait(10)
        raise OSError

    queue = WriteQueue(execute_command, frame_bytes=1)
    queue.submit_commands([(UndoEdit(), {}), (EndEpisode(), {})])
    assert last_command_started.wait(10)
    assert list(queue.pop_results()) == [result]
    results_read.set()
    with pytest.raises(OSError):
        queue.close()
