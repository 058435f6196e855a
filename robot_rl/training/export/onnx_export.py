"""Export to a self-contained ONNX file, which is published only if it matches torch on recorded frames."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

from robot_datasets import Spec
from robot_datasets.atomic_io import atomic_write
from robot_datasets.errors import ArgumentError, OutputPathError
from robot_rl.config_loading import apply_overrides
from robot_rl.console import suppress_warnings
from robot_rl.control import onnx_policy
from robot_rl.control.goal_bounds import GoalBounds
from robot_rl.errors import PolicyError
from robot_rl.networks.inference_policy import InferencePolicy
from robot_rl.networks.normalizer import flatten_observations, get_state_size
from robot_rl.objectives.c_learning import CLearningConfig
from robot_rl.objectives.conditioned import ConditionedObjectiveConfig
from robot_rl.objectives.gpi import GpiPolicy
from robot_rl.training.learner import Learner
from robot_rl.training.run.checkpoint import load_checkpoint, require_trained

OPSET = 18
IR_VERSION = 8  # the lowest that has this opset, so that a robot's older onnxruntime loads the file
PARITY_STATE_COUNT = 512
PARITY_IMAGE_COUNT = 16
TOLERANCE = 1e-6  # as a fraction of each action's range
ROUNDING_MARGIN = 10  # ONNX and torch sum in different orders, and so round differently


def export(run: str | Path, out: str | Path, *, overwrite: bool = False) -> Path:
    """Export the policy in a run's checkpoint to the file `out`. The run may still be training."""
    output_path = Path(out)
    learner = load_learner_for_export(Path(run), output_path, overwrite)
    write_policy(learner, output_path)
    return output_path


def load_learner_for_export(run_directory: Path, output_path: Path, overwrite: bool) -> Learner:
    """Check that a policy may be written to `output_path`, and restore the run's learner on the CPU."""
    if output_path.suffix != ".onnx":
        raise ArgumentError(f"{output_path} must end in .onnx.")
    checkpoint = load_checkpoint(run_directory)
    if output_path.exists() and not overwrite:
        raise OutputPathError(f"{output_path} already exists. Choose another --out, or pass --overwrite.")
    require_trained(checkpoint)
    return checkpoint.restore_learner(apply_overrides(checkpoint.config, {"device": "cpu"}, run_directory))


def write_policy(
    learner: Learner, path: Path, seed_index: int = 0, net: InferencePolicy | None = None
) -> None:
    """Export one seed's deterministic policy. Pass `net` to export a modified copy of that policy."""
    net = net or learner.build_policy(seed_index)
    inputs = _sample_policy_inputs(learner, seed_index)
    if isinstance(net.action_selector, GpiPolicy):
        inputs = _drop_gpi_ties(net, net.action_selector, inputs)
    goal_bounds = GoalBounds({})
    if isinstance(learner.config.objective, CLearningConfig):
        goal_bounds = compute_goal_bounds(learner, seed_index)
    module = _ExportModule(net, is_stochastic=False, goal_keys=tuple(goal_bounds.bounds))
    observation_names = [key.name for key in net.policy_spec.observations]
    inputs += [inputs[observation_names.index(key)].flip(0) for key in module.goal_keys]
    inputs += _sample_optional_inputs(module, inputs, seed=0)
    _write_verified_model(_convert_to_onnx(module, inputs, learner, goal_bounds), module, inputs, path)


def compute_goal_bounds(learner: Learner, seed_index: int) -> GoalBounds:
    """Return the range, in the replay buffer, of the observations that goals or features consist of."""
    objective = learner.config.objective
    assert isinstance(objective, ConditionedObjectiveConfig)
    observations = learner.replay.get_observations(
        learner.replay.get_state_indices(seed_index, include_examples=False)
    )
    return GoalBounds.from_frames(
        {key: observations[key].numpy() for key in objective.resolve_keys(learner.policy_spec)}
    )


class StochasticPolicyExporter:
    """Exports exploration policies for a robot. Tracing takes seconds, so later exports only swap weights."""

    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        self._model: onnx.ModelProto | None = None

    def write(self, policy_number: int, path: Path) -> None:
        """Export the current weights. `policy_number` is stored in the file, and seeds its goal or skill."""
        learner = self._learner
        module = _ExportModule(learner.build_policy(0), is_stochastic=True)
        inputs = _sample_policy_inputs(learner, 0)
        if module.net.conditioning:
            module.net.conditioning.default_condition = next(
                learner.sample_conditioning(0, np.random.default_rng(policy_number))
            )
        inputs += _sample_optional_inputs(module, inputs, policy_number)

        if self._model is None:
            self._model = _convert_to_onnx(module, inputs, learner, GoalBounds({}))
        weights = module.state_dict()
        for tensor in self._model.graph.initializer:
            if tensor.name in weights:
                tensor.CopyFrom(onnx.numpy_helper.from_array(weights[tensor.name].numpy(), tensor.name))
        properties = {item.key: item.value for item in self._model.metadata_props}
        properties[onnx_policy.POLICY_VERSION_PROPERTY] = str(policy_number)
        onnx.helper.set_model_props(self._model, properties)
        _write_verified_model(self._model, module, inputs, path)


class _ExportModule(torch.nn.Module):
    """The module that is traced. Its inputs are the observations, the goal's parts and optional ones."""

    def __init__(self, net: InferencePolicy, is_stochastic: bool, goal_keys: tuple[str, ...] = ()) -> None:
        super().__init__()
        self.net = net
        self.is_stochastic = is_stochastic
        self.goal_keys = goal_keys
        # The row that an input has if a program omits it.
        self.optional_inputs: dict[str, np.ndarray] = {}
        if noise_size := net.get_noise_size(is_stochastic):
            self.optional_inputs[onnx_policy.NOISE_INPUT] = np.zeros(noise_size, np.float32)
        if net.state_history:
            state_size = get_state_size(net.policy_spec)
            self.optional_inputs[onnx_policy.PREVIOUS_STATE_INPUT] = np.full(state_size, np.nan, np.float32)
        self.input_names = [
            *(onnx_policy.get_observation_input_name(key.name) for key in net.policy_spec.observations),
            *map(onnx_policy.get_goal_input_name, goal_keys),
            *self.optional_inputs,
        ]
        self.output_names = [onnx_policy.ACTION_OUTPUT]
        if net.success_classifier:
            self.output_names.append(onnx_policy.SUCCESS_OUTPUT)
        if net.flow:
            self.output_names.append(onnx_policy.CHUNK_OUTPUT)
        self.eval()

    def forward(self, *arrays: Tensor) -> tuple[Tensor, ...]:
        spec = self.net.policy_spec
        inputs = dict(zip(self.input_names, arrays, strict=True))
        goal_parts = [inputs[onnx_policy.get_goal_input_name(key)] for key in self.goal_keys]
        return self.net.compute_outputs(
            *arrays[: len(spec.observations)],
            noise=inputs.get(onnx_policy.NOISE_INPUT),
            goal=flatten_observations(spec.select_observations(self.goal_keys), goal_parts)
            if goal_parts
            else None,
            previous_state=inputs.get(onnx_policy.PREVIOUS_STATE_INPUT),
        )


def _sample_optional_inputs(module: _ExportModule, inputs: Sequence[Tensor], seed: int) -> list[Tensor]:
    """Return a batch for each optional input. The previous state is the current one, slightly changed."""
    batches = []
    spec = module.net.policy_spec
    if onnx_policy.NOISE_INPUT in module.optional_inputs:
        noise_size = len(module.optional_inputs[onnx_policy.NOISE_INPUT])
        batches.append(torch.randn(len(inputs[0]), noise_size, generator=torch.Generator().manual_seed(seed)))
    if onnx_policy.PREVIOUS_STATE_INPUT in module.optional_inputs:
        states = flatten_observations(spec, inputs[: len(spec.observations)])
        batches.append(states.lerp(states.roll(1, 0), 0.05))
    return batches


def _sample_policy_inputs(learner: Learner, seed_index: int) -> list[Tensor]:
    """Return one batch for each of the policy's observations, from evenly spaced replay frames."""
    vision = learner.vision
    indices = learner.get_complete_frame_indices(seed_index)
    sample_count = PARITY_IMAGE_COUNT if vision else PARITY_STATE_COUNT
    indices = indices[torch.linspace(0, len(indices) - 1, sample_count).long()]
    state_observations = learner.replay.get_observations(indices)
    frame_stacks = iter(vision.read_image_stacks(indices) if vision else ())
    inputs = []
    for key in learner.policy_spec.observations:
        batch = next(frame_stacks) if key.is_camera else state_observations[key.name]
        inputs.append(batch.cpu().clone())
    return inputs


def _drop_gpi_ties(net: InferencePolicy, gpi: GpiPolicy, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Keep the inputs with the clearest best action. In a near tie, rounding alone decides GPI's choice."""
    inputs = [batch[::4] for batch in inputs]  # GPI evaluates each state about a hundred times
    _, values = gpi.evaluate_candidates(net.actor, net.encode_state(*inputs))
    best, second_best = values.topk(2).values.T
    clearest_indices = (best - second_best).topk(len(best) // 2).indices
    return [batch[clearest_indices] for batch in inputs]


def _convert_to_onnx(
    module: _ExportModule, inputs: list[Tensor], learner: Learner, goal_bounds: GoalBounds
) -> onnx.ModelProto:
    batch_dimension = torch.export.Dim("batch")
    with suppress_warnings():
        program = torch.onnx.export(
            module,
            tuple(inputs),
            input_names=module.input_names,
            output_names=module.output_names,
            dynamic_shapes=(tuple({0: batch_dimension} for _ in inputs),),
            opset_version=OPSET,
            dynamo=True,
            optimize=not module.is_stochastic,  # it would fold the replaceable weights into unnamed constants
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    _clear_annotations(model)
    if module.net.flow:
        _add_input_defaults(model.graph, module.optional_inputs)
    model.ir_version = IR_VERSION

    properties = {
        onnx_policy.FORMAT_VERSION_PROPERTY: str(_get_min_format_version(module, learner.spec)),
        onnx_policy.SPEC_PROPERTY: learner.spec.to_json(),
        onnx_policy.HISTORY_PROPERTY: str(module.net.history_length),
    }
    if module.net.state_history:
        properties[onnx_policy.STATE_HISTORY_PROPERTY] = str(module.net.state_history)
    if module.goal_keys:
        properties[onnx_policy.GOAL_BOUNDS_PROPERTY] = goal_bounds.to_json()
    if learner.config.stop_after_success:
        properties[onnx_policy.STOP_AFTER_SUCCESS_PROPERTY] = str(learner.config.stop_after_success)
    onnx.helper.set_model_props(model, properties)
    return model


def _add_input_defaults(graph: onnx.GraphProto, defaults: Mapping[str, np.ndarray]) -> None:
    """An initializer with an input's name makes that input optional. Its single row is broadcast."""
    for graph_input in graph.input:
        if graph_input.name in defaults:
            graph_input.type.tensor_type.shape.dim[0].dim_param = onnx_policy.OPTIONAL_BATCH_DIMENSION
            default = defaults[graph_input.name][None]
            graph.initializer.append(onnx.numpy_helper.from_array(default, graph_input.name))


def _clear_annotations(model: onnx.ModelProto) -> None:
    """The exporter's annotations need a later IR version, and contain paths on the training machine."""
    graph = model.graph
    values = [*graph.input, *graph.output, *graph.value_info]
    messages: list[Any] = [model, graph, *graph.node, *graph.initializer, *values]
    for message in messages:
        message.ClearField("metadata_props")


def _get_min_format_version(module: _ExportModule, spec: Spec) -> int:
    """Return the lowest sufficient version, so that the policy runs on a robot with an older release."""
    if module.net.flow:
        return 5
    if spec.format_version > 1:
        return spec.format_version
    if module.goal_keys:
        return 3
    if module.net.history_length > 1 or module.net.policy_spec != spec:
        return 2
    return 1


def _write_verified_model(
    model: onnx.ModelProto, module: _ExportModule, inputs: list[Tensor], path: Path
) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(model.SerializeToString())
        _require_parity(onnx_policy.OnnxPolicy(temporary_path), module, inputs)


def _require_parity(policy: onnx_policy.OnnxPolicy, module: _ExportModule, inputs: list[Tensor]) -> None:
    """Compare the ONNX outputs with those of torch in float64.

    A steep policy amplifies float32 rounding beyond any fixed tolerance, in torch as much as in ONNX, so
    torch's own float32 error is measured and added to the tolerance.
    """
    float64_inputs = [batch.double() if batch.is_floating_point() else batch for batch in inputs]
    reference_outputs = copy.deepcopy(module).double()(*float64_inputs)
    spec = module.net.policy_spec
    output_ranges = [
        1 if name == onnx_policy.SUCCESS_OUTPUT else spec.high - spec.low for name in module.output_names
    ]

    def compute_relative_error(outputs: Iterable[Any]) -> float:
        errors = []
        for output, reference, output_range in zip(outputs, reference_outputs, output_ranges, strict=True):
            errors.append(np.max(abs(np.asarray(output) - reference.numpy()) / output_range))
        return float(np.max(errors))

    samples = zip(*(batch.numpy() for batch in inputs), strict=True)
    onnx_results = [
        policy.run_graph(dict(zip(module.input_names, sample, strict=True))) for sample in samples
    ]
    onnx_error = compute_relative_error(zip(*onnx_results, strict=True))
    torch_error = compute_relative_error(output.numpy() for output in module(*inputs))
    max_error = TOLERANCE + ROUNDING_MARGIN * torch_error
    if not onnx_error <= max_error:  # negated, so that NaN fails
        raise PolicyError(
            f"The ONNX graph's outputs differ from torch's by {onnx_error:.1e} of their range, and the limit "
            f"is {max_error:.1e}, so it was not written. The run is intact. Install the versions in "
            "constraints.txt, and export it again."
        )
