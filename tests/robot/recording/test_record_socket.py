"""The socket between the policy node and the recorder."""

from contextlib import closing

import numpy as np

from robot_datasets import Controller, Ending, Mark
from robot_rl.robot.recording.record_socket import RecorderClient, RecorderServer
from robot_rl.robot.recording.recorder_commands import AppendStep, EndEpisode
from tests.support.synthetic import CAMERA_SPEC, make_random_steps


def test_command_and_observation_arrive_unchanged(tmp_path):
    observation = CAMERA_SPEC.validate_observation(make_random_steps(0, 1, CAMERA_SPEC)[0].observation)
    command = AppendStep(
        action=(0.1, 0.2),
        commanded=(0.3, 0.4),
        controller=Controller.POLICY,
        label=Mark.YES,
        end_reason=Ending.TRUNCATED,
    )
    server = RecorderServer(str(tmp_path), CAMERA_SPEC)
    with closing(RecorderClient(str(tmp_path), CAMERA_SPEC)) as client:
        client.send_command(command, observation)
        client.send_command(EndEpisode(), {})
    np.testing.assert_equal(list(server), [(command, observation), (EndEpisode(), {})])
