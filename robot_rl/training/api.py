"""Starting and resuming training runs."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from pathlib import Path
from threading import Event
from typing import Any

from robot_datasets import Dataset, Spec
from robot_datasets.errors import ArgumentError
from robot_rl.config_loading import apply_overrides
from robot_rl.envs.factory import Task, get_task_file, get_task_name, open_task
from robot_rl.errors import ConfigError, TaskError
from robot_rl.learning.backend.device import limit_threads
from robot_rl.training.collection.episode_source import EpisodeSource
from robot_rl.training.collection.rollout_workers import RolloutWorkerPool
from robot_rl.training.collection.sim_collector import SimCollector
from robot_rl.training.config.observation_keys import includes_camera
from robot_rl.training.config.resolution import limit_random_steps
from robot_rl.training.config.schema import TrainConfig
from robot_rl.training.dataset_loading import count_max_frames, load_datasets
from robot_rl.training.export.onnx_export import write_policy
from robot_rl.training.learner import Learner
from robot_rl.training.loop import SeedRun, TrainingLoop
from robot_rl.training.planning import RunPlan, TrainRequest, plan_run, validate_request
from robot_rl.training.run.capacity import plan_image_storage
from robot_rl.training.run.checkpoint import Checkpoint, TrainingProgress, load_checkpoint
from robot_rl.training.run.directory import (
    create_run_directory,
    get_seed_directory,
    list_run_directories,
    lock_run_directory,
    require_unused_directory,
)
from robot_rl.training.signals import handle_stop_signals
from robot_rl.training.warm_start import load_pretrained_weights

logger = logging.getLogger(__name__)
MAX_SEEDS = 64
POLICY_FILENAME = "policy.onnx"


def train(
    preset: str,
    out: str | Path,
    *,
    task: Task | None = None,
    data: str | Path | Sequence[str | Path] = (),
    steps: int | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    device: str | None = None,
    start: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Path:
    """Train into the new or empty directory `out`, and return the path of the exported policy.

    `start` is a run to fine-tune: its weights, settings and datasets are inherited. `settings` overrides the
    preset, as in {"update.discount": 0.95}. Ctrl-C saves the run and then raises KeyboardInterrupt.

    `seeds` trains that many runs at once, with consecutive seeds from `seed`, each in a subdirectory of
    `out`. The return value is then `out`.
    """
    request = _build_request(preset, task, data, steps, seed, device, start, settings)
    if seeds is not None and not 1 <= seeds <= MAX_SEEDS:
        raise ArgumentError(f"--seeds must be from 1 to {MAX_SEEDS}, but is {seeds}.")
    output_directory = Path(out)
    require_unused_directory(output_directory)
    run_directories = [output_directory]
    if seeds:
        first_seed = request.provisional_config.seed
        run_directories = [get_seed_directory(output_directory, first_seed + index) for index in range(seeds)]
    with _plan_simulated_run(request, task, len(run_directories)) as (plan, collectors):
        _execute_plan(plan, run_directories, collectors, stop=None)
    return output_directory if seeds else output_directory / POLICY_FILENAME


def describe_config(
    preset: str,
    *,
    task: Task | None = None,
    data: str | Path | Sequence[str | Path] = (),
    steps: int | None = None,
    seed: int | None = None,
    device: str | None = None,
    start: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
) -> str:
    """Return the config that `train` would run with, as YAML with each value's origin in a comment.

    The task and the datasets are opened, because defaults depend on them. Nothing is trained or written.
    """
    request = _build_request(preset, task, data, steps, seed, device, start, settings)
    with _plan_simulated_run(request, task, seed_count=1) as (plan, _):
        return plan.resolved.to_yaml()


def resume(
    run: str | Path, *, steps: int | None = None, device: str | None = None, task: Task | None = None
) -> Path:
    """Continue from the last checkpoint, and return the same path as `train`.

    `steps` sets a new total. `task` is required only if training was given an environment object, or a file
    that has since moved.
    """
    directory = Path(run)
    run_directories = list_run_directories(directory)
    # Seeds differ in progress if one was resumed alone, or if the process died between their checkpoints.
    groups: dict[tuple[str, int], list[Checkpoint]] = defaultdict(list)
    with ExitStack() as stack:
        for run_directory in run_directories:
            if run_directory.is_dir():
                stack.enter_context(lock_run_directory(run_directory))
            checkpoint = load_checkpoint(run_directory)
            shared_config = checkpoint.config.model_dump_json(exclude={"seed"})
            groups[shared_config, checkpoint.iteration_count].append(checkpoint)
        for group in groups.values():
            with _open_simulators(group[0].config, task, len(group), group[0].spec) as collectors:
                resume_runs(group, steps, device, collectors)
    return directory / POLICY_FILENAME if run_directories == [directory] else directory


def start_runs(
    preset: str,
    run_directories: Sequence[Path],
    overrides: Mapping[str, Any],
    collectors: Sequence[EpisodeSource],
    stop: Event | None = None,
) -> None:
    """Train new runs with consecutive seeds on the caller's collectors, one for each run.

    An offline run needs no collector, and only checks its datasets' spec against one. Without `stop`, SIGINT
    and SIGTERM stop the runs.
    """
    request = validate_request(preset, overrides)
    require_unused_directory(run_directories[0])
    _execute_plan(plan_run(request, collectors), run_directories, collectors, stop)


def resume_runs(
    checkpoints: Sequence[Checkpoint],
    steps: int | None,
    device: str | None,
    collectors: Sequence[EpisodeSource],
    stop: Event | None = None,
) -> None:
    """Resume runs that differ only in their seeds. The caller holds their locks."""
    first, *others = checkpoints
    config = apply_overrides(first.config, _drop_none_values(steps=steps, device=device), "resume")
    if config.offline:
        completed_steps = first.iteration_count
    else:
        completed_steps = max(checkpoint.progress.steps for checkpoint in checkpoints)
    # A robot finishes its last episode, so a complete run can have more steps than its config.
    if config.steps < min(completed_steps, first.config.steps):
        raise ArgumentError(
            f"{first.run_directory} has already made {completed_steps} steps, but --steps is {config.steps}. "
            "--steps is the new total, so it cannot be lower."
        )
    if collectors:
        first.spec.require_match(
            collectors[0].spec, f"the run {first.run_directory}", config.environment_label
        )
    config = limit_random_steps(config)

    progress_by_run = {checkpoint.run_directory: checkpoint.progress for checkpoint in checkpoints}
    seed_runs, online_capacity = _open_seed_runs(progress_by_run, collectors, config)
    learner = first.restore_learner(config, online_capacity, others)
    remaining_steps = 0 if config.offline else max(0, config.steps - completed_steps)
    max_episode_steps = collectors[0].max_episode_steps if collectors else None
    plan_image_storage(learner, first.run_directory, 0, remaining_steps, max_episode_steps)
    for checkpoint in checkpoints:
        for temporary_path in checkpoint.run_directory.glob(".*.tmp"):
            temporary_path.unlink()
    _train_and_export(learner, seed_runs, stop)


def _build_request(
    preset: str,
    task: Task | None,
    data: str | Path | Sequence[str | Path],
    steps: int | None,
    seed: int | None,
    device: str | None,
    start: str | Path | None,
    settings: Mapping[str, Any] | None,
) -> TrainRequest:
    """Merge the arguments of `train` into `settings`, over which they take priority, and validate them."""
    dataset_directories = [data] if isinstance(data, str | Path) else data
    overrides = dict(settings or {})
    overrides |= _drop_none_values(
        task=None if task is None else get_task_name(task),
        data=[str(directory) for directory in dataset_directories] or None,
        steps=steps,
        seed=seed,
        device=device,
        start=None if start is None else str(start),
    )
    overrides.pop("own_environment", None)  # it follows from the type of `task` alone
    if not isinstance(task, str | Path | None):
        overrides["own_environment"] = True
    return validate_request(preset, overrides)


@contextmanager
def _plan_simulated_run(
    request: TrainRequest, task: Task | None, seed_count: int
) -> Iterator[tuple[RunPlan, list[SimCollector]]]:
    """Open the request's simulator, if it has one, and yield the run's plan and each seed's collector."""
    config = request.provisional_config
    with _open_simulators(config, task, seed_count, _get_requested_spec(config)) as collectors:
        yield plan_run(request, collectors), collectors


def _get_requested_spec(config: TrainConfig) -> Spec | None:
    """For a task with a choice of observations, return the spec of the start run or of the first dataset."""
    if not get_task_file(config.task):
        return None
    if config.start:
        return load_checkpoint(Path(config.start), header_only=True).spec
    return Dataset(config.data[0]).spec if config.data else None


@contextmanager
def _open_simulators(
    config: TrainConfig, task: Task | None, seed_count: int, spec: Spec | None
) -> Iterator[list[SimCollector]]:
    """Yield a collector for each seed, or none for an offline run without a task."""
    if config.robot:
        raise ConfigError(
            f"This run collects episodes from the robot {config.robot} over ROS. Start or resume it with "
            "train.launch.py."
        )
    if task is None and not config.own_environment:
        task = config.task
    if task is not None:
        with open_task(task, spec=spec) as env, closing(RolloutWorkerPool(env, seed_count)) as pool:
            # A renderer does not survive a fork, and goals are sampled from the learner's replay buffer.
            needs_main_process = config.is_conditioned or includes_camera(None, env.spec)
            can_fork = getattr(env, "is_fork_safe", True) and not needs_main_process
            workers = pool if can_fork and (seed_count > 1 or config.overlap) else None
            yield [SimCollector(env, seed_index, workers) for seed_index in range(seed_count)]
    elif config.offline:
        yield []
    elif config.own_environment:
        raise TaskError(
            f"This run was trained on an environment object of the class {config.task}. Resume it with "
            "robot_rl.resume(run, task=env)."
        )
    else:
        raise TaskError(f"The preset {config.preset!r} trains online. Name a task with --task.")


def _execute_plan(
    plan: RunPlan, run_directories: Sequence[Path], collectors: Sequence[EpisodeSource], stop: Event | None
) -> None:
    """Build the learner, create the run directories, load the datasets, and train."""
    config = plan.resolved.config
    progress_by_run = {directory: TrainingProgress() for directory in run_directories}
    seed_runs, online_capacity = _open_seed_runs(progress_by_run, collectors, config)
    dataset_frames = count_max_frames(plan.datasets)
    seeds = range(config.seed, config.seed + len(run_directories))
    learner = Learner(config, plan.spec, seeds, dataset_frames + online_capacity, run_directories[0])

    online_steps = 0 if config.offline else config.steps
    max_episode_steps = collectors[0].max_episode_steps if collectors else None
    plan_image_storage(learner, run_directories[0], dataset_frames, online_steps, max_episode_steps)
    if plan.start_checkpoint:
        load_pretrained_weights(learner, plan.start_checkpoint)
    elif learner.vision and learner.vision.encoders.backbone:
        learner.vision.encoders.backbone.load_weights(config.cameras.weights)
    with ExitStack() as stack:
        for directory in run_directories:
            stack.enter_context(create_run_directory(directory))
        load_datasets(learner, plan.datasets)
        _train_and_export(learner, seed_runs, stop)


def _open_seed_runs(
    progress_by_run: Mapping[Path, TrainingProgress], collectors: Sequence[EpisodeSource], config: TrainConfig
) -> tuple[list[SeedRun], int]:
    """Open each run's collector. Also return the replay capacity, in frames, that they need in total."""
    seed_runs = []
    capacity = 0
    for seed_index, (directory, progress) in enumerate(progress_by_run.items()):
        collector = None if config.offline else collectors[seed_index]
        if collector:
            capacity += collector.open(directory, config, progress)
        seed_runs.append(SeedRun(directory, progress, collector))
    return seed_runs, capacity


def _train_and_export(learner: Learner, seed_runs: Sequence[SeedRun], stop: Event | None) -> None:
    config = learner.config
    loop = TrainingLoop(learner, seed_runs)
    stop_context = nullcontext(stop) if stop else handle_stop_signals()
    with stop_context as stop, limit_threads(config.threads):
        loop.run(stop)
        if learner.iteration_count:
            for seed_index, seed_run in enumerate(seed_runs):
                write_policy(learner, seed_run.directory / POLICY_FILENAME, seed_index)
    if stop.is_set():
        directory = seed_runs[0].directory
        if len(seed_runs) > 1:
            directory = directory.parent
        instruction = "by launching it again" if config.robot else f"with: robot-rl resume {directory}"
        logger.warning("Stopped and saved at step %d. Continue %s", loop.completed_steps, instruction)
        raise KeyboardInterrupt


def _drop_none_values(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}
