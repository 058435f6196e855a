"""The simulator's node: serves a task as hardware would. Outside a launch, its argument is the task."""

import math
import time
from collections.abc import Callable
from functools import cache, partial

from robot_datasets.errors import ArgumentError
from robot_rl.envs.factory import open_task
from robot_rl.envs.manipulation_env import ManipulationEnv
from robot_rl.robot.config.command_interfaces import build_time_fields
from robot_rl.robot.ipc.messages import MessageCache, SafetyStatus, SimGroundTruth, SimResetRequest
from robot_rl.robot.sim.mock_hardware import IMAGE_TYPE, MockArmHardware, MockHardware, create_image_fields
from robot_rl.robot.sim.sim_clock import SimulationClock
from robot_rl.robot.sim.sim_topics import VIEW_IMAGE
from ros_nodes.transport.node_transport import RosNodeTransport, open_node, read_launch_config
from ros_nodes.transport.polling_node import PollingNode, Respond, TopicProfile

VIEW_INTERVAL = 0.09  # s of real time between the operator's images


def main(arguments: list[str]) -> None:
    with open_node("sim") as node:
        transport = None if arguments else RosNodeTransport(node, read_launch_config(node), [SimGroundTruth])
        task = transport.launch_config.robot.sim if transport else arguments[0]
        if not task or len(arguments) > 1:
            raise ArgumentError("Give exactly one task, as in `ros2 run robot_rl node sim arm/lift`.")
        with open_task(task) as env:
            hardware = MockArmHardware(env) if isinstance(env, ManipulationEnv) else MockHardware(env)
            for topic, type_name, callback in hardware.get_subscriptions():
                node.subscribe(topic, TopicProfile(type_name), callback, urgent=False)
            if transport:
                _run_in_launch(hardware, transport)
            else:
                _run_standalone(hardware, node)


class _SensorPublisher:
    def __init__(self, node: PollingNode, hardware: MockHardware) -> None:
        self._hardware = hardware
        self._get_publisher = cache(lambda topic, type_name: node.create_publisher(topic, type_name, 4))
        self._last_view_time = -math.inf

    def publish_clock(self, ros_time: float) -> None:
        self._get_publisher("/clock", "rosgraph_msgs/msg/Clock")(build_time_fields("clock", ros_time))

    def publish_readings(self, ros_time: float, monotonic_time: float) -> None:
        for topic, type_name, fields in self._hardware.get_publications(ros_time):
            self._get_publisher(topic, type_name)(fields)
        view_publisher = self._get_publisher(VIEW_IMAGE, IMAGE_TYPE)
        if view_publisher.subscriber_count and monotonic_time - self._last_view_time >= VIEW_INTERVAL:
            self._last_view_time = monotonic_time
            view_publisher(create_image_fields(self._hardware.env.render(), ros_time))


def _run_in_launch(hardware: MockHardware, transport: RosNodeTransport) -> None:
    config = transport.launch_config
    transport.cache_messages(SimResetRequest, urgent=True)
    if config.uses_clock_topic:
        transport.cache_messages(SafetyStatus, urgent=True)
    publisher = _SensorPublisher(transport.node, hardware)
    period = 1 / hardware.env.spec.rate_hz
    clock = SimulationClock(
        period, transport.message_cache, speed=config.speed, is_lock_step=config.uses_clock_topic
    )
    while True:
        start_time = time.monotonic()
        ros_time = clock.get_ros_time()
        if clock.is_lock_step:
            publisher.publish_clock(ros_time)
        transport.send_message(hardware.ground_truth)
        publisher.publish_readings(ros_time, start_time)
        clock.wait_for_next_period(start_time, transport.wait_for_messages)
        reset_request = transport.message_cache.get_latest(SimResetRequest)
        if reset_request and reset_request.seed != hardware.ground_truth.seed:
            hardware.reset(reset_request.seed)
        else:
            hardware.step(clock.get_ros_time())


def _run_standalone(hardware: MockHardware, node: PollingNode) -> None:
    """In real time, with no resets and no ground truth, like real hardware."""
    for name, callback in hardware.get_services():
        node.serve_trigger(name, partial(_handle_trigger, callback))
    publisher = _SensorPublisher(node, hardware)
    clock = SimulationClock(1 / hardware.env.spec.rate_hz, MessageCache())
    while True:
        start_time = time.monotonic()
        publisher.publish_readings(clock.get_ros_time(), start_time)
        clock.wait_for_next_period(start_time, node.spin)
        hardware.step(clock.get_ros_time())


def _handle_trigger(callback: Callable[[], None], respond: Respond) -> None:
    callback()
    respond(True, "")
