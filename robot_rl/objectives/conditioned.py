"""Settings shared by the goal- and skill-conditioned objectives, whose task is specified after training."""

from typing import ClassVar

from pydantic import Field

from robot_datasets import Spec
from robot_datasets.spec import GRIPPER
from robot_rl.config_loading import ObservationKeys, StrictModel

# In each built-in task, the first of these observations that exists determines success.
DEFAULT_KEYS = ("object_to_goal", "hand_to_goal", "opening", "object_pos")


class ConditionedObjectiveConfig(StrictModel):
    """Base class of the C-learning and successor feature settings."""

    keys: ObservationKeys | None = Field(
        default=None,
        description="Observations that goals or successor features are computed from. If null, the first of "
        "object_to_goal, hand_to_goal, opening and object_pos that exists, otherwise all except gripper.",
    )
    n_step: ClassVar[int] = 1
    uses_examples: ClassVar[bool] = False

    def resolve_keys(self, spec: Spec) -> tuple[str, ...]:
        """The names in `keys`, or its default for `spec`, in the order of the spec."""
        selected_names = self.keys or _get_default_keys(spec)
        return tuple(key.name for key in spec.select_observations(selected_names).observations)


def _get_default_keys(spec: Spec) -> list[str]:
    names = [key.name for key in spec.observations]
    for name in DEFAULT_KEYS:
        if name in names:
            return [name]
    return [name for name in names if name != GRIPPER] or names
