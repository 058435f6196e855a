"""Groups of runs that differ only in their seed, and the settings that distinguish the groups."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robot_rl.training.config.schema import TrainConfig
from robot_rl.training.run.checkpoint import load_checkpoint
from robot_rl.training.run.metrics import read_metrics

# These settings affect the result only through random numbers or rounding.
IGNORED_SETTINGS = {"seed", "device", "graph", "threads", "checkpoint_seconds"}


@dataclass
class RunSummary:
    """What the report shows of one run."""

    directory: Path
    config: TrainConfig
    rate_hz: float
    metrics: list[dict[str, float]]  # the rows of metrics.jsonl
    evaluation_caption: str | None = None  # for display only

    @classmethod
    def from_directory(cls, directory: Path) -> "RunSummary":
        checkpoint = load_checkpoint(directory, header_only=True)
        return cls(directory, checkpoint.config, checkpoint.spec.rate_hz, read_metrics(directory))

    @property
    def step_count(self) -> int:
        return max((int(row["step"]) for row in self.metrics), default=0)

    @property
    def steps_per_minute(self) -> float:
        """On a robot that runs in real time."""
        return self.rate_hz * 60


@dataclass
class RunGroup:
    """Runs with equal `settings`, which maps dotted keys to formatted values."""

    name: str
    settings: dict[str, str]
    runs: list[RunSummary]
    video: bytes | None = None  # MP4, of one run's policy


def group_runs(runs: Sequence[RunSummary]) -> list[RunGroup]:
    """Group runs in order of first appearance. The names are numbered if there are several groups."""
    runs_by_settings: dict[tuple[tuple[str, str], ...], list[RunSummary]] = {}
    for run in runs:
        fields = run.config.model_dump(mode="json", exclude=IGNORED_SETTINGS)
        runs_by_settings.setdefault(tuple(_flatten_settings(fields)), []).append(run)
    groups = []
    for number, (settings, members) in enumerate(runs_by_settings.items(), 1):
        config = members[0].config
        environment = config.task or config.robot
        name = f"{config.preset} on {environment}" if environment else config.preset
        if len(runs_by_settings) > 1:
            name = f"{number}. {name}"
        groups.append(RunGroup(name, dict(settings), members))
    return groups


def find_differing_settings(groups: Sequence[RunGroup]) -> list[str]:
    """Return the keys whose values differ between the groups, or all keys if there is one group."""
    keys = list(dict.fromkeys(key for group in groups for key in group.settings))
    if len(groups) == 1:
        return keys
    return [key for key in keys if len({group.settings.get(key) for group in groups}) > 1]


def _flatten_settings(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in section.items():
        if isinstance(value, dict):
            yield from _flatten_settings(value, f"{prefix}{key}.")
        elif isinstance(value, str):
            yield prefix + key, value
        elif value is not None:
            yield prefix + key, json.dumps(value, ensure_ascii=False)
