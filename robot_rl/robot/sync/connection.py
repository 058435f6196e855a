"""Peer discovery, pairing and packet addressing."""

import hashlib
import math
import secrets
from collections.abc import Callable
from enum import Enum, auto

from pydantic import ValidationError

from robot_rl.robot.sync.endpoint import TransferEndpoint
from robot_rl.robot.sync.packets import (
    ChecksumError,
    ChunkHeader,
    ChunkRequest,
    Heartbeat,
    Packet,
    decode_packet,
    encode_packet,
)

PEER_TIMEOUT_SECONDS = 2.0  # without a packet, after which another peer may pair


class ConnectionState(Enum):
    """CONNECTED, or the reason why there is no connection."""

    CONNECTED = auto()
    WAITING_FOR_PEER = auto()
    RELEASE_MISMATCH = auto()
    SPEC_MISMATCH = auto()
    RUN_MISMATCH = auto()
    PEER_ALREADY_PAIRED = auto()


_STATE_MESSAGES = {
    ConnectionState.CONNECTED: "Connected to the {peer}.",
    ConnectionState.WAITING_FOR_PEER: "Waiting for the {peer}.",
    ConnectionState.RELEASE_MISMATCH: (
        "The {peer} runs another release of robot_rl. Install the same release on both machines."
    ),
    ConnectionState.SPEC_MISMATCH: (
        "The two machines differ in their observations, actions or rate_hz. Give both the same robot.yaml."
    ),
    ConnectionState.RUN_MISMATCH: (
        "The robot's output directory contains another run's episodes. Give the robot another out:=."
    ),
    ConnectionState.PEER_ALREADY_PAIRED: (
        "The {peer} is paired with another machine. Give each robot a unique `name` in robot.yaml."
    ),
}


def describe_connection_state(state: ConnectionState, peer_role: str) -> str:
    """Return the message for the user. `peer_role` is "robot" or "workstation"."""
    return _STATE_MESSAGES[state].format(peer=peer_role)


class PeerConnection:
    """Pairs with the first compatible peer that sends a heartbeat, until that peer times out."""

    def __init__(
        self, endpoint: TransferEndpoint, publish: Callable[[bytes], None], clock: Callable[[], float]
    ) -> None:
        self._endpoint = endpoint
        self._publish = publish
        self._clock = clock
        self._local_id = secrets.token_hex(4)
        self.peer_id: str | None = None
        self.spec_digest = hashlib.sha256(endpoint.spec.to_json().encode()).hexdigest()
        self._pairing_time = -math.inf
        self._last_seen_time = -math.inf  # of any packet from the peer
        self._last_addressed_time = -math.inf  # of a packet from the peer to this endpoint
        self._fault = ConnectionState.WAITING_FOR_PEER
        self._fault_time = -math.inf

    @property
    def state(self) -> ConnectionState:
        if not self._has_expired(self._last_addressed_time):
            return ConnectionState.CONNECTED
        if not self._has_expired(self._fault_time):
            return self._fault
        return ConnectionState.WAITING_FOR_PEER

    def send_packet(
        self,
        *,
        heartbeat: Heartbeat | None = None,
        request: ChunkRequest | None = None,
        chunk: ChunkHeader | None = None,
        payload: bytes = b"",
    ) -> None:
        packet = Packet(
            sender_id=self._local_id,
            recipient_id=self.peer_id,
            heartbeat=heartbeat,
            request=request,
            chunk=chunk,
        )
        self._publish(encode_packet(packet, payload))

    def receive_packet(self, message: bytes) -> tuple[Packet, bytes] | None:
        """Return the packet and its payload, if it is valid and sent by the peer to this endpoint."""
        try:
            packet, payload = decode_packet(message)
        except ChecksumError:
            return None
        except ValidationError:
            self._record_fault(ConnectionState.RELEASE_MISMATCH)
            return None
        if packet.heartbeat:
            if mismatch := self._find_mismatch(packet.heartbeat):
                self._record_fault(mismatch)
                return None
            if packet.sender_id != self.peer_id and self._has_expired(self._last_seen_time):
                self.peer_id = packet.sender_id
                self._pairing_time = self._clock()
        if packet.sender_id != self.peer_id:
            return None
        self._last_seen_time = self._clock()
        if packet.recipient_id == self._local_id:
            self._last_addressed_time = self._clock()
            return packet, payload
        # Just after pairing, the peer may still be addressing this machine's previous process.
        if packet.recipient_id and self._has_expired(self._pairing_time):
            self._record_fault(ConnectionState.PEER_ALREADY_PAIRED)
        return None

    def _find_mismatch(self, heartbeat: Heartbeat) -> ConnectionState | None:
        if heartbeat.spec_digest != self.spec_digest:
            return ConnectionState.SPEC_MISMATCH
        if heartbeat.run_token and self._endpoint.get_run_token() not in (None, heartbeat.run_token):
            return ConnectionState.RUN_MISMATCH
        return None

    def _record_fault(self, fault: ConnectionState) -> None:
        self._fault = fault
        self._fault_time = self._clock()

    def _has_expired(self, timestamp: float) -> bool:
        return self._clock() - timestamp > PEER_TIMEOUT_SECONDS
