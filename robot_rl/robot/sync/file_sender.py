"""The sending half of the transfer protocol."""

import math
from collections.abc import Callable

from robot_rl.robot.sync.chunked_file import OutgoingFile
from robot_rl.robot.sync.connection import PEER_TIMEOUT_SECONDS, PeerConnection
from robot_rl.robot.sync.endpoint import TransferEndpoint
from robot_rl.robot.sync.packets import ChunkHeader, ChunkRequest, FileAck, FileOffer


class FileSender:
    """Offers one of the endpoint's files at a time, and serves the chunks that the peer requests."""

    def __init__(
        self, endpoint: TransferEndpoint, connection: PeerConnection, clock: Callable[[], float]
    ) -> None:
        self._endpoint = endpoint
        self._connection = connection
        self._clock = clock
        self._file: OutgoingFile | None = None
        self._last_request_time = -math.inf

    def update_offer(self) -> FileOffer | None:
        """Return the offer for the next heartbeat.

        It does not change while the peer is downloading: on a slow network, each policy would otherwise be
        replaced by the next before its transfer completed.
        """
        if self._clock() - self._last_request_time > PEER_TIMEOUT_SECONDS:
            self._file = self._endpoint.get_outgoing_file()
        return self._file.file_offer if self._file else None

    def handle_ack(self, ack: FileAck) -> None:
        if self._file and ack.digest == self._file.file_offer.digest:
            self._last_request_time = -math.inf

    def handle_request(self, request: ChunkRequest) -> None:
        if not self._file or request.digest != self._file.file_offer.digest:
            return
        self._last_request_time = self._clock()
        for start_block in request.start_blocks:
            is_last = start_block == request.start_blocks[-1]
            header = ChunkHeader(digest=request.digest, start_block=start_block, is_last=is_last)
            payload = self._file.read_chunk(start_block, request.blocks_per_chunk)
            self._connection.send_packet(chunk=header, payload=payload)
