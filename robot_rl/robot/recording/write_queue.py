"""The recorder node's queue of commands that have not reached the disk."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from robot_datasets import Observation, UserError
from robot_rl.robot.ipc.messages import EventResult
from robot_rl.robot.recording.recorder_commands import RecorderCommand

MAX_BACKLOG_BYTES = 2**30


class WriteBacklogError(UserError):
    """Frames arrive faster than the disk stores them."""


class WriteQueue:
    """Executes commands in a thread, so that neither the socket nor the heartbeat waits for an fsync."""

    def __init__(
        self, execute_command: Callable[[RecorderCommand, Observation], EventResult | None], frame_bytes: int
    ) -> None:
        self._execute_command = execute_command
        self._frame_bytes = frame_bytes
        self._executor = ThreadPoolExecutor(1)
        self._backlog: deque[Future[EventResult | None]] = deque()

    def submit_commands(self, commands: Iterable[tuple[RecorderCommand, Observation]]) -> None:
        """May run in another thread than the other methods."""
        for command, observation in commands:
            self._backlog.append(self._executor.submit(self._execute_command, command, observation))

    def pop_results(self) -> Iterator[EventResult]:
        """Yield the results of the executed commands in order, and raise any command's exception."""
        while self._backlog and self._backlog[0].done():
            if result := self._backlog.popleft().result():
                yield result

    def check_backlog(self) -> None:
        backlog_bytes = len(self._backlog) * self._frame_bytes
        if backlog_bytes > MAX_BACKLOG_BYTES:
            raise WriteBacklogError(
                f"The disk is too slow: {backlog_bytes // 2**20} MB of frames are queued, and the limit is "
                f"{MAX_BACKLOG_BYTES // 2**20} MB. Reduce the cameras' `size` in robot.yaml."
            )

    def close(self) -> None:
        """Wait for the remaining commands, and raise any command's exception."""
        with self._executor:
            while self._backlog:
                self._backlog.popleft().result()
