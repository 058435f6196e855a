"""The frozen ResNet-18, with pretrained weights."""

import shutil

import matplotlib.cbook
import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file, save_file

from robot_rl import collect, evaluate, resume, train
from robot_rl.errors import ConfigError
from robot_rl.networks.image_encoders import VisionConfig
from robot_rl.networks.resnet import WEIGHTS_FILE_NAME, FrozenResNet18
from tests.support.pixel_env import SMALL_PIXEL_NETWORKS, RedBarEnv, RedBarScriptedPolicy

MILITARY_UNIFORM_CLASS = 652  # ImageNet class index.


@pytest.fixture(scope="module")
def weights_path():
    return hf_hub_download(VisionConfig().weights, WEIGHTS_FILE_NAME)


def test_all_four_stages_classify_a_photo_correctly(weights_path):
    resnet = FrozenResNet18(max_grid_size=1, stage_count=4)
    resnet.load_weights(VisionConfig().weights)
    tensors = load_file(weights_path)
    with matplotlib.cbook.get_sample_data("grace_hopper.jpg") as file:
        photo = torch.from_numpy(np.array(Image.open(file).resize((224, 262))))
    logits = resnet(photo[None])[0] @ tensors["fc.weight"].T + tensors["fc.bias"]
    assert logits.argmax() == MILITARY_UNIFORM_CLASS


def test_run_encodes_each_image_once_and_resumes_without_weights_file(weights_path, tmp_path, monkeypatch):
    demos = collect(RedBarEnv(), tmp_path / "demos", policy=RedBarScriptedPolicy(), episodes=10)
    weights_directory = tmp_path / "weights"
    weights_directory.mkdir()
    shutil.copy(weights_path, weights_directory / WEIGHTS_FILE_NAME)
    settings = SMALL_PIXEL_NETWORKS | {
        "cameras.encoder": "resnet18",
        "cameras.weights": str(weights_directory),
        "policy_keys": ["front"],
    }
    encoded_images = []
    original_forward = FrozenResNet18.forward

    def record_forward(resnet, images):
        encoded_images.extend(images)
        return original_forward(resnet, images)

    with monkeypatch.context() as patch:
        patch.setattr(FrozenResNet18, "forward", record_forward)
        patch.setattr("robot_rl.training.api.write_policy", lambda *_: None)
        train("rce-offline", tmp_path / "run", data=demos, steps=200, settings=settings)
    assert sum(bool(image.any()) for image in encoded_images) == 110

    shutil.rmtree(weights_directory)
    policy = resume(tmp_path / "run", steps=300)
    assert evaluate(policy, RedBarEnv(), episodes=30).success_rate >= 0.9


@pytest.mark.parametrize(
    ("write_file", "expected_text"),
    [
        (lambda path: None, "has no model.safetensors"),
        (lambda path: path.write_text("version https://git-lfs"), "safetensors file"),
        (lambda path: save_file({"conv1.weight": torch.zeros(3)}, path), "ResNet-18.*conv1.weight"),
    ],
    ids=["missing", "corrupt", "wrong-shape"],
)
def test_invalid_weights_raise_config_error(tmp_path, write_file, expected_text):
    write_file(tmp_path / WEIGHTS_FILE_NAME)
    with pytest.raises(ConfigError, match=expected_text):
        FrozenResNet18(4).load_weights(str(tmp_path))
