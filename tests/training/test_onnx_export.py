"""Parity and portability of exported policies."""

import shutil
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import robot_rl
from robot_datasets import Dataset, UserError
from robot_rl import OnnxPolicy, export
from robot_rl.errors import PolicyError
from robot_rl.networks.normalizer import Normalizer
from robot_rl.training.export import onnx_export
from tests.support.run_comparison import restore_run_learner
from tests.support.synthetic import SPEC

POSITIONS = np.linspace(-3, 3, 301, dtype=np.float32)[:, None]


def compute_onnx_actions(policy, sensor=0.7):
    actions = []
    for position in POSITIONS:
        policy.reset()
        actions.append(policy({"position": position, "sensor": [sensor]}))
    return np.array(actions)


def compute_torch_actions(learner):
    return learner.build_policy(0)(torch.tensor(POSITIONS), torch.full(POSITIONS.shape, 0.7))


def test_standalone_file_matches_learner_actions(point_run, point_demos, tmp_path):
    policy = OnnxPolicy(shutil.copy(point_run / "policy.onnx", tmp_path))
    actions = compute_onnx_actions(policy)
    np.testing.assert_allclose(
        actions, compute_torch_actions(restore_run_learner(point_run)), rtol=0, atol=1e-5
    )
    np.testing.assert_array_equal(compute_onnx_actions(policy), actions)
    assert np.float32(-0.02) <= actions.min() < -0.019
    assert 0.049 < actions.max() <= np.float32(0.05)
    assert policy.spec == Dataset(point_demos).spec


def test_drift_in_constant_observation_barely_changes_actions(point_run):
    policy = OnnxPolicy(point_run / "policy.onnx")
    assert (
        np.abs(compute_onnx_actions(policy, sensor=0.701) - compute_onnx_actions(policy)).max() < 0.005 * 0.07
    )


def test_normalizer_treats_sensor_noise_as_constant():
    std = torch.tensor([0, 1e-5, 0.002, 3])
    states = 5 + std * torch.randn(1000, 4, generator=torch.Generator().manual_seed(0))
    normalizer = Normalizer(SPEC, 1)
    normalizer.fit(0, states)
    torch.testing.assert_close(normalizer.scale[0, 0], torch.tensor([1, 1, 0.01, 3]), rtol=0.05, atol=0)


def test_model_is_portable_batched_and_free_of_local_paths(point_run, tmp_path):
    path = export(point_run, tmp_path / "new" / "policy.onnx")
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert model.ir_version == 8
    assert [opset.version for opset in model.opset_import] == [18]
    assert list(path.parent.iterdir()) == [path]
    for local_path in (sys.prefix, robot_rl.__path__[0], str(point_run)):
        assert local_path.encode() not in path.read_bytes()
    inputs = {"observation.position": POSITIONS, "observation.sensor": np.full_like(POSITIONS, 0.7)}
    (actions,) = onnxruntime.InferenceSession(path).run(["action"], inputs)
    np.testing.assert_allclose(
        actions, compute_onnx_actions(OnnxPolicy(point_run / "policy.onnx")), atol=1e-6
    )


def test_parity_failure_preserves_existing_file(point_run, tmp_path, monkeypatch):
    convert_to_onnx = onnx_export._convert_to_onnx

    def convert_and_perturb(module, *arguments):
        model = convert_to_onnx(module, *arguments)
        module.net.actor.mlp.bias2 += 0.001
        return model

    monkeypatch.setattr(onnx_export, "_convert_to_onnx", convert_and_perturb)
    (tmp_path / "policy.onnx").write_text("the deployed policy")
    with pytest.raises(PolicyError, match="torch"):
        export(point_run, tmp_path / "policy.onnx", overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the deployed policy"]


def test_parity_check_tolerates_rounding_in_steep_policy(point_run, tmp_path):
    learner = restore_run_learner(point_run)
    mlp = learner.weight_ema.averaged_modules["flow"].mlp
    # Two copies of each hidden unit, with large weights that cancel.
    with torch.no_grad():
        mlp.weight1[..., 16:] = mlp.weight1[..., :16]
        mlp.bias1[..., 16:] = mlp.bias1[..., :16]
        mlp.weight2[:, :16] += 1000
        mlp.weight2[:, 16:] -= 1000
    onnx_export.write_policy(learner, tmp_path / "policy.onnx")
    actions = compute_onnx_actions(OnnxPolicy(tmp_path / "policy.onnx"))
    np.testing.assert_allclose(actions, compute_torch_actions(learner), atol=0.002)


@pytest.mark.parametrize(
    ("properties", "message"),
    [({}, r"other\.onnx.* spec"), ({"robot_rl.format_version": "6", "robot_rl.spec": ""}, "version 6")],
)
def test_file_without_spec_or_with_newer_version_is_rejected(point_run, tmp_path, properties, message):
    model = onnx.load(point_run / "policy.onnx")
    onnx.helper.set_model_props(model, properties)
    onnx.save(model, tmp_path / "other.onnx")
    with pytest.raises(UserError, match=message):
        OnnxPolicy(tmp_path / "other.onnx")
