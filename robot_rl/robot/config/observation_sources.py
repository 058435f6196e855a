"""The kinds of observation in robot.yaml, and how each is read from its messages.

Messages are only read by attribute, so the message objects of any library work. An invalid message raises a
DecodeError.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from robot_datasets import Key
from robot_datasets.spec import UNCROPPED, Crop
from robot_rl.config_loading import StrictModel
from robot_rl.robot.config.field_types import DistinctTuple, ShortString, Topic
from robot_rl.robot.decoding import image_decoding
from robot_rl.robot.decoding.errors import DecodeError
from robot_rl.robot.decoding.image_resizing import crop_and_resize
from robot_rl.robot.decoding.message_fields import flatten_field, get_field, require_finite

SINGLE_PART = "message"  # the part's name, in a source whose every message is complete

DimensionSize = Annotated[int, Field(ge=1, le=4096)]


class ObservationSource(StrictModel):
    """A topic that yields one array.

    A source consists of parts, such as joints, that may arrive in separate messages. Its value is assembled
    from one reading of each part.
    """

    message_types: ClassVar[tuple[str, ...]] = ()  # the accepted message types. Empty for any
    default_max_delay: ClassVar[float] = 0.3  # s

    topic: Topic = Field(description="The topic to subscribe to, with the QoS that its publisher offers.")
    max_age: Annotated[float, Field(gt=0)] | None = Field(
        default=None,
        description="Seconds for which a reading stays valid after it arrives. Set it for a topic that is "
        "slower than the control rate; other topics then do not wait for it. Default: two control periods, "
        "and at least 0.1 s.",
    )
    max_delay: Annotated[float, Field(gt=0)] | None = Field(
        default=None,
        description="The maximum age of a message's stamp, in seconds. Default: the larger of `max_age` and "
        "0.3 s; for a wrench, `max_age`.",
    )

    @property
    def parts(self) -> Sequence[str]:
        return (SINGLE_PART,)

    def split_message(self, message: Any) -> Mapping[str, Any]:
        """The reading of each part that `message` contains."""
        return {SINGLE_PART: require_finite(self.extract_values(message))}

    def extract_values(self, message: Any) -> Sequence[float]:
        raise NotImplementedError

    def assemble_value(self, readings: Sequence[Any]) -> np.ndarray:
        """The source's array, from one reading of each part."""
        return np.array(readings[0])


class JointStateSource(ObservationSource):
    """Joint values from sensor_msgs/JointState, matched by name across publishers."""

    message_types = ("sensor_msgs/msg/JointState",)

    kind: Literal["joints"] = "joints"
    topic: Topic = Field(default="/joint_states", description="The JointState topic.")
    names: DistinctTuple[ShortString] = Field(description="The joint names, in the observation's order.")
    values: DistinctTuple[Literal["position", "velocity", "effort"]] = Field(
        default=("position",),
        description="The quantities to read. The array holds the first for all joints, then the second.",
    )

    def create_key(self, name: str) -> Key:
        components = tuple(f"{joint}.{quantity}" for quantity in self.values for joint in self.names)
        return Key(name, (len(components),), components=components)

    @property
    def parts(self) -> Sequence[str]:
        return self.names

    def split_message(self, message: Any) -> Mapping[str, Any]:
        return {
            name: self.read_joint(message, index, name)
            for index, name in enumerate(message.name)
            if name in self.names
        }

    def read_joint(self, message: Any, index: int, name: str) -> list[float]:
        reading = []
        for quantity in self.values:
            joint_values = getattr(message, quantity)
            if index >= len(joint_values) or not math.isfinite(joint_values[index]):
                raise DecodeError(f"The {quantity} of the joint {name!r} is absent or NaN.")
            reading.append(joint_values[index])
        return reading

    def assemble_value(self, readings: Sequence[Any]) -> np.ndarray:
        return np.array(readings).T.ravel()


class PoseSource(ObservationSource):
    """A pose from geometry_msgs/PoseStamped."""

    message_types = ("geometry_msgs/msg/PoseStamped",)

    kind: Literal["pose"] = "pose"
    values: DistinctTuple[Literal["position", "rotation"]] = Field(
        default=("position", "rotation"),
        description="The quantities to read: 3 values for the position, and 6 for the rotation (the rotated "
        "x and y axes, which are continuous).",
    )

    def create_key(self, name: str) -> Key:
        size = sum(3 if quantity == "position" else 6 for quantity in self.values)
        return Key(name, (size,), components=self.values)

    def extract_values(self, message: Any) -> Sequence[float]:
        fields = {"position": message.pose.position, "rotation": message.pose.orientation}
        return flatten_field([fields[quantity] for quantity in self.values])


class WrenchSource(ObservationSource):
    """Force and torque from geometry_msgs/WrenchStamped."""

    message_types = ("geometry_msgs/msg/WrenchStamped",)
    default_max_delay = 0.0  # a delayed reading delays the force limit

    kind: Literal["wrench"] = "wrench"
    values: DistinctTuple[Literal["force", "torque"]] = Field(
        default=("force", "torque"), description="The quantities to read, 3 values each."
    )

    def create_key(self, name: str) -> Key:
        return Key(name, (3 * len(self.values),), components=self.values)

    def extract_values(self, message: Any) -> Sequence[float]:
        return flatten_field([getattr(message.wrench, quantity) for quantity in self.values])


class MessageFieldSource(ObservationSource):
    """Numeric fields of any message type."""

    kind: Literal["fields"] = "fields"
    fields: DistinctTuple[ShortString] = Field(
        description="Dotted paths, such as `twist.linear` or `data.0`, each to a number, list or vector. "
        "A quaternion gives 6 values."
    )
    shape: Annotated[tuple[DimensionSize, ...], Field(max_length=3)] | None = Field(
        default=None, description="The observation's shape. Default: one value for each field."
    )
    angles: bool = Field(
        default=False, description="Each value is an angle in radians, and becomes its cosine and sine."
    )

    def create_key(self, name: str) -> Key:
        shape = (*self._field_shape, 2) if self.angles else self._field_shape
        return Key(name, shape, components=self.fields)

    @property
    def _field_shape(self) -> tuple[int, ...]:
        return (len(self.fields),) if self.shape is None else self.shape

    def extract_values(self, message: Any) -> Sequence[float]:
        values = flatten_field([get_field(message, path) for path in self.fields])
        expected_count = math.prod(self._field_shape)
        if len(values) != expected_count:
            raise DecodeError(
                f"The fields contain {len(values)} values; expected {expected_count}. "
                f"Set `shape: [{len(values)}]` for this observation."
            )
        return values

    def assemble_value(self, readings: Sequence[Any]) -> np.ndarray:
        array = np.reshape(readings[0], self._field_shape)
        if self.angles:
            return np.stack([np.cos(array), np.sin(array)], -1)
        return array


class RewardSource(ObservationSource):
    """A scalar reward from any message type."""

    field: ShortString = Field(default="data", description="The dotted path of the reward in the message.")

    def extract_values(self, message: Any) -> Sequence[float]:
        values = flatten_field(get_field(message, self.field))
        if len(values) != 1:
            raise DecodeError(f"reward.field {self.field!r} contains {len(values)} values; expected 1.")
        return values


class ImageSize(StrictModel):
    """The size of an image."""

    width: DimensionSize = Field(description="The width in pixels.")
    height: DimensionSize = Field(description="The height in pixels.")


class ImageCrop(ImageSize):
    """A rectangle in the camera's pixels."""

    left: int = Field(ge=0, description="The first column.")
    top: int = Field(ge=0, description="The first row.")

    @property
    def box(self) -> tuple[int, int, int, int]:
        """Left, top, right and bottom."""
        return self.left, self.top, self.left + self.width, self.top + self.height


class ImageSource(ObservationSource):
    """A camera: uint8 RGB, or float32 depth."""

    message_types = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")

    kind: Literal["image"] = "image"
    crop: ImageCrop | None = Field(default=None, description="The region to keep, before resizing.")
    size: ImageSize = Field(description="The observation's size, after the crop.")
    depth: bool = Field(
        default=False, description="Decode depth as float32 metres, with 0 for no reading, in place of RGB."
    )
    may_repeat: bool = Field(
        default=False,
        description="Disable the `camera_frozen` fault, for a noise-free camera whose image may stay the "
        "same while the arm moves.",
    )

    @cached_property
    def _crop(self) -> Crop | None:
        return Crop(**self.crop.model_dump()) if self.crop else None

    def create_key(self, name: str) -> Key:
        crop: Crop | Literal["uncropped"] = self._crop or UNCROPPED
        if self.depth:
            return Key(name, (self.size.height, self.size.width, 1), "float32", crop=crop)
        return Key(name, (self.size.height, self.size.width, 3), "uint8", crop=crop)

    def split_message(self, message: Any) -> Mapping[str, Any]:
        return {SINGLE_PART: message}  # most images are never used, so decoding is deferred

    def assemble_value(self, readings: Sequence[Any]) -> np.ndarray:
        decode = image_decoding.decode_depth if self.depth else image_decoding.decode_rgb
        size = (self.size.width, self.size.height)
        return crop_and_resize(decode(readings[0]), self._crop, size, is_depth=self.depth)


ObservationConfig = Annotated[
    JointStateSource | PoseSource | WrenchSource | MessageFieldSource | ImageSource,
    Field(discriminator="kind"),
]
