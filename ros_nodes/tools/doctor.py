"""Checks robot.yaml against the live topics, and prints the result. It publishes nothing."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Table

from robot_rl.robot.bringup.topic_checks import TopicReport
from robot_rl.robot.config.robot_config import load_robot

COLUMNS = ("", "use", "topic", "type", "qos", "rate", "delay", "content")
REDIRECTED_WIDTH = 200  # characters


def main(arguments: list[str]) -> int:
    robot = load_robot(Path(*arguments[:1]))
    # This import needs ROS, and robot.yaml's errors are reported without it.
    from ros_nodes.tools.topic_sampler import sample_topics

    reports, robot_warnings = sample_topics(robot)
    _print_table(reports)
    errors = [report.error for report in reports if report.error]
    warnings = [report.warning for report in reports if report.warning] + robot_warnings
    print()
    for error in dict.fromkeys(errors):
        print(f"Fix: {error}")
    for warning in dict.fromkeys(warnings):
        print(f"Note: {warning}")
    print(f"{robot.name} is not ready." if errors else f"{robot.name} is ready.")
    return 1 if errors else 0


def _print_table(reports: Sequence[TopicReport]) -> None:
    table = Table(*COLUMNS, box=None, pad_edge=False)
    for column in table.columns:
        column.overflow = "fold"
    for report in reports:
        table.add_row(*_format_row(report))
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = REDIRECTED_WIDTH
    console.print(table)


def _format_row(report: TopicReport) -> list[str | None]:
    rate = delay = None
    if timing := report.timing:
        rate = f"{timing.rate_hz:.0f} Hz"
        delay = "unknown" if timing.delay is None else f"{1000 * timing.delay:.0f} ms"
    type_name = report.message_type and report.message_type.rpartition("/")[2]
    result = "FIX" if report.error else "ok"
    return [result, report.config_key, report.topic, type_name, report.qos, rate, delay, report.content]
