"""The timing procedure that robot_rl and the peer libraries share."""

import time
from collections.abc import Callable
from statistics import median
from typing import Any

BATCH_SIZE = 256


def measure_call_rate(
    function: Callable[[], object], synchronize: Callable[[], object] | None = None
) -> float:
    """Return calls per second: the median of three intervals of about a second or more, after a warm-up.

    `synchronize` waits for pending work on a GPU.
    """

    def time_calls(count: int) -> float:
        start_time = time.perf_counter()
        for _ in range(count):
            function()
        if synchronize:
            synchronize()
        return time.perf_counter() - start_time

    time_calls(3)
    call_count = 1 + int(5 / time_calls(5))
    return call_count / median(time_calls(call_count) for _ in range(3))


def measure_sample_rate(dataset: Any) -> float:
    """Return samples per second, for random batches from a DataLoader with no worker processes."""
    from torch.utils.data import DataLoader, RandomSampler

    sampler = RandomSampler(dataset, replacement=True, num_samples=10**9)
    batches = iter(DataLoader(dataset, BATCH_SIZE, sampler=sampler))
    return BATCH_SIZE * measure_call_rate(lambda: next(batches))
