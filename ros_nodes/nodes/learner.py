"""The workstation's node. The main thread trains, and a second thread transfers files."""

import logging
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Event

from robot_rl.cli.gc_tuning import raise_gc_threshold
from robot_rl.console import console
from robot_rl.robot.sync.connection import ConnectionState, describe_connection_state
from robot_rl.robot.sync.learner_endpoint import LearnerEndpoint
from ros_nodes.transport.node_transport import STARTUP_TIMEOUT, RosNodeTransport, open_transport
from ros_nodes.transport.polling_node import ShutdownRequested
from ros_nodes.transport.sync_topics import POLL_SECONDS, open_transfer_session

log = logging.getLogger(__name__)

NICENESS = 15


def main(arguments: list[str]) -> None:
    raise_gc_threshold()
    with open_transport("learner", max_wait=POLL_SECONDS) as transport, ThreadPoolExecutor(1) as executor:
        launch_config = transport.launch_config
        training = launch_config.training
        assert training
        stop_requested = Event()
        training_finished = Event()
        endpoint = LearnerEndpoint(Path(training.out), launch_config.robot.spec)
        transfer = executor.submit(_run_transfer_loop, transport, endpoint, stop_requested, training_finished)
        transfer.add_done_callback(lambda _: stop_requested.set())
        core_count = len(os.sched_getaffinity(0))
        if launch_config.role == "both":  # the robot's nodes get priority, and one core
            os.nice(NICENESS)
            core_count = max(1, core_count - 1)
        try:
            # This import takes seconds, during which the transfer thread must already handle Ctrl-C.
            from robot_rl.training.robot_training import train_on_robot

            with suppress(KeyboardInterrupt):
                policy = train_on_robot(training, launch_config.robot, endpoint, stop_requested, core_count)
                log.info("Policy: %s", policy)
            training_finished.set()
            transfer.result()
        finally:
            stop_requested.set()


def _run_transfer_loop(
    transport: RosNodeTransport, endpoint: LearnerEndpoint, stop_requested: Event, training_finished: Event
) -> None:
    """Transfer files until training has finished and the robot has disconnected.

    With role:=both the robot's nodes wait for this one to exit, so the loop ends with their last upload.
    """
    session = None
    previous_state = None
    start_time = 0.0
    with suppress(ShutdownRequested):
        while not stop_requested.is_set():
            transport.wait_for_messages(POLL_SECONDS)
            if not endpoint.progress:
                continue
            if session is None:
                session = open_transfer_session(
                    transport.node, transport.launch_config.sync_prefix, endpoint, "workstation"
                )
                start_time = time.monotonic()
            session.run_timers()
            state = session.state
            if state is not previous_state:
                # Logging is disabled while the other thread traces a policy for export.
                console.print(describe_connection_state(state, "robot"))
                previous_state = state
            is_discovery_over = time.monotonic() - start_time > STARTUP_TIMEOUT
            is_robot_gone = is_discovery_over and state is not ConnectionState.CONNECTED
            is_local_upload_done = (
                transport.launch_config.role == "both" and not endpoint.robot_has_pending_files
            )
            if training_finished.is_set() and (is_robot_gone or is_local_upload_done):
                return
