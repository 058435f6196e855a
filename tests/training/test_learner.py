"""Independence of the seeds in a learner, and equivalence of its fast paths."""

import numpy as np
import pytest
import torch

from robot_rl.model_based.dynamics import trainer
from robot_rl.networks import onednn_mlp
from robot_rl.training import learner as learner_module
from robot_rl.training.config.presets import PRESETS
from robot_rl.training.run.learner_state import get_learner_arrays
from tests.support.op_recorder import capture_operators
from tests.support.trained_learner import CHUNKS, compute_actions, train_learner

GROWING_HORIZON = {"imagination.growth": {"to": 4, "start": 500, "end": 506}, "head_start": 1}
VARIANTS = [*((preset, {}) for preset in PRESETS), *((preset, CHUNKS) for preset in ("rce", "sqil", "bc"))]


def assert_equal_learners(first, second):
    np.testing.assert_equal(get_learner_arrays(first), get_learner_arrays(second))
    np.testing.assert_equal(first.get_diagnostics(0), second.get_diagnostics(0))


@pytest.mark.parametrize(("preset", "settings"), VARIANTS)
def test_seed_is_independent_of_other_seeds(preset, settings):
    first = train_learner(preset, [1, 2], 2, **settings)
    second = train_learner(preset, [3, 2], 2, **settings)
    np.testing.assert_array_equal(compute_actions(first, 1), compute_actions(second, 1))
    assert np.abs(compute_actions(first, 0) - compute_actions(second, 0)).max() > 0.01


@pytest.mark.parametrize("preset", PRESETS)
def test_seed_in_group_matches_single_seed(preset):
    expected = compute_actions(train_learner(preset, [2], 1), 0)
    np.testing.assert_allclose(compute_actions(train_learner(preset, [1, 2, 3], 1), 1), expected, atol=1e-4)
    # The tolerance is well below the effect of further training.
    assert np.abs(compute_actions(train_learner(preset, [2], 2), 0) - expected).max() > 0.003


@pytest.mark.parametrize("preset", ["sac", "rce-offline", "c-learning"])
def test_onednn_path_matches_autograd(preset, monkeypatch):
    onednn_arrays = get_learner_arrays(train_learner(preset, [1], 2, bfloat16=False))
    monkeypatch.setattr(onednn_mlp, "should_use_onednn", lambda *_: False)
    autograd_arrays = get_learner_arrays(train_learner(preset, [1], 2, bfloat16=False))
    # Adam turns rounding in a near-zero gradient into a full step, so a few weights may differ.
    errors = [np.abs(onednn_arrays[name] - array).mean() for name, array in autograd_arrays.items()]
    assert 0 < max(errors) < 2e-6


@pytest.mark.parametrize(("preset", "settings"), [*VARIANTS, ("mbpo", GROWING_HORIZON)])
def test_operator_replay_matches_eager_update(preset, settings, monkeypatch):
    for module in (learner_module, trainer):
        monkeypatch.setattr(module, "capture_cuda_graph", capture_operators)
    monkeypatch.setattr(onednn_mlp, "should_use_onednn", lambda *_: False)  # a GPU does not use oneDNN
    replayed = train_learner(preset, [1, 2], 3, force_capture=True, **settings)
    eager = train_learner(preset, [1, 2], 3, **settings)
    assert_equal_learners(replayed, eager)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("seeds", [[1], [1, 2, 3]])
@pytest.mark.parametrize(("preset", "settings"), VARIANTS)
def test_cuda_graph_matches_eager_update(preset, settings, seeds):
    graphed = train_learner(preset, seeds, 10, device="cuda", **settings)
    eager = train_learner(preset, seeds, 10, device="cuda", graph=False, **settings)
    assert_equal_learners(graphed, eager)
