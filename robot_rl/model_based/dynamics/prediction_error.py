"""The multi-step open-loop prediction error of a dynamics model."""

import torch
from torch import Tensor

from robot_rl.model_based.dynamics.ensemble import DynamicsEnsemble, GaussianPrediction
from robot_rl.model_based.dynamics.trainer import TransitionSet
from robot_rl.model_based.model_rollout import ModelStepResult, roll_out_model


@torch.no_grad()
def compute_rollout_errors(ensemble: DynamicsEnsemble, transitions: TransitionSet, horizon: int) -> Tensor:
    """Replay the recorded actions from every transition through the mean of a one-seed ensemble.

    Returns the RMS error of the normalised state after 1 to `horizon` steps, (horizon,). It is NaN at lengths
    that no sequence of consecutive transitions reaches.
    """
    state_size = transitions.targets.shape[1] - 1
    device = transitions.indices.device
    offsets = torch.arange(horizon, device=device)[:, None]
    window_indices = (offsets + torch.arange(len(transitions), device=device)).clamp(max=len(transitions) - 1)
    windows = transitions[window_indices]  # (horizon, transitions, ...)
    is_consecutive = (windows.indices != transitions.indices + offsets).cumsum(0) == 0
    states = windows.inputs[..., :state_size]
    actions = windows.inputs[..., state_size:]
    state_deltas = windows.targets[..., 1:]

    def predict_mean(state: Tensor, action: Tensor) -> ModelStepResult:
        outputs = ensemble(torch.cat([state, action], -1)[:, None])
        reward, state_delta = ensemble.decode_targets(GaussianPrediction.from_outputs(outputs).mean.mean(1))
        zeros = torch.zeros_like(reward)
        return ModelStepResult(state + state_delta, reward, terminal=zeros, disagreement=zeros)

    trajectory = roll_out_model(predict_mean, lambda _, step: actions[None, step], states[:1], horizon)
    squared_errors = (trajectory.next_state[0] - states - state_deltas).square().mean(2)
    return (squared_errors.where(is_consecutive, 0).sum(1) / is_consecutive.sum(1)).sqrt()
