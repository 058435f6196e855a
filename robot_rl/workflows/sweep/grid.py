"""The sweep file's schema, and its expansion into trials. docs/guides/sweeps.md describes the file."""

import hashlib
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field, field_validator, model_validator

from robot_rl.config_loading import BoundedCount, StrictModel
from robot_rl.training.config.schema import MAX_STEPS
from robot_rl.training.run.directory import get_seed_directory

MAX_RUNS = 10_000
MAX_NAME_LENGTH = 80  # of a trial's directory, without its digest
RESERVED_SETTINGS = {"preset", "task", "seed", "data", "start", "robot", "own_environment"}
# Scalars are loaded as strings. The training schema converts all but these.
YAML_CONSTANTS = {"null": None, "~": None, "true": True, "false": False}

T = TypeVar("T")
OneOrMore = Annotated[
    tuple[T, ...],
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    Field(min_length=1),
]


@dataclass(frozen=True)
class TaskInputs:
    """The files that a task's trials read."""

    datasets: tuple[Path, ...] = ()
    task_file: Path | None = None  # if the task is a robomimic file

    @property
    def paths(self) -> tuple[Path, ...]:
        """The datasets, followed by any task file."""
        return (*self.datasets, self.task_file) if self.task_file else self.datasets


@dataclass(frozen=True)
class SweepTrial:
    """One training run of a sweep."""

    directory: Path  # relative to the sweep's output directory
    preset: str
    task: str | None
    seed: int
    settings: dict[str, Any]
    inputs: TaskInputs


class SweepConfig(StrictModel):
    """A sweep file. The sweep trains every combination of `presets`, `tasks`, `settings` and `seeds`."""

    presets: OneOrMore[str] = Field(description="The presets to train.")
    tasks: OneOrMore[str | None] = Field(
        default=(None,),
        description="Task names, or robomimic files relative to the sweep file. Offline presets need no "
        "task, but are then not evaluated.",
    )
    seeds: OneOrMore[Annotated[int, Field(ge=0, lt=2**63)]] = Field(
        default=(0,), description="The list of random seeds. A single number is rejected as ambiguous."
    )
    settings: dict[str, OneOrMore[Any]] = Field(
        default_factory=dict,
        description="The values to try for each dotted training setting. A value that is itself a list "
        "needs a second pair of brackets.",
    )
    steps: Annotated[int, Field(ge=1, le=MAX_STEPS)] | None = Field(
        default=None,
        description="Environment steps of each run, or gradient steps of an offline run. By default the "
        "preset's value.",
    )
    # The key None holds the datasets of all tasks.
    data: dict[str | None, OneOrMore[str]] = Field(
        default_factory=dict,
        description="Dataset directories, relative to the sweep file: one list for all tasks, or a list for "
        "each task, as in `{arm/lift: [demos]}`.",
    )
    demos: BoundedCount | None = Field(
        default=None,
        description="Number of scripted demonstrations of each task to record first, into OUT/demos.",
    )
    episodes: BoundedCount = Field(default=100, description="Number of evaluation episodes for each policy.")
    cpus: int = Field(default=1, ge=1, le=256, description="CPU cores reserved for each run.")
    gpus: Annotated[float, Field(ge=0, le=1)] | None = Field(
        default=None,
        description="Fraction of a GPU reserved for each run: 0.25 places four runs on one. By default 1 if "
        "the cluster has a GPU, and otherwise 0.",
    )

    @field_validator("data", mode="before")
    @classmethod
    def _wrap_common_datasets(cls, data: Any) -> Any:
        return data if isinstance(data, dict) else {None: data}

    @field_validator("seeds", mode="before")
    @classmethod
    def _require_seed_list(cls, seeds: Any) -> Any:
        if not isinstance(seeds, list):
            raise ValueError("a single number could be a seed or a count. List the seeds, as in [0, 1, 2].")
        return seeds

    @model_validator(mode="after")
    def _validate_grid(self) -> "SweepConfig":
        axes = (self.presets, self.tasks, self.seeds, *self.settings.values())
        if math.prod(len(axis) for axis in axes) > MAX_RUNS:
            raise ValueError(f"The grid has more than {MAX_RUNS:,} runs. Split it, or list fewer values.")
        if unknown_tasks := self.data.keys() - {None, *self.tasks}:
            raise ValueError(f"data has the key {unknown_tasks.pop()!r}, which is not listed in tasks.")
        if reserved_keys := self.settings.keys() & RESERVED_SETTINGS:
            raise ValueError(f"settings cannot set {reserved_keys.pop()!r}.")
        if self.demos and None in self.tasks:
            raise ValueError("demos requires tasks.")
        return self

    def get_dataset_names(self, task: str | None) -> tuple[str, ...]:
        """Return the paths that `data` lists for `task`, as they are written in the file."""
        common_names = self.data.get(None, ())
        return (*common_names, *self.data.get(task, ())) if task else common_names

    def iterate_settings(self) -> Iterator[dict[str, Any]]:
        """Yield the training overrides of each combination of `settings`."""
        common_settings = {"steps": self.steps} if self.steps else {}
        for values in product(*self.settings.values()):
            yield common_settings | dict(zip(self.settings, map(_convert_constants, values), strict=True))

    def build_trials(
        self, inputs_by_task: Mapping[str | None, TaskInputs], digests: Mapping[Path, str]
    ) -> list[SweepTrial]:
        """Expand the grid, without duplicates. `digests` has the content digest of every input path."""
        trials = {}
        grid = product(self.presets, self.tasks, self.iterate_settings(), self.seeds)
        for preset, task, settings, seed in grid:
            inputs = inputs_by_task[task]
            name = self._build_directory_name(
                preset, task, settings, [digests[path] for path in inputs.paths]
            )
            directory = get_seed_directory(Path(name), seed)
            trials[directory] = SweepTrial(directory, preset, task, seed, settings, inputs)
        return list(trials.values())

    def _build_directory_name(
        self, preset: str, task: str | None, settings: Mapping[str, Any], input_digests: Sequence[str]
    ) -> str:
        """Other settings or data give another name, so that a finished run is never reused for them."""
        identity = json.dumps([task, settings, input_digests, self.episodes], sort_keys=True)
        digest = hashlib.sha256(identity.encode()).hexdigest()[:8]
        prefix = f"{preset}-{task or 'offline'}"[:MAX_NAME_LENGTH]
        return re.sub(r"[^\w-]+", "-", f"{prefix}-{digest}")


def _convert_constants(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _convert_constants(element) for key, element in value.items()}
    if isinstance(value, list):
        return [_convert_constants(element) for element in value]
    return YAML_CONSTANTS.get(value.lower(), value)
