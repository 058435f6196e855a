"""Running one online episode, in this process or in forked workers that each have a copy of the simulator."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch

from robot_datasets import Episode
from robot_rl.control.random_policy import RandomPolicy
from robot_rl.control.rollout import Environment, Policy, Rollout
from robot_rl.networks.inference_policy import InferencePolicy
from robot_rl.networks.stochastic_policy import StochasticPolicy

# Set only in a worker process.
_worker_env: Environment
_worker_network: InferencePolicy


@dataclass(frozen=True)
class RolloutResult:
    """An episode and its metrics, which are empty if the run's step budget ended it early."""

    episode: Episode
    metrics: dict[str, float]


def run_episode(
    env: Environment, policy: Policy, rng: np.random.Generator, max_steps: int, stop: threading.Event
) -> RolloutResult | None:
    """Run one episode of at most `max_steps` steps. Return None if `stop` is set before it ends."""
    rollout = Rollout(env, policy, rng)
    steps = []
    for step in islice(rollout, max_steps):
        if stop.is_set():
            break
        steps.append(step)
    if stop.is_set():
        return None
    metrics = {}
    if steps[-1].ending is not None:
        metrics["return"] = rollout.total_reward
        if rollout.success is not None:
            metrics["success"] = float(rollout.success)
    return RolloutResult(Episode.from_steps(rollout.first_frame, steps), metrics)


class RolloutWorkerPool:
    """Worker processes, at most one per CPU, that are forked when the first episode is submitted."""

    def __init__(self, env: Environment, max_workers: int) -> None:
        self._env = env
        self._worker_count = min(max_workers, os.cpu_count() or 1)
        self._executor: ProcessPoolExecutor | None = None

    def submit_episode(
        self,
        network: InferencePolicy,
        use_random_actions: bool,
        rng: np.random.Generator,
        max_steps: int,
        stop_after_success: int | None,
    ) -> Future[RolloutResult | None]:
        """Start an episode in a worker, with the current weights of `network`."""
        if self._executor is None:
            # Forking takes milliseconds where starting Python and torch takes seconds, and needs no
            # `__main__` guard in the user's script. The workers use neither CUDA nor the parent's threads.
            self._executor = ProcessPoolExecutor(
                self._worker_count,
                mp_context=multiprocessing.get_context("fork"),
                initializer=_initialize_worker,
                initargs=(self._env, network),
            )
        weights = None
        if not use_random_actions:
            weights = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
        return self._executor.submit(_run_worker_episode, weights, rng, max_steps, stop_after_success)

    def close(self) -> None:
        if self._executor:
            self._executor.shutdown(cancel_futures=True)


def _initialize_worker(env: Environment, network: InferencePolicy) -> None:
    global _worker_env, _worker_network
    _worker_env = env
    _worker_network = network
    torch.set_num_threads(1)
    os.setpgid(0, 0)  # a signal to the trainer's process group must reach only the trainer
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """Without this, a worker would hold the run's lock indefinitely after the trainer gets SIGKILL."""
    parent = multiprocessing.parent_process()
    if parent:
        parent.join()
    os._exit(1)


def _run_worker_episode(
    weights: dict[str, np.ndarray] | None,
    rng: np.random.Generator,
    max_steps: int,
    stop_after_success: int | None,
) -> RolloutResult | None:
    policy: Policy
    if weights is None:
        policy = RandomPolicy(_worker_env.spec)
    else:
        _worker_network.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
        policy = StochasticPolicy(_worker_network, stop_after_success)
    return run_episode(_worker_env, policy, rng, max_steps, threading.Event())
