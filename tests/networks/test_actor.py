"""TanhNormal against torch.distributions."""

import torch
from torch import distributions

from robot_rl.networks.actor import TanhNormal


def test_log_density_matches_torch():
    generator = torch.Generator().manual_seed(0)
    mean, log_std, noise = torch.randn(3, 1, 50, 4, dtype=torch.float64, generator=generator) / 2
    action, log_density = TanhNormal(mean, log_std).sample_with_log_density(noise)
    reference = distributions.TransformedDistribution(
        distributions.Normal(mean, log_std.exp()), distributions.TanhTransform()
    )
    torch.testing.assert_close(log_density, reference.log_prob(action).sum(-1))
