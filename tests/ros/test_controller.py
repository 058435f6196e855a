"""A controller whose parameters contradict robot.yaml receives no commands."""

import re
import time

import pytest
from geometry_msgs.msg import TwistStamped
from std_msgs.msg import Float64MultiArray

from tests.ros.support.fake_arms import FakeCartesianArm, FakeJointArm
from tests.ros.support.processes import run_doctor
from tests.ros.support.waiting import wait_until
from tests.support.robots import (
    CARTESIAN_ARM,
    JOINT_ARM,
    JOINT_NAMES,
    create_robot,
    write_linear_policy,
    write_robot_file,
)

# The peer's node is the controller.
FORWARD = JOINT_ARM | {"command": {"kind": "forward", "topic": "/peer/commands"}}
SERVO = CARTESIAN_ARM | {"command": {"kind": "twist", "topic": "/peer/delta_twist_cmds"}}


def launch_with_forward_controller(peer, launch, tmp_path, parameters):
    """Return the launch and the commands that the controller receives."""
    peer.node.declare_parameters("", list(parameters.items()))
    FakeJointArm(peer)
    commands = peer.record_topic("/peer/commands", Float64MultiArray)
    policy = write_linear_policy(tmp_path / "policy.onnx", create_robot(FORWARD).spec, [0.1, 0, 0])
    return launch("deploy", robot=write_robot_file(tmp_path, FORWARD), policy=policy), commands


def test_matching_forward_controller_receives_commands(peer, launch, tmp_path):
    parameters = {"joints": JOINT_NAMES, "interface_name": "position"}
    run, commands = launch_with_forward_controller(peer, launch, tmp_path, parameters)
    run.arm_and_start()
    wait_until(lambda: commands, "the controller receives a command")
    _, first_command = commands[0]
    assert list(first_command.data) == [0.1, 0.2, 0.3]


@pytest.mark.parametrize(
    ("parameters", "mismatch"),
    [
        ({"joints": JOINT_NAMES[::-1]}, "joints: ['wrist', 'elbow', 'base']"),
        ({"joints": JOINT_NAMES, "interface_name": "velocity"}, "interface_name: velocity"),
    ],
)
def test_forward_controller_parameter_mismatch_prevents_arming(peer, launch, tmp_path, parameters, mismatch):
    run, commands = launch_with_forward_controller(peer, launch, tmp_path, parameters)
    wait_until(
        lambda: mismatch in run.wait_for_active_fault("controller_parameter")["message"],
        f"the fault names {mismatch}",
    )
    assert not run.call_service("arm").success
    assert not run.call_service("start").success
    time.sleep(0.5)
    assert not commands
    assert run.get_status("safety")["state"] == "disarmed"


@pytest.mark.slow
@pytest.mark.alone
def test_doctor_reports_servo_unit_mismatch(peer, tmp_path):
    peer.node.declare_parameter("moveit_servo.command_in_type", "unitless")
    FakeCartesianArm(peer, [0.3, -0.1, 0.2], [1, 0, 0, 0])
    peer.record_topic("/peer/delta_twist_cmds", TwistStamped)
    exit_status, output = run_doctor(write_robot_file(tmp_path, SERVO))
    assert exit_status == 1
    assert re.search(r"/peer .*moveit_servo\.command_in_type: unitless.*speed_units", output)
