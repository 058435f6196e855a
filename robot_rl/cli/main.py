"""The entry point of robot-rl. It selects the command, and tyro parses that command's arguments."""

import sys
from collections.abc import Callable, Sequence
from inspect import getdoc

import tyro

from robot_rl.cli import commands, data_commands
from robot_rl.cli.error_handling import report_error, run_with_error_handling
from robot_rl.cli.gc_tuning import raise_gc_threshold

USAGE_ERROR_STATUS = 2

# A command returns its exit status, or None for 0.
COMMANDS: dict[str, Callable[..., int | None]] = {
    "demo": commands.run_demo,
    "collect": commands.collect_episodes,
    "train": commands.train_policy,
    "resume": commands.resume_run,
    "export": commands.export_policy,
    "eval": commands.evaluate_policy,
    "retarget": commands.retarget_policy,
    "doctor": commands.check_robot,
    "sweep": commands.run_sweep,
    "report": commands.create_report,
    "data info": data_commands.print_dataset_info,
    "data check": data_commands.check_dataset,
    "data view": data_commands.view_dataset,
    "data mark": data_commands.label_frames,
    "data drop": data_commands.drop_episodes,
    "data undo": data_commands.undo_edit,
    "data merge": data_commands.merge_datasets,
    "data import": data_commands.import_dataset,
    "data export": data_commands.export_dataset,
}


def main(arguments: Sequence[str] | None = None) -> int:
    raise_gc_threshold()
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    for name in COMMANDS:
        prefix = name.split()
        if arguments[: len(prefix)] == prefix:
            return _run_command(name, arguments[len(prefix) :])
    if "-h" in arguments or "--help" in arguments:
        print(_format_usage())
        return 0
    message = f"Unknown command {' '.join(arguments[:2])!r}." if arguments else "A command is required."
    return report_error(f"{message}\n\n{_format_usage()}", USAGE_ERROR_STATUS)


def _format_usage() -> str:
    lines = ["usage: robot-rl COMMAND [--help]", ""]
    for name, command in COMMANDS.items():
        summary = (getdoc(command) or "").splitlines()[0]
        lines.append(f"  {name:<13}{summary}")
    return "\n".join(lines)


def _run_command(name: str, arguments: list[str]) -> int:
    config = (tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone)
    return run_with_error_handling(
        lambda: tyro.cli(COMMANDS[name], prog=f"robot-rl {name}", args=arguments, config=config)
    )
