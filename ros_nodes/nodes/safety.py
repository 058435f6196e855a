"""The safety node, which is the only publisher of commands. robot_rl.robot.safety makes its decisions."""

import math
from contextlib import suppress

from robot_datasets import UserError
from robot_rl.robot.ipc.messages import (
    ActionRequest,
    EpisodeStatus,
    EventResult,
    RecorderStatus,
    SafetyState,
    SafetyStatus,
    SimGroundTruth,
    TeleopInput,
)
from robot_rl.robot.safety.supervisor import SafetySupervisor
from robot_rl.robot.safety.watchdog import list_peers
from ros_nodes.hardware.command_publisher import CommandPublisher
from ros_nodes.hardware.diagnostics import DiagnosticsPublisher
from ros_nodes.hardware.simulated_arm import SimAutoArmer, get_twist_stall_allowance
from ros_nodes.transport.node_transport import MAX_WAIT, RosNodeTransport, open_transport

REPORT_INTERVAL = 0.5  # s, between graph checks and between diagnostics messages
FINAL_STOP_TIMEOUT = 4.0  # s. `ros2 launch` sends SIGTERM 5 s after SIGINT


def main(arguments: list[str]) -> None:
    with open_transport("safety", SafetyStatus, EventResult, udp_only=True) as transport:
        SafetyNode(transport).run()


class SafetyNode:
    """Connects a `SafetySupervisor` to the sensors, the other nodes and the controller."""

    def __init__(self, transport: RosNodeTransport) -> None:
        self._transport = transport
        launch_config = transport.launch_config
        robot = launch_config.robot
        if launch_config.uses_clock_topic:
            transport.node.use_clock()
        transport.cache_messages(ActionRequest, urgent=True)
        transport.cache_messages(SimGroundTruth, TeleopInput, EpisodeStatus)
        if launch_config.dataset:
            transport.cache_messages(RecorderStatus)
        self._supervisor = SafetySupervisor(
            robot,
            transport.message_cache,
            list_peers(has_recorder=bool(launch_config.dataset)),
            has_stepped_clock=launch_config.uses_clock_topic,
            twist_stall_allowance=get_twist_stall_allowance(robot),
        )
        self._auto_armer = SimAutoArmer(self._supervisor, transport.message_cache) if robot.sim else None
        self._commands = CommandPublisher(transport.node, robot)
        self._diagnostics = DiagnosticsPublisher(transport, self._supervisor.streams)
        self._next_report_time = -math.inf
        self._reported_state = self._supervisor.state

    def run(self) -> None:
        """Run until the launch ends, and then stop the arm."""
        transport = self._transport
        transport.wait_for_sensors(self._supervisor.streams.values())
        try:
            while not self._has_launch_ended():
                self._update()
                time_to_update = self._supervisor.get_next_update_time() - transport.get_robot_time()
                transport.wait_for_messages(min(time_to_update, transport.launch_config.robot.period / 2))
        finally:
            self._stop_before_exit()

    def _has_launch_ended(self) -> bool:
        episode_status = self._transport.message_cache.get_latest(EpisodeStatus)
        return episode_status is not None and episode_status.phase == "ended"

    def _update(self) -> None:
        transport = self._transport
        supervisor = self._supervisor
        supervisor.watchdog.update_last_seen_times(transport.launcher_last_seen_time)
        is_report_due = transport.get_monotonic_time() >= self._next_report_time
        if is_report_due:
            self._next_report_time = transport.get_monotonic_time() + REPORT_INTERVAL
            supervisor.watchdog.graph_fault = self._commands.find_fault()

        output = supervisor.update(transport.get_robot_time(), transport.get_monotonic_time())
        self._commands.publish_commands(output)
        if self._auto_armer:
            self._auto_armer.arm_if_resetting()
        status = supervisor.get_status()
        transport.publish_status(status)
        for result in output.results:
            transport.send_message(result)

        if is_report_due and supervisor.commander:
            self._commands.controller_check.update_reference_subscription(
                supervisor.commander.set_controller_reference
            )
        if is_report_due or status.state is not self._reported_state:
            self._reported_state = status.state
            self._diagnostics.publish_status(status)

    def _stop_before_exit(self) -> None:
        """Brake on the monotonic clock, because a simulator's clock may have stopped already."""
        transport = self._transport
        supervisor = self._supervisor
        supervisor.begin_shutdown()
        clock_offset = transport.get_robot_time() - transport.get_monotonic_time()
        deadline = transport.get_monotonic_time() + FINAL_STOP_TIMEOUT
        while (
            supervisor.state is SafetyState.STOPPING
            and (monotonic_time := transport.get_monotonic_time()) < deadline
        ):
            self._commands.publish_commands(supervisor.update(monotonic_time + clock_offset, monotonic_time))
            time_to_update = supervisor.get_next_update_time() - clock_offset - transport.get_monotonic_time()
            with suppress(UserError):
                transport.node.dispatch_messages(min(time_to_update, MAX_WAIT))
        self._commands.flush()
