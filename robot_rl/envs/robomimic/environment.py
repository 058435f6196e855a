"""The task of a robomimic file: robosuite configured by its `env_args`, with its demos' observations."""

import logging
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum
from pathlib import Path
from statistics import median

import numpy as np

from robot_datasets import Action, Ending, Frame, Key, Observation, Spec, UserError
from robot_datasets.errors import SourceFormatError, format_suggestion
from robot_datasets.formats.robomimic import (
    OBJECT_KEY,
    RobomimicDemo,
    RobomimicFile,
    describe_objects,
    open_demo_file,
)
from robot_rl.control.rollout import StepResult
from robot_rl.envs.manipulation_env import VIDEO_SHAPE
from robot_rl.envs.robomimic.sensors import ObservationSegment, SensorReadings, match_segments, read_frame
from robot_rl.envs.robosuite.arguments import get_make_arguments
from robot_rl.envs.robosuite.scene import RobosuiteSimulator, get_robosuite_version
from robot_rl.errors import TaskError

log = logging.getLogger(__name__)

IMAGE_SUFFIX = "_image"
REPLAYED_SUFFIX = "_replayed"
DEFAULT_KEY_PATTERN = re.compile(r"robot\d_(right_|left_)?(eef_pos|eef_quat|gripper_qpos)")  # robomimic's
DEFAULT_IMAGE_SHAPE = (84, 84)
MAX_IMAGE_SIDE = 1024  # pixels
MAX_IMAGE_ERROR = 25  # mean absolute difference, of 255. Shadows and textures vary with the renderer
MAX_KEY_SIZE = 10_000  # elements in one frame of a stored key that is compared
DEFAULT_HORIZON = 1000  # robosuite's, for a file with no demos
HORIZON_DEMO_COUNT = 200  # demos whose lengths determine the horizon
COMPARED_DEMO_COUNT = 3
COMPARED_FRAME_COUNT = 200  # per demo


class _UnavailableReason(Enum):
    """Why the simulator cannot provide a stored observation. The value is the text for the user."""

    NO_SENSOR = "the installed robosuite does not compute it from a state"
    VALUE_MISMATCH = "it differs from the installed robosuite's value at the same states"
    IMAGE_MISMATCH = "it differs from the installed robosuite's rendering of the same state"


class RobomimicEnvironment:
    """An Environment with robosuite's native actions. Only the constructor reads the file."""

    def __init__(self, path: Path, requested_spec: Spec | None = None) -> None:
        """Use the observation keys and action bounds of `requested_spec`, if the simulator provides them."""
        self.path = path
        self._segments: dict[str, list[ObservationSegment]] = {}  # of the stored keys that were compared
        self._stored_images: dict[str, tuple[RobomimicDemo, np.ndarray]] = {}  # with its first frame
        self._inverted_images: dict[str, bool] = {}
        self._unavailable_keys: dict[str, _UnavailableReason] = {}
        self._previous_readings: SensorReadings | None = None
        with open_demo_file(path) as file:
            self.arguments = get_make_arguments(file.env_arguments, path)
            self.max_episode_steps = int(self.arguments.get("horizon") or _choose_horizon(file))
            self.simulator = self._make_simulator()
            demos = [file.read_demo(name) for name in file.demo_names[:COMPARED_DEMO_COUNT]]
            stored_observations = demos[0].observations if demos else {}
            self._stored_shapes = {name: values.shape[1:] for name, values in stored_observations.items()}
            self._stored_meaning = file.meanings.get(OBJECT_KEY, "")
            for demo in demos:
                self.require_compatible_demo(demo)
            self._default_names = self._compare_stored_keys(demos, file.version)
        bounds = zip(*self.simulator.action_bounds, strict=True)
        self._actions = tuple(Action(f"action_{index}", *pair) for index, pair in enumerate(bounds))
        self._initialize_spec(requested_spec)

    @property
    def has_complete_state(self) -> bool:
        """Whether a state determines the scene. It omits Wipe's markers and a randomly chosen object."""
        name = self.arguments["env_name"]
        has_random_object = name.endswith("Single") or self.arguments.get("single_object_mode") == 1
        return name != "Wipe" and not has_random_object

    def select_observations(self, names: Sequence[str], image_shape: tuple[int, int] | None = None) -> None:
        """Set the spec's keys. `image_shape` is a height and a width, by default the file's."""
        self._set_keys([self._describe_key(name, image_shape) for name in names])

    def require_compatible_demo(self, demo: RobomimicDemo) -> None:
        """Raise SourceFormatError unless the demo's actions and states have the simulator's sizes."""
        widths = {"actions": len(self.simulator.action_bounds[0]), "states": self.simulator.state_size}
        for field, width in widths.items():
            values = getattr(demo, field)
            if values is not None and values.shape[1:] != (width,):
                raise SourceFormatError(
                    f"{demo.name} has {field} of shape {values.shape}, and the simulator of {self.path} has "
                    f"{width} columns. Is it from another version of robosuite, or another robot?"
                )

    def reset(self, seed: int) -> Frame:
        self.simulator.reset(seed)
        self._step_count = 0
        return Frame(self.read_state_observations(is_first_frame=True) | self._render_cameras(), 0.0)

    def step(self, action: np.ndarray) -> StepResult:
        reward, success = self.simulator.step(action)
        self._step_count += 1
        ending = Ending.TRUNCATED if self._step_count >= self.max_episode_steps else None
        observation = self.read_state_observations() | self._render_cameras()
        return StepResult(observation, self._step_count / self.spec.rate_hz, action, reward, success, ending)

    def render(self) -> np.ndarray:
        return self.simulator.renderer.render(VIDEO_SHAPE)

    def close(self) -> None:
        self.simulator.renderer.close()

    def read_state_observations(self, is_first_frame: bool = False) -> Observation:
        """Return the keys that are not cameras. Call it exactly once per frame, as some sensors lag."""
        readings = read_frame(self.simulator, None if is_first_frame else self._previous_readings)
        self._previous_readings = readings
        keys = (key for key in self.spec.observations if not key.is_camera)
        return {key.name: self._get_value(key.name, readings).reshape(key.shape) for key in keys}

    def render_camera(self, key: Key) -> np.ndarray:
        """Render the image for `key`, with the vertical orientation of the file's images."""
        camera = key.name.removesuffix(REPLAYED_SUFFIX).removesuffix(IMAGE_SUFFIX)
        image = self.simulator.renderer.render((key.shape[0], key.shape[1]), camera)
        return image[::-1].copy() if self._inverted_images.get(key.name) else image

    def _render_cameras(self) -> Observation:
        return {key.name: self.render_camera(key) for key in self.spec.observations if key.is_camera}

    def _make_simulator(self) -> RobosuiteSimulator:
        try:
            simulator = RobosuiteSimulator(self.arguments)
            simulator.reset(0)
        except (UserError, ModuleNotFoundError):
            raise
        except Exception as error:  # robosuite raises bare exceptions and assertions
            raise TaskError(
                f"robosuite cannot build the env_args of {self.path}. {type(error).__name__}: {error}"
            ) from error
        return simulator

    def _initialize_spec(self, requested_spec: Spec | None) -> None:
        if requested_spec:
            requested_action_names = [action.name for action in requested_spec.actions]
            if requested_action_names == [action.name for action in self._actions]:
                self._actions = requested_spec.actions
            known_names = {*self._list_keys(), *self._unavailable_keys}
            if all(key.name in known_names for key in requested_spec.observations):
                self._select_requested_keys(requested_spec)
                return
        self._select_default_keys()

    def _select_requested_keys(self, requested_spec: Spec) -> None:
        keys = []
        for key in requested_spec.observations:
            image_shape = (key.shape[0], key.shape[1]) if key.is_camera else None
            keys.append(self._describe_key(key.name, image_shape))
        self._set_keys(keys)

    def _select_default_keys(self) -> None:
        for name, reason in self._unavailable_keys.items():
            log.warning("The task %s omits the stored observation %r: %s.", self.path, name, reason.value)
        names = []
        for name in self._default_names:
            self._compare_stored_image(name)
            names.append(name + REPLAYED_SUFFIX if name in self._unavailable_keys else name)
        self.select_observations(names)

    def _set_keys(self, keys: Sequence[Key]) -> None:
        self.spec = Spec(tuple(keys), self._actions, self.arguments.get("control_freq", 20))

    def _list_keys(self) -> list[str]:
        # An acceleration depends on the controls, so a replayed one would differ from a live one.
        names = [name for name in self.simulator.get_sensor_names() if not name.endswith("joint_acc")]
        if self.simulator.get_sensor_names("object"):
            names.append(OBJECT_KEY)
        names += [camera + IMAGE_SUFFIX for camera in self.simulator.camera_names]
        return names + [name + REPLAYED_SUFFIX for name in names if name in self._stored_shapes]

    def _describe_key(self, name: str, image_shape: tuple[int, int] | None) -> Key:
        self._compare_stored_image(name)
        if name in self._unavailable_keys:
            raise TaskError(
                f"The task {self.path} cannot provide its stored observation {name!r}: "
                f"{self._unavailable_keys[name].value}. Replay the demos with `robot-rl data import "
                f"{self.path} --task {self.path} --out DATASET`, and train on that dataset."
            )
        known_names = self._list_keys()
        if name not in known_names:
            raise TaskError(
                f"The task {self.path} has no observation {name!r}. {format_suggestion(name, known_names)}"
            )
        base_name = name.removesuffix(REPLAYED_SUFFIX)
        if base_name.endswith(IMAGE_SUFFIX):
            shape = image_shape or self._stored_shapes.get(base_name, DEFAULT_IMAGE_SHAPE)[:2]
            if not all(1 <= side <= MAX_IMAGE_SIDE for side in shape):
                raise TaskError(
                    f"{name!r} of {self.path} would have the shape {tuple(shape)}. A rendered side is 1 to "
                    f"{MAX_IMAGE_SIDE} pixels."
                )
            return Key(name, (*shape, 3), "uint8")
        key = Key(name, self._get_value(name, read_frame(self.simulator, None)).shape)
        if name in self._stored_shapes:
            key = replace(key, shape=self._stored_shapes[name])
        if name == OBJECT_KEY:
            live_meaning = describe_objects(self.arguments["env_name"], get_robosuite_version())
            key = replace(key, meaning=self._stored_meaning if name in self._stored_shapes else live_meaning)
        return key

    def _get_value(self, name: str, readings: SensorReadings) -> np.ndarray:
        segments = self._segments.get(name) or [
            ObservationSegment(sensor, lagged=name in self._stored_shapes)
            for sensor in self._list_sensors(name)
        ]
        return np.concatenate([segment.get_value(readings) for segment in segments])

    def _list_sensors(self, name: str) -> list[str]:
        name = name.removesuffix(REPLAYED_SUFFIX)
        return self.simulator.get_sensor_names("object") if name == OBJECT_KEY else [name]

    def _compare_stored_keys(self, demos: Sequence[RobomimicDemo], version: str) -> list[str]:
        """Find the layout of each stored key. Return the key names of the default spec."""
        known_names = self._list_keys()
        if not self._stored_shapes:
            return sorted(
                name for name in known_names if name == OBJECT_KEY or DEFAULT_KEY_PATTERN.fullmatch(name)
            )
        for name in self._stored_shapes.keys() - set(known_names):
            self._unavailable_keys[name] = _UnavailableReason.NO_SENSOR
        names = [name for name in self._stored_shapes if name in known_names]
        numeric_names = [name for name in names if not name.endswith(IMAGE_SUFFIX)]
        for name in numeric_names:
            size = math.prod(self._stored_shapes[name])
            if size > MAX_KEY_SIZE:
                raise SourceFormatError(
                    f"{name!r} in {self.path} has {size} columns. The limit is {MAX_KEY_SIZE}."
                )
        demos = [demo for demo in demos if demo.states is not None and len(demo.states) > 1]
        if not (demos and self.has_complete_state):
            self._require_same_version(version, numeric_names)
            return names
        for name in set(names) - set(numeric_names):
            self._stored_images[name] = (demos[0], demos[0].observations[name][1:2])
        self._match_stored_layouts(demos, numeric_names)
        return names

    def _match_stored_layouts(self, demos: Sequence[RobomimicDemo], names: Sequence[str]) -> None:
        frames: list[SensorReadings] = []
        stored_blocks: dict[str, list[np.ndarray]] = {name: [] for name in names}
        for demo in demos:
            readings = self._read_states(demo)
            frames += readings[1:]  # robomimic's first frame may hold values from the previous demo
            for name, blocks in stored_blocks.items():
                blocks.append(demo.observations[name][1 : len(readings)].reshape(len(readings) - 1, -1))
        for name, blocks in stored_blocks.items():
            segments = match_segments(np.concatenate(blocks), frames, self._list_sensors(name))
            if segments:
                self._segments[name] = segments
            else:
                self._unavailable_keys[name] = _UnavailableReason.VALUE_MISMATCH

    def _read_states(self, demo: RobomimicDemo) -> list[SensorReadings]:
        assert demo.states is not None
        if demo.model_xml:
            self.simulator.set_static_body_poses(demo.model_xml)
        readings: list[SensorReadings] = []
        for state in demo.states[:COMPARED_FRAME_COUNT]:
            self.simulator.restore_state(state)
            readings.append(read_frame(self.simulator, readings[-1] if readings else None))
        return readings

    def _compare_stored_image(self, name: str) -> None:
        """Compare a camera with the file once, and only if it is selected: OpenGL is slow to initialise."""
        if name not in self._stored_images:
            return
        demo, (stored_image,) = self._stored_images.pop(name)
        key = self._describe_key(name, None)
        assert demo.states is not None
        if demo.model_xml:
            self.simulator.set_static_body_poses(demo.model_xml)
        self.simulator.restore_state(demo.states[1])
        image = self.render_camera(key).astype(float)
        upright_error = _compute_image_error(image, stored_image)
        inverted_error = _compute_image_error(image[::-1], stored_image)
        self._inverted_images[name] = inverted_error < upright_error
        if min(upright_error, inverted_error) > MAX_IMAGE_ERROR:
            self._unavailable_keys[name] = _UnavailableReason.IMAGE_MISMATCH

    def _require_same_version(self, version: str, names: Sequence[str]) -> None:
        """Check the robosuite version and the key sizes, for a file that has no states to compare at."""
        installed_version = get_robosuite_version()
        readings = read_frame(self.simulator, None)
        has_same_version = version.split(".")[:2] == installed_version.split(".")[:2]
        has_same_sizes = all(
            self._get_value(name, readings).size == math.prod(self._stored_shapes[name]) for name in names
        )
        if not (has_same_version and has_same_sizes):
            raise SourceFormatError(
                f"The observations in {self.path} are from robosuite {version or '(no env_version)'}, and "
                f"may differ from those of {installed_version}. The file has no complete `states` to compare "
                "them at. Use a file that has them."
            )
        log.warning("%s has no complete `states`, so its observations are not compared.", self.path)


def _compute_image_error(image: np.ndarray, stored_image: np.ndarray) -> float:
    if image.shape != stored_image.shape:
        return math.inf
    return np.abs(image - stored_image).mean()


def _choose_horizon(file: RobomimicFile) -> int:
    """Return the larger of twice the median and the maximum demo length, rounded up to a multiple of 10."""
    lengths = [file.get_length(name) for name in file.demo_names[:HORIZON_DEMO_COUNT]]
    if not any(lengths):
        return DEFAULT_HORIZON
    return 10 * math.ceil(max(2 * median(lengths), *lengths) / 10)
