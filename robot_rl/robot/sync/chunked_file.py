"""Chunked reading of a file that is sent, and reassembly of one that is received."""

import hashlib
import math
import os
import weakref
from pathlib import Path

import numpy as np

from robot_datasets.atomic_io import require_free_space
from robot_rl.robot.sync.packets import MAX_CHUNKS_PER_REQUEST, FileOffer

BLOCK_BYTES = 1024  # with its headers, one block fits into an Ethernet frame
MAX_BLOCKS_PER_REQUEST = 128
LOOKAHEAD_BLOCKS = 8 * MAX_BLOCKS_PER_REQUEST  # searched for missing blocks
HASH_BUFFER_BYTES = 2**20


class OutgoingFile:
    """A file to send. It is held open, so it stays readable if another file replaces it at its path."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        digest = hashlib.sha256()
        size = 0
        while content := os.pread(self._descriptor, HASH_BUFFER_BYTES, size):
            digest.update(content)
            size += len(content)
        self.file_offer = FileOffer(digest=digest.hexdigest(), size=size)

    def read_chunk(self, start_block: int, block_count: int) -> bytes:
        return os.pread(self._descriptor, block_count * BLOCK_BYTES, start_block * BLOCK_BYTES)


class IncomingFile:
    """A partial download at `path`. Chunks may arrive in any order, and repeatedly."""

    def __init__(self, offer: FileOffer, path: Path) -> None:
        require_free_space(path.parent, offer.size)
        path.write_bytes(b"")
        self.file_offer = offer
        self.path = path
        self._is_missing = np.ones(math.ceil(offer.size / BLOCK_BYTES), bool)  # by block
        self._first_missing = 0

    def find_missing_chunks(self, blocks_per_chunk: int) -> tuple[int, ...]:
        """Return the start blocks of the chunks to request next, or none if the file is complete."""
        while self._first_missing < len(self._is_missing) and not self._is_missing[self._first_missing]:
            self._first_missing += 1
        window = self._is_missing[self._first_missing : self._first_missing + LOOKAHEAD_BLOCKS]
        chunk_indices = np.unique(np.flatnonzero(window) // blocks_per_chunk)
        start_blocks = self._first_missing + chunk_indices * blocks_per_chunk
        max_chunks = min(MAX_CHUNKS_PER_REQUEST, MAX_BLOCKS_PER_REQUEST // blocks_per_chunk)
        return tuple(start_blocks[:max_chunks].tolist())

    def write_chunk(self, start_block: int, payload: bytes) -> None:
        """Store a chunk. One that extends past the offered size is ignored."""
        offset = start_block * BLOCK_BYTES
        if offset + len(payload) > self.file_offer.size:
            return
        with self.path.open("r+b") as file:
            file.seek(offset)
            file.write(payload)
        self._is_missing[start_block : start_block + math.ceil(len(payload) / BLOCK_BYTES)] = False

    def has_valid_digest(self) -> bool:
        return OutgoingFile(self.path).file_offer == self.file_offer
