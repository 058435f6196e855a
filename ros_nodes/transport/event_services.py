"""One Trigger service for each operator event. Its response is the result that the handling node reports."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, get_args

from robot_rl.robot.ipc.messages import EventResult, OperatorEvent
from robot_rl.robot.teleop.joy_mapping import GRIPPER_EVENTS
from ros_nodes.transport.node_transport import RosNodeTransport
from ros_nodes.transport.polling_node import Respond

RESULT_TIMEOUT = 2.0  # s, in addition to four control periods


class _PendingCall(NamedTuple):
    event: OperatorEvent
    deadline: float  # monotonic time
    respond: Respond


class EventServices:
    """Passes each call's event to `add_event`, and responds when an `EventResult` for it arrives."""

    def __init__(self, transport: RosNodeTransport, add_event: Callable[[OperatorEvent], None]) -> None:
        self._transport = transport
        self._add_event = add_event
        self._timeout = RESULT_TIMEOUT + 4 * transport.launch_config.robot.period
        self._pending_calls: list[_PendingCall] = []
        transport.add_message_callback(EventResult, self._resolve_call)
        for event in set(get_args(OperatorEvent)) - set(GRIPPER_EVENTS):
            transport.node.serve_trigger(event, partial(self._handle_call, event))

    def expire_calls(self) -> None:
        """Call it periodically. It fails the oldest call that is past its deadline."""
        for event, deadline, _ in self._pending_calls:
            if self._transport.get_monotonic_time() > deadline:
                message = f"No node confirmed `{event}` within {self._timeout:g} s. `status` shows the state."
                self._resolve_call(EventResult(event=event, success=False, message=message))
                return

    def _handle_call(self, event: OperatorEvent, respond: Respond) -> None:
        self._pending_calls.append(
            _PendingCall(event, self._transport.get_monotonic_time() + self._timeout, respond)
        )
        self._add_event(event)

    def _resolve_call(self, result: EventResult) -> None:
        """Respond to the oldest call of the result's event."""
        for index, call in enumerate(self._pending_calls):
            if call.event == result.event:
                del self._pending_calls[index]
                call.respond(result.success, result.message)
                return
