"""Datasets, runs and policies of each format version. Every release must open them: never regenerate."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import onnx
import pytest

from robot_datasets import Dataset, Recorder
from robot_datasets.errors import SpecMismatchError
from robot_rl import OnnxPolicy, collect, export, resume, train
from robot_rl.robot.config.robot_config import load_robot
from robot_rl.training.run.checkpoint import load_checkpoint
from robot_rl.training.run.migrations import migrate_array_name
from tests.support.pixel_env import SMALL_PIXEL_NETWORKS, RedBarEnv, RedBarScriptedPolicy
from tests.support.synthetic import SMALL_SETTINGS, make_random_steps, record_episode

STORED = Path(__file__).parent / "v1"
FIRST_ACTION = [0.00748469, -0.00328218, -0.00897948, -0.61693883]
V4_ACTION = [-0.03123472, 0.05056465]
V5_ACTIONS = [0.02871711, 0.02687826, 0.0187393]
GOAL_ACTION = 0.0287418
OVERLAP_ACTIONS = [0.00723861, -0.00200145, 0.00240412, 0.00129436]  # replay rows 63 to 66 after a resume
FIRST_OUTPUTS = [[0.8907378, 0.47534], [0.7585068, 0.4408802]]


def compute_first_action(policy):
    (episode,) = Dataset(STORED / "dataset").episodes()
    return OnnxPolicy(policy)({name: array[0] for name, array in episode.observations.items()})


def test_v1_dataset_opens():
    dataset = Dataset(STORED / "dataset")
    (episode,) = dataset.episodes()
    (examples,) = dataset.read_standalone_examples()
    assert (len(episode), dataset.info().examples, len(examples["goal_pos"])) == (100, 99, 3)
    assert episode.actions.sum(dtype=float) == pytest.approx(-91.276581)


def test_v1_policy_gives_same_action():
    np.testing.assert_allclose(compute_first_action(STORED / "run/policy.onnx"), FIRST_ACTION, atol=1e-6)


def test_v1_run_exports_same_policy_and_resumes(tmp_path):
    run_directory = shutil.copytree(STORED / "run", tmp_path / "run")
    np.testing.assert_allclose(
        compute_first_action(export(run_directory, tmp_path / "again.onnx")), FIRST_ACTION, atol=1e-6
    )
    resume(run_directory, steps=110)
    assert load_checkpoint(run_directory).iteration_count == 60


def test_v1_model_run_resumes_with_its_model_buffer(tmp_path, no_export):
    run_directory = shutil.copytree(STORED / "model-run", tmp_path / "run")
    stored_steps = load_checkpoint(run_directory).arrays["model_strategy.replay.transitions"]
    resume(run_directory, steps=110)
    resumed_steps = load_checkpoint(run_directory).arrays["model_strategy.replay.transitions"]
    assert 100 < stored_steps.shape[1] < resumed_steps.shape[1]
    np.testing.assert_array_equal(resumed_steps[:, : stored_steps.shape[1]], stored_steps)


def test_v2_photos_policy_and_camera_run_open(tmp_path, no_export):
    stored = STORED.with_name("v2")
    run_directory = shutil.copytree(stored / "run", tmp_path / "run")
    dataset = Dataset(stored / "dataset")
    (episode,) = dataset.episodes()
    (photos,) = dataset.read_standalone_examples()
    assert {name: array.shape for name, array in photos.items()} == {"front": (1, 16, 16, 3)}
    for path in (run_directory / "policy.onnx", export(run_directory, tmp_path / "again.onnx")):
        policy = OnnxPolicy(path)
        frames = ({name: array[index] for name, array in episode.observations.items()} for index in range(2))
        np.testing.assert_allclose(
            [(*policy(frame), policy.success) for frame in frames], FIRST_OUTPUTS, atol=1e-5
        )
    resume(run_directory, steps=7)
    assert load_checkpoint(run_directory).iteration_count == 7


def test_v3_conditioned_runs_and_policy_open(tmp_path, no_export):
    stored = STORED.with_name("v3")
    observation = {"position": [0.1], "sensor": [0.7]}
    for name in ("c-learning", "successor"):
        resume(shutil.copytree(stored / name, tmp_path / name), steps=110)
        assert load_checkpoint(tmp_path / name).iteration_count == 60
    for path in (stored / "c-learning/policy.onnx", export(stored / "c-learning", tmp_path / "again.onnx")):
        policy = OnnxPolicy(path)
        policy.set_goal({"position": [0.3], "sensor": [0.7]})
        assert policy(observation) == pytest.approx([GOAL_ACTION], abs=1e-6)


def test_v3_overlap_run_resumes_with_its_actor_snapshot(tmp_path, no_export):
    run_directory = shutil.copytree(STORED.with_name("v3") / "overlap", tmp_path / "run")
    resume(run_directory, steps=100)
    actions = load_checkpoint(run_directory).arrays["replay.action"]
    np.testing.assert_allclose(actions[63:67, 0], OVERLAP_ACTIONS, atol=1e-6)


def test_v3_frozen_encoder_array_names_migrate(tmp_path, no_export):
    """The fixture holds names and shapes only, because the weights take 11 MB."""
    stored_shapes = json.loads((STORED.with_name("v3") / "frozen_encoder_arrays.json").read_text())
    demos = collect(RedBarEnv(), tmp_path / "demos", policy=RedBarScriptedPolicy(), episodes=1)
    settings = SMALL_PIXEL_NETWORKS | {"cameras.encoder": "resnet18", "policy_keys": ["front"]}
    train("rce-offline", tmp_path / "run", data=demos, steps=2, settings=settings)
    arrays = load_checkpoint(tmp_path / "run").arrays
    shapes = {name: list(array.shape) for name, array in arrays.items() if "encoders" in name}
    assert shapes == {migrate_array_name(name): shape for name, shape in stored_shapes.items()}


@pytest.mark.parametrize("version", ["v3", "v4"])
def test_stored_robot_spec_matches_its_robot_yaml(version, tmp_path):
    directory = shutil.copytree(STORED.with_name(version) / "robot", tmp_path / "robot")
    robot_spec = load_robot(directory / "robot.yaml").spec
    for spec in (Dataset(directory / "dataset").spec, OnnxPolicy(directory / "policy.onnx").spec):
        keys = tuple(replace(key, meaning="") for key in spec.observations)
        assert keys == robot_spec.observations
    example = {key.name: np.zeros(key.shape, key.dtype) for key in robot_spec.observations}
    Recorder(directory / "dataset", robot_spec).add_examples([example])
    assert Dataset(directory / "dataset").info().examples == 4


@pytest.mark.parametrize("version", ["v3", "v4"])
@pytest.mark.parametrize(
    ("old_text", "new_text", "field"),
    [
        ("[base, elbow], values", "[elbow, base], values", "joints.components"),
        ("[position, velocity]", "[velocity, position]", "joints.components"),
        ("topic: /pose", "topic: /pose, values: [rotation, position]", "pose.components"),
        ("[force]", "[torque]", "force.components"),
        ("[data.1, data.0]", "[data.0, data.1]", "angles.components"),
        ("left: 10", "left: 11", "front.crop"),
        ("topic: /wrist", "topic: /wrist, crop: {left: 0, top: 0, width: 8, height: 4}", "wrist.crop"),
    ],
)
def test_stored_robot_spec_detects_changed_robot_yaml(version, old_text, new_text, field, tmp_path):
    directory = STORED.with_name(version) / "robot"
    changed_path = tmp_path / "robot.yaml"
    changed_path.write_text((directory / "robot.yaml").read_text().replace(old_text, new_text))
    with pytest.raises(SpecMismatchError, match=f"observations.{field}"):
        Dataset(directory / "dataset").spec.require_match(load_robot(changed_path).spec, "dataset", "robot")


def test_v4_run_exports_same_policy_and_resumes(tmp_path):
    stored = STORED.with_name("v4") / "robot"
    run_directory = shutil.copytree(stored / "run", tmp_path / "run")
    (episode,) = Dataset(stored / "dataset").episodes()
    observation = {name: array[0] for name, array in episode.observations.items()}
    for path in (stored / "policy.onnx", export(run_directory, tmp_path / "exported.onnx")):
        np.testing.assert_allclose(OnnxPolicy(path)(observation), V4_ACTION, atol=1e-6)
    resume(run_directory, steps=3)
    assert load_checkpoint(run_directory).iteration_count == 3


def test_files_with_structured_keys_are_written_as_version_4(tmp_path):
    """An older release must reject them by their version, because it cannot parse their spec."""
    stored = STORED.with_name("v3") / "robot"
    spec = load_robot(stored / "robot.yaml").spec
    with h5py.File(record_episode(Recorder(tmp_path / "data", spec), *make_random_steps(0, 4, spec))) as file:
        assert file.attrs["format_version"] == 4
    settings = SMALL_SETTINGS | {"policy_keys": ["joints"], "chunks": None}
    model = onnx.load(train("bc", tmp_path / "run", data=tmp_path / "data", steps=1, settings=settings))
    properties = {item.key: item.value for item in model.metadata_props}
    assert properties["robot_rl.format_version"] == "4"


def test_v5_chunk_run_exports_same_policy_and_resumes(tmp_path, no_export):
    run_directory = shutil.copytree(STORED.with_name("v5") / "run", tmp_path / "run")
    for path in (run_directory / "policy.onnx", export(run_directory, tmp_path / "exported.onnx")):
        policy = OnnxPolicy(path)
        actions = [policy({"position": [position], "sensor": [0.7]})[0] for position in (-0.3, -0.2, -0.1)]
        np.testing.assert_allclose(actions, V5_ACTIONS, atol=1e-6)
    resume(run_directory, steps=60)
    assert load_checkpoint(run_directory).iteration_count == 80
