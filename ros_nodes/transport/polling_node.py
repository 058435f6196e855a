"""The only module that uses rclpy.

Subscriptions and services are polled from the caller's loop, which is several times cheaper than executor
callbacks and needs no locks. An executor thread handles the rare work: clients and service responses.
"""

import math
import signal
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import rclpy
from rclpy.action import ActionClient
from rclpy.callback_groups import CallbackGroup
from rclpy.duration import Duration
from rclpy.executors import SingleThreadedExecutor
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions

from robot_datasets import UserError
from ros_nodes.transport.message_builder import build_message, import_ros_type
from ros_nodes.transport.udp_profile import use_udp_transport

MessageCallback = Callable[[Any], None]
Respond = Callable[[bool, str], None]  # takes a Trigger response's success and message
SHUTDOWN_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class ShutdownRequested(Exception):
    """The process received a shutdown signal, or its launcher exited."""


class ExecutorFailedError(UserError):
    """The executor thread raised an exception."""


class ClockWentBackError(UserError):
    """A /clock message is older than the previous one."""


@dataclass(frozen=True)
class TopicProfile:
    """The type and QoS that all of a topic's publishers offer.

    A subscriber that requests a stricter QoS receives nothing, and gets no error.
    """

    type: str
    reliable: bool = True
    latched: bool = False  # transient-local durability


@dataclass
class PolledSubscription:
    """An rclpy subscription, and the callbacks that `PollingNode.spin` passes its messages to."""

    subscription: Any
    depth: int
    urgent: bool  # its messages interrupt any wait
    callbacks: list[MessageCallback] = field(default_factory=list)

    def take_messages(self) -> list[Any]:
        """Take up to `depth` queued messages, oldest first."""
        messages: list[Any] = []
        while len(messages) < self.depth:
            message_and_info = self.subscription.handle.take_message(self.subscription.msg_type, False)
            if message_and_info is None:
                break
            messages.append(message_and_info[0])
        return messages


class _PolledCallbackGroup(CallbackGroup):
    """Hides its entities from the executor."""

    def can_execute(self, entity: Any) -> bool:
        return False


class DictPublisher:
    """Publishes messages that are given as a mapping from dotted field paths to values."""

    def __init__(self, publisher: Any) -> None:
        self._publisher = publisher

    def __call__(self, fields: Mapping[str, Any]) -> None:
        self._publisher.publish(build_message(self._publisher.msg_type, fields))

    @property
    def subscriber_count(self) -> int:
        """The number of matched subscribers."""
        return self._publisher.get_subscription_count()

    def wait_for_acknowledgments(self, timeout: float) -> None:
        self._publisher.wait_for_all_acked(Duration(seconds=timeout))


class PollingNode:
    """The process's ROS context and node. It also handles the shutdown signals."""

    def __init__(self, name: str, *, udp_only: bool = False) -> None:
        """With `udp_only`, a frozen process cannot block this one through Fast DDS's shared memory."""
        with use_udp_transport(rclpy.get_rmw_implementation_identifier()) if udp_only else nullcontext():
            # rclpy's signal handlers would shut the context down before a final command could be published.
            rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
            self._is_shutdown_requested = False
            for signal_number in SHUTDOWN_SIGNALS:
                signal.signal(signal_number, self._request_shutdown)
            self.rclpy_node = rclpy.create_node(name, start_parameter_services=False)
        # When the messages that are being dispatched arrived, in robot time and in ROS time.
        self.arrival_time = 0.0
        self.ros_arrival_time = 0.0
        self._subscriptions: list[PolledSubscription] = []
        self._services: list[tuple[Any, Callable[[Respond], None]]] = []
        self._clock_subscription: PolledSubscription | None = None
        self._simulated_time = 0.0
        self._polled_group = _PolledCallbackGroup()
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self.rclpy_node)
        self._is_closing = False
        self._executor_thread = threading.Thread(target=self._run_executor, daemon=True)
        self._executor_thread.start()

    def close(self) -> None:
        # A signal that arrives while Python exits would otherwise give a non-zero exit status.
        for signal_number in SHUTDOWN_SIGNALS:
            signal.signal(signal_number, signal.SIG_IGN)
        # Join the thread first: shutting the executor down destroys the guard condition that wakes it.
        self._is_closing = True
        self.call_in_executor(lambda: None)
        self._executor_thread.join()
        self._executor.shutdown()
        self.rclpy_node.destroy_node()
        rclpy.shutdown()

    def read_string_parameter(self, name: str) -> str:
        """Declare the parameter and return its value, which is empty if it is not set."""
        return self.rclpy_node.declare_parameter(name, "").value

    def use_clock(self) -> None:
        """Take robot time and ROS time from /clock."""
        profile = TopicProfile("rosgraph_msgs/msg/Clock", reliable=False)
        self._clock_subscription = self.subscribe("/clock", profile, urgent=True)

    def get_robot_time(self) -> float:
        """Robot time, in seconds. Unlike ROS time, it never goes back."""
        return self._simulated_time if self._clock_subscription else time.monotonic()

    def get_ros_time(self) -> float:
        """The time for message stamps, in seconds."""
        return self._simulated_time if self._clock_subscription else time.time()

    def get_topic_profile(self, topic: str) -> TopicProfile | None:
        """The profile that matches all of the topic's publishers, or None if it has none."""
        publishers = self.rclpy_node.get_publishers_info_by_topic(topic)
        if not publishers:
            return None
        qos_profiles = [publisher.qos_profile for publisher in publishers]
        reliable = all(qos.reliability == ReliabilityPolicy.RELIABLE for qos in qos_profiles)
        latched = all(qos.durability == DurabilityPolicy.TRANSIENT_LOCAL for qos in qos_profiles)
        return TopicProfile(publishers[0].topic_type, reliable, latched)

    def get_subscriber_types(self, topic: str) -> list[str]:
        return [
            subscriber.topic_type for subscriber in self.rclpy_node.get_subscriptions_info_by_topic(topic)
        ]

    def get_publisher_names(self, topic: str) -> list[str]:
        """The fully qualified node name of each publisher."""
        publishers = self.rclpy_node.get_publishers_info_by_topic(topic)
        return [f"{publisher.node_namespace.rstrip('/')}/{publisher.node_name}" for publisher in publishers]

    def subscribe(
        self, topic: str, profile: TopicProfile, *callbacks: MessageCallback, depth: int = 1, urgent: bool
    ) -> PolledSubscription:
        """Subscribe to `topic`. A message of an `urgent` subscription interrupts any wait."""
        qos = QoSProfile(
            depth=depth,
            reliability=ReliabilityPolicy.RELIABLE if profile.reliable else ReliabilityPolicy.BEST_EFFORT,
            durability=DurabilityPolicy.TRANSIENT_LOCAL if profile.latched else DurabilityPolicy.VOLATILE,
        )
        subscription = self.rclpy_node.create_subscription(
            import_ros_type(profile.type), topic, lambda _: None, qos, callback_group=self._polled_group
        )
        polled = PolledSubscription(subscription, depth, urgent, list(callbacks))
        self._subscriptions.append(polled)
        return polled

    def unsubscribe(self, polled: PolledSubscription) -> None:
        self._subscriptions.remove(polled)
        self.rclpy_node.destroy_subscription(polled.subscription)

    def create_publisher(self, topic: str, type_name: str, depth: int = 1) -> DictPublisher:
        """Create a reliable publisher, which matches every subscriber.

        Its history keeps the last `depth` messages, so it never waits for an acknowledgment.
        """
        return DictPublisher(self.rclpy_node.create_publisher(import_ros_type(type_name), topic, depth))

    def call_in_executor(self, function: Callable[[], object]) -> None:
        """Schedule a call in the executor thread. Up to Jazzy, an action client is safe in no other."""
        self._executor.create_task(function)

    def create_action_client(self, name: str, type_name: str) -> Any:
        return ActionClient(self.rclpy_node, import_ros_type(type_name), name)

    def create_service_client(self, name: str, type_name: str) -> Any:
        return self.rclpy_node.create_client(import_ros_type(type_name), name)

    def serve_trigger(self, name: str, handler: Callable[[Respond], None]) -> None:
        """`spin` calls `handler` for each request, with a function to call once the outcome is known."""
        service = self.rclpy_node.create_service(
            import_ros_type("std_srvs/srv/Trigger"), name, lambda *_: None, callback_group=self._polled_group
        )
        self._services.append((service, handler))

    def spin(self, timeout: float, *, eager: bool = False) -> None:
        """Wait up to `timeout` seconds for an urgent message, or any if `eager`. Then dispatch all."""
        if self._is_shutdown_requested:
            raise ShutdownRequested
        if not self._executor_thread.is_alive():  # the stop service would otherwise fail unnoticed
            raise ExecutorFailedError(
                "The executor thread has failed, so this node's services cannot respond. The cause is above."
            )
        self.dispatch_messages(timeout, eager=eager)

    def dispatch_messages(self, timeout: float, *, eager: bool = False) -> None:
        """Like `spin`, but it also works after a shutdown request."""
        if not eager and timeout > 0:
            self._wait_for_messages([polled for polled in self._subscriptions if polled.urgent], timeout)
        ready = self._wait_for_messages(self._subscriptions, timeout if eager else 0)
        batches = [
            (polled, polled.take_messages()) for polled in ready if polled is not self._clock_subscription
        ]
        # The clock is read last, so that it is never behind the stamps of those messages.
        self._update_simulated_time()
        self.arrival_time = self.get_robot_time()
        self.ros_arrival_time = self.get_ros_time()
        for polled, messages in batches:
            for message in messages:
                for callback in polled.callbacks:
                    callback(message)
        for service, handler in self._services:
            _, header = service.handle.service_take_request(service.srv_type.Request)
            if header is not None:
                handler(partial(self._send_response, service, header))

    def _request_shutdown(self, *_: object) -> None:
        self._is_shutdown_requested = True

    def _update_simulated_time(self) -> None:
        if self._clock_subscription is None:
            return
        for message in self._clock_subscription.take_messages():
            stamp = message.clock.sec + message.clock.nanosec * 1e-9
            if stamp < self._simulated_time:
                raise ClockWentBackError(
                    f"/clock went back from {self._simulated_time:.3f} s to {stamp:.3f} s. "
                    "Check that only one simulator is running."
                )
            self._simulated_time = stamp

    def _send_response(self, service: Any, header: Any, success: bool, message: str) -> None:
        # Sending waits for a client that is not yet discovered, so it must not run in the caller's loop.
        response = service.srv_type.Response(success=success, message=message)
        self.call_in_executor(partial(service.send_response, response, header))

    def _run_executor(self) -> None:
        while not self._is_closing:
            self._executor.spin_once()

    def _wait_for_messages(
        self, subscriptions: Sequence[PolledSubscription], timeout: float
    ) -> list[PolledSubscription]:
        """Return the subscriptions that have a message."""
        if not subscriptions:
            time.sleep(max(timeout, 0))
            return []
        # The same calls as in rclpy.wait_for_message, from Humble on.
        wait_set = rclpy_implementation.WaitSet(
            len(subscriptions), 0, 0, 0, 0, 0, self.rclpy_node.context.handle
        )
        wait_set.clear_entities()
        for polled in subscriptions:
            wait_set.add_subscription(polled.subscription.handle)
        wait_set.wait(math.ceil(max(timeout, 0) * 1e9))
        ready_pointers = wait_set.get_ready_entities("subscription")
        return [polled for polled in subscriptions if polled.subscription.handle.pointer in ready_pointers]
