"""Creates the environment for a task. Each simulator is imported only when a task requires it."""

import re
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, cast

import gymnasium

from robot_datasets import Spec
from robot_datasets.errors import format_suggestion
from robot_rl.control.rollout import Environment, Policy
from robot_rl.envs.gymnasium_env import GymEnvironment, make_gymnasium_env
from robot_rl.errors import TaskError

if TYPE_CHECKING:
    from robot_rl.envs.manipulation_env import ManipulationEnv, SimulatorBackend

Task = str | Path | gymnasium.Env
TASK_FAMILIES = ("arm", "robosuite", "metaworld", "gym")
_SUFFIX_PATTERN = re.compile("(-pixels|-rotation|-fixed)+$")


@contextmanager
def open_task(task: Task, *, video: bool = False, spec: Spec | None = None) -> Iterator[Environment]:
    """Yield the environment for a task name, a robomimic file or a Gymnasium environment.

    A Gymnasium environment that the caller passes in is not closed. The task of a robomimic file can provide
    several sets of observations, and uses those of `spec` if possible.
    """
    path = get_task_file(task)
    if path:
        from robot_rl.envs.robomimic.environment import RobomimicEnvironment

        with closing(RobomimicEnvironment(path, spec)) as file_env:
            yield file_env
    elif isinstance(task, str | Path):
        with closing(_make_named_env(str(task), video)) as named_env:
            yield named_env
    elif not isinstance(task, gymnasium.Env):
        raise TaskError(
            f"A task must be a name, a file or a Gymnasium environment, not a {type(task).__name__}. "
            "Wrap a robosuite environment in its GymWrapper."
        )
    elif _is_robosuite_env(task):
        from robot_rl.envs.robosuite.gymnasium_env import RobosuiteGymEnvironment

        with closing(RobosuiteGymEnvironment(task)) as wrapped_env:
            yield wrapped_env
    else:
        yield GymEnvironment(task)


def get_task_file(task: Task | None) -> Path | None:
    """Return the path of the robomimic file that `task` names, or None if it is another kind of task."""
    if isinstance(task, Path):
        return task.expanduser()
    if not isinstance(task, str):
        return None
    path = Path(task)
    has_hdf5_suffix = path.suffix.lower() in (".hdf5", ".h5")
    has_family_prefix = task.partition("/")[0] in TASK_FAMILIES
    if has_hdf5_suffix or (not has_family_prefix and path.is_file()):
        return path.expanduser()
    return None


def get_task_name(task: Task) -> str:
    """Return the name that a run stores. That of a file is its absolute path, valid in any directory."""
    path = get_task_file(task)
    if path:
        return str(path.absolute())
    if isinstance(task, str):
        return task
    return type(getattr(task, "unwrapped", task)).__name__


def create_scripted_policy(env: Environment, task: str) -> Policy:
    """Create the scripted policy for `env`, the environment of `task`. Only manipulation tasks have one."""
    if isinstance(env, GymEnvironment) or get_task_file(task):
        raise TaskError(f"{task} has no scripted demonstrator. Use --policy random, or an ONNX file.")
    from robot_rl.envs.scripted_policy import ScriptedPolicy

    return ScriptedPolicy(cast("ManipulationEnv", env))


def _is_robosuite_env(env: gymnasium.Env) -> bool:
    return any(base.__module__.startswith("robosuite.") for base in type(env.unwrapped).__mro__)


def _make_named_env(task: str, video: bool) -> Environment:
    family, _, name = task.partition("/")
    if family not in TASK_FAMILIES:
        raise TaskError(
            f"Unknown task {task!r}. Use arm/reach, arm/push, arm/lift, arm/drawer, robosuite/NAME, "
            "metaworld/NAME, gym/ID or FILE.hdf5."
        )
    if family == "gym":
        with suppress(ModuleNotFoundError):  # Gymnasium's MuJoCo tasks also need the headless GL backend
            import robot_rl.envs.mujoco_rendering  # noqa: F401
        return GymEnvironment(make_gymnasium_env(name, video))

    from robot_rl.envs.manipulation_env import ManipulationEnv

    base_name = _SUFFIX_PATTERN.sub("", name)
    suffixes = name.removeprefix(base_name)
    has_rotation = "-rotation" in suffixes
    if has_rotation and family == "metaworld":
        raise TaskError(f"Meta-World's end effector cannot rotate. Remove '-rotation' from {task!r}.")
    return ManipulationEnv(
        _make_scene(family, base_name),
        has_cameras="-pixels" in suffixes,
        has_rotation=has_rotation,
        has_wrist_camera=family == "arm",
        has_fixed_start="-fixed" in suffixes,
    )


def _make_scene(family: str, name: str) -> "SimulatorBackend":
    if family == "arm":
        from robot_rl.envs.arm import scene, tasks

        _require_known_task(family, name, tasks.TASKS)
        return scene.ArmScene(tasks.TASKS[name])
    if family == "robosuite":
        from robot_rl.envs.robosuite.scene import RobosuiteScene
        from robot_rl.envs.robosuite.tasks import TASKS

        _require_known_task(family, name, TASKS)
        return RobosuiteScene(name, TASKS[name])
    from robot_rl.envs import metaworld

    _require_known_task(family, name, metaworld.TASKS)
    return metaworld.MetaWorldScene(name)


def _require_known_task(family: str, name: str, known_names: Collection[str]) -> None:
    if name not in known_names:
        raise TaskError(f"Unknown task '{family}/{name}'. {format_suggestion(name, known_names)}")
