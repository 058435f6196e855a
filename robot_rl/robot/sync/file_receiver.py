"""The receiving half of the transfer protocol."""

from collections.abc import Callable

from robot_rl.robot.sync.chunked_file import IncomingFile
from robot_rl.robot.sync.congestion_control import CongestionController
from robot_rl.robot.sync.connection import PeerConnection
from robot_rl.robot.sync.endpoint import FileRejectedError, TransferEndpoint
from robot_rl.robot.sync.packets import MAX_REASON_LENGTH, ChunkHeader, ChunkRequest, FileAck, FileOffer

MAX_DOWNLOAD_ATTEMPTS = 3
DOWNLOAD_FILENAME = ".incoming"


class FileReceiver:
    """Downloads the file that the peer offers, verifies its digest, and passes it to the endpoint."""

    def __init__(
        self, endpoint: TransferEndpoint, connection: PeerConnection, clock: Callable[[], float]
    ) -> None:
        self.ack: FileAck | None = None  # of the current offer, once its transfer has ended
        self._endpoint = endpoint
        self._connection = connection
        self._congestion = CongestionController(clock)
        self._download_path = endpoint.directory / DOWNLOAD_FILENAME
        self._offer: FileOffer | None = None
        self._download: IncomingFile | None = None
        self._attempt_count = 0

    def handle_offer(self, offer: FileOffer | None) -> None:
        """Start a download if the peer's offer has changed. Any download in progress is then abandoned."""
        if offer == self._offer:
            return
        self._offer = offer
        self._download = None
        self._attempt_count = 0
        self.ack = None
        if offer is None:
            return
        max_bytes = self._endpoint.max_file_bytes
        if self._endpoint.has_file(offer.digest):
            self.ack = FileAck(digest=offer.digest)
        elif offer.size > max_bytes:
            reason = f"The file has {offer.size / 2**20:.1f} MB; the limit is {max_bytes // 2**20} MB."
            self._end_transfer(offer, reason)
        else:
            self._start_download(offer)

    def handle_chunk(self, header: ChunkHeader, payload: bytes) -> None:
        if self._download and header.digest == self._download.file_offer.digest:
            self._download.write_chunk(header.start_block, payload)
            self._congestion.record_chunk(header.is_last)

    def advance_download(self) -> None:
        """If a request is due, request the missing chunks, or complete the download if there are none."""
        download = self._download
        if not download or not self._congestion.is_request_due():
            return
        self._congestion.adapt_to_loss()
        blocks_per_chunk = self._congestion.blocks_per_chunk
        start_blocks = download.find_missing_chunks(blocks_per_chunk)
        self._congestion.record_request(len(start_blocks))
        if start_blocks:
            request = ChunkRequest(
                digest=download.file_offer.digest,
                blocks_per_chunk=blocks_per_chunk,
                start_blocks=start_blocks,
            )
            self._connection.send_packet(request=request)
        elif download.has_valid_digest():
            self._deliver_file(download)
        elif self._attempt_count < MAX_DOWNLOAD_ATTEMPTS:
            self._start_download(download.file_offer)
        else:
            reason = f"The file did not match its SHA-256 checksum in {MAX_DOWNLOAD_ATTEMPTS} downloads."
            self._end_transfer(download.file_offer, reason)

    def _start_download(self, offer: FileOffer) -> None:
        self._download = IncomingFile(offer, self._download_path)
        self._attempt_count += 1
        self._congestion.start_download()

    def _deliver_file(self, download: IncomingFile) -> None:
        try:
            self._endpoint.accept_file(download.path, download.file_offer.digest)
        except FileRejectedError as error:
            self._end_transfer(download.file_offer, str(error)[:MAX_REASON_LENGTH])
        else:
            self._end_transfer(download.file_offer, None)

    def _end_transfer(self, offer: FileOffer, rejection_reason: str | None) -> None:
        self._download_path.unlink(missing_ok=True)
        self._download = None
        self.ack = FileAck(digest=offer.digest, rejection_reason=rejection_reason)
