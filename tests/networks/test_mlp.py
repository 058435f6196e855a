"""EnsembleMlp and its oneDNN passes, against torch's layers and autograd."""

import pytest
import torch
from torch import nn

from robot_rl.networks.mlp import EnsembleMlp, MatmulBackend, MlpConfig, use_matmul_backend


def create_generator(seed):
    return torch.Generator().manual_seed(seed)


def test_each_member_matches_a_sequential_network():
    generators = [create_generator(0), create_generator(1)]
    ensemble = EnsembleMlp(3, 2, MlpConfig(hidden=(8,), layer_norm=True), generators, members=2)
    x = torch.randn(2, 5, 3, generator=create_generator(2))
    reference = nn.Sequential(nn.Linear(3, 8), nn.LayerNorm(8), nn.ReLU(), nn.Linear(8, 2))
    for weight_index in range(4):
        for layer, linear in enumerate((reference[0], reference[3])):
            linear.weight.data = ensemble.get_parameter(f"weight{layer}")[weight_index].T
            linear.bias.data = ensemble.get_parameter(f"bias{layer}")[weight_index, 0]
        seed_index, member = divmod(weight_index, 2)
        torch.testing.assert_close(ensemble(x)[seed_index, member], reference(x[seed_index]))
    assert not torch.equal(ensemble.weight0[0], ensemble.weight0[1])


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("layer_norm", [False, True])
@pytest.mark.parametrize(
    ("activation", "hidden", "members"), [("relu", (256, 128), 2), ("swish", (200, 200, 9), 1)]
)
def test_onednn_passes_match_float64_autograd(activation, hidden, members, layer_norm, frozen):
    architecture = MlpConfig(hidden=hidden, layer_norm=layer_norm, activation=activation)
    mlp = EnsembleMlp(39, 3, architecture, [create_generator(0), create_generator(1)], members)
    x = torch.randn(2, 128, 39, generator=create_generator(2))

    def compute_outputs_and_gradients(mlp, x):
        outputs = mlp(x.requires_grad_(), frozen)
        variables = [x] if frozen else [x, *mlp.parameters()]
        return outputs, *torch.autograd.grad(outputs.sin().sum(), variables)

    with use_matmul_backend(MatmulBackend.ONEDNN):
        onednn_results = compute_outputs_and_gradients(mlp, x)
    assert "OneDnnMlpFunction" in onednn_results[0].grad_fn.next_functions[0][0].name()
    float64_results = compute_outputs_and_gradients(mlp.double(), x.detach().double())
    for actual, expected in zip(onednn_results, float64_results, strict=True):
        tolerance = 1e-5 * float(expected.detach().abs().max())
        torch.testing.assert_close(actual.double(), expected, atol=tolerance, rtol=0)
