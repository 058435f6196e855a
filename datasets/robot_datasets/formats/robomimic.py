"""Reads and writes robomimic's HDF5 files. robosuite's raw demos have that layout, without observations."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from robot_datasets.atomic_io import require_free_space
from robot_datasets.episode import Ending, Episode, Mark
from robot_datasets.errors import SourceFormatError
from robot_datasets.formats.base import (
    EXTRA_ARRAY_NAMES,
    ImportedEpisode,
    ImportSource,
    convert_step_flags_to_marks,
    translate_read_errors,
)
from robot_datasets.formats.untrusted_input import list_numbered_children, open_child, read_child_array
from robot_datasets.hdf5 import schema
from robot_datasets.lazy_array import RowSliceable, concatenate_rows, iterate_blocks, slice_rows
from robot_datasets.spec import Spec

EXTENSION_NAME = "robot_rl"  # of the attribute and the groups for data that robomimic's format lacks
ROBOSUITE_TYPE = 1  # robomimic's EnvType.ROBOSUITE_TYPE
GYM_TYPE = 2  # robomimic's EnvType.GYM_TYPE
OBJECT_KEY = "object"  # robomimic's name for all of robosuite's object sensors, concatenated
MAX_ARGUMENTS_LENGTH = 2**18


@dataclass(frozen=True)
class RobomimicDemo:
    """One demonstration, with one row per action in every array."""

    name: str
    states: np.ndarray | None  # time, qpos and qvel, before each action
    actions: np.ndarray
    rewards: np.ndarray | None
    model_xml: str  # the scene's XML, or empty
    observations: Mapping[str, RowSliceable]  # before each action. Readable only while the file is open

    def get_states(self) -> np.ndarray:
        if self.states is None:
            raise ValueError(f"it has no {self.name}/states")
        return self.states


class RobomimicFile:
    """An open robomimic file: its environment arguments and its demonstrations."""

    def __init__(self, file: h5py.File) -> None:
        self.path = Path(file.filename)
        self._data = open_child(file, "data")
        self.demo_names = list_numbered_children(self._data, "demo_")
        attributes = self._data.attrs
        env_args = _read_json_attribute(attributes, "env_args")
        env_info = _read_json_attribute(attributes, "env_info")
        self.has_env_args = bool(env_args)
        self.is_robosuite = env_args.get("type", ROBOSUITE_TYPE) == ROBOSUITE_TYPE
        self.version = str(env_args.get("env_version") or attributes.get("repository_version", ""))
        # `env_name` and robosuite's keyword arguments, as far as the file has them. They are not validated.
        self.env_arguments: dict[str, Any] = env_info | env_args.get("env_kwargs", {})
        name = env_args.get("env_name") or attributes.get("env")
        if name:
            self.env_arguments.setdefault("env_name", name.decode() if isinstance(name, bytes) else name)

    @property
    def meanings(self) -> dict[str, str]:
        """`Key.meaning` of the stored observations, by name, where it is known."""
        if not (self.is_robosuite and "env_name" in self.env_arguments):
            return {}
        return {OBJECT_KEY: describe_objects(self.env_arguments["env_name"], self.version)}

    def has_field(self, field: str) -> bool:
        """Whether the first demo has an array or group named `field`."""
        return field in open_child(self._data, self.demo_names[0])

    def get_length(self, name: str) -> int:
        """Return the number of actions in the demo `name`."""
        return len(open_child(open_child(self._data, name), "actions"))

    def read_demo(self, name: str) -> RobomimicDemo:
        demo = open_child(self._data, name)
        actions = read_child_array(demo, "actions")
        states = read_child_array(demo, "states") if "states" in demo else None
        if states is not None and not np.isfinite(states).all():
            raise ValueError(f"{demo.name}/states holds NaN or infinity")
        observations = _open_observations(demo, len(actions)) if "obs" in demo else {}
        model_xml = demo.attrs.get("model_file", "")
        return RobomimicDemo(demo.name, states, actions, _read_rewards(demo), model_xml, observations)


# Regenerates the observations in a simulator, or returns None to use the stored observations.
Replayer = Callable[[RobomimicFile], ImportSource | None]


def describe_objects(env_name: str, version: str) -> str:
    """Return `Key.meaning` of `object`. Its columns depend on the task and robosuite's minor version."""
    minor_version = ".".join(version.split(".")[:2])
    return f"objects of {env_name} in robosuite {minor_version}".strip()


@contextmanager
def open_demo_file(path: Path) -> Iterator[RobomimicFile]:
    """Open a file that defines a task. Read errors, also inside the block, become SourceFormatError."""
    if not path.is_file():
        raise SourceFormatError(f"The task {path} is not a file.")
    if not h5py.is_hdf5(path):
        raise SourceFormatError(f"The task {path} is not an HDF5 file. Specify a robomimic file.")
    with (
        translate_read_errors(path, outcome="No task was built"),
        h5py.File(path, "r", locking=False) as file,
    ):
        demos = RobomimicFile(file) if "data" in file else None
        if not (demos and demos.env_arguments and demos.is_robosuite):
            raise SourceFormatError(
                f"{path} has no env_args of a robosuite task in /data, so it cannot be a task."
            )
        yield demos


def read_source(file: h5py.File, replay: Replayer) -> ImportSource:
    """Open a file for import, with its stored observations unless `replay` regenerates them."""
    demos = RobomimicFile(file)
    data = open_child(file, "data")
    if not demos.demo_names:
        raise ValueError("it has no /data/demo_N")
    replayed_source = replay(demos)
    if replayed_source is not None:
        return replayed_source
    return ImportSource(
        "robomimic",
        (_read_episode(open_child(data, name)) for name in demos.demo_names),
        len(demos.demo_names),
        demos.env_arguments.get("control_freq"),
        action_bounds=(-1.0, 1.0),
        spec=Spec.from_json(data.attrs[EXTENSION_NAME]) if EXTENSION_NAME in data.attrs else None,
        meanings=demos.meanings,
    )


def _read_json_attribute(attributes: h5py.AttributeManager, name: str) -> dict[str, Any]:
    text = attributes.get(name, "{}")
    if len(text) > MAX_ARGUMENTS_LENGTH:
        raise ValueError(f"its {name} has {len(text)} characters, and the limit is {MAX_ARGUMENTS_LENGTH}")
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its {name} is not JSON ({error})") from error
    if not (isinstance(value, dict) and isinstance(value.get("env_kwargs", {}), dict)):
        raise ValueError(f"its {name} is not a JSON object of settings")
    return value


def _open_observations(demo: h5py.Group, row_count: int) -> dict[str, h5py.Dataset]:
    group = open_child(demo, "obs")
    arrays = {}
    for name in group:
        array = open_child(group, name)
        if isinstance(array, h5py.Dataset):
            if len(array) != row_count:
                raise ValueError(f"{array.name} has {len(array)} rows, and the actions have {row_count}")
            arrays[name] = array
    return arrays


def _read_rewards(demo: h5py.Group) -> np.ndarray | None:
    return read_child_array(demo, "rewards").ravel() if "rewards" in demo else None


def _read_episode(demo: h5py.Group) -> ImportedEpisode:
    """Without `next_obs`, the last action has no next frame and is omitted."""
    actions = read_child_array(demo, "actions")
    row_count = len(actions)
    next_observations = open_child(demo, "next_obs") if "next_obs" in demo else None
    observations: dict[str, RowSliceable] = {}
    for name, array in _open_observations(demo, row_count).items():
        observations[name] = slice_rows(array, 0, row_count)
        if next_observations is not None and row_count:
            last_frame = slice_rows(open_child(next_observations, name), row_count - 1, row_count)
            observations[name] = concatenate_rows(observations[name], last_frame)
    rewards = _read_rewards(demo)

    if EXTENSION_NAME in demo:
        extension = open_child(demo, EXTENSION_NAME)
        return ImportedEpisode(
            demo.name,
            observations,
            actions,
            rewards if extension.attrs["has_rewards"] else None,
            ending=Ending(extension.attrs["ending"]),
            extra_arrays={name: read_child_array(extension, name) for name in EXTRA_ARRAY_NAMES},
        )
    step_count = row_count if next_observations is not None else max(row_count - 1, 0)
    flags = _read_success_flags(demo, rewards, step_count + 1)
    return ImportedEpisode(demo.name, observations, actions[:step_count], rewards, flags)


def _read_success_flags(demo: h5py.Group, rewards: np.ndarray | None, frame_count: int) -> np.ndarray | None:
    """Return per-frame labels from `dones`, or None if they are ambiguous or the rewards are binary.

    `dones` may mean success, the end of the episode, or both. Only one before the last step implies success.
    """
    if "dones" not in demo:
        return None
    dones = read_child_array(demo, "dones").ravel()
    has_binary_rewards = rewards is not None and np.isin(rewards, (0, 1)).all()
    if has_binary_rewards or not dones[:-1].any():
        return None
    last_flag = dones[-2:].min()
    return convert_step_flags_to_marks(np.append(dones[:-1], last_flag), frame_count)


def write_dataset(path: Path, spec: Spec, episodes: Iterable[Episode], env_name: str) -> None:
    """Write a robomimic file. An episode without rewards gets 1 for each step into a success frame."""
    with h5py.File(path, "w", locking=False) as file:
        data = file.create_group("data")
        step_count = 0
        for index, episode in enumerate(episodes):
            _write_demo(data.create_group(f"demo_{index}"), episode, path.parent)
            step_count += len(episode)
        env_args = {"env_name": env_name, "type": GYM_TYPE, "env_kwargs": {"control_freq": spec.rate_hz}}
        data.attrs["total"] = step_count
        data.attrs["env_args"] = json.dumps(env_args)
        data.attrs[EXTENSION_NAME] = spec.to_json()


def _write_demo(demo: h5py.Group, episode: Episode, directory: Path) -> None:
    step_count = len(episode)
    demo.attrs["num_samples"] = step_count
    successes = (episode.marks[1:] == Mark.YES).astype(np.float32)
    arrays: dict[str, RowSliceable] = {
        "actions": episode.actions,
        "rewards": successes if episode.rewards is None else episode.rewards,
        "dones": (np.arange(step_count) == step_count - 1).astype(np.int64),
    }
    for name in EXTRA_ARRAY_NAMES:
        arrays[f"{EXTENSION_NAME}/{name}"] = getattr(episode, name)
    for name, frames in episode.observations.items():
        arrays[f"obs/{name}"] = slice_rows(frames, 0, step_count)
        arrays[f"next_obs/{name}"] = slice_rows(frames, 1, step_count + 1)
    for name, values in arrays.items():
        array = schema.create_contiguous_array(demo, name, values.shape, values.dtype)
        for rows, block in iterate_blocks(values):
            require_free_space(directory, block.nbytes)
            schema.write_rows(array, rows.start, block)
    demo[EXTENSION_NAME].attrs.update(ending=int(episode.ending), has_rewards=episode.rewards is not None)
