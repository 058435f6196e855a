"""The two topics that carry the file transfer protocol between a robot and a workstation."""

import time
from typing import Any, Literal

from robot_rl.robot.sync.endpoint import TransferEndpoint
from robot_rl.robot.sync.protocol import TransferSession
from ros_nodes.transport.polling_node import PollingNode, TopicProfile

MESSAGE_TYPE = "std_msgs/msg/UInt8MultiArray"
QUEUE_DEPTH = 256
POLL_SECONDS = 0.02


def open_transfer_session(
    node: PollingNode, topic_prefix: str, endpoint: TransferEndpoint, role: Literal["robot", "workstation"]
) -> TransferSession:
    """Connect `endpoint` to the topics. `role` is this machine's.

    The subscription is best effort: the session retransmits by itself, and reliable DDS would delay new
    messages behind lost ones.
    """
    peer_role = "workstation" if role == "robot" else "robot"
    publish = node.create_publisher(f"{topic_prefix}/to_{peer_role}", MESSAGE_TYPE, QUEUE_DEPTH)
    session = TransferSession(endpoint, lambda message: publish({"data": message}), time.monotonic)

    def handle_message(message: Any) -> None:
        session.handle_message(bytes(message.data))

    profile = TopicProfile(MESSAGE_TYPE, reliable=False)
    node.subscribe(f"{topic_prefix}/to_{role}", profile, handle_message, depth=QUEUE_DEPTH, urgent=True)
    return session
