"""Imports ROS 2 bags as episodes, without ROS."""

import logging
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from robot_datasets import Ending, Spec
from robot_datasets.formats.base import ImportedEpisode, ImportSource, translate_read_errors
from robot_datasets.lazy_array import LazyArray, RowSliceable
from robot_rl.importers.rosbag_resampling import BagResampler, Timestep
from robot_rl.robot.config.robot_config import RobotConfig
from robot_rl.robot.sensing.time_sync import AuxiliaryKey

log = logging.getLogger(__name__)


def read_bags(
    paths: Sequence[Path], robot: RobotConfig, spec: Spec, from_motion: bool, temporary_directory: Path
) -> ImportSource:
    """Each bag is one episode, or several if it has gaps. Frames are spooled to `temporary_directory`."""

    def iterate_episodes() -> Iterator[ImportedEpisode]:
        for path in paths:
            # rosbags passes on the exceptions of SQLite, YAML and its decompressors.
            with (
                translate_read_errors(path, Exception),
                AnyReader([path], default_typestore=get_typestore(Stores.LATEST)) as bag,
            ):
                timesteps = BagResampler(bag, robot, spec, from_motion).iterate_timesteps()
                yield from _split_at_gaps(path, timesteps, spec, temporary_directory)

    return ImportSource("ROS 2 bag", iterate_episodes(), len(paths), spec=spec)


def _split_at_gaps(
    path: Path, timesteps: Iterator[Timestep], spec: Spec, temporary_directory: Path
) -> Iterator[ImportedEpisode]:
    """An episode's observations are readable until the next episode is requested."""
    first_timestep = next(timesteps, None)
    episode_count = 0
    while first_timestep:
        with ExitStack() as stack:
            files = {
                key: stack.enter_context(TemporaryFile(dir=temporary_directory)) for key in spec.observations
            }
            stamps: list[float] = []
            actions = []
            rewards: list[float] = []
            for timestep in chain([first_timestep], timesteps):
                if timestep.action is None and stamps:
                    first_timestep = timestep
                    break
                observation = spec.validate_observation(timestep.frame.observation)
                for key, file in files.items():
                    file.write(observation[key.name].tobytes())
                stamps.append(timestep.frame.stamp)
                actions.append(timestep.action)
                rewards.extend(timestep.frame.observation.get(AuxiliaryKey.REWARD, ()))
            else:
                first_timestep = None
            episode_count += 1
            observations = {
                key.name: _open_spooled_array(file, (len(stamps), *key.shape), key.dtype)
                for key, file in files.items()
            }
            yield ImportedEpisode(
                f"{path.name}, part {episode_count}",
                observations,
                np.array(actions[1:]),
                np.array(rewards[1:]) if rewards else None,
                ending=Ending.INTERRUPTED if first_timestep else Ending.TRUNCATED,
                extra_arrays={"stamps": np.array(stamps) - stamps[0]},
            )
    if episode_count > 1:
        log.warning("%s has gaps, and was split into %d episodes.", path, episode_count)


def _open_spooled_array(file: IO[bytes], shape: tuple[int, ...], dtype: str) -> RowSliceable:
    file.flush()
    row_bytes = math.prod(shape[1:]) * np.dtype(dtype).itemsize

    def read_rows(start: int, stop: int) -> np.ndarray:
        content = os.pread(file.fileno(), (stop - start) * row_bytes, start * row_bytes)
        return np.frombuffer(content, dtype).reshape(-1, *shape[1:])

    return LazyArray(shape, np.dtype(dtype), read_rows)
