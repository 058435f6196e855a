"""Synthetic episodes with two 128 px cameras. The images are uniform noise, which is incompressible."""

from pathlib import Path

import numpy as np

from robot_datasets import Action, Controller, Ending, Frame, Key, Mark, Observation, Recorder, Spec, Step

EPISODE_STEPS = 100
JOINT_COUNT = 7
CAMERA_KEYS = tuple(Key(name, (128, 128, 3), "uint8") for name in ("front", "wrist"))
ACTIONS = tuple(Action(f"move{index}", -1, 1) for index in range(JOINT_COUNT))
CAMERA_SPEC = Spec((Key("joints", (JOINT_COUNT,)), *CAMERA_KEYS), ACTIONS, 20.0)


def sample_observation(rng: np.random.Generator) -> Observation:
    images = {key.name: rng.integers(256, size=key.shape, dtype=np.uint8) for key in CAMERA_KEYS}
    return {"joints": rng.standard_normal(JOINT_COUNT), **images}


def record_noise_episodes(directory: Path, episode_count: int, rng: np.random.Generator) -> None:
    """Append episodes whose last 20 frames are labelled as successes."""
    recorder = Recorder(directory, CAMERA_SPEC)
    for _ in range(episode_count):
        with recorder.episode(Frame(sample_observation(rng), 0.0)) as writer:
            for step in range(1, EPISODE_STEPS + 1):
                action = rng.uniform(-1, 1, JOINT_COUNT)
                success_label = Mark(step > EPISODE_STEPS - 20)
                frame = Frame(sample_observation(rng), step / CAMERA_SPEC.rate_hz, success_label)
                ending = Ending.TRUNCATED if step == EPISODE_STEPS else None
                writer.append(Step(action, action, Controller.SCRIPT, frame, ending=ending))
