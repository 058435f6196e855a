"""Prints SAC's gradient steps per second in SBX or Stable-Baselines3. Arguments: sbx|sb3 cpu|cuda"""

import json
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from benchmarks.peers.timing import BATCH_SIZE, measure_call_rate

UPDATES_PER_CALL = (1, 4, 20)
# The observation and action sizes of arm/push.
PUSH_OBSERVATION_SIZES = {
    "hand_pos": 3,
    "gripper": 2,
    "object_pos": 3,
    "hand_to_object": 3,
    "goal_pos": 3,
    "object_to_goal": 3,
    "object_rot": 3,
}
PUSH_ACTION_SIZE = 4


class NoiseEnv(gymnasium.Env):
    """Returns random observations and rewards, and never terminates."""

    observation_space: gymnasium.Space = spaces.Box(-np.inf, np.inf, (32,))
    action_space = spaces.Box(-1, 1, (7,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return self.step(None)[0], {}

    def step(self, action: Any) -> Any:
        return self.np_random.standard_normal(32, np.float32), self.np_random.random(), False, False, {}


def measure_update_rates(model: Any, synchronize: Callable[[], object] | None) -> dict[int, float]:
    """Return gradient steps per second, for each value of UPDATES_PER_CALL."""
    model.learn(1000)
    rates = {}
    for update_count in UPDATES_PER_CALL:
        run_updates = partial(model.train, gradient_steps=update_count, batch_size=BATCH_SIZE)
        rates[update_count] = update_count * measure_call_rate(run_updates, synchronize)
    return rates


def measure_sbx(device: str) -> dict[str, Any]:
    import jax
    from sbx import SAC

    jax.config.update("jax_platforms", device)
    model = SAC("MlpPolicy", NoiseEnv(), learning_starts=1000, policy_kwargs={"net_arch": [256, 256]})
    return {"updates": measure_update_rates(model, lambda: jax.block_until_ready(model.policy.actor_state))}


def measure_sb3(device: str) -> dict[str, Any]:
    """Also measure the microseconds of `predict` on one CPU thread, for a dict and a flat observation."""
    import torch
    from stable_baselines3 import SAC

    model = SAC("MlpPolicy", NoiseEnv(), learning_starts=1000, device=device)
    synchronize = torch.cuda.synchronize if device == "cuda" else None
    results: dict[str, Any] = {"updates": measure_update_rates(model, synchronize)}

    key_spaces: dict[str, spaces.Space] = {
        name: spaces.Box(-1, 1, (size,)) for name, size in PUSH_OBSERVATION_SIZES.items()
    }
    observation_spaces = {
        "MultiInputPolicy": spaces.Dict(key_spaces),
        "MlpPolicy": spaces.Box(-1, 1, (sum(PUSH_OBSERVATION_SIZES.values()),)),
    }
    env = NoiseEnv()
    env.action_space = spaces.Box(-1, 1, (PUSH_ACTION_SIZE,))
    torch.set_num_threads(1)
    for policy_name, observation_space in observation_spaces.items():
        env.observation_space = observation_space
        model = SAC(policy_name, env, buffer_size=10, device="cpu")
        predict_action = partial(model.predict, observation_space.sample(), deterministic=True)
        results[policy_name] = 1e6 / measure_call_rate(predict_action)
    return results


def main() -> None:
    library, device = sys.argv[1:]
    measure_library = {"sbx": measure_sbx, "sb3": measure_sb3}[library]
    print(json.dumps(measure_library(device)))


if __name__ == "__main__":
    main()
