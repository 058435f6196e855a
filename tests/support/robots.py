"""Small robots, their messages without ROS, and ONNX policies that need no training."""

from types import SimpleNamespace

import numpy as np
import yaml
from onnx import TensorProto, helper, numpy_helper

from robot_rl.config_loading import parse_config
from robot_rl.control import onnx_policy
from robot_rl.robot.config.robot_config import RobotConfig

JOINT_NAMES = ["base", "elbow", "wrist"]
JOINT_ARM = {
    "name": "test",
    "rate_hz": 10,
    "episode_seconds": 60,
    "joints": {"names": JOINT_NAMES},
    "observations": {"joints": {"kind": "joints", "names": JOINT_NAMES}},
    "action": {"kind": "joints", "max_turn": 0.1},
    "command": {"kind": "trajectory", "topic": "/arm/joint_trajectory"},
    "limits": {
        "joints": {name: [-12, 12] for name in JOINT_NAMES},
        "joint_speed": 0.5,
        "joint_acceleration": 2,
    },
}
CARTESIAN_ARM = JOINT_ARM | {
    "hand": {"topic": "/pose", "frame": "base"},
    "observations": {"hand": {"kind": "pose", "topic": "/pose"}},
    "action": {"kind": "hand", "max_move": 0.05, "max_turn": 0.1},
    "command": {"kind": "pose", "topic": "/target"},
    "limits": JOINT_ARM["limits"]
    | {"workspace": {"x": [0.0, 0.6], "y": [-0.3, 0.0], "z": [0.0, 0.5]}}
    | {"speed": 0.3, "acceleration": 1.5, "turn_speed": 1, "turn_acceleration": 5},
}


def create_robot(base, **changes):
    return parse_config(RobotConfig, base | changes, "robot")


def write_robot_file(directory, base, **changes):
    (directory / "robot.yaml").write_text(yaml.safe_dump(base | changes, sort_keys=False))
    return directory / "robot.yaml"


def create_message(stamp=0.0, frame="base", **fields):
    time = SimpleNamespace(sec=int(stamp), nanosec=round(stamp % 1 * 1e9))
    return SimpleNamespace(header=SimpleNamespace(stamp=time, frame_id=frame), **fields)


def create_joint_state(positions, stamp=0.0, velocity=(), effort=()):
    return create_message(
        stamp, name=list(positions), position=list(positions.values()), velocity=velocity, effort=effort
    )


def create_vector(values, axes="xyz"):
    return SimpleNamespace(**dict(zip(axes, map(float, values), strict=True)))


def create_pose(position, wxyz=(1, 0, 0, 0), frame="base", stamp=0.0):
    return create_message(
        stamp,
        frame,
        pose=SimpleNamespace(position=create_vector(position), orientation=create_vector(wxyz, "wxyz")),
    )


def create_yaw_quaternion(degrees):
    """wxyz, with the sign that a driver would give it: a positive w."""
    half_angle = np.radians((degrees + 180) % 360 - 180) / 2
    return np.array([np.cos(half_angle), 0, 0, np.sin(half_angle)])


def write_linear_policy(
    path, spec, bias, key=None, weights=None, activation="Identity", stop_after_success=None
):
    """action = then(bias + flattened observation[key] @ weights).

    With `stop_after_success`, it has a success classifier that calls every observation solved.
    """
    key = next(candidate for candidate in spec.observations if key in (None, candidate.name))
    weights = np.zeros((key.size, len(spec.actions))) if weights is None else weights
    constants = {"weights": np.float32(weights), "bias": np.float32(bias)}
    nodes = [
        helper.make_node(
            "Cast", [onnx_policy.get_observation_input_name(key.name)], ["numbers"], to=TensorProto.FLOAT
        ),
        helper.make_node("Flatten", ["numbers"], ["flat"]),
        helper.make_node("Gemm", ["flat", "weights", "bias"], ["sum"]),
        helper.make_node(activation, ["sum"], [onnx_policy.ACTION_OUTPUT]),
    ]
    inputs = [
        helper.make_tensor_value_info(
            onnx_policy.get_observation_input_name(input_key.name),
            helper.np_dtype_to_tensor_dtype(np.dtype(input_key.dtype)),
            [1, *input_key.shape],
        )
        for input_key in spec.observations
    ]
    output = helper.make_tensor_value_info(
        onnx_policy.ACTION_OUTPUT, TensorProto.FLOAT, [1, len(spec.actions)]
    )
    tensors = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    outputs = [output]
    properties = {onnx_policy.FORMAT_VERSION_PROPERTY: "1", onnx_policy.SPEC_PROPERTY: spec.to_json()}
    if stop_after_success:
        nodes.append(helper.make_node("Constant", [], [onnx_policy.SUCCESS_OUTPUT], value_floats=[1.0]))
        outputs.append(helper.make_tensor_value_info(onnx_policy.SUCCESS_OUTPUT, TensorProto.FLOAT, [1]))
        properties[onnx_policy.STOP_AFTER_SUCCESS_PROPERTY] = str(stop_after_success)
    graph = helper.make_graph(nodes, "policy", inputs, outputs, tensors)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 18)])
    helper.set_model_props(model, properties)
    path.write_bytes(model.SerializeToString())
    return path
