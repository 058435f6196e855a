"""The adapter for Gymnasium environments. Success is `info["success"]` or `info["is_success"]`, if any."""

import gc
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from robot_datasets import Action, Ending, Frame, Key, Observation, Spec
from robot_rl.control.rollout import StepResult
from robot_rl.errors import TaskError

DEFAULT_MAX_EPISODE_STEPS = 1000  # for an environment that registers no time limit


def make_gymnasium_env(env_id: str, video: bool) -> gymnasium.Env:
    """Call `gymnasium.make`, with RGB rendering if `video` is set."""
    options: dict[str, Any] = {"render_mode": "rgb_array"} if video else {}
    try:
        return gymnasium.make(env_id, **options)
    except (gymnasium.error.Error, ImportError, TypeError) as error:  # TypeError: render_mode is unsupported
        raise TaskError(f"Gymnasium cannot make {env_id!r}: {error}") from error


@dataclass(frozen=True)
class _LeafSpace:
    """An observation space that is not a Dict or a Tuple, and its location among the nested spaces."""

    key: Key
    path: tuple[str | int, ...]
    space: spaces.Space


class GymEnvironment:
    """Adapts a Gymnasium environment to the Environment protocol.

    Nested Dict and Tuple spaces become keys that are joined by dots. A Discrete(n) action space becomes n
    continuous scores, whose argmax is the action.
    """

    def __init__(
        self,
        env: gymnasium.Env,
        rate_hz: float | None = None,
        default_max_steps: int = DEFAULT_MAX_EPISODE_STEPS,
    ) -> None:
        """`rate_hz` and `default_max_steps` are for an environment that lacks Gymnasium's declarations."""
        self._env = env
        self.max_episode_steps = _get_max_episode_steps(env, default_max_steps)
        # A third-party environment may hold a connection to hardware, which a forked process would share.
        self.is_fork_safe = type(env.unwrapped).__module__.startswith("gymnasium.envs.")
        self._step_count = 0
        self._leaf_spaces = list(_iterate_leaf_spaces(env.observation_space, ()))
        keys = tuple(leaf.key for leaf in self._leaf_spaces)
        self.spec = Spec(keys, _describe_actions(env.action_space), rate_hz or _get_control_rate(env))

    def reset(self, seed: int) -> Frame:
        self._step_count = 0
        # Some environments pass the seed to numpy's legacy generator, which takes 32 bits.
        raw_observation, _ = self._env.reset(seed=seed % 2**32)
        return Frame(self._convert_observation(raw_observation), 0.0)

    def step(self, action: np.ndarray) -> StepResult:
        raw_observation, reward, terminated, truncated, info = self._env.step(self._convert_action(action))
        self._step_count += 1
        ending = None
        if terminated:
            ending = Ending.TERMINATED
        elif truncated or self._step_count >= self.max_episode_steps:
            ending = Ending.TRUNCATED
        success_flag = info.get("success", info.get("is_success"))
        success = None if success_flag is None else bool(success_flag)
        observation = self._convert_observation(raw_observation)
        stamp = self._step_count / self.spec.rate_hz
        return StepResult(observation, stamp, action, float(reward), success, ending)

    def render(self) -> np.ndarray:
        if self._env.render_mode != "rgb_array":
            raise TaskError("A video requires an environment that was created with render_mode='rgb_array'.")
        try:
            return np.asarray(self._env.render())
        except gymnasium.error.DependencyNotInstalled as error:
            raise TaskError(f"This environment cannot render: {error}") from error

    def close(self) -> None:
        self._env.close()
        # Gymnasium's MuJoCo viewer is in a reference cycle, and prints a traceback if collected at exit.
        del self._env
        gc.collect()

    def _convert_action(self, action: np.ndarray) -> Any:
        space = self._env.action_space
        if isinstance(space, spaces.Discrete):
            return int(space.start + action.argmax())
        return action.reshape(space.shape or ()).astype(space.dtype)

    def _convert_observation(self, raw_observation: Any) -> Observation:
        observation = {}
        for leaf in self._leaf_spaces:
            value = raw_observation
            for index in leaf.path:
                value = value[index]
            if not isinstance(leaf.space, spaces.Box):
                value = spaces.flatten(leaf.space, value)
            observation[leaf.key.name] = np.asarray(value)
        return observation


def _get_max_episode_steps(env: gymnasium.Env, default: int) -> int:
    registered_limit = getattr(env.spec, "max_episode_steps", None)
    if registered_limit:
        return registered_limit
    try:
        return int(env.get_wrapper_attr("_max_episode_steps"))
    except AttributeError:
        return default


def _get_control_rate(env: gymnasium.Env) -> float:
    period = getattr(env.unwrapped, "dt", None)
    if period:
        return round(1 / float(period), 6)
    return env.metadata.get("render_fps") or 1


def _iterate_leaf_spaces(space: spaces.Space, path: tuple[str | int, ...]) -> Iterator[_LeafSpace]:
    name = ".".join(map(str, path)).replace("/", ".") or "state"
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for index, child in children:
            yield from _iterate_leaf_spaces(child, (*path, index))
    elif isinstance(space, spaces.Box):
        is_camera = space.dtype == np.uint8 and len(space.shape) == 3
        yield _LeafSpace(Key(name, space.shape, "uint8" if is_camera else "float32"), path, space)
    elif space.is_np_flattenable:
        yield _LeafSpace(Key(name, (int(spaces.flatdim(space)),)), path, space)
    else:
        raise TaskError(f"Observation {name!r} is {space}, which has no fixed size. Wrap it into a Box.")


def _describe_actions(space: spaces.Space) -> tuple[Action, ...]:
    if isinstance(space, spaces.Discrete):
        return tuple(Action(f"score_{index}", -1.0, 1.0) for index in range(space.n))
    if not isinstance(space, spaces.Box):
        raise TaskError(f"The action space is {space}. Wrap it into a Box or a Discrete.")
    bounds = zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True)
    return tuple(Action(f"action_{index}", low, high) for index, (low, high) in enumerate(bounds))
