"""Converts the header and the array names of an older checkpoint to the current format version."""

import re
from typing import Any

import numpy as np

FORMAT_VERSION = 5

# From the names of versions 1 to 3, as regular expressions that are applied in order.
_ARRAY_RENAMES = (
    (r"optimiser\.", "optimizer."),
    (r"encoders\.frozen\.", "encoders.backbone."),
    (r"encoders\.learned\.", "encoders.camera_encoders."),
    (r"^vision\.replay\.first$", "vision.replay.episode_start_index"),
    (r"^agent\.target\.", "agent.target_critic."),
    (r"^agent\.", "actor_critic."),
    (r"^detector\.", "success_classifier."),
    (r"^preprocessing\.", "normalizer."),
    (r"^held\.", "actor_snapshot."),
    (r"^held_detector\.", "classifier_snapshot."),
    (r"^replay\.last$", "replay.episode_end_index"),
    (r"^(replay\.\w+)\.rows$", r"\1.indices"),
    (r"^replay\.(demo|example|failure)s\.", r"replay.\1_pool."),
    (r"^replay\.own\.", "replay.online_pool."),
    (r"^copied\.bounds$", "copied.cumulative_weights"),
    (r"^copied\.", "bc_pool."),
    (r"^average\.count$", "average.update_count"),
    (r"^average\.copies\.detector\.", "average.copies.success_classifier."),
    (r"^average\.copies\.", "average.averaged_modules."),
    (r"^average\.", "weight_ema."),
    (r"^aiming\.aim\.current$", "aiming.conditioning.default_condition"),
    (r"^aiming\.tasks$", "aiming.base_reward_weights"),
    (r"^aiming\.", "conditioned_objective."),
    (r"^imagination\.", "model_strategy."),
    (r"\.replay\.steps$", ".replay.transitions"),
    (r"\.replay\.written$", ".replay.write_count"),
    (r"\.model\.epochs$", ".model.epoch_count"),
    (r"\.model\.fitted_steps$", ".model.transition_count"),
    (r"\.model\.starts$", ".model.initial_states"),
    (r"\.model\.usual_disagreement$", ".model.disagreement_percentiles"),
    (r"\.model\.fitters\.", ".model.trainers."),
    (r"\.model\.world\.", ".model.model_env."),
    (r"\.ever_ends$", ".has_terminals"),
    (r"\.lowest_reward$", ".min_reward"),
    (r"\.highest_reward$", ".max_reward"),
)


def migrate_checkpoint(
    header: dict[str, Any], arrays: dict[str, np.ndarray]
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the header and arrays under the current names. No value changes."""
    if header["format_version"] >= 4:  # version 5 only adds settings and arrays
        return header, arrays
    progress = {**header["progress"]}
    progress["is_snapshot_trained"] = progress.pop("held", False)
    migrated_header = {**header, "progress": progress, "iteration_count": header["rounds"]}
    return migrated_header, {migrate_array_name(name): array for name, array in arrays.items()}


def migrate_array_name(name: str) -> str:
    """Return the current name of an array of format versions 1 to 3."""
    for pattern, replacement in _ARRAY_RENAMES:
        name = re.sub(pattern, replacement, name)
    return name
