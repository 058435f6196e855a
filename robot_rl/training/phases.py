"""Which networks an iteration trains. Only a policy over action chunks has more than one phase."""

from enum import Flag, auto

from robot_rl.training.config.schema import TrainConfig

# Iterations per gradient step. Consecutive steps share most of a chunk, so each adds little new data.
ONLINE_INTERVAL = 2
SECONDARY_INTERVAL = 4  # of the success classifier while cloning, and of the flow network afterwards


class Phase(Flag):
    """The networks that an iteration trains, if the run has them."""

    NONE = 0
    FLOW = auto()
    CLASSIFIER = auto()
    ACTOR_CRITIC = auto()


def trains_encoders(config: TrainConfig, iteration: int) -> bool:
    """Whether the image encoders are not yet frozen in the iteration with this zero-based index."""
    return config.chunks is None or config.objective is None or iteration < config.chunks.cloning_steps


def get_phase(config: TrainConfig, iteration: int) -> Phase:
    """Return the phase of the iteration with this zero-based index."""
    if config.chunks is None:
        return Phase.CLASSIFIER | Phase.ACTOR_CRITIC
    is_secondary_due = (iteration + 1) % SECONDARY_INTERVAL == 0
    if trains_encoders(config, iteration):
        return Phase.FLOW | (Phase.CLASSIFIER if is_secondary_due else Phase.NONE)
    if not config.offline and (iteration + 1) % ONLINE_INTERVAL:
        return Phase.NONE
    return Phase.CLASSIFIER | Phase.ACTOR_CRITIC | (Phase.FLOW if is_secondary_due else Phase.NONE)
