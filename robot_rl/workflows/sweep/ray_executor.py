"""Remote function calls on Ray. No other module imports Ray."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, TypeVar
from unittest.mock import patch

import ray
from ray._private import ray_constants

from robot_datasets import UserError
from robot_rl.errors import ConfigError

KeyT = TypeVar("KeyT")
MAX_RETRIES = 3  # of a call whose worker is lost


class ClusterError(UserError):
    """Ray cannot be started or reached."""


class RayExecutor:
    """Uses the cluster that this process has already joined, the one at `address`, or a new local one."""

    def __init__(self, address: str | None) -> None:
        self._is_local = address is None
        with ExitStack() as stack:
            if not ray.is_initialized():
                _initialize_ray(address, stack)
            self._cleanup = stack.pop_all()

    def close(self) -> None:
        self._cleanup.close()

    def put_object(self, value: object) -> Any:
        """Return a reference to pass to calls in place of `value`. Each node fetches the value once."""
        return ray.put(value)

    def run_calls(
        self,
        function: Callable[..., Any],
        arguments_by_key: Mapping[KeyT, Sequence[Any]],
        cpus: int,
        gpus: float | None,
    ) -> Iterator[tuple[KeyT, Any]]:
        """Call `function` for each key, and yield (key, result or exception) in order of completion.

        Each call reserves `cpus` and `gpus`. If `gpus` is None, it reserves one if the cluster has any.
        """
        resources = ray.cluster_resources()
        available_cpus = resources.get("CPU", 0)
        available_gpus = resources.get("GPU", 0)
        if gpus is None:
            gpus = 1.0 if "GPU" in resources else 0.0
        if self._is_local and (cpus > available_cpus or gpus > available_gpus):
            raise ConfigError(
                f"Each run requires cpus={cpus} and gpus={gpus:g}, but this machine has {available_cpus:g} "
                f"CPUs and {available_gpus:g} GPUs. Lower them in the sweep file."
            )
        remote_function = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=MAX_RETRIES)(function)
        pending = {remote_function.remote(*arguments): key for key, arguments in arguments_by_key.items()}
        while pending:
            (reference,), _ = ray.wait(list(pending))
            try:
                result = ray.get(reference)
            except ray.exceptions.RayError as error:
                result = getattr(error, "cause", error)
            yield pending.pop(reference), result


def _initialize_ray(address: str | None, stack: ExitStack) -> None:
    """Start or join a cluster, and register the cleanup on `stack`."""
    stack.enter_context(patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0"))
    options: dict[str, Any] = {}
    if address is None:
        options["include_dashboard"] = False
        # Despite its name, this variable binds Ray to loopback on Linux too. Child processes read the
        # variable; this process read it into the constant when it imported Ray.
        os.environ[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] = "0"
        stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
    try:
        ray.init(address or "local", logging_level=logging.ERROR, log_to_driver=False, **options)
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        if address:
            raise ClusterError(f"Cannot connect to the Ray cluster at {address}: {error}") from error
        raise ClusterError(f"Cannot start Ray on this machine: {error}") from error
    stack.callback(ray.shutdown)
