"""The commands under `robot-rl data`. As in commands.py, they import their dependencies when they run."""

import re
from dataclasses import asdict
from itertools import chain
from json import dumps
from pathlib import Path
from threading import Event
from typing import Annotated, Literal

from tyro.conf import UseAppendAction, arg

import robot_rl
from robot_rl.cli.commands import TaskArgument

DatasetArgument = Annotated[Path, arg(metavar="DATASET")]
ImageSizeOption = Annotated[tuple[int, int] | None, arg(metavar="WIDTH HEIGHT")]
KeysOption = Annotated[UseAppendAction[list[list[str]]], arg(metavar="KEY...", help_behavior_hint="")]

_FRAME_INDEX_PATTERN = r"-?\d{1,9}"


def print_dataset_info(dataset: DatasetArgument, /, json: bool = False) -> None:
    """Print a dataset's spec and its counts of episodes, transitions and examples.

    Args:
        dataset: The dataset directory.
        json: Print the result as one JSON object.
    """
    from robot_datasets import Dataset

    info = Dataset(dataset).info()
    print(dumps(asdict(info)) if json else info)


def check_dataset(dataset: DatasetArgument, /, json: bool = False) -> int:
    """Check for corruption, time gaps, NaN, no motion, saturation, frozen cameras and too few examples.

    Args:
        dataset: The dataset directory. The exit status is 1 if there is any finding.
        json: Print the findings as one JSON object.
    """
    from robot_datasets.checks import check

    findings = check(dataset)
    if json:
        print(dumps({"findings": [asdict(finding) for finding in findings]}))
    elif findings:
        print(*findings, sep="\n")
    else:
        print("Nothing is wrong.")
    return 1 if findings else 0


def view_dataset(dataset: DatasetArgument, /, port: int = 0) -> None:
    """View a dataset in a browser, and edit its success labels.

    Args:
        dataset: The dataset directory.
        port: The TCP port on 127.0.0.1. 0 selects a free port.
    """
    with robot_rl.view_data(dataset, port=port) as url:
        print(f"Open {url}\nPress Ctrl-C to stop the server.", flush=True)
        Event().wait()


def label_frames(
    dataset: DatasetArgument,
    episode: Annotated[str, arg(metavar="EPISODE")],
    /,
    frames: Annotated[str, arg(metavar="START:STOP")],
    solved: Literal["yes", "no", "unknown"] = "yes",
) -> None:
    """Set the success label of a range of frames. `data undo` reverts it.

    Args:
        dataset: The dataset directory.
        episode: The episode's index, from 0, or its filename.
        frames: A Python slice or index: 80:101, 80: or 90. For the last ten frames, --frames=-10:
        solved: The label. Frames labelled yes are the success examples.
    """
    from robot_datasets import Mark, editor

    changed_count = editor.mark(dataset, episode, _parse_frame_range(frames), Mark[solved.upper()])
    print(f"Changed the marks of {changed_count} frames.")


def _parse_frame_range(text: str) -> slice:
    from robot_datasets.errors import ArgumentError

    compact_text = text.replace(" ", "")
    if re.fullmatch(_FRAME_INDEX_PATTERN, compact_text):
        index = int(compact_text)
        return slice(index, None if index == -1 else index + 1)
    match = re.fullmatch(f"({_FRAME_INDEX_PATTERN})?:({_FRAME_INDEX_PATTERN})?", compact_text)
    if not match:
        raise ArgumentError(f"--frames takes START:STOP, as in 80:101, or one index, but got {text!r}.")
    start, stop = (None if bound is None else int(bound) for bound in match.groups())
    return slice(start, stop)


def drop_episodes(
    dataset: DatasetArgument, episodes: Annotated[list[str], arg(metavar="EPISODE...")], /
) -> None:
    """Move episodes to DATASET/.dropped. `data undo` restores them.

    Args:
        dataset: The dataset directory.
        episodes: Episode indices, from 0, or filenames. Later episodes are renumbered.
    """
    from robot_datasets import editor

    filenames = editor.drop(dataset, episodes)
    print(f"Dropped {', '.join(filenames)}. `robot-rl data undo` reverts this.")


def undo_edit(dataset: DatasetArgument, /) -> None:
    """Revert the latest `data mark` or `data drop`. Repeat it to revert earlier edits.

    Args:
        dataset: The dataset directory.
    """
    from robot_datasets import editor

    print(f"Undid {editor.undo(dataset)}.")


def merge_datasets(datasets: Annotated[list[Path], arg(metavar="DATASET...")], /, out: Path) -> None:
    """Copy datasets into one. The sources are not modified.

    Args:
        datasets: The source dataset directories.
        out: A new dataset directory, or an existing dataset to append to.
    """
    from robot_datasets import editor

    print(f"Added {editor.merge(datasets, out)} files to {out}.")


def import_dataset(
    source: Annotated[Path, arg(metavar="SOURCE")],
    /,
    out: Path,
    episodes: int | None = None,
    robot: Annotated[Path | None, arg(metavar="ROBOT.yaml")] = None,
    task: TaskArgument | None = None,
    keys: KeysOption = [],  # noqa: B006
    success: Literal["flags", "rewards", "last", "none"] | None = None,
    last: int = 5,
    not_demos: bool = False,
    rate: float | None = None,
    size: ImageSizeOption = None,
    from_motion: bool = False,
    episode_steps: int | None = None,
    camera: str | None = None,
    resolution: ImageSizeOption = None,
) -> None:
    """Import episodes from another format, or photos as success examples.

    Args:
        source: A ROS 2 bag or a directory of bags, a robomimic file, raw robosuite demonstrations, a D4RL,
            Minari or LeRobot v3 dataset, or a directory of photos.
        out: The dataset directory.
        episodes: Import only the first N episodes or photos. By default all.
        robot: The robot that the data is from. Required for a bag.
        task: The simulated task that the data is from. robosuite states are replayed in it.
        keys: The observation keys to import. By default all.
        success: The source of the success labels. By default flags if there are any, otherwise rewards if
            they have two values, otherwise last.
        last: With --success last: the number of frames at the end of each episode to label as successes.
        not_demos: Exclude the episodes from behaviour cloning, as for those of a random policy.
        rate: The control rate in Hz, if the source does not store it.
        size: Downscale camera images to this size in pixels, or render them at it.
        from_motion: For a bag without commands: reconstruct the actions from the arm's measured motion.
        episode_steps: For D4RL data without timeouts: the episode time limit, in steps.
        camera: For photos: their observation key, if there are several cameras. For robosuite states: the
            cameras to render, as in agentview,robot0_eye_in_hand.
        resolution: For photos: the camera's native resolution. Required only if robot.yaml crops its images.
    """
    key_names = [name.strip() for argument in chain(*keys) for name in argument.split(",") if name.strip()]
    example_count = robot_rl.import_data(
        source,
        out,
        episodes=episodes,
        task=task,
        robot=robot,
        keys=key_names or None,
        success=success,
        last=last,
        demos=not not_demos,
        rate=rate,
        size=size,
        from_motion=from_motion,
        episode_steps=episode_steps,
        camera=camera,
        resolution=resolution,
    )
    print(f"Added {example_count} examples to {out}.")


def export_dataset(
    dataset: DatasetArgument, /, out: Path, format: Literal["robomimic", "lerobot"] | None = None
) -> None:
    """Export a dataset's episodes in the robomimic or LeRobot v3 format.

    Args:
        dataset: The dataset directory.
        out: A new file for robomimic, or a new directory for LeRobot.
        format: By default robomimic if --out ends in .hdf5, and otherwise lerobot.
    """
    print(f"Exported: {robot_rl.export_data(dataset, out, format=format)}")
