"""Arrays that are read from disk only when their rows are sliced."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

BLOCK_BYTES = 8 * 2**20


class RowSliceable(Protocol):
    """An array that can be sliced along its first axis: a numpy array, an h5py dataset or a LazyArray."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


@dataclass(frozen=True)
class LazyArray:
    """An array whose rows are produced by `read_rows(start, stop)`. A slice's step is ignored."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read_rows: Callable[[int, int], np.ndarray]

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        if start >= stop:
            return np.empty((0, *self.shape[1:]), self.dtype)
        return self.read_rows(start, stop)


def slice_rows(array: RowSliceable, start: int, stop: int) -> LazyArray:
    """Return a lazy view of `array[start:stop]`. The bounds must not be negative."""

    def read_rows(view_start: int, view_stop: int) -> np.ndarray:
        return array[start + view_start : start + view_stop]

    return LazyArray((stop - start, *array.shape[1:]), array.dtype, read_rows)


def concatenate_rows(*arrays: RowSliceable) -> LazyArray:
    """Return a lazy concatenation of `arrays` along the first axis."""

    def read_rows(start: int, stop: int) -> np.ndarray:
        blocks = []
        offset = 0
        for array in arrays:
            length = array.shape[0]
            if stop > offset and start < offset + length:
                blocks.append(array[max(start - offset, 0) : min(stop - offset, length)])
            offset += length
        return np.concatenate(blocks)

    row_count = sum(array.shape[0] for array in arrays)
    return LazyArray((row_count, *arrays[0].shape[1:]), arrays[0].dtype, read_rows)


def iterate_blocks(array: RowSliceable) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield `(rows, array[rows])` for consecutive blocks of about BLOCK_BYTES."""
    row_bytes = math.prod(array.shape[1:]) * array.dtype.itemsize
    rows_per_block = max(1, BLOCK_BYTES // max(1, row_bytes))
    for start in range(0, array.shape[0], rows_per_block):
        rows = slice(start, min(start + rows_per_block, array.shape[0]))
        yield rows, array[rows]


def iterate_rows(array: RowSliceable) -> Iterator[np.ndarray]:
    """Yield the rows in order, reading one block at a time."""
    for _, block in iterate_blocks(array):
        yield from block
