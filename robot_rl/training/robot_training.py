"""The run of train.launch.py, which starts or resumes depending on the content of its directory."""

import logging
from pathlib import Path
from threading import Event

from robot_rl.errors import ConfigError
from robot_rl.learning.backend.device import limit_threads
from robot_rl.robot.config.launch_config import TrainLaunchArguments
from robot_rl.robot.config.robot_config import RobotConfig
from robot_rl.robot.sync.learner_endpoint import LearnerEndpoint
from robot_rl.training import api
from robot_rl.training.collection.robot_collector import RobotCollector
from robot_rl.training.config.schema import TrainConfig
from robot_rl.training.planning import TrainRequest, validate_request
from robot_rl.training.run.checkpoint import CHECKPOINT_FILENAME, load_checkpoint
from robot_rl.training.run.directory import lock_run_directory

logger = logging.getLogger(__name__)
DEFAULT_PRESET = "rce"
KEYS_IGNORED_ON_RESUME = {"steps", "random_steps", "device", "robot", "task"}


def train_on_robot(
    arguments: TrainLaunchArguments,
    robot: RobotConfig,
    endpoint: LearnerEndpoint,
    stop: Event,
    max_threads: int,
) -> Path:
    """Train on a robot's episodes, and return the path of the exported policy.

    Once `stop` is set, this saves the run and raises KeyboardInterrupt.
    """
    run_directory = Path(arguments.out)
    collector = RobotCollector(endpoint, robot.episode_steps)
    with limit_threads(max_threads):
        if (run_directory / CHECKPOINT_FILENAME).exists():
            with lock_run_directory(run_directory):
                checkpoint = load_checkpoint(run_directory)
                _require_same_settings(checkpoint.config, arguments, robot)
                logger.info("Resuming %s at step %d.", run_directory, checkpoint.progress.steps)
                api.resume_runs([checkpoint], arguments.steps, arguments.device, [collector], stop)
        else:
            request = _build_request(arguments, robot, arguments.preset or DEFAULT_PRESET)
            api.start_runs(request.preset, [run_directory], request.overrides, [collector], stop)
    collector.report_completion()
    return run_directory / api.POLICY_FILENAME


def _build_request(arguments: TrainLaunchArguments, robot: RobotConfig, preset: str) -> TrainRequest:
    """Validate the launch arguments. On a robot without rewards, `mbpo` becomes `rce-mbpo`."""
    overrides = dict(arguments.settings)
    overrides |= arguments.model_dump(
        include={"data", "steps", "seed", "device", "start"}, exclude_defaults=True
    )
    overrides |= {"robot": robot.name, "task": robot.sim}
    request = validate_request(preset, overrides)
    if request.provisional_config.offline:
        raise ConfigError(
            f"The preset {preset!r} trains offline. Run `robot-rl train {preset}`, and then pass its run "
            "directory to this launch as start:=RUN."
        )
    if robot.has_rewards or not request.provisional_config.uses_rewards:
        return request
    if preset != "mbpo" or not arguments.data:
        raise ConfigError(
            f"The preset {preset!r} learns from rewards. Name a `reward` topic in robot.yaml, or pass "
            "success examples as data:=, with the preset 'rce' or 'mbpo'."
        )
    logger.info("robot.yaml has no `reward`, so the preset 'rce-mbpo' and its success classifier are used.")
    return validate_request("rce-mbpo", overrides)


def _require_same_settings(
    saved_config: TrainConfig, arguments: TrainLaunchArguments, robot: RobotConfig
) -> None:
    """Repeating a launch command resumes its run. A command with other settings must not resume it."""
    if saved_config.robot is None:
        raise ConfigError(f"{arguments.out} is not a robot's run. Pass it as start:=, with another out:=.")
    request = _build_request(arguments, robot, arguments.preset or saved_config.preset)
    for key in ["preset", *request.overrides.keys() - KEYS_IGNORED_ON_RESUME]:
        requested_value = _get_setting(request.provisional_config, key)
        saved_value = _get_setting(saved_config, key)
        if requested_value != saved_value:
            raise ConfigError(
                f"{arguments.out} holds a run with {key}={saved_value}, but this launch has "
                f"{key}={requested_value}. Omit that argument to resume the run, or choose another out:=."
            )


def _get_setting(config: TrainConfig, dotted_key: str) -> object:
    """Return the value at `dotted_key`, or None if its section is absent."""
    value: object = config
    for name in dotted_key.split("."):
        value = getattr(value, name, None)
    return value
