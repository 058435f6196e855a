"""Random access to an episode's rows by byte offset, bypassing the HDF5 library.

Reading a transition of state observations takes about nine times as much CPU time through h5py, even with
the file already open. Open handles also do not survive a fork, and need one descriptor per episode in every
worker. So the offsets of each array are looked up once, and rows are read with `preadv`. No file stays open.

Compressed arrays, such as images, have no such offsets. They are read through HDF5, which costs one file
open per call: about three times the CPU time of an open h5py handle, for 64x48 images.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from h5py import h5d

from robot_datasets.errors import CorruptFileError
from robot_datasets.hdf5.reader import EpisodeFileReader, open_file
from robot_datasets.hdf5.schema import ArraySchema

RowRequest = tuple[ArraySchema, int, int]  # an array, and the start and stop of its rows


@dataclass(frozen=True)
class _RawArrayLayout:
    """The location of an uncompressed array in its file. A contiguous array counts as one chunk."""

    chunk_offsets: list[int]  # bytes from the start of the file
    rows_per_chunk: int
    dtype: np.dtype
    row_shape: tuple[int, ...]
    row_bytes: int

    def read_row(self, descriptor: int, row_index: int) -> np.ndarray:
        chunk_index, index_in_chunk = divmod(row_index, self.rows_per_chunk)
        offset = self.chunk_offsets[chunk_index] + index_in_chunk * self.row_bytes
        row = np.empty(self.row_shape, self.dtype)
        if os.preadv(descriptor, [row.data], offset) < self.row_bytes:
            raise OSError("the file was truncated after it was indexed")
        return row


class RawEpisodeReader:
    """Reads rows of one episode file. It holds no handle, so it can be pickled and used after a fork."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with open_file(path) as file:
            self.has_rewards = file.has_rewards
            self._layouts = {
                array_schema.name: _find_layout(file, array_schema) for array_schema in file.list_schemas()
            }

    def read_rows(self, requests: Iterable[RowRequest]) -> dict[str, list[np.ndarray]]:
        """Return the requested rows, by array name."""
        rows = {}
        hdf5_requests = []
        descriptor = os.open(self._path, os.O_RDONLY)
        try:
            for array_schema, start, stop in requests:
                layout = self._layouts[array_schema.name]
                if layout is None:
                    hdf5_requests.append((array_schema, start, stop))
                else:
                    rows[array_schema.name] = [
                        layout.read_row(descriptor, index) for index in range(start, stop)
                    ]
        except OSError as error:
            raise CorruptFileError(f"{self._path} is damaged: {error}", str(error)) from error
        finally:
            os.close(descriptor)
        if hdf5_requests:
            with open_file(self._path) as file:
                for array_schema, start, stop in hdf5_requests:
                    rows[array_schema.name] = list(file.read_array(array_schema, start, stop))
        return rows


def _find_layout(file: EpisodeFileReader, array_schema: ArraySchema) -> _RawArrayLayout | None:
    """Return None unless the array is stored as plain rows of the schema's dtype."""
    array = file.open_array(array_schema)
    dtype = np.dtype(array_schema.dtype.str)
    row_shape = array_schema.row_shape
    if array.dtype != dtype:
        return None
    contiguous_offset = array.get_offset()
    if contiguous_offset is not None:
        return _RawArrayLayout([contiguous_offset], array.shape[0], dtype, row_shape, array_schema.row_bytes)

    storage = array.get_create_plist()
    if storage.get_nfilters() or storage.get_layout() != h5d.CHUNKED or storage.get_chunk()[1:] != row_shape:
        return None
    rows_per_chunk = storage.get_chunk()[0]
    chunk_offsets = []
    for row_index in range(0, array_schema.get_row_count(file.step_count), rows_per_chunk):
        chunk_origin = (row_index, *[0] * len(row_shape))
        offset = array.get_chunk_info_by_coord(chunk_origin).byte_offset
        if offset is None:  # The chunk is not allocated.
            return None
        chunk_offsets.append(offset)
    return _RawArrayLayout(chunk_offsets, rows_per_chunk, dtype, row_shape, array_schema.row_bytes)
