"""The recorder node: writes the dataset, in a separate process so that the disk never delays a command."""

import threading
from contextlib import closing
from pathlib import Path

from robot_rl.robot.ipc.messages import EventResult, RecorderStatus
from robot_rl.robot.recording.episode_recorder import EpisodeRecorder
from robot_rl.robot.recording.record_socket import RecorderServer
from robot_rl.robot.recording.write_queue import WriteQueue
from ros_nodes.transport.node_transport import MAX_WAIT, open_transport

SHUTDOWN_READ_TIMEOUT = 2.0  # s. After Ctrl-C, the policy node is still sending its last commands


def main(arguments: list[str]) -> None:
    with open_transport("recorder", RecorderStatus, EventResult) as transport:
        config = transport.launch_config
        spec = config.robot.spec
        assert config.dataset
        recorder = EpisodeRecorder(
            Path(config.dataset), spec, config.robot.has_rewards, is_online_training=config.mode == "train"
        )
        server = RecorderServer(config.ipc_prefix, spec)
        with closing(recorder), closing(WriteQueue(recorder.execute_command, spec.frame_bytes)) as queue:
            reader_thread = threading.Thread(target=queue.submit_commands, args=(server,), daemon=True)
            reader_thread.start()
            try:
                while True:
                    for result in queue.pop_results():
                        transport.send_message(result)
                    queue.check_backlog()
                    transport.publish_status(recorder.status)
                    transport.wait_for_messages(MAX_WAIT)
            finally:
                reader_thread.join(SHUTDOWN_READ_TIMEOUT)
