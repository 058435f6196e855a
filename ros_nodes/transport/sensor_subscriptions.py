"""Subscribes to the robot's topics as their publishers appear, with the type and QoS that those offer."""

import math
import time
from collections.abc import Iterable

from robot_datasets import UserError
from robot_rl.robot.config.observation_sources import ImageSource
from robot_rl.robot.sensing.topic_buffer import TopicBuffer
from ros_nodes.transport.message_builder import MessageTypeError
from ros_nodes.transport.polling_node import PolledSubscription, PollingNode, TopicProfile

UPDATE_INTERVAL = 0.25  # s
IMAGE_QUEUE_DEPTH = 4
DEFAULT_QUEUE_DEPTH = 64


class SensorSubscriptions:
    """One subscription for each topic, which feeds all the streams that read that topic."""

    def __init__(self, node: PollingNode) -> None:
        self._node = node
        # By topic.
        self._streams: dict[str, list[TopicBuffer]] = {}
        self._profiles: dict[str, TopicProfile] = {}
        self._subscriptions: dict[str, PolledSubscription] = {}
        self._last_update_time = -math.inf

    def add_streams(self, streams: Iterable[TopicBuffer]) -> None:
        for stream in streams:
            self._streams.setdefault(stream.source.topic, []).append(stream)

    def update_subscriptions(self) -> None:
        """Call it periodically. It resubscribes if a driver restarts with another type or QoS."""
        if time.monotonic() - self._last_update_time < UPDATE_INTERVAL:
            return
        self._last_update_time = time.monotonic()
        now = self._node.get_robot_time()
        for topic, streams in self._streams.items():
            if topic in self._subscriptions and all(stream.get_overdue_time(now) <= 0 for stream in streams):
                continue
            profile = self._node.get_topic_profile(topic)
            if profile is None or profile == self._profiles.get(topic):
                continue
            try:
                self._replace_subscription(topic, profile)
            except UserError as error:
                for stream in streams:
                    stream.reject_message(error)

    def _replace_subscription(self, topic: str, profile: TopicProfile) -> None:
        streams = self._streams[topic]
        for stream in streams:
            expected_types = stream.source.message_types
            if expected_types and profile.type not in expected_types:
                raise MessageTypeError(f"its type is {profile.type}; expected {' or '.join(expected_types)}")

        def add_to_streams(message: object) -> None:
            for stream in streams:
                stream.add_message(message, self._node.arrival_time, self._node.ros_arrival_time)

        has_images = any(isinstance(stream.source, ImageSource) for stream in streams)
        depth = IMAGE_QUEUE_DEPTH if has_images else DEFAULT_QUEUE_DEPTH
        subscription = self._node.subscribe(topic, profile, add_to_streams, depth=depth, urgent=False)
        if topic in self._subscriptions:
            self._node.unsubscribe(self._subscriptions[topic])
        self._subscriptions[topic] = subscription
        self._profiles[topic] = profile
