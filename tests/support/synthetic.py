"""Synthetic specs, episodes and Gymnasium environments. This module must not import torch."""

import gymnasium
import numpy as np

from robot_datasets import Action, Controller, Ending, Episode, Frame, Key, Mark, Recorder, Spec, Step

SPEC = Spec((Key("position", (3,)), Key("grip", ())), (Action("x", -0.02, 0.05), Action("y", -1, 1)), 20.0)
CAMERA_SPEC = Spec((*SPEC.observations, Key("camera", (48, 64, 3), "uint8")), SPEC.actions, 20.0)
SMALL_SETTINGS = {"update.actor.hidden": [32, 32], "update.critic.hidden": [32, 32], "mix.batch_size": 32}


def make_random_steps(seed, step_count, spec=SPEC, controller=Controller.SCRIPT, ending=Ending.TRUNCATED):
    """Return an initial frame and `step_count` steps. The last three frames are labelled as success."""
    rng = np.random.default_rng(seed)

    def make_frame(index):
        observation = {}
        for key in spec.observations:
            if key.is_camera:
                observation[key.name] = rng.integers(256, size=key.shape, dtype=np.uint8)
            else:
                observation[key.name] = rng.standard_normal(key.shape).astype(np.float32)
        return Frame(observation, index / spec.rate_hz, Mark(index > step_count - 3))

    first_frame = make_frame(0)
    steps = []
    for index in range(1, step_count + 1):
        action, commanded = rng.uniform(spec.low, spec.high, (2, len(spec.actions))).astype(np.float32)
        step_ending = ending if index == step_count else None
        steps.append(Step(action, commanded, controller, make_frame(index), rng.random(), step_ending))
    return first_frame, steps


def make_random_episode(*args, **kwargs):
    return Episode.from_steps(*make_random_steps(*args, **kwargs))


def record_episode(recorder, first_frame, steps, rewards=True):
    """Write one episode, and return its path."""
    with recorder.episode(first_frame, rewards=rewards) as writer:
        for step in steps:
            writer.append(step)
    return writer.path


def record_random_episodes(directory, seeds, spec=SPEC, step_count=6):
    """Append one random episode per seed to the dataset in `directory`, and return their paths."""
    recorder = Recorder(directory, spec)
    return [record_episode(recorder, *make_random_steps(seed, step_count, spec)) for seed in seeds]


def assert_same_episode(actual, expected):
    np.testing.assert_equal(vars(actual), vars(expected))


class PointEnv(gymnasium.Env):
    """A point on a line whose goal is position 0. `sensor` is constant."""

    observation_space = gymnasium.spaces.Dict(
        position=gymnasium.spaces.Box(-2, 2, (1,)), sensor=gymnasium.spaces.Box(-2, 2, (1,))
    )
    action_space = gymnasium.spaces.Box(-0.02, 0.05, (1,))
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    dt = 0.1

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def render(self):
        image = np.zeros((33, 101, 3), np.uint8)
        image[:, int(np.clip(50 + 100 * self.position, 0, 100))] = 255
        return image

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-0.4, 0.2)
        self.steps = 0
        return self.get_observation(), {}

    def step(self, action):
        self.position += float(action[0])
        self.steps += 1
        info = {"success": abs(self.position) < 0.04}
        return self.get_observation(), -10 * abs(self.position), False, self.steps == 20, info

    def get_observation(self):
        return {"position": np.float32([self.position]), "sensor": np.float32([0.7])}


class LedgeEnv(PointEnv):
    """The reward is 1 + position. The episode terminates when the position exceeds 0.5."""

    def step(self, action):
        observation, _, _, truncated, _ = super().step(action)
        return observation, 1 + self.position, self.position > 0.5, truncated, {}


class PointScriptedPolicy:
    """A noisy proportional controller that solves the point task."""

    controller = Controller.SCRIPT

    def __call__(self, observation, rng):
        return rng.normal(-observation["position"], 0.01).clip(-0.02, 0.05)
