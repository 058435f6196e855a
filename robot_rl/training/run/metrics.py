"""A run's metrics.jsonl, mirrored into TensorBoard events."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from robot_rl.errors import CheckpointError

METRICS_FILENAME = "metrics.jsonl"


class MetricsLogger:
    """Appends metrics from a checkpoint on. Later lines are dropped, because the resumed run repeats them."""

    def __init__(self, run_directory: Path, checkpoint_bytes: int, checkpoint_step: int) -> None:
        self._file = (run_directory / METRICS_FILENAME).open("ab", buffering=0)
        self._file.truncate(min(checkpoint_bytes, self._file.tell()))
        self._tensorboard = SummaryWriter(str(run_directory), purge_step=checkpoint_step + 1, flush_secs=10)

    def write(self, step: int, metrics: Mapping[str, float]) -> None:
        """Append one line. Non-finite values are omitted, as JSON cannot represent them."""
        finite_metrics = {name: value for name, value in metrics.items() if math.isfinite(value)}
        self._file.write(json.dumps({"step": step, **finite_metrics}).encode() + b"\n")
        for name, value in finite_metrics.items():
            self._tensorboard.add_scalar(name, value, step)

    def sync_to_disk(self) -> int:
        """Flush metrics.jsonl to the disk, and return its size in bytes."""
        os.fsync(self._file.fileno())
        return os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        self._file.close()
        self._tensorboard.close()


def read_metrics(run_directory: Path) -> list[dict[str, float]]:
    """Return the lines of metrics.jsonl, without a last line that is still being written."""
    path = run_directory / METRICS_FILENAME
    try:
        complete_lines = path.read_bytes().split(b"\n")[:-1]
        return [json.loads(line) for line in complete_lines]
    except (ValueError, RecursionError) as error:
        raise CheckpointError(f"{path} is damaged: {error}") from error
