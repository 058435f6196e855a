"""Every model-based preset that learns from rewards, against SAC with the same updates per step.

    python -m benchmarks.model_based
    python -m benchmarks.model_based --task gym/Hopper-v5 --presets mbpo --steps 100000 --every 5000

It plots model_based.png: the return of the exported policies, the model's multi-step prediction error, and
the norm of the backpropagated gradient against the horizon. The same command resumes after an interruption.
"""

from collections.abc import Mapping
from functools import partial
from itertools import count, islice
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
import tyro
from matplotlib.figure import Figure

from benchmarks.support.learning_curves import Curve, Trial, compute_mean_cpu_minutes, measure_curves
from benchmarks.support.reporting import print_report
from robot_datasets import Episode
from robot_rl import open_task
from robot_rl.control.rollout import Rollout, SeedStream, create_episode_rng
from robot_rl.learning.backend.rng import PerSeedRng
from robot_rl.learning.replay.buffer import ReplayBuffer
from robot_rl.model_based.dynamics.model import DynamicsModel, build_transition_set
from robot_rl.model_based.dynamics.prediction_error import compute_rollout_errors
from robot_rl.model_based.policy_gradient import ModelGradientConfig, estimate_model_return
from robot_rl.networks.stochastic_policy import StochasticPolicy
from robot_rl.training.config.resolution import build_config
from robot_rl.training.config.schema import TrainConfig
from robot_rl.training.learner import Learner
from robot_rl.training.run.checkpoint import load_checkpoint

MAX_ROLLOUT_LENGTH = 50
TEST_STEP_COUNT = 2000
GRADIENT_HORIZONS = (1, 2, 5, 10, 20, 50, 100, 200)
GRADIENT_SAMPLE_COUNT = 20


def load_learner_and_model(run_directory: Path) -> tuple[Learner, DynamicsModel]:
    checkpoint = load_checkpoint(run_directory)
    learner = checkpoint.restore_learner(checkpoint.config.model_copy(update={"device": "cpu"}))
    assert learner.model_strategy
    return learner, learner.model_strategy.model


def measure_prediction_errors(run_directory: Path, task: str) -> list[float]:
    """Return the model's error after 1, 2, ... steps, on new episodes of the run's stochastic policy."""
    learner, model = load_learner_and_model(run_directory)
    with open_task(task) as env:
        replay_buffer = ReplayBuffer(env.spec, 1, 2 * TEST_STEP_COUNT + (env.max_episode_steps or 0))
        policy = StochasticPolicy(learner.build_policy(0))
        episode_indices = count()
        while len(replay_buffer.get_transition_indices(0)) < TEST_STEP_COUNT:
            rollout = Rollout(
                env, policy, create_episode_rng(SeedStream.EVALUATION, 1, next(episode_indices))
            )
            steps = list(islice(rollout, TEST_STEP_COUNT))
            replay_buffer.add_episode(Episode.from_steps(rollout.first_frame, steps))
    transitions = build_transition_set(replay_buffer, learner.normalizer, 0)
    errors = compute_rollout_errors(model.model_env.elites, transitions, MAX_ROLLOUT_LENGTH)
    return errors[errors.isfinite()].tolist()


def measure_gradient_norms(run_directory: Path) -> list[float]:
    """Return, for each horizon, the median norm of the undiscounted return's gradient for one start state."""
    learner, model = load_learner_and_model(run_directory)
    actor = learner.actor_critic.actor
    rng = PerSeedRng([0], learner.device)
    dynamics = partial(model.model_env, rng=rng)
    action_size = len(learner.spec.actions)

    def sample_gradient_norm(horizon: int) -> float:
        config = ModelGradientConfig(horizon=horizon, starts=1)
        model_return = estimate_model_return(
            config, dynamics, actor, model.initial_states, 1, rng, action_size
        )
        gradients = torch.autograd.grad(model_return, list(actor.parameters()))
        return float(torch.cat([gradient.flatten() for gradient in gradients]).double().norm())

    median_norms = []
    for horizon in GRADIENT_HORIZONS:
        norms = [sample_gradient_norm(horizon) for _ in range(GRADIENT_SAMPLE_COUNT)]
        median_norms.append(float(np.median(norms)))
    return median_norms


def plot_results(
    path: Path,
    task: str,
    results: dict[str, list[Curve]],
    prediction_errors: dict[str, list[float]],
    gradient_norms: dict[str, list[float]],
) -> None:
    figure = Figure(figsize=(13, 4), layout="constrained")
    return_axes, error_axes, gradient_axes = figure.subplots(1, 3, width_ratios=(4, 3, 3))
    for index, (name, curves) in enumerate(results.items()):
        color = f"C{index}"
        style = {"color": color, "linestyle": "--" if name.startswith("sac") else "-"}
        steps = [point["step"] for point in curves[0]]
        returns = np.array([[point["mean_return"] for point in curve] for curve in curves])
        return_axes.plot(steps, returns.mean(0), label=name, **style)
        return_axes.fill_between(steps, returns.min(0), returns.max(0), color=color, alpha=0.12, lw=0)
        if name in prediction_errors:
            errors = prediction_errors[name]
            error_axes.loglog(range(1, len(errors) + 1), errors, **style)
            gradient_axes.loglog(GRADIENT_HORIZONS, gradient_norms[name], **style)
    return_axes.set(title=f"{task}: mean and range over seeds", xlabel="Environment steps", ylabel="Return")
    error_axes.set(
        title="Model error compounds", xlabel="Rollout length", ylabel="RMS error of the normalised state"
    )
    gradient_axes.set(title="Back-propagated gradient", xlabel="Horizon", ylabel="Norm, for one start")
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside left center")
    figure.savefig(path, dpi=110)


def build_sac_baselines(configs: Mapping[str, TrainConfig]) -> dict[str, tuple[str, dict]]:
    """Return, by name, the preset and settings of one SAC baseline per distinct `updates_per_step`."""
    baselines: dict[str, tuple[str, dict]] = {}
    for config in configs.values():
        settings = config.model_dump(include={"updates_per_step", "random_steps", "bfloat16"})
        settings["update.target_entropy"] = config.update.target_entropy or -1
        baselines.setdefault(f"sac x{config.updates_per_step}", ("sac", settings))
    return baselines


def main(
    out: Path = Path("runs/model_based"),
    task: str = "gym/Reacher-v5",
    presets: tuple[str, ...] = ("mbpo", "mba", "dyna", "mve", "model-pg", "backprop"),
    seeds: tuple[int, ...] = (0, 1, 2),
    steps: int = 1500,
    every: int = 250,
    episodes: int = 50,
    baselines: bool = True,
    jobs: int = 2,
) -> None:
    """Compare presets on one task.

    Args:
        out: Results are saved in a subdirectory that is named after the task.
        every: The steps between evaluations, counted from the end of the random steps.
        baselines: Also run SAC with each preset's updates per step, random steps and precision.
        jobs: The number of concurrent runs, with one thread each.
    """
    directory = out / task.replace("/", "-")
    directory.mkdir(parents=True, exist_ok=True)
    configs = {name: build_config(name, {"task": task}) for name in presets}
    first_evaluation_step = max(config.random_steps for config in configs.values()) + every
    evaluation_steps = range(first_evaluation_step, steps + 1, every)
    if not evaluation_steps:
        raise SystemExit(f"The first evaluation is at step {first_evaluation_step}. Increase --steps.")
    variants: dict[str, tuple[str, dict]] = {name: (name, {}) for name in presets}
    if baselines:
        variants |= build_sac_baselines(configs)

    trials = {}
    for name, (preset, settings) in variants.items():
        prefix = name.replace(" ", "-")
        trials[name] = [
            Trial(
                directory / f"{prefix}-{seed}", preset, task, seed, evaluation_steps, episodes, (), settings
            )
            for seed in seeds
        ]
    results = measure_curves(trials, jobs)
    first_runs = {name: trials[name][0].run_directory for name in presets}
    prediction_errors = {name: measure_prediction_errors(run, task) for name, run in first_runs.items()}
    gradient_norms = {name: measure_gradient_norms(run) for name, run in first_runs.items()}
    plot_path = directory / "model_based.png"
    plot_results(plot_path, task, results, prediction_errors, gradient_norms)

    rows = []
    final_returns = {}
    for name, curves in results.items():
        returns = [curve[-1]["mean_return"] for curve in curves]
        final_returns[name] = returns
        returns_cell = ", ".join(f"{value:.1f}" for value in returns)
        curve_mean = fmean(point["mean_return"] for curve in curves for point in curve)
        rows.append((name, returns_cell, fmean(returns), curve_mean, compute_mean_cpu_minutes(curves)))
    summary = {
        "task": task,
        "steps": evaluation_steps[-1],
        "returns": final_returns,
        "model_error": prediction_errors,
        "horizons": GRADIENT_HORIZONS,
        "gradient_norm": gradient_norms,
        "plot": str(plot_path),
    }
    columns = [task, f"return at {evaluation_steps[-1]:,} steps", "mean", "mean of the curve", "CPU minutes"]
    print_report(columns, rows, summary)


if __name__ == "__main__":
    tyro.cli(main)
