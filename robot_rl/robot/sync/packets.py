"""The packets that a robot and a workstation exchange, and their encoding.

An encoded packet is a CRC-32 of the remaining bytes, one line of JSON, and a chunk's payload. Every field is
bounded, because it comes from the network. Unknown fields are invalid, which is how a peer that runs another
release is detected.
"""

import zlib
from typing import Annotated

from pydantic import Field

from robot_rl.config_loading import StrictModel

MAX_BLOCKS_PER_CHUNK = 16
MAX_CHUNKS_PER_REQUEST = 64
MAX_REASON_LENGTH = 600  # characters
CHECKSUM_BYTES = 4

Sha256Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
HexToken = Annotated[str, Field(pattern="^[0-9a-f]{1,16}$")]
UnsignedInt = Annotated[int, Field(ge=0, le=2**48)]


class FileOffer(StrictModel):
    """Identifies a file that can be requested. `size` is in bytes."""

    digest: Sha256Digest
    size: UnsignedInt


class FileAck(StrictModel):
    """Ends the transfer of a file. The receiver has stored it, unless there is a `rejection_reason`."""

    digest: Sha256Digest
    rejection_reason: Annotated[str, Field(max_length=MAX_REASON_LENGTH)] | None = None


class LearnerProgress(StrictModel):
    """The workstation's progress, in environment steps."""

    total_steps: UnsignedInt  # of the complete run
    received_steps: UnsignedInt
    trained_steps: UnsignedInt  # steps whose gradient updates are done
    needs_random_actions: bool = False  # the learner needs random actions before it can export a policy


class Heartbeat(StrictModel):
    """An endpoint's complete state. It is sent periodically, so a lost one needs no retransmission."""

    spec_digest: Sha256Digest
    run_token: HexToken | None = None
    offer: FileOffer | None = None
    ack: FileAck | None = None  # of the peer's offer
    progress: LearnerProgress | None = None


class ChunkRequest(StrictModel):
    """Requests one chunk of `blocks_per_chunk` blocks from each index in `start_blocks`."""

    digest: Sha256Digest
    blocks_per_chunk: Annotated[int, Field(ge=1, le=MAX_BLOCKS_PER_CHUNK)]
    start_blocks: Annotated[tuple[UnsignedInt, ...], Field(max_length=MAX_CHUNKS_PER_REQUEST)]


class ChunkHeader(StrictModel):
    """Locates a packet's payload in a file."""

    digest: Sha256Digest
    start_block: UnsignedInt
    is_last: bool = False  # of the requested chunks


class Packet(StrictModel):
    """The addresses, and one of a heartbeat, a request and a chunk header."""

    sender_id: HexToken  # new at each process start
    recipient_id: HexToken | None = None  # None until the sender has a peer
    heartbeat: Heartbeat | None = None
    request: ChunkRequest | None = None
    chunk: ChunkHeader | None = None


class ChecksumError(Exception):
    """A message was corrupted in transit."""


def encode_packet(packet: Packet, payload: bytes = b"") -> bytes:
    body = packet.model_dump_json(exclude_defaults=True).encode() + b"\n" + payload
    return _compute_checksum(body) + body


def decode_packet(message: bytes) -> tuple[Packet, bytes]:
    """Return the packet and its payload. Raises ChecksumError, or pydantic's ValidationError."""
    body = message[CHECKSUM_BYTES:]
    if _compute_checksum(body) != message[:CHECKSUM_BYTES]:
        raise ChecksumError
    header, _, payload = body.partition(b"\n")
    return Packet.model_validate_json(header), payload


def _compute_checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(CHECKSUM_BYTES, "little")
