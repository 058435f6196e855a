"""Field descriptions and unsupported combinations of settings."""

import pytest

from robot_datasets import UserError
from robot_rl.config_loading import apply_overrides
from robot_rl.training.config.presets import PRESETS
from robot_rl.training.config.schema import TrainConfig


def test_every_field_has_description():
    assert [name for name, field in TrainConfig.model_fields.items() if not field.description] == []


@pytest.mark.parametrize(
    ("preset", "settings", "expected"),
    [
        ("rce", {"detector": None}, "detector=null"),
        ("sac", {"stop_after_success": 3}, "stop_after_success=3"),
        ("sqil", {"detector.rows": 8}, "objective.kind=sqil"),
        ("rce-mbpo", {"head_start": 7}, "head_start=7"),
        ("rce-offline", {"head_start": 7}, "head_start=7"),
        ("sqil", {"cameras.history": 2}, "cameras.history=2"),
        ("sac", {"update.actor_decay": 0.5}, "update.actor_decay=0.5"),
        ("mbpo", {"model": None}, "model=null"),
        ("mbpo", {"imagination": None}, "imagination=null"),
        ("mbpo", {"objective": {"kind": "sqil"}}, "objective.kind=sqil"),
        ("rce-mbpo", {"objective.n_step": 3}, "objective.n_step=3"),
        ("mve", {"detector.rows": 8}, "detector=null"),
        ("backprop", {"objective.kind": "sac"}, "objective=null"),
        ("rce-mbpo", {"model.elites": 1}, "model.elites=1"),
        ("bc", {"update.cloning": 0}, "update.cloning=0"),
        ("sac", {"update.entropy_weight": 0}, "update.entropy_weight=0"),
        ("sac", {"overlap": True, "robot": "arm"}, "robot=arm"),
        ("successor", {"overlap": True}, "overlap=true"),
        ("bc", {"updates_per_step": 2}, "updates_per_step=2"),
    ],
)
def test_unsupported_combination_names_setting(preset, settings, expected):
    with pytest.raises(UserError, match=expected):
        apply_overrides(PRESETS[preset], settings, "test")
