"""Online fine-tuning of an offline run."""

import numpy as np
import pytest

from robot_datasets import UserError
from robot_rl import evaluate, train
from robot_rl.errors import CheckpointError, ConfigError
from robot_rl.training.run.checkpoint import load_checkpoint
from robot_rl.training.run.metrics import read_metrics
from tests.support.synthetic import SMALL_SETTINGS, LedgeEnv, PointEnv


@pytest.fixture(scope="module")
def offline_run(point_demos, tmp_path_factory):
    run = tmp_path_factory.mktemp("offline")
    train("rce-offline", run, data=point_demos, steps=600, settings=SMALL_SETTINGS)
    return run


def test_fine_tuning_preserves_offline_performance(offline_run, cli, tmp_path):
    assert evaluate(offline_run / "policy.onnx", PointEnv()).success_rate >= 0.9
    arguments = ["--task", "gym/Point-v0", "--start", offline_run, "--steps", 300]
    status, _, _ = cli("train", "rce", "--out", tmp_path, *arguments)
    assert status == 0
    successes = [row["success"] for row in read_metrics(tmp_path) if "success" in row]
    assert successes[0]
    assert np.mean(successes) >= 0.85
    assert evaluate(tmp_path / "policy.onnx", PointEnv()).success_rate >= 0.9

    offline = load_checkpoint(offline_run)
    online = load_checkpoint(tmp_path)
    assert online.config.update == offline.config.update
    assert online.config.data == offline.config.data
    np.testing.assert_array_equal(online.arrays["normalizer.scale"], offline.arrays["normalizer.scale"])


@pytest.mark.parametrize(
    ("preset", "task", "settings", "error_type", "message"),
    [
        ("sac", LedgeEnv(), {}, ConfigError, "objective.kind"),
        ("rce-mbpo", PointEnv(), {}, ConfigError, "model.*--start"),
        ("rce", "arm/reach", {}, UserError, "observations"),
        ("rce", PointEnv(), {"update.actor.hidden": [8]}, CheckpointError, "flow.mlp.weight0"),
        ("rce", PointEnv(), {"example_keys": ["position"]}, CheckpointError, "example_keys=None"),
    ],
)
def test_incompatible_start_run_is_rejected(
    offline_run, tmp_path, preset, task, settings, error_type, message
):
    with pytest.raises(error_type, match=message):
        train(preset, tmp_path / "run", task=task, start=offline_run, settings=settings)
    assert not any(tmp_path.iterdir())
