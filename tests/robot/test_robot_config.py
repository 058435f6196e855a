"""Validation of robot.yaml, and of launch arguments before any node starts."""

import json
import re
from importlib.util import find_spec
from pathlib import Path

import pytest

from robot_datasets import Dataset, Recorder, UserError
from robot_rl.cli.main import main
from robot_rl.robot.bringup.node_plan import plan_nodes
from robot_rl.robot.config.launch_config import LaunchConfig
from robot_rl.robot.config.robot_config import load_robot
from robot_rl.robot.sim.sim_robot_config import create_sim_robot_config
from tests.support.robots import JOINT_ARM, create_robot, write_linear_policy, write_robot_file
from tests.support.synthetic import SPEC, make_random_steps

ROBOT_DIRECTORY = Path(__file__).parents[2] / "launch/robots"
UR5E, FRANKA = ((ROBOT_DIRECTORY / name).read_text() for name in ("ur5e.yaml", "franka.yaml"))


def load_content(tmp_path, content):
    (tmp_path / "robot.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_robot(tmp_path / "robot.yaml")


@pytest.mark.parametrize("path", sorted(ROBOT_DIRECTORY.glob("*.yaml")), ids=lambda path: path.stem)
def test_shipped_file_reaches_nodes_unchanged(path, tmp_path):
    config = load_robot(path)
    nodes = plan_nodes("record_examples", {"robot": str(path), "dataset": str(tmp_path)}, launcher_pid=1)
    assert (
        LaunchConfig.model_validate_json(nodes[0].parameters["launch_config"]).robot.model_dump()
        == config.model_dump()
    )
    assert [node.name for node in nodes] == ["sim"] * bool(config.sim) + [
        "safety",
        "teleop",
        "policy",
        "recorder",
    ]
    if config.sim:
        if not find_spec(simulator := config.sim.partition("/")[0]):
            pytest.skip(f"needs {simulator}")
        assert config.spec == create_sim_robot_config(config.sim).spec


def test_commented_sections_of_shipped_file_load(tmp_path):
    text = re.sub(r"^( *)# (?= *[a-z_]+:( |$))(?!kind: forward|topic: /forward)", r"\1", UR5E, flags=re.M)
    spec = load_content(tmp_path, text).spec
    assert [key.shape for key in spec.observations] == [(12,), (3,), (3,), (128, 128, 3)]
    assert spec.actions[-1].name == "gripper"


@pytest.mark.parametrize(
    "saved",
    [
        UR5E.replace("\n", "\r\n").encode("utf-8-sig"),
        UR5E.encode("utf-16"),
        "---\n"
        + UR5E.replace("0.02", "2e-2").replace("force: 50", "force: 050").replace("hz: 20", 'hz: "20"'),
        UR5E.replace("topic: /tcp", "topic: tcp"),
    ],
    ids=["windows", "utf-16", "numbers", "relative topic"],
)
def test_encoding_and_number_variants_load_identically(tmp_path, saved):
    assert load_content(tmp_path, saved) == load_robot(ROBOT_DIRECTORY / "ur5e.yaml")


@pytest.mark.parametrize(
    ("text", "old", "new", "message"),
    [
        (UR5E, "joint_speed", "joint_sped", "no setting 'limits.joint_sped'. Did you mean 'joint_speed'?"),
        (
            UR5E,
            "values: [position]}",
            "value: [position]}",
            "'observations.hand_pos.value'. Did you mean 'values'?",
        ),
        (
            UR5E,
            "kind: pose",
            "kind: poze",
            "observations.hand_pos.kind cannot be 'poze'. Did you mean 'pose'?",
        ),
        (UR5E, "  kind: trajectory\n", "", "command.kind is missing. Choose from: trajectory, forward"),
        (
            UR5E,
            "position, velocity]",
            "position, velocities]",
            "values.1 cannot be 'velocities'. Did you mean 'velocity'?",
        ),
        (UR5E, "    elbow_joint: [", "    elbow: [", "limits.joints.elbow is not in joints.names."),
        (UR5E, "    elbow_joint: 1.57\n", "", "home.joints is missing elbow_joint"),
        (UR5E, "elbow_joint: 1.57", "elbow_joint: 0", "home.joints.elbow_joint is 0, outside limits.joints"),
        (
            UR5E,
            "[1.0, 2.0]",
            "[60, 120]",
            "limits.joints.elbow_joint.0: 60 is too large. The unit is radians",
        ),
        (UR5E, "[0.1, 0.7]", "[0.7, 0.1]", "limits.workspace.z: [0.7, 0.1] must have its lower bound first."),
        (UR5E, "[0.1, 0.7]", "[0,1, 0,7]", "limits.workspace.z: Tuple should have at most 2 items"),
        (UR5E, "torque: 8", "torque:", "limits.torque: Input should be a valid number"),
        (UR5E, "torque: 8", "torque: no", "limits.torque: Input should be a valid number"),
        (UR5E, "torque: 8", "torque: nan", "limits.torque: Input should be a finite number"),
        (UR5E, "torque: 8", "torque: 0", "limits.torque: 0 must be above 0."),
        (UR5E, "torque: 8", "force: 500", "the key 'force' is given twice"),
        (UR5E, "  torque: 8", "\ttorque: 8", "is not valid YAML"),
        (UR5E, "- wrist_3_joint", "- wrist_2_joint", "joints.names: 'wrist_2_joint' is listed twice."),
        (
            UR5E,
            "topic: /joint_states",
            "topic: /joint states",
            "joints.topic: '/joint states' is not a ROS name",
        ),
        (
            UR5E,
            "kind: trajectory",
            "kind: twist",
            "command.kind 'twist' is incompatible with action.kind 'joints'.",
        ),
        (
            UR5E,
            "trajectory\n  topic: /scaled",
            "forward\n  topic: /forward_velocity",
            "Use a position controller",
        ),
        (UR5E, "name: ur5e", "name: ur5e\nsim: arm/lift", "it may command only topics under /sim/"),
        (UR5E, "roll, yaw]", "roll]", "teleop.axes needs one item for each of"),
        (UR5E, "roll, yaw]", "roll, jaw]", "teleop.axes.5: 'jaw' is not an axis."),
        (FRANKA, "  speed: 0.12\n", "", "missing limits.speed."),
        (FRANKA, "  force: 40\n", "", "missing limits.force."),
        (FRANKA, "max_move: 0.006", "max_move: 6", "action.max_move: 6 is too large. The unit is metres"),
        (FRANKA, "[1, 0, 0, 0]", "[3.14, 0, 0, 0]", "home.orientation: expected a quaternion"),
        (FRANKA, "0, 0.487]", "0, 0.9]", "home.position is [0.307, 0.0, 0.9], outside limits.workspace."),
        (FRANKA, "msgs/action/Grip", "msgs/Grip", "gripper: `type` must be PACKAGE/action/NAME"),
    ],
    ids=lambda value: "file" if len(value) > 200 else value[:24],
)
def test_validation_error_names_key(tmp_path, text, old, new, message):
    assert old in text
    with pytest.raises(UserError, match=re.escape(message)):
        load_content(tmp_path, text.replace(old, new))


def test_real_robot_without_limits_is_rejected(tmp_path):
    with pytest.raises(
        UserError, match=r"missing limits\.joints, limits\.joint_speed, limits\.joint_acceleration"
    ):
        load_robot(
            write_robot_file(tmp_path, {key: value for key, value in JOINT_ARM.items() if key != "limits"})
        )


ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(15))


@pytest.mark.parametrize(
    "content",
    [
        "",
        "- a list",
        b"\xff\x00\x80",
        "[" * 100_000,
        "#" * 10**6,
        ALIAS_BOMB + "name: *a15\naction: {kind: *a15}",
    ],
    ids=["empty", "list", "binary", "deep", "huge", "bomb"],
)
def test_malformed_file_gives_short_error(tmp_path, content):
    with pytest.raises(UserError) as error:
        load_content(tmp_path, content)
    assert len(str(error.value)) < 2000


def test_doctor_reports_config_error_first(tmp_path, capfd):
    assert main(["doctor", str(write_robot_file(tmp_path, JOINT_ARM, rate=10))]) == 1
    assert "no setting 'rate'. Did you mean 'rate_hz'?" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("mode", "arguments", "message"),
    [
        ("deploy", {}, "needs policy:="),
        ("deploy", {"policy": "absent.onnx"}, "absent.onnx is not a file"),
        ("deploy", {"policy": "scripted"}, "Only a simulated arm"),
        ("deploy", {"policy": "random", "sim": "arm/lift"}, "either robot:=ROBOT.yaml or sim:=TASK"),
        ("deploy", {"policy": "random", "speed": "2"}, "speed:= is for simulators"),
        ("deploy", {"policy": "random", "episodes": "0"}, "episodes: Input should be greater"),
        ("deploy", {"policy": "random", "datset": "new"}, "Did you mean 'dataset'"),
        ("record_examples", {"dataset": "new", "teleop": "game_pad"}, "Did you mean 'gamepad'"),
        ("record_examples", {"dataset": "other"}, "Spec mismatch in observations"),
        (
            "record_examples",
            {"dataset": "new", "robot": "", "sim": "gym/Pendulum-v1"},
            "cannot be teleoperated",
        ),
    ],
)
def test_invalid_launch_is_rejected_without_side_effects(tmp_path, monkeypatch, mode, arguments, message):
    monkeypatch.chdir(tmp_path)
    first, steps = make_random_steps(0, 2)
    with Recorder("other", SPEC).episode(first) as episode:
        episode.append(steps[0])
    with pytest.raises(UserError, match=re.escape(message)):
        plan_nodes(mode, {"robot": str(write_robot_file(tmp_path, JOINT_ARM)), **arguments}, launcher_pid=1)
    assert not Path("new").exists()
    assert Dataset("other").info().episodes == 1


def test_policy_with_other_crop_is_rejected(tmp_path):
    def create_cropped_robot(left):
        size = {"width": 4, "height": 4}
        camera = {"kind": "image", "topic": "/camera", "size": size, "crop": size | {"left": left, "top": 0}}
        return JOINT_ARM | {"observations": {"camera": camera}}

    policy = write_linear_policy(
        tmp_path / "policy.onnx", create_robot(create_cropped_robot(0)).spec, [0, 0, 0]
    )
    with pytest.raises(UserError, match=r"observations\.camera\.crop: .*left=0.*left=9"):
        plan_nodes(
            "deploy",
            {"robot": str(write_robot_file(tmp_path, create_cropped_robot(9))), "policy": str(policy)},
            launcher_pid=1,
        )


def test_launches_use_separate_topics_and_start_gamepad_driver():
    arguments = {"sim": "arm/reach", "policy": "random", "teleop": "gamepad", "of_a_parent_file": "1"}
    first, second = (plan_nodes("deploy", arguments, launcher_pid=1) for _ in range(2))
    assert (
        len({json.loads(nodes[0].parameters["launch_config"])["ipc_prefix"] for nodes in (first, second)})
        == 2
    )
    assert (first[-1].package, first[-1].executable) == ("joy", "game_controller_node")
