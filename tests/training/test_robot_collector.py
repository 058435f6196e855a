"""Online training on the files that a robot uploads."""

import hashlib
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from threading import Event

import numpy as np
import pytest
import torch

from robot_datasets import Controller, Frame, Mark, Recorder, Step, UserError
from robot_rl import OnnxPolicy, resume
from robot_rl.errors import ConfigError
from robot_rl.learning.replay.sampler import BatchSampler
from robot_rl.networks.stochastic_policy import StochasticPolicy
from robot_rl.objectives.success_classifier import SuccessClassifier
from robot_rl.robot.bringup.node_plan import plan_nodes
from robot_rl.robot.config.launch_config import TrainLaunchArguments
from robot_rl.robot.sync.learner_endpoint import LearnerEndpoint
from robot_rl.training.config.resolution import build_config
from robot_rl.training.export.onnx_export import StochasticPolicyExporter
from robot_rl.training.learner import Learner
from robot_rl.training.robot_training import train_on_robot
from robot_rl.training.run.checkpoint import load_checkpoint
from robot_rl.training.run.metrics import read_metrics
from tests.support.robots import JOINT_ARM, create_robot, write_robot_file
from tests.support.run_comparison import restore_run_learner
from tests.support.synthetic import CAMERA_SPEC, SMALL_SETTINGS, SPEC, make_random_episode, record_episode

ARM = create_robot(JOINT_ARM, episode_seconds=2)
SETTINGS = SMALL_SETTINGS | {"head_start": 5, "detector.network.hidden": [16]}
TIMEOUT_SECONDS = 60


def write_robot_episode(directory, episode_number, step_count=20, operator_steps=(), labels=None):
    """Record an episode in which each observation is (episode_number, frame index, 0)."""
    labels = labels or {}
    frames = []
    for index in range(step_count + 1):
        observation = {"joints": np.float32([episode_number, index, 0])}
        frames.append(Frame(observation, index / 10, labels.get(index, Mark.UNKNOWN)))
    applied_action = np.full(3, 0.05)
    commanded_action = np.full(3, 0.1)
    steps = []
    for index, frame in enumerate(frames[1:]):
        controller = Controller.OPERATOR if index in operator_steps else Controller.POLICY
        steps.append(Step(applied_action, commanded_action, controller, frame))
    return record_episode(Recorder(directory, ARM.spec), frames[0], steps, rewards=False)


class WorkstationFixture:
    """Runs `train_on_robot` in a thread, and passes it files as the robot's node would."""

    def __init__(self, directory):
        self.directory = directory
        self.run_directory = directory / "run"
        write_robot_episode(
            directory / "demos", 0, operator_steps=range(20), labels={19: Mark.YES, 20: Mark.YES}
        )

    @contextmanager
    def start_training(self, robot_config=ARM, **arguments):
        defaults = {"data": [str(self.directory / "demos")], "settings": SETTINGS, "device": "cpu"}
        launch_arguments = TrainLaunchArguments(out=str(self.run_directory), **(defaults | arguments))
        self.endpoint = LearnerEndpoint(self.run_directory, robot_config.spec)
        stop = Event()
        with ThreadPoolExecutor(1) as executor:
            self._future = executor.submit(
                train_on_robot, launch_arguments, robot_config, self.endpoint, stop, 1
            )
            try:
                self.wait_until(lambda: self.endpoint.progress)
                yield self.endpoint
            finally:
                stop.set()
                with suppress(KeyboardInterrupt):
                    self._future.result()

    def upload_episode(self, *args, **kwargs):
        path = write_robot_episode(self.directory / "robot", *args, **kwargs)
        self.endpoint.accept_file(path, hashlib.sha256(path.read_bytes()).hexdigest())

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            assert time.monotonic() < deadline
            if self._future.done():
                self._future.result()  # raises the thread's exception, if any
                assert condition(), "training ended first"
            time.sleep(0.002)

    def wait_for_trained_steps(self, step_count):
        self.wait_until(lambda: self.endpoint.progress.trained_steps == step_count)

    def wait_for_completion(self):
        self._future.result(TIMEOUT_SECONDS)


@pytest.fixture
def workstation(tmp_path, no_export, monkeypatch):
    def write_placeholder(self, policy_number, path):
        path.write_text(str(policy_number))

    monkeypatch.setattr(StochasticPolicyExporter, "write", write_placeholder)
    return WorkstationFixture(tmp_path)


def test_transitions_never_span_episodes_during_concurrent_uploads(workstation, monkeypatch):
    sampled_batches = []
    sample_batches = BatchSampler.sample_batches

    def sample_and_record(self, *args):
        batches = sample_batches(self, *args)
        sampled_batches.extend((batch.state.clone(), batch.next_state.clone()) for batch in batches)
        return batches

    monkeypatch.setattr(BatchSampler, "sample_batches", sample_and_record)
    lengths = np.random.default_rng(0).integers(1, 20, 30).tolist()
    with workstation.start_training(steps=sum(lengths), settings=SETTINGS | {"chunks": None}):
        for episode_number, length in enumerate(lengths, 1):
            workstation.upload_episode(episode_number, length)
        workstation.wait_for_completion()
    normalizer = restore_run_learner(workstation.run_directory).normalizer
    states = torch.cat([normalizer.denormalize_states(state)[0] for state, _ in sampled_batches])
    next_states = torch.cat(
        [normalizer.denormalize_states(next_state)[0] for _, next_state in sampled_batches]
    )
    np.testing.assert_allclose(next_states - states, np.tile([0, 1, 0], (len(states), 1)), atol=1e-3)
    assert set(states[:, 0].round().tolist()) >= set(range(25))


def test_iterations_are_limited_by_received_steps_and_followed_by_export(workstation):
    with workstation.start_training(steps=100) as endpoint:
        workstation.wait_until(lambda: endpoint.policy_file)
        first_policy = endpoint.policy_file.file_offer
        assert not endpoint.progress.needs_random_actions
        workstation.upload_episode(1)
        workstation.wait_for_trained_steps(20)
        workstation.wait_until(lambda: endpoint.policy_file.file_offer != first_policy)
        time.sleep(0.3)  # time for any surplus iteration to occur
    assert load_checkpoint(workstation.run_directory).iteration_count == 5 + 20


def test_interventions_become_demos_and_labels_reach_classifier(workstation, monkeypatch):
    pool_counts = []
    update_classifier = SuccessClassifier.update

    def update_and_record(self, sampler, pools):
        pool_counts.append(len(pools))
        return update_classifier(self, sampler, pools)

    monkeypatch.setattr(SuccessClassifier, "update", update_and_record)
    with workstation.start_training(steps=40):
        workstation.upload_episode(1)
        workstation.wait_for_trained_steps(20)
        workstation.upload_episode(2, operator_steps=(3, 4), labels={7: Mark.NO, 8: Mark.NO, 15: Mark.YES})
        workstation.wait_for_completion()
    replay = restore_run_learner(workstation.run_directory).replay

    def get_second_episode_frames(pool):
        states = replay.state[pool.get_indices(0)].tolist()
        return [frame_index for episode_number, frame_index, _ in states if episode_number == 2]

    assert get_second_episode_frames(replay.demo_pool) == [3, 4]
    assert get_second_episode_frames(replay.failure_pool) == [7, 8]
    assert get_second_episode_frames(replay.example_pool) == [15]
    assert replay.action[replay.demo_pool.get_indices(0)].unique().tolist() == pytest.approx([0.05])
    assert (pool_counts[0], pool_counts[-1]) == (3, 4)  # examples, unlabelled states, near misses, failures
    episode_rows = [row for row in read_metrics(workstation.run_directory) if "episode" in row]
    assert [(row["takeover"], row.get("success")) for row in episode_rows] == [(0, None), (0.1, 1)]


def test_resume_adds_each_episode_once_and_requires_same_settings(workstation, tmp_path):
    run = workstation.run_directory
    with workstation.start_training(steps=50):
        workstation.upload_episode(1)
        workstation.wait_for_trained_steps(20)
    shutil.copy(run / "checkpoint.npz", tmp_path)
    with workstation.start_training(steps=50):
        workstation.upload_episode(2)
        workstation.wait_for_trained_steps(40)
    shutil.copy(tmp_path / "checkpoint.npz", run)  # as if the process had died before its next checkpoint
    with workstation.start_training(data=[]):
        workstation.upload_episode(3)
        workstation.wait_for_completion()
    episode_numbers = load_checkpoint(run).arrays["replay.state"][:, 0].astype(int)
    assert np.bincount(episode_numbers).tolist() == [21] * 4
    assert [row["episode"] for row in read_metrics(run) if "episode" in row] == [1, 2, 3]
    with workstation.start_training() as endpoint:  # the run is complete, and reports that to the robot
        assert endpoint.get_progress().received_steps >= endpoint.get_progress().total_steps == 50

    for arguments, error_type, message in (
        ({"preset": "sqil", "settings": {}}, ConfigError, "preset=rce.*preset=sqil"),
        ({"settings": {"update.discount": 0.5}}, ConfigError, "update.discount=0.98.*update.discount=0.5"),
        ({"robot_config": create_robot(JOINT_ARM, rate_hz=20)}, UserError, "rate_hz"),
    ):
        with pytest.raises(error_type, match=message), workstation.start_training(**arguments):
            pass
    with pytest.raises(ConfigError, match=r"train\.launch\.py"):
        resume(run)


@pytest.mark.parametrize(
    ("arguments", "message"), [({"preset": "mbpo", "data": []}, "`reward`"), ({"preset": "bc"}, "start:=RUN")]
)
def test_preset_that_cannot_train_on_robot_is_rejected(workstation, arguments, message):
    with pytest.raises(ConfigError, match=message), workstation.start_training(settings={}, **arguments):
        pass


def test_mbpo_without_reward_topic_uses_success_classifier(workstation):
    with workstation.start_training(preset="mbpo", settings={}) as endpoint:
        assert endpoint.progress.needs_random_actions
        assert not endpoint.requires_rewards
    assert load_checkpoint(workstation.run_directory).config.detector


def test_mbpo_with_reward_topic_uses_rewards(workstation):
    robot_config = create_robot(JOINT_ARM, reward={"topic": "/r"})
    with workstation.start_training(robot_config, preset="mbpo", settings={}, data=[]) as endpoint:
        assert endpoint.requires_rewards
    assert not load_checkpoint(workstation.run_directory).config.detector


@pytest.mark.parametrize("spec", [SPEC, CAMERA_SPEC], ids=["state", "camera"])
def test_exported_stochastic_policy_matches_learner_after_weight_update(tmp_path, spec):
    overrides = SETTINGS | {"robot": "a", "device": "cpu"}
    config = build_config(
        "rce", overrides, transition_count=100, has_cameras=spec is CAMERA_SPEC, has_demos=True
    )
    learner = Learner(config, spec, [0], 100, tmp_path)
    episode = replace(make_random_episode(0, 30, spec), rewards=None)
    learner.add_episode(episode)
    observation = {key: frames[5] for key, frames in episode.observations.items()}
    exporter = StochasticPolicyExporter(learner)
    greedy_actions = []
    for policy_number in (1, 2):
        for _ in range(5):
            learner.run_iteration()
        exporter.write(policy_number, tmp_path / "policy.onnx")
        policy = OnnxPolicy(tmp_path / "policy.onnx")
        sampled_action = policy(observation, np.random.default_rng(3))
        expected_action = StochasticPolicy(learner.build_policy(0))(observation, np.random.default_rng(3))
        np.testing.assert_allclose(sampled_action, expected_action, atol=1e-5)
        greedy_actions.append(policy(observation))
        assert policy.version == policy_number
        assert abs(greedy_actions[-1] - sampled_action).max() > 1e-3
    assert abs(greedy_actions[0] - greedy_actions[1]).max() > 1e-3


def plan_train_launch(tmp_path, **arguments):
    defaults = {"robot": str(write_robot_file(tmp_path, JOINT_ARM)), "out": str(tmp_path / "out")}
    return plan_nodes("train", defaults | arguments, 1)


def test_launch_role_selects_nodes(tmp_path):
    workstation_nodes = plan_train_launch(tmp_path, role="workstation", teleop="gamepad")
    assert [node.name for node in workstation_nodes] == ["learner"]
    assert not (tmp_path / "out").exists()
    robot_nodes = plan_train_launch(tmp_path, role="robot", data="elsewhere")
    assert [node.name for node in robot_nodes] == ["safety", "teleop", "policy", "recorder", "courier"]


def test_launch_passes_settings_to_learner_node(workstation, tmp_path):
    demos = tmp_path / "demos"
    *_, learner_node = plan_train_launch(tmp_path, data=f"{demos},{demos}", settings="a=[1, 2] b.c=3")
    assert '"settings":{"a":[1,2],"b.c":3}' in learner_node.parameters["launch_config"]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("role", "robots", "'robot'"),
        ("dataset", "d", "'data'"),
        ("data", "absent", "absent"),
        ("steps", "0", "steps"),
        ("episodes", "3", "steps"),
        ("settings", "discount", "KEY=VALUE"),
    ],
)
def test_invalid_launch_argument_is_rejected(tmp_path, name, value, message):
    with pytest.raises(UserError, match=message):
        plan_train_launch(tmp_path, **{name: value})
