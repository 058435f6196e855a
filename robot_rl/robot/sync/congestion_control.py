"""The retransmission timeout and chunk size of a download, adapted to latency and packet loss."""

import math
from collections.abc import Callable

from robot_rl.robot.sync.packets import MAX_BLOCKS_PER_CHUNK

# Bounds on the time without a chunk, after which the missing chunks are requested again.
MIN_TIMEOUT_SECONDS = 0.015
MAX_TIMEOUT_SECONDS = 0.5
TIMEOUT_DECAY = 0.98  # for each received chunk
TIMEOUT_BACKOFF = 1.5  # for each request without a response
MIN_DELIVERY_RATIO = 0.7  # below which the chunk size is halved


class CongestionController:
    """Decides when the next request is due, and how large its chunks are.

    A chunk is lost with any of its network packets, so a lossy network needs small chunks.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self.blocks_per_chunk = MAX_BLOCKS_PER_CHUNK
        self._clock = clock
        self._timeout = MAX_TIMEOUT_SECONDS / 4
        self._timer_start = -math.inf
        self._requested_count = 0
        self._received_count = 0

    def is_request_due(self) -> bool:
        return self._clock() - self._timer_start >= self._timeout

    def start_download(self) -> None:
        """Make a request due at once. The timeout and chunk size carry over from the previous download."""
        self._timer_start = -math.inf
        self._requested_count = 0

    def adapt_to_loss(self) -> None:
        """Update the chunk size and timeout from the response to the previous request."""
        if not self._requested_count:
            return
        if self._received_count >= self._requested_count:
            self.blocks_per_chunk = min(MAX_BLOCKS_PER_CHUNK, 2 * self.blocks_per_chunk)
        elif self._received_count < MIN_DELIVERY_RATIO * self._requested_count:
            self.blocks_per_chunk = max(1, self.blocks_per_chunk // 2)
        if not self._received_count:
            self._timeout = min(MAX_TIMEOUT_SECONDS, TIMEOUT_BACKOFF * self._timeout)

    def record_request(self, chunk_count: int) -> None:
        self._timer_start = self._clock()
        self._requested_count = chunk_count
        self._received_count = 0

    def record_chunk(self, is_last: bool) -> None:
        """Restart the timer. After the last chunk of a request, the next request is due at once."""
        self._received_count += 1
        latency = self._clock() - self._timer_start
        if latency < MAX_TIMEOUT_SECONDS:
            self._timeout = max(MIN_TIMEOUT_SECONDS, TIMEOUT_DECAY * self._timeout, 2 * latency)
        self._timer_start = -math.inf if is_last else self._clock()
