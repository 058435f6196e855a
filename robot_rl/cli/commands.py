"""The top-level commands. tyro derives the flags from each signature, and the help from each docstring.

Commands import their dependencies when they run, so that --help is fast and a robot needs no torch.
"""

import subprocess
import sys
from dataclasses import asdict
from itertools import chain
from json import dumps
from pathlib import Path
from typing import Annotated, Any, Literal

from tyro.conf import UseAppendAction, arg

import robot_rl

TaskArgument = Annotated[str, arg(metavar="TASK")]
RunArgument = Annotated[Path, arg(metavar="RUN")]
# These options append, because a repeated option would otherwise silently replace its earlier values.
DatasetsOption = Annotated[
    UseAppendAction[list[list[Path]]], arg(metavar="DATASET...", help_behavior_hint="")
]
OverridesOption = Annotated[
    UseAppendAction[list[list[str]]], arg(name="set", metavar="KEY=VALUE...", help_behavior_hint="")
]


def run_demo(out: Path | None = None, steps: int | None = None, seed: int = 0) -> None:
    """Record demonstrations of arm/lift, train without rewards, export and evaluate.

    Args:
        out: Output directory for the dataset, the run, a video and a learning curve. By default a new
            directory under runs/.
        steps: Environment steps of online training. By default 5000.
        seed: Random seed of the demonstrations, the training and the evaluation.
    """
    print(robot_rl.demo(out, steps=steps, seed=seed))


def collect_episodes(
    task: TaskArgument,
    /,
    out: Path,
    policy: str = "scripted",
    episodes: int = 20,
    seed: int = 0,
    examples_only: bool = False,
) -> None:
    """Append simulated episodes to a dataset.

    Args:
        task: arm/reach, arm/push, arm/lift, arm/drawer, robosuite/NAME, metaworld/NAME, gym/ID, or a
            robomimic FILE.hdf5.
        out: The dataset directory.
        policy: scripted, random or FILE.onnx. Only scripted episodes get success labels.
        episodes: Number of episodes to add. Failed scripted episodes are discarded and not counted.
        seed: Random seed. It is combined with the dataset's file count, so a repeated command adds new
            episodes.
        examples_only: Store only the last frame of each episode, as a success example.
    """
    robot_rl.collect(task, out, policy=policy, episodes=episodes, seed=seed, examples_only=examples_only)
    print(f"Added {episodes} {'examples' if examples_only else 'episodes'} to {out}.")


def train_policy(
    preset: Annotated[str, arg(metavar="PRESET")],
    /,
    out: Path | None = None,
    task: TaskArgument | None = None,
    data: DatasetsOption = [],  # noqa: B006
    steps: int | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    device: str | None = None,
    start: Annotated[Path | None, arg(metavar="RUN")] = None,
    overrides: OverridesOption = [],  # noqa: B006
    print_config: bool = False,
) -> None:
    """Train a policy and export it to ONNX. Ctrl-C saves a checkpoint.

    Args:
        preset: The algorithm. From success examples: rce, rce-offline, rce-mbpo, rce-paper or sqil.
            Behaviour cloning: bc. From rewards: sac, mbpo, mve, mba, dyna, model-pg or backprop.
            For tasks or goals that are chosen after training: successor or c-learning.
        out: A new directory for the run. Required, except with --print-config.
        task: The environment for online training: a task name, or a robomimic FILE.hdf5. rce-offline and bc
            need none. With --data, it is also optional for mbpo, mba, dyna, successor and c-learning.
        data: Datasets of demonstrations, success examples or episodes with rewards, to load into the replay
            buffer.
        steps: Environment steps, or gradient steps in an offline run. By default the preset's value.
        seed: Random seed. By default 0.
        seeds: Train this many consecutive seeds at once, starting at --seed, into OUT/seed-S. They use one
            GPU.
        device: cpu, cuda or cuda:N. By default a GPU, if there is one.
        start: A run to fine-tune, such as one of rce-offline. Its settings and datasets are inherited.
        overrides: Override settings of the preset, as in --set update.discount=0.95.
        print_config: Print the resolved config as YAML, with the origin of each value, and train nothing.
    """
    from robot_datasets.errors import ArgumentError
    from robot_rl.config_loading import parse_override

    options: dict[str, Any] = {
        "task": task,
        "data": list(chain(*data)),
        "steps": steps,
        "seed": seed,
        "device": device,
        "start": start,
        "settings": dict(parse_override(text, "--set") for text in chain(*overrides)),
    }
    if print_config:
        from robot_rl.training.api import describe_config

        print(describe_config(preset, **options), end="")
        return
    if out is None:
        raise ArgumentError("--out is required: pass a new directory for the run.")
    output_path = robot_rl.train(preset, out, seeds=seeds, **options)
    _print_policy_paths(output_path)
    if preset == "successor" and not seeds:
        print(
            "This policy has no task and stays idle. "
            f"Give it one with: robot-rl retarget {out} --data DATASET --out FILE.onnx"
        )


def resume_run(
    run: RunArgument, /, steps: int | None = None, device: str | None = None, task: TaskArgument | None = None
) -> None:
    """Resume a run exactly from its last checkpoint.

    Args:
        run: The run directory, or the --out directory of a multi-seed run.
        steps: A new total step count, to train for longer.
        device: cpu, cuda or cuda:N. By default the run's device.
        task: The new path of the run's robomimic FILE.hdf5, if the file has moved.
    """
    _print_policy_paths(robot_rl.resume(run, steps=steps, device=device, task=task))


def _print_policy_paths(output_path: Path) -> None:
    """`output_path` is one policy file, or the directory of a multi-seed run."""
    policy_paths = sorted(output_path.glob("*/policy.onnx")) if output_path.is_dir() else [output_path]
    for policy_path in policy_paths:
        print(f"Policy: {policy_path}")


def export_policy(run: RunArgument, /, out: Path, overwrite: bool = False) -> None:
    """Export a run's latest checkpoint to one ONNX file, verified against torch.

    Args:
        run: The run directory.
        out: The output file, FILE.onnx.
        overwrite: Replace the output file if it exists.
    """
    print(f"Policy: {robot_rl.export(run, out, overwrite=overwrite)}")


def evaluate_policy(
    policy: Annotated[Path, arg(metavar="FILE.onnx")],
    /,
    task: TaskArgument,
    episodes: int = 100,
    seed: int = 0,
    video: Path | None = None,
    goal: Annotated[Path | None, arg(metavar="DATASET")] = None,
    stop_after_success: Annotated[int | None, arg(metavar="STEPS")] = None,
    json: bool = False,
) -> None:
    """Evaluate an ONNX policy on held-out episodes.

    Args:
        policy: An exported policy.
        task: The task that the policy was trained for: a task name, or a robomimic FILE.hdf5.
        episodes: Number of evaluation episodes.
        seed: Random seed. Evaluation never repeats an episode of data collection or training.
        video: An .mp4 or .gif file in which to record the first five episodes.
        goal: For a goal-conditioned (c-learning) policy: a dataset whose most typical success example (the
            medoid) is the goal.
        stop_after_success: End an episode once the policy's success classifier has reported success for this
            many consecutive steps. 0 disables this. By default the value stored in the policy.
        json: Print the result as one JSON object.
    """
    result = robot_rl.evaluate(
        policy,
        task,
        episodes=episodes,
        seed=seed,
        video=video,
        goal=goal,
        stop_after_success=stop_after_success,
    )
    print(dumps(asdict(result)) if json else result)


def retarget_policy(
    run: RunArgument,
    /,
    data: Annotated[Path, arg(metavar="DATASET")],
    out: Path,
    source: Literal["examples", "rewards"] | None = None,
    overwrite: bool = False,
) -> None:
    """Derive a policy for a new task from a `successor` run, without further training.

    Args:
        run: The run directory.
        data: A dataset with success examples of the new task, or episodes with its rewards.
        out: The output file, FILE.onnx.
        source: What the task's reward weights are fitted to. By default the examples, if there are any.
        overwrite: Replace the output file if it exists.
    """
    print(robot_rl.retarget(run, data, out, source=source, overwrite=overwrite))


def check_robot(robot: Annotated[Path, arg(metavar="ROBOT.yaml")], /) -> int:
    """Check a robot.yaml against the live ROS topics. The robot does not move.

    Args:
        robot: The robot's configuration file.
    """
    # The check is a ROS node. ros_nodes depends on this package, so it cannot be imported here.
    return subprocess.call([sys.executable, "-m", "ros_nodes", "doctor", robot])


def run_sweep(
    file: Annotated[Path, arg(metavar="FILE.yaml")], /, out: Path, address: str | None = None
) -> None:
    """Train a grid of presets, tasks, seeds and settings on Ray, and write a report.

    Args:
        file: The sweep file, as described in docs/guides/sweeps.md.
        out: The output directory. Runs that it already contains are skipped.
        address: HOST:PORT of a Ray cluster. By default Ray starts on this machine only.
    """
    print(f"Report: {robot_rl.sweep(file, out, address=address)}")


def create_report(
    runs: Annotated[list[Path], arg(metavar="RUN...")],
    /,
    out: Path,
    task: TaskArgument | None = None,
    episodes: int = 20,
) -> None:
    """Compare runs in one HTML file: learning curves, diagnostics, settings, results and videos.

    Args:
        runs: The run directories. Runs that differ only in their seed are grouped.
        out: The output file, FILE.html.
        task: The evaluation task for runs that were not trained on a simulated task.
        episodes: Number of evaluation episodes for each policy. 0 omits evaluation and videos.
    """
    print(f"Report: {robot_rl.report(runs, out, task=task, episodes=episodes)}")
