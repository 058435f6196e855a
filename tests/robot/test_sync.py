"""The robot's and workstation's endpoints, on a simulated network that loses and corrupts messages."""

import json
import shutil
import zlib

import h5py
import numpy as np
import onnx
import pytest

from robot_datasets import Dataset, Key, Recorder, Spec
from robot_datasets.errors import DatasetError
from robot_rl.robot.ipc.messages import MessageCache
from robot_rl.robot.recording.episode_recorder import EpisodeRecorder
from robot_rl.robot.runtime.online_policy import HotSwapPolicy
from robot_rl.robot.sync.actor_endpoint import RECEIVED_POLICY_FILENAME, ActorEndpoint
from robot_rl.robot.sync.chunked_file import OutgoingFile
from robot_rl.robot.sync.connection import ConnectionState, describe_connection_state
from robot_rl.robot.sync.learner_endpoint import LearnerEndpoint
from robot_rl.robot.sync.packets import FileOffer, LearnerProgress
from robot_rl.robot.sync.protocol import TransferSession
from tests.support.robots import write_linear_policy
from tests.support.synthetic import CAMERA_SPEC, SPEC, make_random_steps, record_episode

OBSERVATION = {"position": np.zeros(3), "grip": 0.0}
MTU_BYTES = 1400
TIME_STEP_SECONDS = 0.01


class SimulatedNetwork:
    """A robot and one or more workstations, on a simulated clock.

    `loss_rate` is the probability that a network packet is lost. `corruption_rate` is the probability that a
    message arrives with a flipped bit, and is then delivered again.
    """

    def __init__(self, directory, spec=SPEC, loss_rate=0.0, corruption_rate=0.0, seed=0):
        self.robot_directory = directory / "robot"
        self.run_directory = directory / "run"
        self.spec = spec
        self.loss_rate = loss_rate
        self.corruption_rate = corruption_rate
        self.rng = np.random.default_rng(seed)
        self.time = 0.0
        self.in_flight = []  # (sender name, message)
        self.sessions = {}
        self.episode_count = 0
        self.recorder = Recorder(self.robot_directory, spec)
        self.start_robot()
        self.start_workstation()

    @property
    def status(self):
        return self.actor.get_status(None)

    def start_robot(self):
        self.actor = ActorEndpoint(self.robot_directory, self.spec)
        self._open_session("robot", self.actor)

    def start_workstation(self, name="workstation", run_directory=None, spec=None, run_token="a1"):
        self.learner = LearnerEndpoint(run_directory or self.run_directory, spec or self.spec)
        self.learner.directory.mkdir(parents=True, exist_ok=True)
        self.learner.open_run(run_token)
        self.learner.progress = LearnerProgress(total_steps=100, received_steps=0, trained_steps=0)
        self._open_session(name, self.learner)

    def record_episode(self, step_count=10, commit=True):
        self.episode_count += 1
        path = record_episode(self.recorder, *make_random_steps(self.episode_count, step_count, self.spec))
        if commit:  # a new recorder adds all existing episodes to the upload manifest
            EpisodeRecorder(self.robot_directory, self.spec, has_rewards=True, is_online_training=True)
        return path

    def send_policy(self, path):
        self.learner.policy_file = OutgoingFile(path)
        self.advance_time(3)

    def advance_time(self, seconds, until=lambda: False):
        deadline = self.time + seconds
        while self.time < deadline and not until():
            self.time += TIME_STEP_SECONDS
            messages = self.in_flight
            self.in_flight = []
            for sender, message in messages:
                self._deliver_message(sender, message)
            for session in self.sessions.values():
                session.run_timers()

    def _open_session(self, name, endpoint):
        self.sessions[name] = TransferSession(
            endpoint, lambda message: self.in_flight.append((name, message)), lambda: self.time
        )

    def _deliver_message(self, sender, message):
        packet_count = 1 + len(message) // MTU_BYTES
        if self.rng.random() > (1 - self.loss_rate) ** packet_count:
            return
        if self.rng.random() < self.corruption_rate:
            self.in_flight.append((sender, message))
            message = bytearray(message)
            message[self.rng.integers(len(message))] ^= 1
        for name, session in self.sessions.items():
            if (name == "robot") != (sender == "robot"):
                session.handle_message(bytes(message))


def read_episode_files(directory):
    return [path.read_bytes() for path in sorted(directory.glob("*.h5"))]


def encode_raw_packet(fields):
    """Encode `fields` without validating them."""
    body = json.dumps(fields).encode() + b"\n"
    return zlib.crc32(body).to_bytes(4, "little") + body


@pytest.mark.parametrize("seed", range(4))
def test_episodes_arrive_exactly_once_in_order_despite_faults(tmp_path, seed):
    network = SimulatedNetwork(tmp_path, CAMERA_SPEC, loss_rate=0.1, corruption_rate=0.05, seed=seed)
    for _ in range(12):
        network.record_episode(step_count=int(network.rng.integers(1, 30)))
        network.advance_time(network.rng.exponential(1))
        fault = network.rng.choice(["robot_restart", "workstation_restart", "outage", "none"])
        if fault == "robot_restart":
            network.start_robot()
        elif fault == "workstation_restart":
            network.start_workstation()
        elif fault == "outage":
            network.loss_rate = 1
            network.advance_time(5)
            assert network.sessions["robot"].state is ConnectionState.WAITING_FOR_PEER
            network.loss_rate = 0.1
    network.advance_time(60, until=lambda: len(network.learner.received_files) == 12)
    network.advance_time(8)
    assert read_episode_files(network.learner.directory) == read_episode_files(network.robot_directory)
    assert network.status.unsent == 0
    assert network.status.target == 100
    assert network.status.enough


def test_upload_skips_corrupt_and_uncommitted_files(tmp_path):
    network = SimulatedNetwork(tmp_path)
    network.record_episode().write_bytes(b"truncated")
    committed_path = network.record_episode()
    network.record_episode(commit=False)
    network.advance_time(2)
    assert read_episode_files(network.learner.directory) == [committed_path.read_bytes()]


def test_empty_robot_dataset_targets_only_remaining_steps(tmp_path):
    network = SimulatedNetwork(tmp_path)
    network.record_episode(step_count=30)
    network.advance_time(2)
    shutil.rmtree(network.robot_directory)
    network.robot_directory.mkdir()
    network.start_robot()
    network.advance_time(4)
    assert network.status.target == 70


def inject_defect(file, defect, other_path):
    if defect in ("external_link", "external_storage", "virtual_dataset", "oversized"):
        del file["commanded"]
    if defect == "external_link":
        file["commanded"] = h5py.ExternalLink(other_path, "commanded")
    elif defect == "external_storage":
        file.create_dataset("commanded", (10, 2), "f4", external=[(str(other_path), 0, 80)])
    elif defect == "virtual_dataset":
        layout = h5py.VirtualLayout((10, 2), "f4")
        layout[:] = h5py.VirtualSource(other_path, "commanded", (10, 2))
        file.create_virtual_dataset("commanded", layout)
    elif defect == "oversized":
        file.create_dataset("commanded", (10**12, 2), "f4", chunks=(8, 2))
    elif defect == "nan":
        file["observations/position"][3] = np.nan
    elif defect == "no_rewards":
        del file["rewards"]


@pytest.mark.parametrize(
    ("defect", "expected_text"),
    [
        ("external_link", "link"),
        ("external_storage", "another file"),
        ("virtual_dataset", "another file"),
        ("oversized", "4096 MB"),
        ("nan", "NaN"),
        ("no_rewards", "no rewards"),
    ],
)
def test_invalid_episode_is_rejected_but_not_deleted(tmp_path, defect, expected_text):
    network = SimulatedNetwork(tmp_path)
    network.learner.requires_rewards = True
    invalid_path = network.record_episode()
    valid_path = network.record_episode()
    with h5py.File(invalid_path, "r+") as file:
        inject_defect(file, defect, valid_path)
    network.advance_time(3)
    assert expected_text in network.status.note
    assert invalid_path.name in network.status.note
    assert invalid_path.exists()
    assert [path.read_bytes() for path in network.learner.directory.iterdir()] == [valid_path.read_bytes()]
    assert network.status.target == 110  # the robot replaces the rejected steps


@pytest.mark.parametrize("digest", ["../../escaped", "/tmp/" + "a" * 59, "a" * 64 + "\n"])
def test_offer_with_malformed_digest_is_ignored(tmp_path, digest):
    network = SimulatedNetwork(tmp_path)
    network.advance_time(1, until=lambda: network.time > 0.5 and "robot" in dict(network.in_flight))
    fields = json.loads(dict(network.in_flight)["robot"][4:])
    fields["heartbeat"]["offer"] = {"digest": digest, "size": 0}
    original_paths = set(tmp_path.rglob("*"))
    network.in_flight = []
    network.sessions["workstation"].handle_message(encode_raw_packet(fields))
    network.sessions["workstation"].run_timers()
    assert set(tmp_path.rglob("*")) == original_paths
    assert not any(b"request" in message for _, message in network.in_flight)


def test_unknown_packet_fields_report_release_mismatch(tmp_path):
    session = SimulatedNetwork(tmp_path).sessions["workstation"]
    session.handle_message(encode_raw_packet({"sender": "0a1b2c3d", "greeting": {"spec": "0" * 64}}))
    assert session.state is ConnectionState.RELEASE_MISMATCH
    assert "same release" in describe_connection_state(session.state, "robot")


def test_invalid_policy_does_not_replace_current_policy(tmp_path):
    network = SimulatedNetwork(tmp_path)
    message_cache = MessageCache()
    policy = HotSwapPolicy(network.robot_directory, SPEC, message_cache)

    def compute_action():
        return policy(OBSERVATION, np.random.default_rng(0)).tolist()

    def start_episode():
        message_cache.add_message(network.status, 0)
        policy.load_latest_policy()

    assert "policy" in policy.find_wait_reason(0)
    valid_path = write_linear_policy(tmp_path / "valid.onnx", SPEC, [0, 0.5])
    network.send_policy(valid_path)
    start_episode()
    assert compute_action() == [0, 0.5]

    truncated_path = tmp_path / "truncated.onnx"
    truncated_path.write_bytes(valid_path.read_bytes()[:-200])
    renamed_spec = Spec((Key("pose", (3,)), *SPEC.observations[1:]), SPEC.actions, SPEC.rate_hz)
    external_data_path = tmp_path / "external.onnx"
    onnx.save(onnx.load(valid_path), external_data_path, save_as_external_data=True, size_threshold=0)
    for path, expected_text in {
        truncated_path: "ONNX file",
        write_linear_policy(tmp_path / "renamed.onnx", renamed_spec, [0, 1]): "mismatch in observations",
        write_linear_policy(tmp_path / "nan.onnx", SPEC, [0, np.nan]): "finite",
        external_data_path: "another file",
    }.items():
        network.send_policy(path)
        assert expected_text in network.status.note
        start_episode()
        assert compute_action() == [0, 0.5]

    newer_path = write_linear_policy(tmp_path / "newer.onnx", SPEC, [0, -0.25])
    network.learner.policy_file = OutgoingFile(newer_path)
    network.learner.policy_file.file_offer = FileOffer(digest="0" * 64, size=newer_path.stat().st_size)
    network.advance_time(3)
    assert (network.robot_directory / RECEIVED_POLICY_FILENAME).read_bytes() == valid_path.read_bytes()

    network.send_policy(newer_path)
    message_cache.add_message(network.status, 0)
    assert compute_action() == [0, 0.5]  # the policy changes only between episodes
    start_episode()
    assert compute_action() == [0, -0.25]


def test_second_workstation_cannot_pair(tmp_path):
    network = SimulatedNetwork(tmp_path)
    network.advance_time(1)
    first_learner = network.learner
    network.start_workstation("second", tmp_path / "second")
    network.record_episode()
    network.send_policy(write_linear_policy(tmp_path / "policy.onnx", SPEC, [0, 0]))
    assert len(first_learner.received_files) == 1
    assert not network.learner.received_files
    assert not network.status.policy
    assert network.sessions["second"].state is ConnectionState.PEER_ALREADY_PAIRED


def test_spec_mismatch_prevents_transfer(tmp_path):
    network = SimulatedNetwork(tmp_path)
    network.start_workstation(spec=CAMERA_SPEC)
    network.record_episode()
    network.advance_time(3)
    assert network.sessions["robot"].state is ConnectionState.SPEC_MISMATCH
    assert not network.learner.received_files


def test_first_episode_binds_robot_to_run(tmp_path):
    network = SimulatedNetwork(tmp_path)
    network.advance_time(1)
    network.start_workstation(run_directory=tmp_path / "second", run_token="b2")
    network.advance_time(4)
    network.record_episode()
    network.advance_time(1)
    assert len(network.learner.received_files) == 1
    network.start_workstation(run_directory=tmp_path / "third", run_token="c3")
    for _ in range(2):  # before and after a restart of the robot
        network.advance_time(6)
        assert network.sessions["robot"].state is ConnectionState.RUN_MISMATCH
        assert not network.learner.received_files
        network.start_robot()


def test_missing_received_file_is_detected(tmp_path):
    network = SimulatedNetwork(tmp_path)
    network.record_episode()
    network.record_episode()
    network.advance_time(2)
    assert Dataset(network.learner.directory).info().episodes == 2
    network.learner.received_files[0].path.unlink()
    with pytest.raises(DatasetError, match="0000001-"):
        network.start_workstation()
