"""Dyna-Q (Sutton 1990). This update is applied to each real transition and to `planning` simulated ones:

    Q(s, a) += step_size * (r + discount * max Q(s', .) - Q(s, a))

The model stores every observed outcome of each (s, a), not only the latest, and samples one uniformly. It is
therefore as stochastic as the task.
"""

from collections import Counter

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

from robot_datasets.errors import ArgumentError
from robot_rl.errors import TaskError

STEP_SIZE_EXPONENT = 0.7  # Above 0.5, the noise of a stochastic task averages out.

StateAction = tuple[int, int]
Outcome = tuple[float, int, bool]  # reward, next state, terminal


class _QTable:
    def __init__(self, state_count: int, action_count: int, discount: float, step_size: float | None) -> None:
        # Lists, because numpy is slow on scalars.
        self.values = [[0.0] * action_count for _ in range(state_count)]
        self._discount = discount
        self._step_size = step_size
        self._update_counts: Counter[StateAction] = Counter()

    def select_action(self, state: int, exploration: float, rng: np.random.Generator) -> int:
        """Epsilon-greedy, with random tie-breaking."""
        threshold = -np.inf if rng.random() < exploration else max(self.values[state])
        candidates = [action for action, value in enumerate(self.values[state]) if value >= threshold]
        return candidates[rng.integers(len(candidates))]

    def update_value(self, state_action: StateAction, outcome: Outcome) -> None:
        state, action = state_action
        reward, next_state, terminal = outcome
        self._update_counts[state_action] += 1
        step_size = self._step_size or self._update_counts[state_action] ** -STEP_SIZE_EXPONENT
        target = reward if terminal else reward + self._discount * max(self.values[next_state])
        self.values[state][action] += step_size * (target - self.values[state][action])


class _TabularModel:
    def __init__(self) -> None:
        self._outcomes: dict[StateAction, list[Outcome]] = {}
        self._visited: list[StateAction] = []

    def add_transition(self, state_action: StateAction, outcome: Outcome) -> None:
        if state_action not in self._outcomes:
            self._visited.append(state_action)
            self._outcomes[state_action] = []
        self._outcomes[state_action].append(outcome)

    def sample_transitions(self, count: int, rng: np.random.Generator) -> list[tuple[StateAction, Outcome]]:
        transitions = []
        for state_action_quantile, outcome_quantile in rng.random((count, 2)).tolist():
            state_action = self._visited[int(state_action_quantile * len(self._visited))]
            outcomes = self._outcomes[state_action]
            transitions.append((state_action, outcomes[int(outcome_quantile * len(outcomes))]))
        return transitions


def dyna_q(
    env: gymnasium.Env,
    steps: int,
    *,
    planning: int = 10,
    discount: float = 0.95,
    exploration: float = 0.1,
    step_size: float | None = None,
    seed: int = 0,
) -> np.ndarray:
    """The action values (states, actions) after `steps` epsilon-greedy steps. `planning=0` is Q-learning.

    Without `step_size`, the nth update of a value uses n ** -0.7. Index 0 of each axis is the `start` of the
    corresponding space.
    """
    state_space = env.observation_space
    action_space = env.action_space
    if not (isinstance(state_space, Discrete) and isinstance(action_space, Discrete)):
        raise TaskError(
            f"Dyna-Q requires Discrete observations and actions, but this task has {state_space} and "
            f"{action_space}. Train the preset 'dyna' instead."
        )
    _validate_arguments(steps, planning, discount, exploration, step_size, seed)

    action_rng, planning_rng = np.random.default_rng(seed).spawn(2)
    q_table = _QTable(int(state_space.n), int(action_space.n), discount, step_size)
    model = _TabularModel()
    observation, _ = env.reset(seed=seed)
    for _ in range(steps):
        state = int(observation - state_space.start)
        action = q_table.select_action(state, exploration, action_rng)
        observation, reward, terminated, truncated, _ = env.step(int(action_space.start + action))
        outcome = (float(reward), int(observation - state_space.start), terminated)
        q_table.update_value((state, action), outcome)
        model.add_transition((state, action), outcome)
        for state_action, simulated_outcome in model.sample_transitions(planning, planning_rng):
            q_table.update_value(state_action, simulated_outcome)
        if terminated or truncated:
            observation, _ = env.reset()
    return np.array(q_table.values)


def _validate_arguments(
    steps: int, planning: int, discount: float, exploration: float, step_size: float | None, seed: int
) -> None:
    for name, count in (("steps", steps), ("planning", planning), ("seed", seed)):
        if count < 0:
            raise ArgumentError(f"dyna_q: {name} must be at least 0, but is {count}.")
    for name, fraction in (("discount", discount), ("exploration", exploration)):
        if not 0 <= fraction <= 1:
            raise ArgumentError(f"dyna_q: {name} must be in [0, 1], but is {fraction}.")
    if step_size is not None and not 0 < step_size <= 1:
        raise ArgumentError(f"dyna_q: step_size must be in (0, 1], but is {step_size}.")
