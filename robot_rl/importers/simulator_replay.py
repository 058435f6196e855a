"""Decides whether an import uses a robomimic file's stored observations, or replays its states in a task."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

from robot_datasets import Spec
from robot_datasets.errors import ArgumentError
from robot_datasets.formats.base import ImportSource
from robot_datasets.formats.robomimic import RobomimicFile
from robot_rl.control.rollout import Environment
from robot_rl.envs.factory import Task, get_task_file, get_task_name, open_task

if TYPE_CHECKING:
    from robot_rl.envs.robomimic.environment import RobomimicEnvironment


@dataclass
class ImportTask:
    """The task of an import, and its environment, which stays open until `stack` closes."""

    stack: ExitStack
    dataset_spec: Spec | None  # of the existing output dataset
    keys: Sequence[str] | None
    cameras: Sequence[str]  # to render; only a task from a file can
    image_size: tuple[int, int] | None  # width and height
    task: Task | None = None
    env: Environment | None = None
    # Replayed demos may exceed the task's action bounds, so its spec then does not constrain the dataset.
    constrains_spec: bool = True

    def open_environment(self, task: Task) -> Environment:
        """Open `task`. A task from a file is configured with the selected keys, cameras and image size."""
        self.task = task
        self.env = self.stack.enter_context(open_task(task, spec=self.dataset_spec))
        if get_task_file(task) and (self.keys or self.cameras or self.image_size):
            names = self.keys or [key.name for key in self.env.spec.observations]
            image_shape = self.image_size[::-1] if self.image_size else None
            env = cast("RobomimicEnvironment", self.env)
            env.select_observations(self.add_camera_keys(names), image_shape)
        return self.env

    def add_camera_keys(self, names: Sequence[str]) -> list[str]:
        """Return `names` followed by the observation names of `cameras`, without duplicates."""
        camera_keys = (f"{camera.removesuffix('_image')}_image" for camera in self.cameras)
        return list(dict.fromkeys([*names, *camera_keys]))

    def replay_demos(self, file: RobomimicFile) -> ImportSource | None:
        """Regenerate the observations in a simulator, or return None if the stored ones are to be used."""
        has_observations = file.has_field("obs")
        if has_observations and not self._needs_simulator(file):
            return None
        task = self.task if self.task is not None else _choose_task(file, bool(self.cameras))
        env = self.env or self.open_environment(task)
        self.constrains_spec = has_observations and not get_task_file(task)
        if get_task_file(task):
            from robot_rl.envs.robomimic.state_replay import replay_states

            return replay_states(file, cast("RobomimicEnvironment", env))
        if self.cameras:
            raise ArgumentError(
                f"--camera requires a task from a file. For {get_task_name(task)}, add '-pixels'."
            )
        from robot_rl.envs.robosuite.demo_replay import replay_in_builtin_task

        return replay_in_builtin_task(file, get_task_name(task), env)

    def _needs_simulator(self, file: RobomimicFile) -> bool:
        if not (file.is_robosuite and file.has_field("states")):
            if self.cameras:
                raise ArgumentError(f"--camera renders robosuite's states, and {file.path} has none.")
            return False
        if self.task is None:
            stored_observations = file.read_demo(file.demo_names[0]).observations
            return bool(self.cameras) or any(key not in stored_observations for key in self.keys or ())
        if get_task_file(self.task):
            return bool(self.cameras) or cast("RobomimicEnvironment", self.env).has_complete_state
        return get_task_name(self.task).startswith("robosuite/")


def _choose_task(file: RobomimicFile, renders_cameras: bool) -> str | Path:
    """Return the file itself as the task. Raw demos have no env_args, and use the matching built-in task."""
    from robot_rl.envs.robosuite.tasks import TASKS

    name = file.env_arguments.get("env_name")
    if not name:
        raise ArgumentError(
            f"The raw robosuite demos in {file.path} do not name their task. "
            "Specify it, as in --task robosuite/Lift."
        )
    if file.has_env_args or renders_cameras or name not in TASKS:
        return file.path
    return f"robosuite/{name}-rotation"
