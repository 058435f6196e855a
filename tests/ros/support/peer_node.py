"""The test process's ROS node, at the other end of the topics and services under test."""

import os
import threading
import time
from pathlib import Path
from unittest.mock import patch

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions
from std_srvs.srv import Trigger

from tests.ros.support.waiting import wait_until

PROFILE_PATH = Path(__file__).with_name("peer.xml")
DISCOVERY_TIMEOUT = 20  # s
RESPONSE_TIMEOUT = 3  # s


class PeerNode:
    """It has its own context. Callbacks and periodic publishers run in background threads."""

    def __init__(self, name="peer"):
        self._context = rclpy.Context()
        rclpy.init(context=self._context, signal_handler_options=SignalHandlerOptions.NO)
        # The nodes under test must not inherit the profile.
        with patch.dict(os.environ, FASTRTPS_DEFAULT_PROFILES_FILE=str(PROFILE_PATH)):
            self.node = rclpy.create_node(name, context=self._context)
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)
        self._clients = {}
        self._closing = threading.Event()
        self._threads = []
        self._start_thread(self._run_executor)

    def publish_periodically(self, topic, message_type, rate_hz, create_message, qos=10):
        """Publish what `create_message()` returns, unless that is None."""
        publisher = self.node.create_publisher(message_type, topic, qos)

        def run_publisher():
            while not self._closing.wait(1 / rate_hz):
                message = create_message()
                if message is not None:
                    publisher.publish(message)

        self._start_thread(run_publisher)

    def record_topic(self, topic, message_type, callback=None):
        """Return a list to which each (monotonic arrival time, message) is appended."""
        records = []

        def record_message(message):
            records.append((time.monotonic(), message))
            if callback:
                callback(message)

        self.node.create_subscription(message_type, topic, record_message, 100)
        return records

    def ensure_client(self, service):
        """Call it early: a response is lost if the server sends it before it has discovered the client."""
        if service not in self._clients:
            self._clients[service] = self.node.create_client(Trigger, service)
        return self._clients[service]

    def call_service(self, service):
        """Call a Trigger service, and return its response. Fail if none arrives."""
        client = self.ensure_client(service)
        assert client.wait_for_service(DISCOVERY_TIMEOUT), f"{service} has no server"
        future = client.call_async(Trigger.Request())
        wait_until(future.done, f"{service} responds", RESPONSE_TIMEOUT)
        return future.result()

    def close(self):
        self._closing.set()
        self._executor.create_task(lambda: None)
        for thread in self._threads:
            thread.join()
        self._executor.shutdown()
        self.node.destroy_node()
        self._context.shutdown()

    def _run_executor(self):
        while not self._closing.is_set():
            self._executor.spin_once()

    def _start_thread(self, target):
        thread = threading.Thread(target=target, daemon=True)
        self._threads.append(thread)
        thread.start()
