"""The teleop node: a gamepad or a SpaceMouse, the operator page, and one service for each event."""

import json
import logging
import math
from contextlib import closing
from queue import SimpleQueue
from typing import Any

from robot_rl.http_server import LoopbackHttpServer
from robot_rl.robot.ipc.messages import EpisodeStatus, RecorderStatus, SafetyStatus, SyncStatus, TeleopInput
from robot_rl.robot.teleop.input_mux import TeleopMux
from robot_rl.robot.teleop.joy_mapping import parse_gamepad, parse_spacemouse
from robot_rl.robot.teleop.operator_page import OperatorPage
from ros_nodes.transport.event_services import EventServices
from ros_nodes.transport.node_transport import MAX_WAIT, STRING_MESSAGE_TYPE, RosNodeTransport, open_transport
from ros_nodes.transport.polling_node import TopicProfile

log = logging.getLogger(__name__)
STATUS_INTERVAL = 0.1  # s


def main(arguments: list[str]) -> None:
    with open_transport("teleop", TeleopInput) as transport:
        config = transport.launch_config
        mux = TeleopMux()
        transport.cache_messages(SafetyStatus, EpisodeStatus, RecorderStatus, SyncStatus)
        if config.teleop != "browser":
            _subscribe_to_device(transport, mux)
        services = EventServices(transport, mux.add_event)
        publish_status = transport.node.create_publisher("status", STRING_MESSAGE_TYPE)
        page_inputs: SimpleQueue[tuple[str, TeleopInput, float]] = SimpleQueue()

        def queue_page_input(tab_id: str, state: TeleopInput) -> None:  # in the server's threads
            page_inputs.put((tab_id, state, transport.get_monotonic_time()))

        page = OperatorPage(config, queue_page_input, transport.get_monotonic_time)
        page.update_status(transport.message_cache, TeleopInput(), is_device_connected=False)
        next_status_time = -math.inf
        has_camera_subscriptions = False
        with closing(LoopbackHttpServer(page.handle_request, config.port)) as server:
            log.info("Operator page: %s", server.url)
            while True:
                while not page_inputs.empty():
                    mux.add_page_state(*page_inputs.get())
                teleop_input = _compute_input(transport, mux)
                if teleop_input.events:
                    transport.send_message(teleop_input)
                transport.publish_status(teleop_input.model_copy(update={"events": ()}))
                services.expire_calls()
                if transport.get_monotonic_time() >= next_status_time:
                    next_status_time = transport.get_monotonic_time() + STATUS_INTERVAL
                    is_connected = mux.is_connected(config.teleop, transport.get_monotonic_time())
                    page.update_status(transport.message_cache, teleop_input, is_connected)
                    publish_status({"data": json.dumps(page.status)})
                if page.is_visited and not has_camera_subscriptions:  # which would waste CPU time until then
                    has_camera_subscriptions = True
                    transport.sensors.add_streams(page.camera_buffers.values())
                transport.wait_for_messages(MAX_WAIT)


def _subscribe_to_device(transport: RosNodeTransport, mux: TeleopMux) -> None:
    device = transport.launch_config.teleop
    parse_message = parse_gamepad if device == "gamepad" else parse_spacemouse

    def handle_message(joy: Any) -> None:
        mux.add_joy_state(device, parse_message(joy), transport.get_monotonic_time())

    topic = getattr(transport.launch_config.robot.teleop, device)
    profile = TopicProfile("sensor_msgs/msg/Joy", reliable=False)
    transport.node.subscribe(topic, profile, handle_message, depth=32, urgent=False)


def _compute_input(transport: RosNodeTransport, mux: TeleopMux) -> TeleopInput:
    config = transport.launch_config
    episode_status = transport.message_cache.get_latest(EpisodeStatus)
    phase = episode_status.phase if episode_status else None
    is_policy_running = phase == "running" and config.mode != "record_examples"
    is_autonomous = is_policy_running or phase == "homing"
    return mux.compute_input(
        transport.get_monotonic_time(),
        is_policy_running=is_policy_running,
        engages_on_touch=is_policy_running and config.mode == "train",
        needs_stop_control=is_autonomous and not (config.unattended or config.robot.sim),
    )
