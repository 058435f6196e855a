"""Rollouts through a dynamics model."""

import torch

from robot_rl.model_based.model_rollout import roll_out_model
from tests.support.analytic_models import step_counter


def test_rollout_chains_states_and_has_zero_survival_after_a_terminal():
    def select_action(state, step):
        return torch.full_like(state, step)

    trajectory = roll_out_model(step_counter, select_action, torch.tensor([[[1.0], [5.0]]]), 4)
    assert trajectory.state[0, :, :, 0].T.tolist() == [[1, 2, 3, 4], [5, 6, 7, 8]]
    assert trajectory.action[0, :, 0, 0].tolist() == [0, 1, 2, 3]
    assert trajectory.survival_probability[0].T.tolist() == [[1, 1, 0, 0], [1, 1, 1, 1]]
