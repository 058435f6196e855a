"""The input of one gradient step."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Batch:
    """Transitions with normalised states and actions in [-1, 1]. Every tensor is (seeds, batch, ...)."""

    state: Tensor
    action: Tensor
    reward: Tensor  # The environment's reward, the success classifier's output at `bootstrap_state`, or zero.
    next_state: Tensor
    terminal: Tensor  # 1 where the episode terminates at `bootstrap_state`. A time limit is not terminal.
    bc_row_count: int = 0  # The leading rows that the behaviour cloning loss applies to.
    n_step_state: Tensor | None = None  # n steps after `state`, or the episode's last state if sooner.
    n_step_count: Tensor | None = None  # Steps from `state` to `n_step_state`.
    future_state: Tensor | None = None  # A random later state of the episode, for goal relabelling.
    example: Tensor | None = None  # One success example per row.
    indices: Tensor | None = None  # Replay buffer indices of the real transitions.

    @property
    def bootstrap_state(self) -> Tensor:
        """The state that the TD target bootstraps from."""
        return self.next_state if self.n_step_state is None else self.n_step_state
