"""The complete workflow on the built-in simulated arm: record, train, export and evaluate."""

import logging
from pathlib import Path

from robot_datasets.errors import OutputPathError
from robot_rl.control.evaluation_result import EvaluationResult
from robot_rl.envs.mujoco_rendering import require_graphics
from robot_rl.reports.metric_plots import save_learning_curve
from robot_rl.reports.run_groups import RunSummary
from robot_rl.training.api import train
from robot_rl.workflows.collect import collect
from robot_rl.workflows.evaluate import evaluate

log = logging.getLogger(__name__)

TASK = "arm/lift"
DEMONSTRATION_COUNT = 20
DEFAULT_STEPS = 5000


def demo(out: str | Path | None = None, *, steps: int | None = None, seed: int = 0) -> EvaluationResult:
    """Record scripted demonstrations, train `rce`, export the policy and evaluate it.

    Writes dataset/, run/, video.mp4 and curve.png to `out`, which defaults to a new directory under runs/.
    """
    output_directory = Path(out) if out else _find_unused_directory()
    dataset_directory = output_directory / "dataset"
    run_directory = output_directory / "run"
    video_path = output_directory / "video.mp4"
    curve_path = output_directory / "curve.png"
    for path in (run_directory, dataset_directory, video_path, curve_path):
        if path.exists():
            raise OutputPathError(
                f"{path} already exists, and the demo does not overwrite it. Choose another --out."
            )
    require_graphics("The demo's video")
    if steps is None:
        steps = DEFAULT_STEPS

    log.info(
        "1/3 Recording %d scripted demonstrations of %s, with success labels.", DEMONSTRATION_COUNT, TASK
    )
    collect(TASK, dataset_directory, episodes=DEMONSTRATION_COUNT, seed=seed)
    log.info("2/3 Training from those success examples, without rewards.")
    policy_path = train("rce", run_directory, task=TASK, data=dataset_directory, steps=steps, seed=seed)
    title = f"rce on {TASK}, from {DEMONSTRATION_COUNT} scripted demos"
    save_learning_curve(RunSummary.from_directory(run_directory), curve_path, title)
    log.info("3/3 Evaluating the exported policy on held-out episodes.")
    result = evaluate(policy_path, TASK, seed=seed, video=video_path)
    log.info("Policy: %s\nVideo:  %s\nCurve:  %s", policy_path, video_path, curve_path)
    return result


def _find_unused_directory() -> Path:
    directory = Path("runs/demo")
    number = 1
    while directory.exists():
        number += 1
        directory = Path(f"runs/demo-{number}")
    return directory
