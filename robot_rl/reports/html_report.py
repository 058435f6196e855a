"""The report: one HTML file with embedded plots and videos. The template escapes all values."""

from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from robot_datasets.atomic_io import atomic_write
from robot_rl.reports.metric_plots import EPISODE_METRIC_TITLES, get_group_color, render_metric_svg
from robot_rl.reports.run_groups import RunGroup, find_differing_settings

COUNTER_METRICS = ("step", "seconds", "episode")  # not plotted


def write_report(groups: Sequence[RunGroup], output_path: Path) -> Path:
    runs = [run for group in groups for run in group.runs]
    metrics = dict.fromkeys(metric for run in runs for row in run.metrics for metric in row)
    episode_plots = {
        title: render_metric_svg(groups, metric)
        for metric, title in EPISODE_METRIC_TITLES.items()
        if metric in metrics
    }
    diagnostic_plots = {
        metric: render_metric_svg(groups, metric)
        for metric in metrics
        if metric not in EPISODE_METRIC_TITLES and metric not in COUNTER_METRICS
    }
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["data_url"] = _encode_data_url
    html = environment.get_template("report.html").render(
        title=groups[0].name if len(groups) == 1 else f"{len(runs)} runs",
        groups=groups,
        group_colors=[get_group_color(index) for index in range(len(groups))],
        episode_plots=episode_plots,
        diagnostic_plots=diagnostic_plots,
        setting_keys=find_differing_settings(groups),
    )
    output_path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(output_path) as temporary_path:
        # A path that is not valid UTF-8 contains surrogates, which cannot be encoded.
        temporary_path.write_text(html, encoding="utf-8", errors="xmlcharrefreplace")
    return output_path


def _encode_data_url(content: bytes, content_type: str) -> str:
    return f"data:{content_type};base64,{b64encode(content).decode()}"
