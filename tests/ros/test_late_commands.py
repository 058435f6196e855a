"""The built-in arm behind a relay that drops commands for a while. Its state keeps arriving."""

import time

from sensor_msgs.msg import JointState
from trajectory_msgs.msg import JointTrajectory

from tests.ros.support.descriptions import HOME_ANGLES, JOINT_ACTION_OVERRIDES, REHEARSAL
from tests.support.robots import write_robot_file


def test_homing_keeps_speed_limit_through_command_outage(peer, hardware_poses, launch, tmp_path):
    states = peer.record_topic("/sim/joint_states", JointState)
    controller_publisher = peer.node.create_publisher(
        JointTrajectory, "/sim/arm_controller/joint_trajectory", 1
    )
    drop_times = []

    def relay_command(message):
        if message.points[0].positions[0] > 0.4 and (
            not drop_times or time.monotonic() < drop_times[0] + 0.28
        ):
            drop_times.append(time.monotonic())
        else:
            controller_publisher.publish(message)

    peer.record_topic("/late", JointTrajectory, relay_command)
    home = {"joints": HOME_ANGLES | {"shoulder_pan": 1.2}}
    command = {"kind": "trajectory", "topic": "/late"}
    limits = JOINT_ACTION_OVERRIDES["limits"] | {"workspace": {axis: [-1, 1] for axis in "xyz"}}
    robot_path = write_robot_file(
        tmp_path, REHEARSAL | JOINT_ACTION_OVERRIDES, home=home, command=command, limits=limits
    )
    run = launch("record_examples", robot=robot_path, dataset="data", teleop="spacemouse", name="rehearsal")
    run.arm_and_start()
    run.trigger_event("finish")
    run.wait_for_status("session", phase="homing")
    run.wait_for_status("session", phase="waiting")

    pan_states = [(state.position[0], state.velocity[0]) for _, state in list(states) if len(state.name) > 1]
    assert len(drop_times) > 3
    assert run.get_status("safety")["armed"]
    assert pan_states[-1][0] > 1.19
    assert max(speed for _, speed in pan_states) < limits["joint_speed"]
