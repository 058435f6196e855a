"""CapturableAdam against torch.optim.Adam, and its gradient clipping."""

import copy

import numpy as np
import torch

from robot_rl.learning.backend.fused_adam import CapturableAdam
from robot_rl.networks.mlp import EnsembleMlp, MlpConfig


def test_updates_match_torch_adam():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    mlp = EnsembleMlp(3, 2, MlpConfig(), [torch.Generator().manual_seed(0)]).to(device)
    reference_mlp = copy.deepcopy(mlp)
    optimizer = CapturableAdam(mlp.parameters(), 1e-3, weight_decay=0.1).to(device)
    reference_optimizer = torch.optim.Adam(reference_mlp.parameters(), 1e-3, weight_decay=0.1)
    for x in torch.randn(5, 1, 16, 3, generator=torch.Generator().manual_seed(1)).to(device):
        optimizer.backward_and_step(mlp(x).square().mean()[None])
        reference_optimizer.zero_grad()
        reference_mlp(x).square().mean().backward()
        reference_optimizer.step()
    torch.testing.assert_close(mlp.state_dict(), reference_mlp.state_dict())


def test_gradient_is_clipped_per_seed_without_overflow():
    weights = torch.zeros(2, 2, requires_grad=True)
    gradient = torch.tensor([[3e25, 4e25], [0.3, 0.4]])
    optimizer = CapturableAdam([weights], 0.1)
    optimizer.backward_and_step((weights * gradient).sum(1), max_norm=1)
    clipped_gradient = optimizer.mean0 / 0.1  # The first moment after one step is (1 - beta1) * gradient.
    np.testing.assert_allclose(clipped_gradient, [[0.6, 0.8], [0.3, 0.4]], rtol=1e-5)
