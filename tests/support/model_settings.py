"""Small dynamics models. This is separate from tests.support.synthetic, which must import without torch."""

from robot_rl.training.config.presets import PRESETS

STRATEGY_OVERRIDES = {
    "rollouts": {"imagination.starts": 32, "imagination.rows": 2000},
    "gradient": {"imagination.starts": 8, "imagination.horizon": 10},
    "expansion": {},
}


def get_small_model_settings(preset):
    """Overrides that make the preset's dynamics model cheap to train. Empty for a model-free preset."""
    config = PRESETS[preset]
    if config.model is None:
        return {}
    fitting = {"every": 50, "batch_size": 32, "max_epochs": 4, "learning_rate": 0.003}
    model = {"network": {"hidden": [32, 32]}, "members": 3, "elites": 2, "fitting": fitting}
    return {"model": model, "bfloat16": False, **STRATEGY_OVERRIDES[config.imagination.kind]}
