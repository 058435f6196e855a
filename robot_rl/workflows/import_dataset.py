"""Imports other tools' datasets, ROS bags and photos into a dataset."""

import logging
import math
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import get_args

from robot_datasets.atomic_io import find_existing_ancestor
from robot_datasets.dataset import read_existing_spec
from robot_datasets.errors import ArgumentError
from robot_datasets.formats.base import translate_read_errors
from robot_datasets.formats.format_detection import find_main_file, is_lerobot_dataset, open_source
from robot_datasets.formats.import_statistics import SuccessRule
from robot_datasets.formats.importer import ImportOptions, ImportResult, import_episodes
from robot_rl.console import show_progress_bar
from robot_rl.envs.factory import Task, get_task_file
from robot_rl.importers.photo_directory import import_photos
from robot_rl.importers.simulator_replay import ImportTask
from robot_rl.robot.config.robot_config import load_robot

log = logging.getLogger(__name__)
BAG_SUFFIXES = (".mcap", ".db3")
MAX_IMAGE_SIDE = 4096  # pixels


def import_data(
    source: str | Path,
    out: str | Path,
    *,
    episodes: int | None = None,
    task: Task | None = None,
    robot: str | Path | None = None,
    keys: Sequence[str] | None = None,
    success: SuccessRule | None = None,
    last: int = 5,
    demos: bool = True,
    rate: float | None = None,
    size: tuple[int, int] | None = None,
    from_motion: bool = False,
    episode_steps: int | None = None,
    camera: str | None = None,
    resolution: tuple[int, int] | None = None,
) -> int:
    """Add `source` to the dataset `out`, all or none, and return the number of added success examples.

    docs/guides/datasets.md describes the formats and the options. A summary of the import is logged.
    """
    source_path = Path(source)
    output_directory = Path(out)
    if not source_path.exists():
        raise ArgumentError(f"{source_path} does not exist.")
    if task is not None and robot is not None:
        raise ArgumentError("Specify --task or --robot, and not both.")
    _validate_options(success, episodes, last, episode_steps, rate, size)
    robot_config = None if robot is None else load_robot(robot)
    bag_paths = _find_bags(source_path)
    is_lerobot = is_lerobot_dataset(source_path)
    if keys and is_lerobot:
        from robot_datasets.formats.lerobot_import import strip_feature_prefix

        keys = [strip_feature_prefix(key) for key in keys]
    cameras = [name.strip() for name in (camera or "").split(",") if name.strip()]

    with ExitStack() as stack:
        import_task = ImportTask(stack, read_existing_spec(output_directory), keys, cameras, size)
        spec = robot_config.spec if robot_config else None
        if task is not None:
            env = import_task.open_environment(task)
            spec = env.spec
            if episode_steps is None and str(task).startswith("gym/"):
                episode_steps = env.max_episode_steps

        if bag_paths:
            if robot_config is None:
                raise ArgumentError(
                    "Importing a bag requires the robot's description. Pass --robot ROBOT.yaml."
                )
            from robot_rl.importers.rosbag import read_bags

            stack.enter_context(translate_read_errors(source_path))
            bag_spec = robot_config.spec.select_observations(keys) if keys else robot_config.spec
            spool_directory = find_existing_ancestor(output_directory)
            import_source = read_bags(bag_paths, robot_config, bag_spec, from_motion, spool_directory)
        elif is_lerobot or find_main_file(source_path):
            import_source = stack.enter_context(
                open_source(source_path, import_task.replay_demos, episode_steps)
            )
            if not import_task.constrains_spec:
                spec = None
            if keys and get_task_file(import_task.task):
                keys = import_task.add_camera_keys(keys)
        else:
            return import_photos(source_path, output_directory, spec, camera, resolution, episodes)

        options = ImportOptions(
            keys=list(dict.fromkeys(keys)) if keys else None,
            success_rule=success,
            success_frame_count=last,
            rate_hz=rate,
            image_size=size,
            as_demos=demos,
            max_episode_count=episodes,
        )
        total = min(import_source.episode_count, episodes or import_source.episode_count)
        with show_progress_bar("import", total) as update_progress:

            def report_progress(read_count: int) -> None:
                update_progress(min(read_count, total), "")

            result = import_episodes(import_source, output_directory, options, spec, report_progress)
    _log_result(import_source.format, result, options)
    return result.example_count


def _validate_options(
    success: SuccessRule | None,
    episodes: int | None,
    last: int,
    episode_steps: int | None,
    rate: float | None,
    size: tuple[int, int] | None,
) -> None:
    if success is not None and success not in get_args(SuccessRule):
        raise ArgumentError(f"--success must be one of {', '.join(get_args(SuccessRule))}, not {success!r}.")
    for flag, value in (("--episodes", episodes), ("--last", last), ("--episode-steps", episode_steps)):
        if value is not None and value < 1:
            raise ArgumentError(f"{flag} must be 1 or more, not {value}.")
    if rate is not None and not 0 < rate < math.inf:
        raise ArgumentError(f"--rate must be above 0 and finite, not {rate}.")
    if size and not all(1 <= side <= MAX_IMAGE_SIDE for side in size):
        raise ArgumentError(f"--size must be a width and a height from 1 to {MAX_IMAGE_SIDE}, not {size}.")


def _is_bag(path: Path) -> bool:
    return path.suffix in BAG_SUFFIXES or (path / "metadata.yaml").is_file()


def _find_bags(source: Path) -> list[Path]:
    """List the bags in `source`, which may be a bag, one file of a bag, or a directory of either."""
    if _is_bag(source):
        return [source]
    if not source.is_dir():
        return []
    bag_paths = []
    for path in sorted(source.glob("[!.]*")):
        if _is_bag(path):
            bag_paths.append(path)
        elif path.is_dir():  # A killed bag recorder leaves no metadata.yaml.
            bag_paths += sorted(child for child in path.iterdir() if child.suffix in BAG_SUFFIXES)
    return bag_paths


def _log_result(format_name: str, result: ImportResult, options: ImportOptions) -> None:
    log.info(
        "Read %s: %d episodes, %d transitions.", format_name, result.episode_count, result.transition_count
    )
    if options.max_episode_count and result.episode_count < options.max_episode_count:
        log.warning(
            "--episodes is %d, and the source has only %d.", options.max_episode_count, result.episode_count
        )
    if result.success_rule == "last" and not options.success_rule:
        log.warning(
            "The source has no success labels, so the last %d frames of each episode were marked as success. "
            "If some episodes fail, correct them in `robot-rl data view`, or use --success none.",
            options.success_frame_count,
        )
        return
    descriptions = {
        "flags": "Success is from the source's flags.",
        "rewards": "Success is from the source's rewards: the higher of their two values.",
        "last": f"Success is the last {options.success_frame_count} frames of each episode.",
        "none": "No frame was marked.",
    }
    log.info("%s", descriptions[result.success_rule])
