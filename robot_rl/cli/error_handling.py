"""Converts a user error into one message and an exit status, for robot-rl and the ROS nodes."""

import logging
import signal
import sys
from collections.abc import Callable

MODULES_BY_EXTRA = {
    "training": ("torch", "onnx", "onnxscript", "tensorboard", "matplotlib", "scipy", "jinja2"),
    "arm": ("mujoco", "av"),
    "cluster": ("ray",),
    "formats": ("rosbags", "pyarrow"),
    "simulators": ("robosuite", "numba", "metaworld"),
}
SIGNAL_STATUS_OFFSET = 128  # a shell reports termination by signal N as status 128 + N


def run_with_error_handling(command: Callable[[], int | None]) -> int:
    """Run `command` with logging to stderr, and return its exit status. Unexpected exceptions propagate."""
    _configure_logging()
    try:
        return command() or 0
    except KeyboardInterrupt:
        return SIGNAL_STATUS_OFFSET + signal.SIGINT
    except BrokenPipeError:  # the reader of stdout, such as `head`, has exited
        return SIGNAL_STATUS_OFFSET + signal.SIGPIPE
    except ModuleNotFoundError as error:
        instructions = _get_install_instructions(error.name)
        if instructions is None:
            raise
        return report_error(instructions)
    except Exception as error:
        from robot_datasets import UserError  # a module-level import would slow down --help

        if not isinstance(error, UserError | OSError):
            raise
        return report_error(str(error))


def report_error(message: str, exit_status: int = 1) -> int:
    """Print `message` to stderr, and return the exit status."""
    print(f"error: {message}", file=sys.stderr)
    return exit_status


def _configure_logging() -> None:
    for package in ("robot_rl", "robot_datasets", "ros_nodes"):
        logger = logging.getLogger(package)
        logger.setLevel(logging.INFO)
        logger.handlers = [logging.StreamHandler()]


def _get_install_instructions(module_name: str | None) -> str | None:
    """Return None if the module is not one of the optional dependencies."""
    if module_name == "rclpy":
        return "This needs ROS 2. Source its setup.bash, or see docs/guides/ros.md to try it without one."
    for extra, module_names in MODULES_BY_EXTRA.items():
        if module_name in module_names:
            return f"This needs {module_name}, from the extra {extra!r}: pip install '.[{extra}]'"
    return None
