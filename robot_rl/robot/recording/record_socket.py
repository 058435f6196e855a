"""The Unix socket that carries commands and frames from the policy node to the recorder.

It is not a topic, because frames are large. In Fast DDS's default buffers they displace the small messages
of other topics, and a lost action request is retransmitted only seconds later.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Client, Listener
from typing import Annotated

import numpy as np
from pydantic import Field, TypeAdapter

from robot_datasets import Observation, Spec
from robot_rl.robot.recording.recorder_commands import FrameCommand, RecorderCommand

_COMMAND_ADAPTER: TypeAdapter[RecorderCommand] = TypeAdapter(
    Annotated[RecorderCommand, Field(discriminator="kind")]
)


class RecorderClient:
    """Sends from a thread, so that a slow recorder never delays an action."""

    def __init__(self, socket_name: str, spec: Spec) -> None:
        self._connection = Client(_get_address(socket_name))
        self._spec = spec
        self._executor = ThreadPoolExecutor(1)
        self.command_count = 0

    def send_command(self, command: RecorderCommand, observation: Observation) -> None:
        """`observation` is sent only with a FrameCommand."""
        self.command_count += 1
        self._executor.submit(self._write_command, command, observation)

    def close(self) -> None:
        self._executor.shutdown()
        self._connection.close()

    def _write_command(self, command: RecorderCommand, observation: Observation) -> None:
        # If the recorder has exited, the exception is ignored: the safety node detects the timeout.
        self._connection.send_bytes(command.model_dump_json().encode())
        if isinstance(command, FrameCommand):
            for key in self._spec.observations:
                self._connection.send_bytes(observation[key.name].tobytes())


class RecorderServer:
    """Accepts one RecorderClient. Only bytes are read, and nothing is unpickled."""

    def __init__(self, socket_name: str, spec: Spec) -> None:
        self._listener = Listener(_get_address(socket_name))
        self._spec = spec

    def __iter__(self) -> Iterator[tuple[RecorderCommand, Observation]]:
        """Yield each command with its observation, until the client closes or exits."""
        with self._listener, self._listener.accept() as connection, suppress(EOFError, OSError):
            while True:
                command = _COMMAND_ADAPTER.validate_json(connection.recv_bytes())
                observation = {}
                if isinstance(command, FrameCommand):
                    for key in self._spec.observations:
                        observation[key.name] = np.frombuffer(connection.recv_bytes(), key.dtype).reshape(
                            key.shape
                        )
                yield command, observation


def _get_address(socket_name: str) -> str:
    return "\0" + socket_name[-64:]  # in Linux's abstract namespace, so that no file is left behind
