"""The observation space, action space and control rate of a robot or task."""

import json
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Final, Literal

import numpy as np

from robot_datasets.errors import SpecError, SpecMismatchError, format_suggestion
from robot_datasets.spec_migration import STRUCTURED_KEYS_VERSION, migrate_key

GRIPPER = "gripper"  # the only action that is an absolute target, and not a delta
OPEN = -1.0
CLOSED = 1.0
MAX_FRAME_BYTES = 32 * 2**20
UNCROPPED: Final = "uncropped"


def _set_fields(instance: object, **fields: object) -> None:
    """Normalise a frozen dataclass's fields to plain types, which compare equal after a JSON round trip."""
    vars(instance).update(fields)


def get_default_max_age(rate_hz: float) -> float:
    """The default maximum age of a sensor reading, in s. A step that is later than this spans a gap."""
    return max(2 / rate_hz, 0.1)


@dataclass(frozen=True)
class Crop:
    """A rectangle of a camera's image, in the camera's pixels before resizing."""

    left: int
    top: int
    width: int
    height: int


@dataclass(frozen=True)
class Key:
    """One named observation: float32 of any shape, or a camera's uint8 (height, width, channels).

    The last three fields tell apart observations of equal shape. Each is None or empty if it is unknown,
    and then matches any value.
    """

    name: str
    shape: tuple[int, ...]
    dtype: Literal["float32", "uint8"] = "float32"
    meaning: str = ""  # a free-form label, which is only compared
    components: tuple[str, ...] | None = None  # in order, such as ("base.position", "elbow.position")
    crop: Crop | Literal["uncropped"] | None = None

    def __post_init__(self) -> None:
        _set_fields(self, shape=tuple(map(int, self.shape)))
        if self.components is not None:
            _set_fields(self, components=tuple(self.components))
        if self.name in ("", ".") or "/" in self.name:
            raise SpecError(f"{self.name!r} is not a valid observation name. Use a name without '/'.")
        if self.dtype not in ("float32", "uint8") or (self.is_camera and len(self.shape) != 3):
            raise SpecError(
                f"Observation {self.name!r} is {self.dtype} {self.shape}. "
                "Use float32, or uint8 (height, width, channels) for a camera."
            )

    @property
    def is_camera(self) -> bool:
        return self.dtype == "uint8"

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Action:
    """One dimension of the action, with its bounds in the robot's own units."""

    name: str
    low: float
    high: float

    def __post_init__(self) -> None:
        _set_fields(self, low=float(self.low), high=float(self.high))
        if not -math.inf < self.low < self.high < math.inf:
            raise SpecError(
                f"Action {self.name!r} has bounds [{self.low}, {self.high}]. "
                "They must be finite, with low < high."
            )


@dataclass(frozen=True)
class Spec:
    """Stored in every episode, checkpoint and policy, and compared whenever two of them are used together."""

    observations: tuple[Key, ...]
    actions: tuple[Action, ...]
    rate_hz: float

    def __post_init__(self) -> None:
        _set_fields(
            self,
            observations=tuple(self.observations),
            actions=tuple(self.actions),
            rate_hz=float(self.rate_hz),
        )
        for field, names in self._get_names().items():
            if not names or len(set(names)) < len(names):
                raise SpecError(f"A spec needs one or more {field} with distinct names, and has {names}.")
        if not 0 < self.rate_hz < math.inf:
            raise SpecError(f"A spec needs a positive rate_hz, and has {self.rate_hz}.")

    @cached_property
    def low(self) -> np.ndarray:
        return np.array([action.low for action in self.actions], np.float32)

    @cached_property
    def high(self) -> np.ndarray:
        return np.array([action.high for action in self.actions], np.float32)

    @property
    def frame_bytes(self) -> int:
        return sum(key.size * np.dtype(key.dtype).itemsize for key in self.observations)

    @property
    def format_version(self) -> int:
        """The lowest format version of a file that stores this spec."""
        has_structured_key = any(key.components or key.crop for key in self.observations)
        return STRUCTURED_KEYS_VERSION if has_structured_key else 1

    def select_observations(self, names: Collection[str]) -> "Spec":
        """A copy with only these observations, in this spec's order."""
        known_names = self._get_names()["observations"]
        for name in names:
            if name not in known_names:
                raise SpecError(f"There is no observation {name!r}. {format_suggestion(name, known_names)}")
        return replace(self, observations=tuple(key for key in self.observations if key.name in names))

    def to_json(self) -> str:
        return self._json

    @cached_property
    def _json(self) -> str:
        fields = asdict(self, dict_factory=_drop_unknown_fields)
        return json.dumps({**fields, "has_structured_keys": True})

    @classmethod
    def from_json(cls, text: str) -> "Spec":
        fields = json.loads(text)
        keys = fields["observations"]
        if not fields.get("has_structured_keys"):
            keys = [migrate_key(key) for key in keys]
        return cls(
            tuple(_parse_key(**key) for key in keys),
            tuple(Action(**action) for action in fields["actions"]),
            fields["rate_hz"],
        )

    def require_match(self, other: "Spec", owner: object, other_owner: object) -> None:
        """Raise a SpecMismatchError that names the first field that differs, and the specs' owners."""
        field_pairs = zip(self._iterate_fields(), other._iterate_fields(), strict=True)
        for (field, value), (_, other_value) in field_pairs:
            if value is not None and other_value is not None and value != other_value:
                raise SpecMismatchError(
                    f"Spec mismatch in {field}: {owner} has {value}, but {other_owner} has {other_value}. "
                    "Use data and policies that were made for the same task or robot."
                )

    def validate_observation(self, observation: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Copy the spec's keys in their dtypes. Raises for a missing, misshapen or non-finite value."""
        arrays = {}
        for key in self.observations:
            if key.name not in observation:
                raise SpecError(f"The observation has no {key.name!r}; it has {list(observation)}.")
            value = np.asarray(observation[key.name])
            if value.shape != key.shape or (key.is_camera and value.dtype != np.uint8):
                raise SpecError(
                    f"Observation {key.name!r} is {value.dtype} {value.shape}, "
                    f"but the spec requires {key.dtype} {key.shape}."
                )
            array = value.astype(key.dtype)
            if not key.is_camera and not np.isfinite(array).all():
                raise SpecError(f"Observation {key.name!r} contains NaN or infinity. Check its source.")
            arrays[key.name] = array
        return arrays

    def validate_action(self, action: Any) -> np.ndarray:
        """Copy `action` as float32. Raises if it is misshapen or not finite."""
        array = np.array(action, np.float32)
        if array.shape != self.low.shape or not np.isfinite(array).all():
            raise SpecError(f"An action must be {len(self.actions)} finite numbers, but is {array}.")
        return array

    def normalize_actions(self, actions: np.ndarray) -> np.ndarray:
        """Scale actions from their bounds to [-1, 1]."""
        return 2 * (actions - self.low) / (self.high - self.low) - 1

    def is_motionless(self, actions: np.ndarray) -> bool:
        """Whether the actions, (T, actions), never move the arm and never change the gripper."""
        is_delta = [action.name != GRIPPER for action in self.actions]
        return not (actions[:, is_delta].any() or np.diff(actions, axis=0).any())

    def _get_names(self) -> dict[str, list[str]]:
        return {
            "observations": [key.name for key in self.observations],
            "actions": [action.name for action in self.actions],
        }

    def _iterate_fields(self) -> Iterator[tuple[str, object]]:
        """Each field's path and its value, or None if that is unknown."""
        # Names come first, so that the later fields of two specs correspond.
        yield from self._get_names().items()
        for key in self.observations:
            path = f"observations.{key.name}"
            yield path, f"{key.dtype} {key.shape}"
            yield f"{path}.components", key.components
            yield f"{path}.crop", key.crop
            yield f"{path}.meaning", key.meaning or None
        for action in self.actions:
            yield f"actions.{action.name}", [action.low, action.high]
        yield "rate_hz", self.rate_hz


def _drop_unknown_fields(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: value for name, value in fields if value not in (None, "")}


def _parse_key(crop: Any = None, **fields: Any) -> Key:
    if crop not in (None, UNCROPPED):
        crop = Crop(**crop)
    return Key(**fields, crop=crop)
