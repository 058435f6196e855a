"""File-backed storage for replay data that does not fit in memory, such as images."""

import math
import os
import weakref
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from robot_datasets.atomic_io import require_free_space
from robot_rl.errors import CheckpointError

CHUNK_BYTES = 2**26


class DiskArray:
    """An array (rows, *row_shape) in a raw binary file, with one row per replay buffer index.

    Rows are read when sampled, so memory use does not grow with the data and the page cache holds what fits.
    The file is append-only, so a checkpoint refers to it instead of copying it.
    """

    def __init__(self, path: Path, row_shape: tuple[int, ...], dtype: type) -> None:
        self.path = path
        self._row_shape = row_shape
        self._dtype: np.dtype = np.dtype(dtype)
        self.row_bytes = math.prod(row_shape) * self._dtype.itemsize
        self._file_descriptor: int | None = None
        self._device_cache: Tensor | None = None

    def write(self, start: int, rows: Tensor) -> None:
        """Write `rows` from index `start`. A resumed run overwrites the rows after its checkpoint."""
        self.path.parent.mkdir(exist_ok=True)
        require_free_space(self.path.parent, len(rows) * self.row_bytes)
        self.path.touch()
        with self.path.open("r+b") as file:
            file.seek(start * self.row_bytes)
            file.write(np.ascontiguousarray(rows.cpu().numpy(), self._dtype).data)
        if self._device_cache is not None:
            self._device_cache[start : start + len(rows)] = rows

    def read(self, indices: Tensor) -> Tensor:
        """The rows at `indices` (n,), as (n, *row_shape) on the device of `indices`."""
        if self._device_cache is not None:
            return self._device_cache.index_select(0, indices)
        if self._file_descriptor is None:
            self._file_descriptor = os.open(self.path, os.O_RDONLY)
            weakref.finalize(self, os.close, self._file_descriptor)
        rows = np.empty((len(indices), *self._row_shape), self._dtype)
        for row, index in zip(rows, indices.tolist(), strict=True):
            bytes_read = os.preadv(self._file_descriptor, [row.data], index * self.row_bytes)
            if bytes_read < self.row_bytes:
                raise self._build_truncation_error(index + 1)
        return torch.from_numpy(rows).to(indices.device)

    def require_rows(self, row_count: int) -> None:
        """Raise CheckpointError unless the file holds at least `row_count` rows."""
        file_bytes = self.path.stat().st_size if self.path.is_file() else 0
        if file_bytes < row_count * self.row_bytes:
            raise self._build_truncation_error(row_count)

    def cache_on_device(self, row_count: int, capacity: int, device: torch.device) -> None:
        """Load the existing `row_count` rows onto `device` and serve reads there, as a CUDA graph needs."""
        dtype = torch.from_numpy(np.empty(0, self._dtype)).dtype
        cache = torch.zeros(capacity, *self._row_shape, dtype=dtype, device=device)
        chunk_size = 1 + CHUNK_BYTES // self.row_bytes
        for start in range(0, row_count, chunk_size):
            indices = torch.arange(start, min(start + chunk_size, row_count))
            cache[indices] = self.read(indices).to(device)
        self._device_cache = cache

    def _build_truncation_error(self, row_count: int) -> CheckpointError:
        return CheckpointError(
            f"{self.path} is missing or truncated: expected at least {row_count * self.row_bytes:,} bytes. "
            "Restore it from a backup, or train again."
        )
