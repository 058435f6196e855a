"""Guards for reading untrusted files, which can declare any size and, in HDF5, refer to other files.

Violations raise ValueError, which `base.translate_read_errors` reports with the file's path.
"""

import math
from collections.abc import Sequence

import h5py
import numpy as np
from h5py import h5d, h5g, h5l, h5o

from robot_datasets.hdf5.reader import MAX_COMPRESSION_RATIO, MAX_UNCHECKED_BYTES
from robot_datasets.spec import MAX_FRAME_BYTES

MAX_ARRAY_BYTES = 2**30  # of an array that is read in one call, such as an episode's actions


def require_size(name: str, shape: Sequence[int], item_bytes: int, max_bytes: float) -> None:
    """Raise ValueError if one row exceeds MAX_FRAME_BYTES, or the array exceeds `max_bytes`."""
    row_bytes = math.prod(shape[1:]) * item_bytes
    if row_bytes > MAX_FRAME_BYTES or math.prod(shape) * item_bytes > max_bytes:
        raise ValueError(f"{name} declares the shape {tuple(shape)}, which is more than it can hold")


def open_child(group: h5py.Group, name: str) -> h5py.Group | h5py.Dataset:
    """Open a direct child of `group`. Links, external storage and implausible sizes are rejected."""
    links = group.id.links
    encoded_name = name.encode()
    if "/" in name or not links.exists(encoded_name):
        raise ValueError(f"it has no {_format_child_path(group, name)}")
    if links.get_info(encoded_name).type != h5l.TYPE_HARD:
        raise ValueError(f"{_format_child_path(group, name)} is a link (soft or external)")
    handle = h5o.open(group.id, encoded_name)
    if isinstance(handle, h5g.GroupID):
        return h5py.Group(handle)

    storage = handle.get_create_plist()
    if storage.get_layout() == h5d.VIRTUAL or storage.get_external_count():
        raise ValueError(f"{_format_child_path(group, name)} stores its data in another file")
    array = h5py.Dataset(handle, readonly=True)
    shape = array.shape or ()
    item_bytes = handle.get_type().get_size()
    if math.prod(shape) * item_bytes > MAX_UNCHECKED_BYTES:
        require_size(array.name, shape, item_bytes, MAX_COMPRESSION_RATIO * group.file.id.get_filesize())
    if storage.get_layout() == h5d.CHUNKED:
        require_size(array.name, (math.prod(storage.get_chunk()),), item_bytes, MAX_ARRAY_BYTES)
    return array


def read_child_array(group: h5py.Group, name: str) -> np.ndarray:
    """Read an array of at most MAX_ARRAY_BYTES into memory."""
    array = open_child(group, name)
    require_size(array.name, array.shape, array.dtype.itemsize, MAX_ARRAY_BYTES)
    return array[()]


def list_numbered_children(group: h5py.Group, prefix: str) -> list[str]:
    """List the names that consist of `prefix` and a number, in numerical order."""
    names = [name for name in group if name.startswith(prefix) and name.removeprefix(prefix).isdecimal()]
    return sorted(names, key=lambda name: int(name.removeprefix(prefix)))


def _format_child_path(group: h5py.Group, name: str) -> str:
    return f"{group.name.rstrip('/')}/{name}"
