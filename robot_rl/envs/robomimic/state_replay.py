"""Computes observations for a file's demos, by restoring each recorded state in the file's simulator."""

from collections.abc import Iterator

import numpy as np

from robot_datasets import Key
from robot_datasets.episode import stack_observations
from robot_datasets.formats.base import ImportedEpisode, ImportSource
from robot_datasets.formats.robomimic import RobomimicDemo, RobomimicFile
from robot_datasets.lazy_array import LazyArray, RowSliceable
from robot_rl.envs.robomimic.environment import RobomimicEnvironment
from robot_rl.envs.robosuite.arguments import get_make_arguments
from robot_rl.errors import TaskError


def replay_states(file: RobomimicFile, env: RobomimicEnvironment) -> ImportSource:
    """Replay the demos of `file` in `env`. The simulator's success check labels the frames."""
    _require_same_task(file, env)
    if not env.has_complete_state:
        raise TaskError(
            f"The states in {file.path} cannot be replayed: {env.arguments['env_name']} keeps part of its "
            "scene outside them. Import a file with stored observations, with no --task or --camera."
        )
    spec = env.spec

    def iterate_episodes() -> Iterator[ImportedEpisode]:
        for demo in map(file.read_demo, file.demo_names):
            env.require_compatible_demo(demo)
            states = demo.get_states()[: len(demo.actions) + 1]
            if len(states) > 1:
                yield _replay_demo(demo, states, env)

    return ImportSource(
        "robosuite states",
        iterate_episodes(),
        len(file.demo_names),
        file.env_arguments.get("control_freq", spec.rate_hz),
        action_bounds=(spec.low, spec.high),
        meanings={key.name: key.meaning for key in spec.observations},
    )


def _replay_demo(demo: RobomimicDemo, states: np.ndarray, env: RobomimicEnvironment) -> ImportedEpisode:
    simulator = env.simulator
    if demo.model_xml:
        simulator.set_static_body_poses(demo.model_xml)
    success_flags = []
    frames = []
    for index, state in enumerate(states):
        success_flags.append(simulator.restore_state(state))
        frames.append(env.read_state_observations(is_first_frame=index == 0))
    state_observations = stack_observations(frames)
    observations: dict[str, RowSliceable] = {}
    for key in env.spec.observations:
        if key.is_camera:
            observations[key.name] = _create_lazy_images(env, key, states)
        else:
            observations[key.name] = state_observations[key.name]
    actions = demo.actions[: len(states) - 1]
    if not simulator.has_absolute_actions:
        actions = actions.clip(*simulator.action_bounds)
    return ImportedEpisode(demo.name, observations, actions, demo.rewards, np.array(success_flags, np.int8))


def _require_same_task(file: RobomimicFile, env: RobomimicEnvironment) -> None:
    recorded = get_make_arguments(env.arguments | file.env_arguments, file.path)
    for setting in ("env_name", "robots", "control_freq"):
        if setting in env.arguments and recorded[setting] != env.arguments[setting]:
            raise TaskError(
                f"{file.path} has {setting} {recorded[setting]!r}, and the task {env.path} has "
                f"{env.arguments[setting]!r}. Omit --task to use the file's own simulator."
            )


def _create_lazy_images(env: RobomimicEnvironment, key: Key, states: np.ndarray) -> LazyArray:
    def render_rows(start: int, stop: int) -> np.ndarray:
        images = []
        for state in states[start:stop]:
            env.simulator.restore_state(state)
            images.append(env.render_camera(key))
        return np.array(images)

    return LazyArray((len(states), *key.shape), np.dtype(np.uint8), render_rows)
