"""Reads Minari datasets in HDF5. Observations and actions get the same names as in the Gymnasium task."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from robot_datasets.episode import Ending
from robot_datasets.formats.base import ImportedEpisode, ImportSource, convert_step_flags_to_marks
from robot_datasets.formats.image_codec import decode_image
from robot_datasets.formats.untrusted_input import (
    MAX_ARRAY_BYTES,
    list_numbered_children,
    open_child,
    read_child_array,
    require_size,
)
from robot_datasets.lazy_array import LazyArray, RowSliceable

METADATA_FILE_NAME = "metadata.json"
MAIN_FILE_NAME = "main_data.hdf5"
MAX_ACTION_BYTES = 2**16  # of one one-hot action
SerializedSpace = dict[str, Any]  # a Gymnasium space, as Minari stores it in JSON


def read_source(file: h5py.File) -> ImportSource:
    """Open a Minari dataset for import. A Discrete action becomes one score per choice, -1 or 1."""
    metadata = json.loads(Path(file.filename).with_name(METADATA_FILE_NAME).read_bytes())
    observation_space = json.loads(metadata["observation_space"])
    action_space = json.loads(metadata["action_space"])
    names = list_numbered_children(file, "episode_")
    if len(names) != metadata.get("total_episodes", len(names)):
        raise ValueError(f"it has {len(names)} of its {metadata['total_episodes']} episodes")

    episodes = (_read_episode(open_child(file, name), observation_space, action_space) for name in names)
    if action_space["type"] == "Box":
        bounds = (np.ravel(action_space["low"]), np.ravel(action_space["high"]))
        return ImportSource("Minari", episodes, len(names), action_bounds=bounds)
    if action_space["type"] == "Discrete":
        require_size("action_space", (1, action_space["n"]), 4, MAX_ACTION_BYTES)
        action_names = [f"score_{index}" for index in range(action_space["n"])]
        return ImportSource(
            "Minari", episodes, len(names), action_names=action_names, action_bounds=(-1.0, 1.0)
        )
    raise ValueError(f"its action space is a {action_space['type']}, and only Box and Discrete are supported")


def _read_episode(
    group: h5py.Group, observation_space: SerializedSpace, action_space: SerializedSpace
) -> ImportedEpisode:
    actions = read_child_array(group, "actions")
    if action_space["type"] == "Discrete":
        actions = 2 * _encode_one_hot(actions, action_space) - 1
    is_terminal = read_child_array(group, "terminations")[-1:].any()
    return ImportedEpisode(
        name=group.name,
        observations=dict(_flatten_observations(open_child(group, "observations"), observation_space, ())),
        actions=actions,
        rewards=read_child_array(group, "rewards").ravel(),
        success_flags=_read_success_flags(group, len(actions)),
        ending=Ending.TERMINATED if is_terminal else Ending.TRUNCATED,
    )


def _read_success_flags(group: h5py.Group, step_count: int) -> np.ndarray | None:
    """Return per-frame labels from the episode's infos, which may hold a flag per frame or per step."""
    if "infos" not in group:
        return None
    infos = open_child(group, "infos")
    for name in ("success", "is_success"):
        if name in infos:
            flags = read_child_array(infos, name).ravel() > 0
            if len(flags) > step_count:
                return flags.astype(np.int8)
            return convert_step_flags_to_marks(flags, len(flags) + 1)
    return None


def _flatten_observations(
    node: Any, space: SerializedSpace, path: tuple[str, ...]
) -> Iterator[tuple[str, RowSliceable]]:
    """Yield the dotted name and the array of each leaf. Text and variable-shape spaces are skipped."""
    name = ".".join(path) or "state"
    space_type = space["type"]
    if space_type == "Dict":
        for key, subspace in space["subspaces"].items():
            yield from _flatten_observations(open_child(node, key), subspace, (*path, key))
    elif space_type == "Tuple":
        for index, subspace in enumerate(space["subspaces"]):
            yield from _flatten_observations(
                open_child(node, f"_index_{index}"), subspace, (*path, str(index))
            )
    elif space_type == "Discrete":
        yield name, _encode_one_hot(node[()], space)
    elif space_type == "Box" and space["dtype"] == "uint8" and node.shape[1:] != tuple(space["shape"]):
        yield name, _open_encoded_images(node, space)
    elif space_type in ("Box", "MultiBinary", "MultiDiscrete"):
        yield name, node


def _open_encoded_images(array: h5py.Dataset, space: SerializedSpace) -> LazyArray:
    image_shape = (*space["shape"], 1)[:3]  # A greyscale space has no channel axis.

    def read_rows(start: int, stop: int) -> np.ndarray:
        return np.array([decode_image(row.tobytes(), image_shape) for row in array[start:stop]])

    return LazyArray((len(array), *image_shape), np.dtype("uint8"), read_rows)


def _encode_one_hot(values: np.ndarray, space: SerializedSpace) -> np.ndarray:
    require_size("a Discrete space", (len(values), space["n"]), 4, MAX_ARRAY_BYTES)
    indices = values.reshape(-1, 1) - space.get("start", 0)
    return (indices == np.arange(space["n"])).astype(np.float32)
