"""Fine-tuning: starting a run from the weights of another, typically an online run from an offline one."""

from typing import Any

import torch

from robot_rl.errors import CheckpointError, ConfigError
from robot_rl.training.config.schema import TrainConfig
from robot_rl.training.learner import Learner
from robot_rl.training.run.array_names import NON_TRANSFERABLE_PREFIXES
from robot_rl.training.run.checkpoint import Checkpoint, require_trained
from robot_rl.training.run.seed_state import merge_seed_states

# Networks that are fine-tuned under other settings than they were trained with degrade quickly.
INHERITED_FIELDS = {
    "data",
    "policy_keys",
    "example_keys",
    "objective",
    "detector",
    "stop_after_success",
    "mix",
    "update",
    "chunks",
    "cameras",
    "averaged_rounds",
    "updates_per_step",
    "bfloat16",
}


def get_inherited_settings(checkpoint: Checkpoint, preset: TrainConfig) -> dict[str, Any]:
    """Return the settings that a run of `preset` inherits from the run that it starts from."""
    require_trained(checkpoint)
    start_config = checkpoint.config
    if start_config.model or preset.model:
        raise ConfigError("A run with a dynamics model cannot use --start. Pass --data and --task together.")
    if type(start_config.objective) is not type(preset.objective):
        raise ConfigError(
            f"Cannot initialise the preset {preset.preset!r} from {checkpoint.run_directory}, a run of "
            f"{start_config.preset!r}: --start requires the same objective.kind. Start 'rce' from a run of "
            "'rce-offline', and any other preset from a run of the same preset."
        )
    settings = start_config.model_dump(include=INHERITED_FIELDS)
    if start_config.chunks:
        remaining_steps = max(0, start_config.chunks.cloning_steps - checkpoint.iteration_count)
        settings["chunks"]["cloning_steps"] = remaining_steps
    return settings | {"random_steps": 0, "head_start": 0}


def load_pretrained_weights(learner: Learner, checkpoint: Checkpoint) -> None:
    """Copy the networks, optimiser state and normalisation of `checkpoint` into every seed of `learner`."""
    start = learner.config.start
    checkpoint.spec.require_match(learner.spec, f"the run {start}", "the new one")
    for setting in ("policy_keys", "example_keys"):
        start_keys = getattr(checkpoint.config, setting)
        new_keys = getattr(learner.config, setting)
        if start_keys != new_keys:
            raise CheckpointError(
                f"{start} was trained with {setting}={start_keys}, but the new run has {setting}={new_keys}. "
                "Train it again with the new data and settings."
            )
    arrays = merge_seed_states([checkpoint.arrays] * len(learner.seeds))
    for name, tensor in learner.state_dict().items():
        if name.startswith(NON_TRANSFERABLE_PREFIXES):
            continue
        if name not in arrays or arrays[name].shape != tensor.shape:
            raise CheckpointError(
                f"The settings change the networks of {start}: it has no array {name} of shape "
                f"{tuple(tensor.shape)}. Do not override network sizes with --start."
            )
        tensor.copy_(torch.from_numpy(arrays[name]))
