"""The operator page's back end: static files, camera images, and the status in response to each input."""

import io
import json
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from robot_datasets import UserError
from robot_rl.config_loading import StrictModel
from robot_rl.http_server import read_static_file
from robot_rl.robot.config.launch_config import LaunchConfig
from robot_rl.robot.config.observation_sources import ImageSize, ImageSource
from robot_rl.robot.config.robot_config import RobotConfig
from robot_rl.robot.decoding import image_decoding
from robot_rl.robot.ipc.messages import (
    INTERNAL_FIELDS,
    EpisodeStatus,
    MessageCache,
    RecorderStatus,
    SafetyStatus,
    SyncStatus,
    TeleopInput,
)
from robot_rl.robot.sensing.topic_buffer import TopicBuffer

DISPLAY_TIMEOUT = 1.0  # s, after which a node's status or a camera's image is not shown
MAX_IMAGE_SIZE = (640, 640)  # pixels
MAX_DEPTH = 2.0  # m, which is white in a depth image
STATUS_SECTIONS: dict[str, type[StrictModel]] = {
    "safety": SafetyStatus,
    "session": EpisodeStatus,
    "recorder": RecorderStatus,
    "courier": SyncStatus,
}


class OperatorPage:
    """`handle_request`, and so `handle_input`, run in the server's threads, and the rest in the node's.

    `handle_input` receives a tab's ID and its input. `status` is the JSON of the topic `status`.
    """

    def __init__(
        self,
        config: LaunchConfig,
        handle_input: Callable[[str, TeleopInput], None],
        get_monotonic_time: Callable[[], float],
    ) -> None:
        self.camera_buffers = {
            name: TopicBuffer(source, DISPLAY_TIMEOUT, is_live=False)
            for name, source in _get_camera_sources(config.robot).items()
        }
        self.is_visited = False
        self.status: dict[str, Any] = {}
        self._config = config
        self._handle_input = handle_input
        self._get_monotonic_time = get_monotonic_time
        self._images: dict[str, tuple[ImageSource, Any]] = {}  # by request path

    def update_status(
        self, cache: MessageCache, teleop_input: TeleopInput, is_device_connected: bool
    ) -> None:
        config = self._config
        now = self._get_monotonic_time()
        self._images = {
            f"camera/{index}": (buffer.source, buffer.get_latest_content())
            for index, buffer in enumerate(self.camera_buffers.values())
            if isinstance(buffer.source, ImageSource) and buffer.get_overdue_time(now) <= 0
        }
        device = None if config.teleop == "browser" else {"name": config.teleop, "heard": is_device_connected}
        sections = {
            name: _serialize_status(cache, status_type, now) for name, status_type in STATUS_SECTIONS.items()
        }
        self.status = {
            "robot": config.robot.sim or config.robot.name,
            "mode": config.mode,
            "dataset": config.dataset,
            "cameras": list(self.camera_buffers),
            "device": device,
            "engaged": teleop_input.engaged,
            "success": teleop_input.success,
            "failure": teleop_input.failure,
            "rate_hz": config.robot.rate_hz,
            **sections,
        }

    def handle_request(self, path: str, body: bytes | None) -> tuple[str, bytes] | None:
        """Returns the content type and the content, or None if there is none."""
        self.is_visited = True
        if body is not None and path.startswith("input/"):  # the rest of the path identifies the tab
            self._handle_input(path, TeleopInput.model_validate_json(body))
            return "application/json", json.dumps(self.status).encode()
        if source_and_message := self._images.get(path):
            try:
                return "image/jpeg", _encode_jpeg(*source_and_message)
            except UserError:
                return None
        return read_static_file(__package__, path)


def _get_camera_sources(robot: RobotConfig) -> dict[str, ImageSource]:
    unused_size = ImageSize(width=1, height=1)
    sources = {name: ImageSource(topic=topic, size=unused_size) for name, topic in robot.views.items()}
    for name, source in robot.observations.items():
        if isinstance(source, ImageSource):
            sources[name] = source
    return sources


def _serialize_status(
    cache: MessageCache, status_type: type[StrictModel], now: float
) -> dict[str, Any] | None:
    """A node's public fields and those derived from them. None if the node has timed out."""
    status = cache.get_latest(status_type)
    if status is None or now - cache.get_send_time(status_type) >= DISPLAY_TIMEOUT:
        return None
    fields = status.model_dump(mode="json", exclude=INTERNAL_FIELDS)
    if isinstance(status, SafetyStatus):
        fields["armed"] = status.armed
        fields["tripped"] = status.stop_fault is not None
        fields["reason"] = status.reason
        fields["problem"] = str(status.active_fault or "")
    elif isinstance(status, EpisodeStatus):
        fields["problem"] = str(status.fault or "")
    return fields


def _encode_jpeg(source: ImageSource, message: Any) -> bytes:
    """The uncropped image, with an outline of the policy's crop."""
    if source.depth:
        brightness = np.asarray(image_decoding.decode_depth(message)) * np.float32(255 / MAX_DEPTH)
        image = Image.fromarray(brightness).convert("RGB")
    else:
        image = image_decoding.decode_rgb(message)
    if source.crop:
        ImageDraw.Draw(image).rectangle(source.crop.box, outline="yellow", width=2)
    image.thumbnail(MAX_IMAGE_SIZE, Image.Resampling.BOX)
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=80)
    return buffer.getvalue()
