"""The checkpoint array names that code refers to by string.

An array's name is its key in `Learner.state_dict()`, so each name here mirrors a path of module attributes.
Renaming one requires a new format version in migrations.py.
"""

import re

REPLAY_PREFIX = "replay."
IMAGE_REPLAY_PREFIX = "vision.replay."
MODEL_REPLAY_PREFIX = "model_strategy.replay."
BC_POOL_PREFIX = "bc_pool."
CONDITIONING_PREFIX = "conditioned_objective."
ACTOR_SNAPSHOT_PREFIX = "actor_snapshot."
FLOW_SNAPSHOT_PREFIX = "flow_snapshot."
CLASSIFIER_SNAPSHOT_PREFIX = "classifier_snapshot."

# Arrays that are saved without their spare capacity, so that their shapes vary between checkpoints.
VARIABLE_SIZE_PREFIXES = (REPLAY_PREFIX, IMAGE_REPLAY_PREFIX, MODEL_REPLAY_PREFIX, BC_POOL_PREFIX)
# Arrays that describe one run's data and episodes. A fine-tuned run builds its own.
NON_TRANSFERABLE_PREFIXES = (
    *VARIABLE_SIZE_PREFIXES,
    ACTOR_SNAPSHOT_PREFIX,
    FLOW_SNAPSHOT_PREFIX,
    CLASSIFIER_SNAPSHOT_PREFIX,
)

REPLAY_SIZE = f"{REPLAY_PREFIX}size"
EPISODE_END_INDICES = f"{REPLAY_PREFIX}episode_end_index"
NEIGHBOR_INDICES = f"{REPLAY_PREFIX}neighbor_indices"
# Tables whose values are replay indices.
INDEX_TABLES = (EPISODE_END_INDICES, NEIGHBOR_INDICES)
# Indexed by frame, and shared by all seeds.
REPLAY_TABLES = (
    f"{REPLAY_PREFIX}state",
    f"{REPLAY_PREFIX}action",
    f"{REPLAY_PREFIX}reward",
    f"{REPLAY_PREFIX}terminal",
    *INDEX_TABLES,
)
EPISODE_START_INDICES = f"{IMAGE_REPLAY_PREFIX}episode_start_index"
CACHED_ENCODER_OUTPUTS = f"{IMAGE_REPLAY_PREFIX}cached_outputs"
MODEL_TRANSITIONS = f"{MODEL_REPLAY_PREFIX}transitions"
BC_CUMULATIVE_WEIGHTS = f"{BC_POOL_PREFIX}cumulative_weights"

# A pool is two arrays: its replay indices, (seeds, capacity), and how many of them are valid, (seeds, 1).
TRANSITION_POOLS = (f"{REPLAY_PREFIX}demo_pool", f"{REPLAY_PREFIX}online_pool")
ALL_POOLS = (*TRANSITION_POOLS, f"{REPLAY_PREFIX}example_pool", f"{REPLAY_PREFIX}failure_pool")
POOL_INDICES_SUFFIX = ".indices"
POOL_COUNT_SUFFIX = ".count"

# Each seed has a separate ensemble trainer, so its seed index is in the name and not on an array axis.
ENSEMBLE_SEED_INDEX = re.compile(r"(?<=trainers\.)\d+")

# The keys under which the weight EMA stores its copies of the policy's networks.
ACTOR_NETWORK = "actor"
FLOW_NETWORK = "flow"
CLASSIFIER_NETWORK = "success_classifier"
ENCODER_NETWORK = "encoders"
