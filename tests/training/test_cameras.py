"""Training from images: their storage, the networks' inputs, and the exported policy."""

import shutil
from types import SimpleNamespace

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

from robot_datasets import Controller, Dataset, Key, Spec, UserError
from robot_datasets.errors import DatasetError, OutputPathError
from robot_rl import OnnxPolicy, collect, evaluate, export, import_data, resume, train
from robot_rl.control.frame_stack import FrameStack
from robot_rl.learning.backend.rng import PerSeedRng
from robot_rl.learning.vision import augmentation
from robot_rl.training import learner as learner_module
from robot_rl.training.config.resolution import build_config
from robot_rl.training.learner import Learner
from robot_rl.training.run.checkpoint import load_checkpoint
from robot_rl.training.run.learner_state import get_learner_arrays
from tests.support.op_recorder import capture_operators
from tests.support.pixel_env import SMALL_PIXEL_NETWORKS, RedBarEnv, RedBarScriptedPolicy
from tests.support.run_comparison import assert_equal_checkpoints, restore_run_learner
from tests.support.synthetic import CAMERA_SPEC, make_random_episode

SETTINGS = SMALL_PIXEL_NETWORKS | {
    "device": "cpu",
    "head_start": 10,
    "chunks.cloning_steps": 10,
    "mix.batch_size": 16,
    "detector.rows": 4,
}
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    return collect(
        RedBarEnv(), tmp_path_factory.mktemp("pixels") / "demos", policy=RedBarScriptedPolicy(), episodes=50
    )


@pytest.fixture(scope="module")
def offline_run(demos):
    """Trained with a stack of three frames."""
    run = demos.parent / "run"
    settings = SMALL_PIXEL_NETWORKS | {
        "cameras.history": 3,
        "chunks.cloning_steps": 500,
        "mix.batch_size": 32,
    }
    train("rce-offline", run, data=demos, steps=600, device="cpu", settings=settings)
    return run


def test_offline_run_learns_policy_and_success_classifier(offline_run):
    assert evaluate(offline_run / "policy.onnx", RedBarEnv()).success_rate >= 0.9
    policy = OnnxPolicy(offline_run / "policy.onnx")
    env = RedBarEnv()
    env.reset(seed=0)
    for position in (-4, -0.4, 0.6, 4):
        env.position = position
        policy(env.get_observation())
        if abs(position) < 2:
            assert policy.success > 0.5
        else:
            assert policy.success < 0.5


def test_deployed_frame_stack_matches_training(offline_run, demos):
    """Covers the start of an episode, its middle, and the start of a later episode."""
    learner = restore_run_learner(offline_run)
    net = learner.build_policy(0)
    learner.vision.encoders = net.encoders
    learner.vision.settings = learner.vision.settings.model_copy(update={"shift": 0, "lighting": 0})
    indices = torch.arange(33)[None]
    states = learner.normalizer(learner.replay.state[indices])
    states = learner.vision.encode_states(states, indices, PerSeedRng([0], CPU))
    previous_states = learner.replay.state[learner.replay.get_previous_indices(indices[0], net.state_history)]
    first_actions = net.compute_chunk(states, previous_states, noise=None)[:, 0]
    expected = torch.cat([first_actions, net.success_classifier(states).sigmoid().T], 1)

    policy = OnnxPolicy(offline_run / "policy.onnx")
    outputs = []
    for episode in list(Dataset(demos).episodes())[:3]:
        policy.reset()
        for index in range(11):
            action = policy({name: array[index] for name, array in episode.observations.items()})
            policy.discard_chunk()
            outputs.append([*action, policy.success])
    np.testing.assert_allclose(outputs, expected, atol=1e-5)


def test_cached_features_are_those_of_exported_encoders(offline_run):
    learner = restore_run_learner(offline_run)
    frame_count = int(learner.replay.size)
    encoder = learner.build_policy(0).encoders.camera_encoders[0]
    expected = encoder(learner.vision.replay.images[0].read(torch.arange(frame_count)))
    np.testing.assert_allclose(learner.vision.replay.cached_outputs[:frame_count, 0], expected, atol=1e-5)


def test_frame_stack_is_oldest_first_and_padded_after_reset():
    spec = Spec((Key("joint", ()), Key("camera", (1, 1, 1), "uint8")), CAMERA_SPEC.actions, 10)
    frame_stack = FrameStack(spec, 3)
    outputs = []
    for value in (1, 2, 3, 4, 5):
        if value == 5:
            frame_stack.reset()
        stacked = frame_stack({"camera": np.full((1, 1, 1), value), "joint": value})
        outputs.append([stacked["joint"], *stacked["camera"].flat])
    assert outputs == [[1, 1, 1, 1], [2, 1, 1, 2], [3, 1, 2, 3], [4, 2, 3, 4], [5, 5, 5, 5]]


def test_onnx_takes_raw_frame_stacks_and_classifies_newest_frame(offline_run):
    session = onnxruntime.InferenceSession(offline_run / "policy.onnx")
    assert [(node.name, node.type, node.shape[1:]) for node in session.get_inputs()] == [
        ("observation.clock", "tensor(float)", [1]),
        ("observation.front", "tensor(uint8)", [3, 16, 16, 3]),
        ("observation.side", "tensor(uint8)", [3, 6, 10, 3]),
    ]
    front = np.random.default_rng(0).integers(256, size=(2, 3, 16, 16, 3), dtype=np.uint8)
    front[1, -1] = front[0, -1]
    inputs = {
        "observation.clock": np.zeros((2, 1), np.float32),
        "observation.front": front,
        "observation.side": np.zeros((2, 3, 6, 10, 3), np.uint8),
    }
    action, success = session.run(["action", "success"], inputs)
    assert action[0] != action[1]
    assert success[0] == success[1]


def test_each_image_is_stored_once_as_uint8(offline_run, demos):
    images = np.concatenate([episode.observations["front"] for episode in Dataset(demos).episodes()])
    assert (offline_run / "frames/0.uint8").read_bytes() == images.tobytes()
    assert load_checkpoint(offline_run).arrays["replay.state"].shape == (len(images), 1)


def test_insufficient_disk_space_is_detected_before_first_step(tmp_path, monkeypatch):
    class LargeImageEnv(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(0, 255, (480, 640, 3), np.uint8)
        action_space = RedBarEnv.action_space
        reset = None
        step = None

    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=500 * 10**9))
    env = gymnasium.wrappers.TimeLimit(LargeImageEnv(), 1000)
    with pytest.raises(OutputPathError, match=r"1,001,000 .* 921\.6 kB .* 922\.5 GB .* 500\.0 GB"):
        train("sac", tmp_path / "run", task=env, steps=10**6)
    assert not any(tmp_path.iterdir())


def test_dataset_error_removes_image_files(tmp_path):
    unlabelled_data = collect(RedBarEnv(), tmp_path / "data", policy="random", episodes=1)
    with pytest.raises(DatasetError, match="success examples"):
        train("rce-offline", tmp_path / "runs" / "run", data=unlabelled_data)
    assert list(tmp_path.iterdir()) == [unlabelled_data]


def test_truncated_image_file_is_named_in_error(offline_run, tmp_path):
    image_path = shutil.copytree(offline_run, tmp_path / "run") / "frames/1.uint8"
    image_path.write_bytes(image_path.read_bytes()[:-1])
    with pytest.raises(UserError, match=r"1\.uint8"):
        export(tmp_path / "run", tmp_path / "policy.onnx")


def test_resume_overwrites_images_written_after_checkpoint(demos, tmp_path, no_export):
    arguments = {"task": RedBarEnv(), "data": demos, "settings": SETTINGS | {"mix.imitation.every": 15}}
    train("rce", tmp_path / "uninterrupted", steps=40, **arguments)
    train("rce", tmp_path / "resumed", steps=20, **arguments)
    with (tmp_path / "resumed/frames/0.uint8").open("ab") as file:
        file.write(b"half an episode")
    resume(tmp_path / "resumed", steps=40, task=RedBarEnv())
    assert_equal_checkpoints(tmp_path / "uninterrupted", tmp_path / "resumed")


@pytest.mark.slow
def test_rce_learns_from_photos_and_classifier_uses_only_their_camera(tmp_path):
    env = RedBarEnv()
    env.reset(seed=0)
    for index, position in enumerate(np.linspace(-1, 1, 10)):
        env.position = position
        Image.fromarray(env.get_observation()["front"]).resize((160, 160), 0).save(tmp_path / f"{index}.png")
    import_data(tmp_path, tmp_path / "data", task=env, camera="front")
    settings = SMALL_PIXEL_NETWORKS | {"random_steps": 200, "mix.batch_size": 32}
    path = train("rce", tmp_path / "run", task=env, data=tmp_path / "data", steps=1500, settings=settings)
    assert evaluate(path, env).success_rate >= 0.9

    policy = OnnxPolicy(path)
    observation = env.get_observation()
    outputs = []
    for change in (
        {},
        {"clock": [0.3]},
        {"side": 255 - observation["side"]},  # without demos, the policy omits this camera too
        {"front": observation["front"] // 2},
    ):
        outputs.append((*policy(observation | change), policy.success))
    assert (np.array(outputs[1:]) != outputs[0]).tolist() == [[True, False], [False, False], [True, True]]


def test_demo_rules_do_not_apply_to_random_episodes(demos, tmp_path, no_export):
    random_data = collect(RedBarEnv(), tmp_path / "data", policy="random", episodes=1)
    collect(RedBarEnv(), random_data, policy=RedBarScriptedPolicy(), episodes=1, examples_only=True)
    train("rce", tmp_path / "with_demos", task=RedBarEnv(), data=demos, steps=2, settings=SETTINGS)
    train(
        "rce",
        tmp_path / "without_demos",
        task=RedBarEnv(),
        data=random_data,
        steps=2,
        settings=SMALL_PIXEL_NETWORKS,
    )
    assert load_checkpoint(tmp_path / "with_demos").config.mix.imitation is not None
    assert load_checkpoint(tmp_path / "without_demos").config.mix.imitation is None


def test_policy_without_classifier_receives_only_example_keys(demos, tmp_path):
    settings = {"example_keys": ["front"], "random_steps": 10, "mix.batch_size": 8}
    path = train("rce-paper", tmp_path, task=RedBarEnv(), data=demos, steps=15, settings=settings)
    assert [node.name for node in onnxruntime.InferenceSession(path).get_inputs()] == ["observation.front"]
    assert evaluate(path, RedBarEnv(), episodes=1).episodes == 1


def test_random_shift_is_shared_by_frame_stack_and_pads_with_edge():
    frames = np.random.default_rng(0).integers(256, size=(300, 2, 10, 20, 3), dtype=np.uint8)
    shifted = augmentation.apply_random_shift(torch.from_numpy(frames), 0.1, PerSeedRng([0], CPU)).numpy()
    padded = np.pad(frames, ((0, 0), (0, 0), (1, 1), (2, 2), (0, 0)), mode="edge")
    windows = [padded[:, :, top : top + 10, left : left + 20] for top in range(3) for left in range(5)]
    matches = np.array([(window == shifted).all((1, 2, 3, 4)) for window in windows])
    assert matches.any(0).all()  # each stack is one of the windows
    assert matches.any(1).all()  # each window occurs


def test_lighting_has_expected_std_and_is_shared_by_frame_stack():
    gain = augmentation.sample_lighting_gain(torch.zeros(4000, 2, 1, 5, 3), 0.1, PerSeedRng([0], CPU))
    first_frame, second_frame = gain.view(4000, 2, 5, 3).log().unbind(1)
    assert torch.equal(first_frame, second_frame)
    brightness = first_frame[:, 2].mean(1)
    gradient = first_frame[:, 4, 0] - first_frame[:, 0, 0]
    tint = (first_frame[:, 2, 0] - first_frame[:, 2, 1]) / 2**0.5
    np.testing.assert_allclose([brightness.std(), gradient.std(), tint.std()], [0.1, 0.1, 0.03], rtol=0.06)


def train_camera_learner(preset, directory, uses_cuda_graph=False, **settings):
    """With `uses_cuda_graph`, images are cached on the device. Otherwise they are read from the disk."""
    overrides = {"device": "cpu", "mix.batch_size": 8, **settings}
    if preset == "rce":  # the encoders are frozen after two of the four iterations
        overrides["chunks.cloning_steps"] = 2
    config = build_config(preset, overrides, transition_count=20, has_cameras=True, has_demos=True)
    learner = Learner(config, CAMERA_SPEC, [0], 100, directory)
    learner.uses_cuda_graph = uses_cuda_graph
    learner.add_episode(make_random_episode(0, 20, CAMERA_SPEC))
    if uses_cuda_graph:
        for image_file in learner.vision.input_arrays:
            image_file.cache_on_device(21, 100, learner.device)
    for seed in range(2):
        learner.add_episode(make_random_episode(seed, 10, CAMERA_SPEC, Controller.POLICY))
        learner.run_iteration()
        learner.run_iteration()
    return learner


@pytest.mark.parametrize("preset", ["rce", "rce-paper", "bc", "sac"])
def test_operator_replay_on_cached_images_matches_eager_update(preset, tmp_path, monkeypatch):
    monkeypatch.setattr(learner_module, "capture_cuda_graph", capture_operators)
    replayed = train_camera_learner(preset, tmp_path, uses_cuda_graph=True)
    eager = train_camera_learner(preset, tmp_path)
    np.testing.assert_equal(get_learner_arrays(replayed), get_learner_arrays(eager))
    initial_weights = Learner(eager.config, CAMERA_SPEC, [0], 1, tmp_path).vision.encoders.parameters()
    for initial, trained in zip(initial_weights, eager.vision.encoders.parameters(), strict=True):
        assert not torch.equal(initial, trained)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("preset", ["rce", "rce-paper", "bc", "sac"])
def test_cuda_graph_matches_eager_update(preset, tmp_path):
    graphed = train_camera_learner(preset, tmp_path, uses_cuda_graph=True, device="cuda")
    eager = train_camera_learner(preset, tmp_path, device="cuda")
    np.testing.assert_equal(get_learner_arrays(graphed), get_learner_arrays(eager))
