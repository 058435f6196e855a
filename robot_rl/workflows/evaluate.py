"""Evaluation of an exported policy, on episodes that collection and training never use."""

import logging
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from robot_datasets.errors import ArgumentError
from robot_rl.console import show_progress_bar
from robot_rl.control.evaluation_result import EvaluationResult
from robot_rl.control.onnx_policy import OnnxPolicy
from robot_rl.control.rollout import (
    Environment,
    Rollout,
    SeedStream,
    create_episode_rng,
    require_valid_episode_arguments,
)
from robot_rl.envs.factory import Task, get_task_name, open_task
from robot_rl.errors import PolicyError
from robot_rl.reports.video_writer import open_video_writer

log = logging.getLogger(__name__)

VIDEO_EPISODE_COUNT = 5


def evaluate(
    policy: str | Path,
    task: Task,
    *,
    episodes: int = 100,
    seed: int = 0,
    video: str | Path | None = None,
    goal: Mapping[str, Any] | str | Path | None = None,
    stop_after_success: int | None = None,
) -> EvaluationResult:
    """Evaluate the ONNX file `policy`. `video` is an .mp4 or .gif file for the first five episodes.

    A `c-learning` policy needs a `goal`: a dataset with success examples, or values for its goal keys.
    `stop_after_success` overrides the policy's step count. With 0, the success classifier ends no episode.
    """
    require_valid_episode_arguments(episodes, seed)
    onnx_policy = OnnxPolicy(policy)
    if goal is not None:
        onnx_policy.set_goal(goal)
    onnx_policy.require_goal("Give a dataset with success examples as --goal.")
    if stop_after_success is not None:
        if stop_after_success < 0:
            raise ArgumentError(f"--stop-after-success must be 0 or more, but is {stop_after_success}.")
        if stop_after_success and not onnx_policy.has_success_classifier:
            raise PolicyError(f"--stop-after-success needs a success classifier, and {policy} has none.")
        onnx_policy.stop_after_success = stop_after_success or None
    with open_task(task, video=video is not None, spec=onnx_policy.spec) as env:
        onnx_policy.spec.require_match(env.spec, f"the policy {policy}", f"the task {get_task_name(task)}")
        return _run_episodes(env, onnx_policy, episodes, seed, Path(video) if video else None)


def _run_episodes(
    env: Environment, policy: OnnxPolicy, episode_count: int, seed: int, video_path: Path | None
) -> EvaluationResult:
    success_at_end = []
    success_at_any_step = []
    success_at_classifier_stop = []
    returns = []
    with (
        open_video_writer(video_path, env.spec.rate_hz) if video_path else nullcontext() as write_image,
        show_progress_bar("eval", episode_count) as update_progress,
    ):
        for index in range(episode_count):
            rollout = Rollout(env, policy, create_episode_rng(SeedStream.EVALUATION, seed, index))
            for _ in rollout:
                if write_image and index < VIDEO_EPISODE_COUNT:
                    write_image(env.render())
            success_at_end.append(rollout.success)
            success_at_any_step.append(rollout.any_step_success)
            returns.append(rollout.total_reward)
            if rollout.stopped_by_classifier:
                success_at_classifier_stop.append(rollout.success)
            update_progress(index + 1, "")
    if policy.stop_after_success:
        log.info(
            "The success classifier ended %d of %d episodes, %d of them unsolved.",
            len(success_at_classifier_stop),
            episode_count,
            success_at_classifier_stop.count(False),
        )
    return EvaluationResult.from_episodes(
        success_at_end,
        returns,
        success_at_any_step,
        success_at_classifier_stop if policy.stop_after_success else None,
    )
