"""Plots of training metrics: means over seeds for the report, and one run's learning curve."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import TABLEAU_COLORS, to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from scipy import stats

from robot_rl.reports.run_groups import RunGroup, RunSummary

MAX_BINS = 30
EPISODES_PER_BIN = 5
MOVING_AVERAGE_EPISODES = 10
GROUP_COLORS = [to_hex(color) for color in TABLEAU_COLORS]
# Metrics that are logged once for each episode. All others are the learner's diagnostics.
EPISODE_METRIC_TITLES = {
    "success": "Success rate with exploration",
    "return": "Return with exploration",
    "judged_solved": "Success rate according to the classifier",
    "takeover": "Intervention rate",
}
FRACTION_METRICS = ("success", "judged_solved", "takeover")
ROBOT_TIME_LABEL = "Robot minutes of online training"


def get_group_color(group_index: int) -> str:
    return GROUP_COLORS[group_index % len(GROUP_COLORS)]


def render_metric_svg(groups: Sequence[RunGroup], metric: str) -> bytes:
    """Plot each group's mean and 95% band: against robot minutes for an episode metric, otherwise steps."""
    is_episode_metric = metric in EPISODE_METRIC_TITLES
    if is_episode_metric:
        figure = Figure(figsize=(6.4, 3.4))
        figure.subplots_adjust(left=0.11, bottom=0.15, right=0.98, top=0.97)
    else:
        figure = Figure(figsize=(3.6, 2.3))
        figure.subplots_adjust(left=0.17, bottom=0.2, right=0.95, top=0.93)
    axes = figure.subplots()
    for index, group in enumerate(groups):
        _plot_group(axes, group, metric, get_group_color(index))
    _style_axes(axes, metric)
    if metric in FRACTION_METRICS:
        axes.set_ylim(-0.02, 1.02)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()


def save_learning_curve(run: RunSummary, output_path: Path, title: str) -> None:
    """Plot the success of each training episode, against the time that a robot would have taken."""
    minutes, successes = _extract_series(run, "success").T
    moving_average = [
        successes[max(0, stop - MOVING_AVERAGE_EPISODES) : stop].mean()
        for stop in range(1, len(successes) + 1)
    ]
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.plot(minutes, successes, ".", color="0.65", label="one episode")
    axes.plot(minutes, moving_average, linewidth=2, label=f"mean of the last {MOVING_AVERAGE_EPISODES}")
    axes.set(title=title, ylabel=EPISODE_METRIC_TITLES["success"])
    _style_axes(axes, "success")
    axes.legend(frameon=False, loc="lower right", borderaxespad=1.5)
    figure.savefig(output_path, dpi=150)


def aggregate_seeds(
    seed_series: Sequence[np.ndarray], rows_per_bin: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Bin each seed's (x, y) rows by x. Return the bin centres, means, and half-widths of the 95% intervals.

    The interval is Student's t, over the seeds' means in a bin. It is NaN where only one seed has data.
    Empty bins are omitted.
    """
    max_row_count = max(len(series) for series in seed_series)
    bin_count = min(MAX_BINS, max(1, max_row_count // rows_per_bin))
    max_x = max(series[:, 0].max() for series in seed_series)
    edges = np.linspace(0, max_x or 1, bin_count + 1)
    seed_means_by_bin: list[list[float]] = [[] for _ in range(bin_count)]
    for series in seed_series:
        x, y = series.T
        # The factor keeps a value on an edge in the lower bin, despite rounding.
        bin_indices = (edges.searchsorted(x * (1 - 1e-9)) - 1).clip(0, bin_count - 1)
        for index in np.unique(bin_indices):
            seed_means_by_bin[index].append(y[bin_indices == index].mean())
    rows = [
        (center, np.mean(seed_means), _compute_half_width(seed_means))
        for center, seed_means in zip((edges[:-1] + edges[1:]) / 2, seed_means_by_bin, strict=True)
        if seed_means
    ]
    centers, means, half_widths = np.array(rows).T
    return centers, means, half_widths


def _compute_half_width(samples: Sequence[float]) -> float:
    """Return the half-width of the 95% confidence interval of the mean."""
    if len(samples) < 2:
        return np.nan
    standard_error = np.std(samples, ddof=1) / len(samples) ** 0.5
    return stats.t.ppf(0.975, df=len(samples) - 1) * standard_error


def _plot_group(axes: Axes, group: RunGroup, metric: str, color: str) -> None:
    seed_series = [_extract_series(run, metric) for run in group.runs]
    seed_series = [series for series in seed_series if len(series)]
    if not seed_series:
        return
    is_episode_metric = metric in EPISODE_METRIC_TITLES
    x, means, half_widths = aggregate_seeds(seed_series, EPISODES_PER_BIN if is_episode_metric else 1)
    lower = means - half_widths
    upper = means + half_widths
    if metric in FRACTION_METRICS:
        lower = lower.clip(0, 1)
        upper = upper.clip(0, 1)
    line_format = "-" if len(x) > 1 else "o"
    axes.plot(x, means, line_format, color=color, linewidth=2 if is_episode_metric else 1.3)
    axes.fill_between(x, lower, upper, color=color, alpha=0.18, linewidth=0)


def _style_axes(axes: Axes, metric: str) -> None:
    axes.set(xlabel=ROBOT_TIME_LABEL if metric in EPISODE_METRIC_TITLES else "Steps", xlim=(0, None))
    if metric in FRACTION_METRICS:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)


def _extract_series(run: RunSummary, metric: str) -> np.ndarray:
    """Return (x, value) rows, of shape (N, 2). x is in robot minutes for an episode metric, else in steps."""
    steps_per_unit = run.steps_per_minute if metric in EPISODE_METRIC_TITLES else 1
    rows = [(row["step"] / steps_per_unit, row[metric]) for row in run.metrics if metric in row]
    return np.array(rows).reshape(-1, 2)
