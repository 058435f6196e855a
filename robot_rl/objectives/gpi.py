"""Generalised policy improvement (GPI; Barreto et al. 2017):

    pi(s) = argmax over a of  max over k of  psi_k(s, a) . w

The paper's actions are discrete. Here they are continuous, so the argmax is over candidates: the zero action,
each base policy's action, and +-0.5 along each axis for the final approach to a target.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from robot_rl.learning.objective import min_over_critics
from robot_rl.networks.actor import TanhNormal
from robot_rl.objectives.successor_features import SuccessorFeaturesObjective


class GpiPolicy(nn.Module):
    """GPI for one seed. Until `reward_weights` is set, all candidates tie and it outputs the zero action."""

    def __init__(self, objective: SuccessorFeaturesObjective, critic: nn.Module, action_size: int) -> None:
        super().__init__()
        self.objective = objective
        self.critic = critic
        self.reward_weights: Tensor = nn.Buffer(torch.zeros(objective.critic_output_size))
        axis_steps = torch.eye(action_size) / 2
        zero_action = torch.zeros(1, action_size)
        self.fixed_candidates: Tensor = nn.Buffer(torch.cat([zero_action, axis_steps, -axis_steps]))

    def forward(self, actor: Callable[[Tensor], TanhNormal], state: Tensor) -> Tensor:
        """Map states (1, batch, state) to actions (1, batch, actions)."""
        candidates, values = self.evaluate_candidates(actor, state)
        best_index = values.argmax(1)[:, None, None].expand(-1, 1, candidates.shape[2])
        return candidates.gather(1, best_index).transpose(0, 1)

    def evaluate_candidates(
        self, actor: Callable[[Tensor], TanhNormal], state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The candidate actions (batch, candidates, actions) and their values (batch, candidates)."""
        batch_size = state.shape[1]
        codes = self.objective.codes
        policy_count = len(codes)
        state_per_policy = state[0, :, None].expand(-1, policy_count, -1)
        conditioned_states = self.objective.conditioning(state_per_policy, codes.expand(batch_size, -1, -1))

        # Policy 0 is the idle policy, whose zero action is one of the fixed candidates.
        policy_actions = actor(conditioned_states[:, 1:].flatten(0, 1)[None]).greedy()[0]
        policy_actions = policy_actions.unflatten(0, (batch_size, policy_count - 1))
        candidates = torch.cat([self.fixed_candidates.expand(batch_size, -1, -1), policy_actions], 1)
        candidate_count = candidates.shape[1]

        # Evaluate every (row, candidate, policy) combination as one batch.
        states = conditioned_states[:, None].expand(-1, candidate_count, -1, -1).flatten(0, 2)[None]
        actions = candidates[:, :, None].expand(-1, -1, policy_count, -1).flatten(0, 2)[None]
        psi = self.objective.compute_psi(self.critic(states, actions), states)
        values = min_over_critics(psi @ self.reward_weights)
        return candidates, values.reshape(batch_size, candidate_count, policy_count).amax(2)
