"""Recording of a policy's episodes in a simulator."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path

from robot_datasets import Controller, Mark, Observation, Recorder
from robot_datasets.dataset import read_existing_spec
from robot_datasets.errors import ArgumentError
from robot_rl.console import show_progress_bar
from robot_rl.control.onnx_policy import OnnxPolicy
from robot_rl.control.policy_loading import load_policy
from robot_rl.control.rollout import (
    Environment,
    Policy,
    Rollout,
    SeedStream,
    create_episode_rng,
    require_valid_episode_arguments,
)
from robot_rl.envs.factory import Task, create_scripted_policy, get_task_file, get_task_name, open_task
from robot_rl.errors import PolicyError

MAX_CONSECUTIVE_FAILURES = 100


def collect(
    task: Task,
    out: str | Path,
    *,
    policy: str | Path | Policy = "scripted",
    episodes: int = 20,
    seed: int = 0,
    examples_only: bool = False,
) -> Path:
    """Append episodes to the dataset `out`, and return its path.

    `policy` is "scripted", "random", an ONNX file or a Policy. A scripted policy substitutes for an operator:
    its frames get the simulator's success labels, and only episodes that end in success are stored and
    counted. With `examples_only`, only the last frame of each is stored, as a stand-alone success example.
    """
    require_valid_episode_arguments(episodes, seed)
    is_onnx = isinstance(policy, str | Path) and Path(policy).suffix == ".onnx"
    requested_spec = (
        OnnxPolicy(str(policy)).spec if is_onnx and get_task_file(task) else read_existing_spec(Path(out))
    )
    with open_task(task, spec=requested_spec) as env:
        if isinstance(policy, str | Path):
            policy = _load_policy(policy, env, get_task_name(task))
        is_scripted = policy.controller is Controller.SCRIPT
        if examples_only and not is_scripted:
            raise ArgumentError(
                "--examples-only requires --policy scripted: only scripted episodes have success labels."
            )
        recorder = Recorder(out, env.spec)
        # The seed includes the dataset's size, so that a repeated command adds new episodes.
        rngs = (
            create_episode_rng(SeedStream.COLLECTION, seed, recorder.initial_file_count, index)
            for index in count()
        )
        rollouts = (Rollout(env, policy, rng) for rng in rngs)
        if examples_only:
            _collect_examples(rollouts, recorder, episodes)
        else:
            _run_attempts((_record_episode(rollout, recorder, is_scripted) for rollout in rollouts), episodes)
    return Path(out)


def _load_policy(name: str | Path, env: Environment, task: str) -> Policy:
    if name == "scripted":
        return create_scripted_policy(env, task)
    policy = load_policy(name, env.spec, f"the task {task}")
    if isinstance(policy, OnnxPolicy):
        policy.require_goal("Record it with deploy.launch.py, or from Python after calling set_goal.")
    return policy


def _run_attempts(attempts: Iterator[bool], required_count: int) -> None:
    """Advance `attempts`, which yields whether an episode was stored, until `required_count` were."""
    stored_count = 0
    discarded_count = 0
    consecutive_failures = 0
    with show_progress_bar("collect", required_count) as update_progress:
        while stored_count < required_count:
            if next(attempts):
                stored_count += 1
                consecutive_failures = 0
            else:
                discarded_count += 1
                consecutive_failures += 1
            detail = f"{discarded_count} failed and discarded" if discarded_count else ""
            update_progress(stored_count, detail)
            if consecutive_failures == MAX_CONSECUTIVE_FAILURES:
                raise PolicyError(
                    f"The scripted policy failed {consecutive_failures} consecutive episodes, after "
                    f"{stored_count} successes. Record this task with another --policy."
                )


def _record_episode(rollout: Rollout, recorder: Recorder, is_scripted: bool) -> bool:
    """Run and record an episode. Return False if it was discarded, as a failed scripted episode is."""
    with recorder.episode(rollout.first_frame, rewards=True) as writer:
        for step in rollout:
            if is_scripted and rollout.success is not None:
                step = replace(step, frame=replace(step.frame, mark=Mark(rollout.success)))
            writer.append(step)
        if is_scripted and not rollout.success:
            writer.discard()
            return False
    return True


def _collect_examples(rollouts: Iterator[Rollout], recorder: Recorder, example_count: int) -> None:
    """Store the last observation of each successful episode, even if collection is interrupted."""
    examples: list[Observation] = []

    def capture_example(rollout: Rollout) -> bool:
        *_, last_step = rollout
        if rollout.success:
            examples.append(last_step.frame.observation)
        return bool(rollout.success)

    try:
        _run_attempts(map(capture_example, rollouts), example_count)
    finally:
        if examples:
            recorder.add_examples(examples)
