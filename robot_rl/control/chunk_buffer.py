"""What a policy over action chunks keeps between control periods."""

from collections import deque

import numpy as np


class ChunkBuffer:
    """The actions that remain of the current chunk, and the states of the last `history` steps."""

    def __init__(self, history: int) -> None:
        self.actions: deque[np.ndarray] = deque()
        self._states: deque[np.ndarray] = deque(maxlen=history + 1)

    def reset(self) -> None:
        self.actions.clear()
        self._states.clear()

    def exchange_state(self, state: np.ndarray) -> np.ndarray:
        """Store a copy of `state`. Return the state of `history` steps earlier, or the episode's first."""
        self._states.append(state.copy())
        return self._states[0]
