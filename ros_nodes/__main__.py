"""Runs one node or tool: `plan` for the launch files, `start` in their place, `doctor` for robot-rl."""

import sys
from importlib import import_module

from robot_rl.cli.error_handling import report_error, run_with_error_handling

PROGRAM_MODULES = {
    "sim": "nodes.sim",
    "safety": "nodes.safety",
    "teleop": "nodes.teleop",
    "policy": "nodes.policy",
    "recorder": "nodes.recorder",
    "courier": "nodes.sync",
    "learner": "nodes.learner",
    "plan": "tools.print_plan",
    "start": "tools.launcher",
    "doctor": "tools.doctor",
}


def main() -> int:
    arguments = sys.argv[1:]
    if "--ros-args" in arguments:
        arguments = arguments[: arguments.index("--ros-args")]
    if not arguments or arguments[0] not in PROGRAM_MODULES:
        return report_error(
            f"The first argument must be one of: {', '.join(PROGRAM_MODULES)}.", exit_status=2
        )
    module_name = f"ros_nodes.{PROGRAM_MODULES[arguments[0]]}"
    return run_with_error_handling(lambda: import_module(module_name).main(arguments[1:]))


if __name__ == "__main__":
    sys.exit(main())
