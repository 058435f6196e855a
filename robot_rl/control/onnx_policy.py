"""Inference with an exported policy.

The ONNX file is self-contained: it holds the preprocessing, the weights, the action scaling and the spec.
"""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from robot_datasets import Controller, Dataset, Observation, Spec, UserError
from robot_datasets.errors import require_version
from robot_rl.control.chunk_buffer import ChunkBuffer
from robot_rl.control.frame_stack import MAX_STACK_LENGTH, FrameStack
from robot_rl.control.goal_bounds import GoalBounds, select_example_goal
from robot_rl.errors import PolicyError

# onnxruntime's builds send telemetry to Microsoft unless this is set before the import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

FORMAT_VERSION = 5

# Keys of the model's metadata.
FORMAT_VERSION_PROPERTY = "robot_rl.format_version"
SPEC_PROPERTY = "robot_rl.spec"
HISTORY_PROPERTY = "robot_rl.history"
STATE_HISTORY_PROPERTY = "robot_rl.state_history"
GOAL_BOUNDS_PROPERTY = "robot_rl.goal_span"
STOP_AFTER_SUCCESS_PROPERTY = "robot_rl.stop_after_success"
POLICY_VERSION_PROPERTY = "robot_rl.number"  # only in the stochastic policies of online training

# Names of the graph's inputs and outputs.
ACTION_OUTPUT = "action"
SUCCESS_OUTPUT = "success"
CHUNK_OUTPUT = "chunk"
NOISE_INPUT = "noise"  # in policies over chunks, and in the stochastic policies of online training
PREVIOUS_STATE_INPUT = "previous_state"
OPTIONAL_BATCH_DIMENSION = "batch_or_1"  # the first axis of an input that has a default

# The protobuf key that names an external weights file, preceded by the last byte of the key's length.
_EXTERNAL_DATA_PATTERN = re.compile(rb"location(?<=[\x00\x08]location)")


def get_observation_input_name(key: str) -> str:
    """Return the graph input for an observation key. The prefix prevents collisions with other names."""
    return f"observation.{key}"


def get_goal_input_name(key: str) -> str:
    """Return the graph input for a goal key."""
    return f"goal.{key}"


class OnnxPolicy:
    """`OnnxPolicy(path)(observation)` maps named raw observations to an action in the robot's units.

    Call it once per control period, and call `reset` before each episode to clear the frame stack and the
    action chunk. A policy that has `goal_keys` requires `set_goal` first. An instance is not thread-safe.
    """

    success: float | None = None  # the success classifier's probability for the latest observation
    stop_after_success: int | None = None  # consecutive steps classified as successful that end an episode
    goal: Observation | None = None
    controller = Controller.POLICY

    def __init__(self, path: str | Path) -> None:
        """Load and warm up the policy."""
        if not Path(path).is_file():
            raise PolicyError(f"{path} is not a file. Specify an ONNX policy, such as RUN/policy.onnx.")
        self._path = path
        model_bytes = Path(path).read_bytes()
        if _EXTERNAL_DATA_PATTERN.search(model_bytes):
            raise PolicyError(
                f"{self._path} stores its weights in another file. Use a policy from `robot-rl export`."
            )
        try:
            self._session = _create_session(model_bytes)
            self._read_metadata()
            self._allocate_buffers()
            # The first inference is slow, so it runs before the robot moves.
            self.spec.validate_action(self.run_graph({})[0])
        except UserError:
            raise
        except Exception as error:  # onnxruntime's exceptions have no narrower common base class
            raise PolicyError(
                f"{self._path} is damaged, or is not an ONNX file. Export it again. {error}"
            ) from error

    def set_goal(self, goal: Mapping[str, Any] | str | Path) -> None:
        """Set the goal from values for `goal_keys`, or from the medoid success example of a dataset."""
        if not self.goal_keys:
            raise PolicyError(f"{self._path} takes no goal. Only a policy of the preset 'c-learning' does.")
        description = "The goal"
        if isinstance(goal, str | Path):
            description = f"The success example of {goal}"
            dataset = Dataset(goal)
            self.spec.require_match(dataset.spec, f"the policy {self._path}", f"the dataset {goal}")
            goal = select_example_goal(dataset, self.goal_keys)
        values = self.spec.select_observations(self.goal_keys).validate_observation(goal)
        self._goal_bounds.require_in_range(values, description)
        self.goal = values
        for key, value in values.items():
            self._buffers[get_goal_input_name(key)][0] = value

    def require_goal(self, hint: str) -> None:
        """Raise PolicyError if a required goal is not set. `hint` tells the user how to set one."""
        if self.goal_keys and self.goal is None:
            raise PolicyError(f"{self._path} needs a goal for {', '.join(self.goal_keys)}. {hint}")

    def reset(self) -> None:
        self._frame_stack.reset()
        self._chunk_buffer.reset()
        self.success = None

    def discard_chunk(self) -> None:
        """Call this if the latest action was not applied. The next call then predicts a new chunk."""
        self._chunk_buffer.actions.clear()

    def __call__(self, observation: Mapping[str, Any], rng: np.random.Generator | None = None) -> np.ndarray:
        """Return the action. A stochastic policy draws noise from `rng`, and is deterministic without it."""
        if self.goal is None and self.goal_keys:
            self.require_goal("Call set_goal first.")
        if not self._try_copy_state(observation):
            stacked = self._frame_stack(self._input_spec.validate_observation(observation))
            for key, value in stacked.items():
                self._buffers[get_observation_input_name(key)][0] = value
        if PREVIOUS_STATE_INPUT in self._buffers:
            self._buffers[PREVIOUS_STATE_INPUT][0] = self._chunk_buffer.exchange_state(self._state_vector)
        pending_actions = self._chunk_buffer.actions
        noise = self._buffers.get(NOISE_INPUT)
        if noise is not None and not pending_actions:
            noise[0] = rng.standard_normal(noise.size, np.float32) if rng else 0
        if self.has_success_classifier or not pending_actions:
            self._session.run_with_iobinding(self._binding)
        if self.has_success_classifier:
            self.success = self._buffers[SUCCESS_OUTPUT].item()
        if CHUNK_OUTPUT in self._buffers and not pending_actions:
            pending_actions.extend(self._buffers[CHUNK_OUTPUT][0].copy())
        action = pending_actions.popleft() if pending_actions else self._buffers[ACTION_OUTPUT][0]
        if math.isfinite(sum(action.tolist())):
            return action.copy()
        return self.spec.validate_action(action)  # raises the error that describes the non-finite action

    def run_graph(self, inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """Run the graph on unbatched, unvalidated `inputs`, keyed by graph name. Return its outputs."""
        for name, value in inputs.items():
            self._buffers[name][0] = value
        self._session.run_with_iobinding(self._binding)
        output_names = (ACTION_OUTPUT, SUCCESS_OUTPUT, CHUNK_OUTPUT)
        return [self._buffers[name][0].copy() for name in output_names if name in self._buffers]

    def _read_metadata(self) -> None:
        properties = self._session.get_modelmeta().custom_metadata_map
        if not {FORMAT_VERSION_PROPERTY, SPEC_PROPERTY} <= properties.keys():
            raise PolicyError(
                f"{self._path} holds no spec. Use a policy from `robot-rl train` or `robot-rl export`."
            )
        require_version(int(properties[FORMAT_VERSION_PROPERTY]), FORMAT_VERSION, self._path)
        self.version = int(properties.get(POLICY_VERSION_PROPERTY, 0))
        self.spec = Spec.from_json(properties[SPEC_PROPERTY])

        input_names = {node.name for node in self._session.get_inputs()}
        input_keys = [
            key.name for key in self.spec.observations if get_observation_input_name(key.name) in input_names
        ]
        self._input_spec = self.spec.select_observations(input_keys)
        self._stack_length = min(MAX_STACK_LENGTH, int(properties.get(HISTORY_PROPERTY, 1)))
        self._frame_stack = FrameStack(self._input_spec, self._stack_length)
        self._chunk_buffer = ChunkBuffer(
            min(MAX_STACK_LENGTH, int(properties.get(STATE_HISTORY_PROPERTY, 0)))
        )

        self.has_success_classifier = any(node.name == SUCCESS_OUTPUT for node in self._session.get_outputs())
        if self.has_success_classifier and STOP_AFTER_SUCCESS_PROPERTY in properties:
            self.stop_after_success = max(1, int(properties[STOP_AFTER_SUCCESS_PROPERTY]))
        self._goal_bounds = GoalBounds.from_json(properties.get(GOAL_BOUNDS_PROPERTY, "{}"))
        self.goal_keys = tuple(self._goal_bounds.bounds)

    def _allocate_buffers(self) -> None:
        """Bind arrays that onnxruntime accesses in place, which saves most of a small policy's latency."""
        state_keys = [key for key in self._input_spec.observations if not key.is_camera]
        camera_keys = [key for key in self._input_spec.observations if key.is_camera]
        self._has_cameras = bool(camera_keys)

        # The state inputs are views of one vector, so that one operation checks that all are finite.
        self._state_vector = np.zeros(sum(key.size for key in state_keys), np.float32)
        self._state_views: dict[str, np.ndarray] = {}
        offset = 0
        for key in state_keys:
            self._state_views[key.name] = self._state_vector[offset : offset + key.size].reshape(key.shape)
            offset += key.size

        inputs = {get_observation_input_name(name): view[None] for name, view in self._state_views.items()}
        stack_shape = (self._stack_length,) if self._stack_length > 1 else ()
        for key in camera_keys:
            inputs[get_observation_input_name(key.name)] = np.zeros((1, *stack_shape, *key.shape), np.uint8)
        for name in self.goal_keys:
            inputs[get_goal_input_name(name)] = np.zeros_like(self._state_views[name][None])
        for node in (*self._session.get_inputs(), *self._session.get_overridable_initializers()):
            if node.name in (NOISE_INPUT, PREVIOUS_STATE_INPUT):
                inputs[node.name] = np.zeros((1, node.shape[1]), np.float32)
        outputs = {ACTION_OUTPUT: np.zeros_like(self.spec.low[None])}
        if self.has_success_classifier:
            outputs[SUCCESS_OUTPUT] = np.zeros(1, np.float32)
        for node in self._session.get_outputs():
            if node.name == CHUNK_OUTPUT:
                outputs[CHUNK_OUTPUT] = np.zeros((1, node.shape[1], len(self.spec.actions)), np.float32)

        self._buffers = inputs | outputs
        self._binding = self._session.io_binding()
        for name, array in self._buffers.items():
            bind = self._binding.bind_input if name in inputs else self._binding.bind_output
            bind(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)

    def _try_copy_state(self, observation: Mapping[str, Any]) -> bool:
        """The fast path: copy finite arrays of the expected shapes directly into the input buffers.

        Return False for any other input, which the spec must then convert or reject.
        """
        if self._has_cameras:
            return False
        for name, view in self._state_views.items():
            value = observation.get(name)
            if type(value) is not np.ndarray or value.shape != view.shape:
                return False
            view[...] = value
        return math.isfinite(self._state_vector.dot(self._state_vector))


def _create_session(model_bytes: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # By default onnxruntime spins a thread on every core, which starves the robot's other processes.
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("batch", 1)
    options.add_free_dimension_override_by_name(OPTIONAL_BATCH_DIMENSION, 1)
    options.log_severity_level = 3  # errors only: the warnings are about skipped graph optimisations
    return onnxruntime.InferenceSession(model_bytes, options, ["CPUExecutionProvider"])
