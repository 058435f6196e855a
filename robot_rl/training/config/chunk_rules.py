"""The rules that select and configure a policy over action chunks."""

from collections.abc import Mapping
from typing import Any

from robot_rl.training.config.layers import ConfigLayer, RunFacts, disables_cloning, make_rule, sets_section
from robot_rl.training.config.schema import TrainConfig

MAX_CLONING_STEPS = 6000
MAX_CAMERA_CLONING_STEPS = 3000
CAMERA_STEPS = 15_000
CLONING_STEPS_PER_TRANSITION = 3
MAX_SPARSITY = 0.001
MAX_SPARSITY_DEMO_COUNT = 20
CHUNK_SECONDS = 0.4
MAX_CHUNK_RATE_HZ = 20.0  # above it, a chunk has no more actions

_CHUNKS = make_rule(
    "chunks",
    {
        "update.actor": {"hidden": [256, 256, 256], "layer_norm": True, "activation": "swish"},
        "update.cloning_noise": 0.03,
        "update.actor_decay": 0.5,
    },
)
_RESIDUAL = make_rule(
    "chunks",
    {
        "update.critic": {"hidden": [128, 128], "layer_norm": True},
        "update.discount": 0.98,
        "update.cloning": 0.15,
        "update.early_cloning": 2.0,
        "update.polyak": 0.04,
        "update.max_noise": 0.3,
    },
)
# Such demos are a person's. They vary enough for the flow to explore, and give the critic few solved frames.
_CAUTIOUS_RESIDUAL = make_rule("demos end at success", {"update.cloning": 0.5, "update.max_noise": 0.15})
_CHUNK_CLASSIFIER = make_rule(
    "chunks",
    {"detector.learning_rate": 1e-3, "detector.network": {"hidden": [128, 128]}, "detector.rows": 32},
)
# Augmenting the state would make it disagree with the images. Its history is easier to learn from than they
# are, so a policy that had it would ignore them.
_CHUNKS_WITH_CAMERAS = make_rule(
    "chunks with cameras",
    {
        "chunks.mixup": 0,
        "chunks.correction": 0,
        "chunks.history": 0,
        "update.sparsity": 0.001,
        "update.cloning_noise": 0.1,
        "update.actor_decay": 1.0,
    },
)


def uses_chunks(preset: TrainConfig, explicit: Mapping[str, Any], facts: RunFacts) -> bool:
    """Whether the policy is over chunks. `explicit` holds the user's and the inherited settings."""
    if "chunks" in explicit:
        return explicit["chunks"] is not None
    conflicts = (
        disables_cloning(explicit)
        or sets_section(explicit, "model")
        or explicit.get("update.target_entropy") is not None
        or "objective" in explicit
        or "objective.kind" in explicit
    )
    has_demos = facts.has_demos or (preset.is_bc_only and facts.transition_count > 0)
    return preset.preset in ("bc", "rce", "rce-offline", "sqil") and has_demos and not conflicts


def select_chunk_rules(
    preset: TrainConfig, explicit: Mapping[str, Any], facts: RunFacts
) -> list[ConfigLayer]:
    """Return the rules for a run that `uses_chunks`, lowest priority first."""
    rate_hz = min(facts.rate_hz, MAX_CHUNK_RATE_HZ)
    executed = max(1, round(CHUNK_SECONDS * rate_hz / 2))
    max_steps = MAX_CAMERA_CLONING_STEPS if facts.has_cameras else MAX_CLONING_STEPS
    cloning_steps = min(CLONING_STEPS_PER_TRANSITION * facts.transition_count, max_steps)
    # Few demos leave many inputs that happen to predict the actions. With more, the penalty costs precision.
    sparsity = MAX_SPARSITY * min(1, MAX_SPARSITY_DEMO_COUNT / max(1, facts.demo_count)) ** 3
    values = {
        "chunks.length": 2 * executed,
        "chunks.executed": executed,
        "chunks.cloning_steps": cloning_steps,
        "chunks.quaternions": list(facts.quaternions),
        "update.sparsity": round(sparsity, 6),
    }
    if not explicit.get("offline", preset.offline):
        values["head_start"] = cloning_steps
        if facts.has_cameras:  # every image is stored on the disk
            values["steps"] = CAMERA_STEPS
    rules = [_CHUNKS, make_rule("chunks", values)]
    if preset.objective:
        rules.append(_RESIDUAL)
    if facts.success_confirmation_steps is not None:
        rules.append(_CAUTIOUS_RESIDUAL)
    if preset.detector:
        rules.append(_CHUNK_CLASSIFIER)
    if facts.has_cameras:
        rules.append(_CHUNKS_WITH_CAMERAS)
    return rules
