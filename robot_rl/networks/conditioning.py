"""Goal and skill conditioning of the actor and the critics."""

import torch
from torch import Tensor, nn


class GoalConditioning(nn.Module):
    """Appends a condition (..., size) to normalised states (..., state).

    With `columns`, the condition is a goal for those columns of the state. Otherwise it is a skill code.
    """

    def __init__(self, size: int, columns: Tensor | None = None) -> None:
        super().__init__()
        self.size = size
        self.columns: Tensor | None = None if columns is None else nn.Buffer(columns, persistent=False)
        self.default_condition: Tensor = nn.Buffer(
            torch.zeros(size)
        )  # The default, set for online data collection.

    def forward(self, state: Tensor, condition: Tensor | None = None) -> Tensor:
        if condition is None:
            condition = self.default_condition.expand(*state.shape[:-1], -1)
        if self.columns is not None:
            # The goal is made relative: a network is slow to learn small differences of large inputs.
            condition = condition - self.get_achieved_goal(state)
        return torch.cat([state, condition], -1)

    def get_achieved_goal(self, state: Tensor) -> Tensor:
        """The goal (..., size) that `state` satisfies."""
        assert self.columns is not None
        return state.index_select(-1, self.columns)

    def split_state(self, conditioned_state: Tensor) -> tuple[Tensor, Tensor]:
        """The original state and the columns that `forward` appended."""
        return conditioned_state[..., : -self.size], conditioned_state[..., -self.size :]
