"""Reliable file transfer over a channel that may lose, duplicate or corrupt any message.

Each endpoint sends a heartbeat a few times a second, with the one file that it offers. The receiver requests
the missing chunks, verifies the file's SHA-256 digest, and acknowledges it in its own heartbeats. A file is
identified by its digest alone, so it is stored once however often it is offered, and no path is transmitted.
"""

import math
from collections.abc import Callable

from robot_rl.robot.sync.connection import ConnectionState, PeerConnection
from robot_rl.robot.sync.endpoint import TransferEndpoint
from robot_rl.robot.sync.file_receiver import FileReceiver
from robot_rl.robot.sync.file_sender import FileSender
from robot_rl.robot.sync.packets import FileAck, FileOffer, Heartbeat

HEARTBEAT_PERIOD_SECONDS = 0.25


class TransferSession:
    """One machine's side of the protocol: it sends the heartbeats and dispatches received packets."""

    def __init__(
        self, endpoint: TransferEndpoint, publish: Callable[[bytes], None], clock: Callable[[], float]
    ) -> None:
        """`publish` sends one message to the other machine. `clock` returns monotonic seconds."""
        self._endpoint = endpoint
        self._clock = clock
        self._connection = PeerConnection(endpoint, publish, clock)
        self._sender = FileSender(endpoint, self._connection, clock)
        self._receiver = FileReceiver(endpoint, self._connection, clock)
        self._last_heartbeat_time = -math.inf
        self._last_announcement: tuple[str | None, FileOffer | None, FileAck | None] | None = None

    @property
    def state(self) -> ConnectionState:
        return self._connection.state

    def run_timers(self) -> None:
        """Run the timers. Call it after `handle_message`, and about every MIN_TIMEOUT_SECONDS."""
        if self.state is ConnectionState.CONNECTED:
            self._receiver.advance_download()
        self._send_heartbeat_if_due()

    def handle_message(self, message: bytes) -> None:
        received = self._connection.receive_packet(message)
        if received is None:
            return
        packet, payload = received
        if packet.heartbeat:
            if packet.heartbeat.ack:
                self._sender.handle_ack(packet.heartbeat.ack)
            self._endpoint.handle_heartbeat(packet.sender_id, packet.heartbeat)
            self._receiver.handle_offer(packet.heartbeat.offer)
        elif packet.request:
            self._sender.handle_request(packet.request)
        elif packet.chunk:
            self._receiver.handle_chunk(packet.chunk, payload)

    def _send_heartbeat_if_due(self) -> None:
        """A new peer, offer or acknowledgement is announced without waiting for the period to end."""
        now = self._clock()
        offer = self._sender.update_offer()
        announcement = (self._connection.peer_id, offer, self._receiver.ack)
        is_period_over = now - self._last_heartbeat_time >= HEARTBEAT_PERIOD_SECONDS
        if announcement == self._last_announcement and not is_period_over:
            return
        self._last_announcement = announcement
        self._last_heartbeat_time = now
        heartbeat = Heartbeat(
            spec_digest=self._connection.spec_digest,
            run_token=self._endpoint.get_run_token(),
            offer=offer,
            ack=self._receiver.ack,
            progress=self._endpoint.get_progress(),
        )
        self._connection.send_packet(heartbeat=heartbeat)
