"""The robot's transfer node, named `courier` in ROS. It uploads episodes and downloads policies."""

import logging
from contextlib import closing
from pathlib import Path

from robot_datasets.atomic_io import FileLock
from robot_datasets.errors import OutputPathError
from robot_rl.robot.ipc.messages import SyncStatus
from robot_rl.robot.sync.actor_endpoint import ActorEndpoint
from robot_rl.robot.sync.connection import ConnectionState, describe_connection_state
from ros_nodes.transport.node_transport import RosNodeTransport, open_transport
from ros_nodes.transport.sync_topics import POLL_SECONDS, open_transfer_session

log = logging.getLogger(__name__)

MAX_EPISODES_AHEAD = 2  # of the learner, for a simulator that runs faster than real time


def main(arguments: list[str]) -> None:
    with open_transport("courier", SyncStatus, max_wait=POLL_SECONDS) as transport:
        launch_config = transport.launch_config
        robot = launch_config.robot
        dataset_directory = Path(launch_config.dataset or "")
        max_steps_ahead = MAX_EPISODES_AHEAD * robot.episode_steps if launch_config.speed > 1 else None
        with closing(_lock_dataset(dataset_directory)):
            _run_transfer_loop(transport, ActorEndpoint(dataset_directory, robot.spec, max_steps_ahead))


def _lock_dataset(directory: Path) -> FileLock:
    try:
        return FileLock(directory)
    except BlockingIOError:
        raise OutputPathError(
            f"Another launch is recording training episodes into {directory}. Choose another out:=."
        ) from None


def _run_transfer_loop(transport: RosNodeTransport, endpoint: ActorEndpoint) -> None:
    session = open_transfer_session(transport.node, transport.launch_config.sync_prefix, endpoint, "robot")
    previous_state = None
    while True:
        session.run_timers()
        state = session.state
        message = describe_connection_state(state, "workstation")
        if state is not previous_state:
            log.info("%s", message)
            previous_state = state
        connection_error = None if state is ConnectionState.CONNECTED else message
        transport.publish_status(endpoint.get_status(connection_error))
        transport.wait_for_messages(POLL_SECONDS)
