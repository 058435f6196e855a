"""Map-style random access to a dataset's transitions, read from disk on demand."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from robot_datasets.dataset import Dataset
from robot_datasets.episode import Ending
from robot_datasets.hdf5 import schema
from robot_datasets.hdf5.raw_reader import RawEpisodeReader


class TransitionDataset:
    """The transitions of the dataset in the directory `folder`. `keys` selects the observations.

    An item is a dict of numpy values: `observation`, `next_observation`, `terminal`, `action`, `controller`,
    `mark` (of the next frame) and, if every episode has rewards, `reward`. No file stays open, so forked and
    spawned workers can use one instance.
    """

    def __init__(self, folder: str | Path, keys: Collection[str] | None = None) -> None:
        dataset = Dataset(folder)
        self.spec = dataset.spec.select_observations(keys) if keys else dataset.spec
        self._summaries = [summary for summary in dataset.file_summaries if summary.step_count]
        self._readers = [RawEpisodeReader(summary.path) for summary in self._summaries]
        self._episode_starts = np.cumsum([0, *(summary.step_count for summary in self._summaries)])
        self._observation_schemas = {
            key.name: schema.ArraySchema.from_key(key) for key in self.spec.observations
        }
        self._field_schemas = {
            "action": schema.make_action_schema("actions", self.spec),
            "controller": schema.CONTROLLERS,
            "mark": schema.MARKS,
        }
        if all(reader.has_rewards for reader in self._readers):
            self._field_schemas["reward"] = schema.REWARDS

    def __len__(self) -> int:
        return int(self._episode_starts[-1])

    def __getitem__(self, index: int) -> dict[str, Any]:
        index = range(len(self))[index]  # Resolves a negative index, and raises IndexError.
        episode_index = int(self._episode_starts.searchsorted(index, "right")) - 1
        step = index - int(self._episode_starts[episode_index])
        summary = self._summaries[episode_index]

        requests = [(array_schema, step, step + 2) for array_schema in self._observation_schemas.values()]
        for array_schema in self._field_schemas.values():
            row_index = step + 1 if array_schema.per_frame else step
            requests.append((array_schema, row_index, row_index + 1))
        rows = self._readers[episode_index].read_rows(requests)

        item: dict[str, Any] = {"observation": {}, "next_observation": {}}
        for name, array_schema in self._observation_schemas.items():
            item["observation"][name], item["next_observation"][name] = rows[array_schema.name]
        item["terminal"] = summary.ending is Ending.TERMINATED and step == summary.step_count - 1
        for name, array_schema in self._field_schemas.items():
            item[name] = rows[array_schema.name][0]
        return item
