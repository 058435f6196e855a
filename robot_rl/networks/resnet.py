"""A frozen ResNet-18 (He et al. 2016) that loads weights in the layout of timm and torchvision.

By default it omits the last of the four stages, which would reduce a 64 px image to a 2 x 2 feature map, too
coarse to locate objects. Each batch norm is folded into the preceding convolution.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from robot_datasets import Key
from robot_rl.errors import ConfigError

WEIGHTS_FILE_NAME = "model.safetensors"
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
BATCH_NORM_EPSILON = 1e-5


class _ResidualBlock(NamedTuple):
    name: str
    channels: int
    stride: int  # A stride of 2 also doubles the channel count.


class _Convolution(NamedTuple):
    name: str
    batch_norm_name: str
    weight_shape: tuple[int, ...]


class FrozenResNet18(nn.Module):
    """Average-pools its feature map to at most `max_grid_size` per side. Weights are zero until loaded."""

    def __init__(self, max_grid_size: int, stage_count: int = 3) -> None:
        super().__init__()
        self._max_grid_size = max_grid_size
        self._stage_count = stage_count
        self.mean: Tensor = nn.Buffer(255 * torch.tensor(IMAGENET_MEAN), persistent=False)
        self.std: Tensor = nn.Buffer(255 * torch.tensor(IMAGENET_STD), persistent=False)
        for convolution in self._iter_convolutions():
            weight_name, bias_name = _get_buffer_names(convolution.name)
            self.register_buffer(weight_name, torch.zeros(convolution.weight_shape))
            self.register_buffer(bias_name, torch.zeros(convolution.weight_shape[0]))

    def load_weights(self, source: str) -> None:
        """Load a safetensors file, a directory's model.safetensors, or a repository on huggingface.co."""
        from safetensors import SafetensorError
        from safetensors.torch import load_file

        path = _resolve_weights_path(source)
        try:
            tensors = load_file(path)
            for convolution in self._iter_convolutions():
                self._load_convolution(convolution, tensors)
        except SafetensorError as error:
            raise ConfigError(
                f"cameras.weights: {path} is corrupt or is not a safetensors file: {error}."
            ) from error
        except KeyError as error:
            raise ConfigError(
                f"cameras.weights: {source} is not a ResNet-18 in timm's layout: it has no tensor {error}."
            ) from error

    def compute_output_size(self, camera: Key) -> int:
        """The number of features per image of `camera`."""
        if camera.shape[2] not in (1, 3):
            raise ConfigError(
                f"cameras.encoder: resnet18 requires 1 or 3 channels, but {camera.name!r} has the shape "
                f"{camera.shape}."
            )
        return self(torch.zeros(1, *camera.shape, dtype=torch.uint8, device=self.mean.device)).numel()

    def forward(self, images: Tensor) -> Tensor:
        """Map uint8 (n, height, width, channels) to (n, output size)."""
        x = ((images.to(self.mean.dtype) - self.mean) / self.std).movedim(3, 1)
        x = self._apply_convolution("conv1", x, stride=2).relu()
        x = functional.max_pool2d(x, kernel_size=3, stride=2, padding=1)
        for block in self._iter_blocks():
            residual = self._apply_convolution(f"{block.name}.conv1", x, block.stride).relu()
            residual = self._apply_convolution(f"{block.name}.conv2", residual)
            if block.stride > 1:
                x = self._apply_convolution(f"{block.name}.downsample.0", x, block.stride)
            x = (residual + x).relu()
        kernel_size = [math.ceil(side / self._max_grid_size) for side in x.shape[2:]]
        return functional.avg_pool2d(x, kernel_size, ceil_mode=True, count_include_pad=False).flatten(1)

    def _load_convolution(self, convolution: _Convolution, tensors: dict[str, Tensor]) -> None:
        """Fold the batch norm into the convolution. A missing or misshapen tensor raises KeyError."""
        source_weight = tensors[f"{convolution.name}.weight"]
        if source_weight.shape != convolution.weight_shape:
            raise KeyError(f"{convolution.name}.weight of shape {convolution.weight_shape}")
        norm = convolution.batch_norm_name
        std = (tensors[f"{norm}.running_var"].float() + BATCH_NORM_EPSILON).sqrt()
        gain = tensors[f"{norm}.weight"] / std
        weight, bias = self._get_weight_and_bias(convolution.name)
        weight.copy_(source_weight * gain.view(-1, 1, 1, 1))
        bias.copy_(tensors[f"{norm}.bias"] - tensors[f"{norm}.running_mean"] * gain)

    def _apply_convolution(self, name: str, x: Tensor, stride: int = 1) -> Tensor:
        weight, bias = self._get_weight_and_bias(name)
        return functional.conv2d(x, weight, bias, stride, padding=weight.shape[-1] // 2)

    def _get_weight_and_bias(self, convolution_name: str) -> tuple[Tensor, Tensor]:
        weight_name, bias_name = _get_buffer_names(convolution_name)
        return getattr(self, weight_name), getattr(self, bias_name)

    def _iter_blocks(self) -> Iterator[_ResidualBlock]:
        for stage in range(self._stage_count):
            channels = 64 * 2**stage
            yield _ResidualBlock(f"layer{stage + 1}.0", channels, stride=2 if stage > 0 else 1)
            yield _ResidualBlock(f"layer{stage + 1}.1", channels, stride=1)

    def _iter_convolutions(self) -> Iterator[_Convolution]:
        yield _Convolution("conv1", "bn1", (64, 3, 7, 7))
        for name, channels, stride in self._iter_blocks():
            input_channels = channels // stride
            yield _Convolution(f"{name}.conv1", f"{name}.bn1", (channels, input_channels, 3, 3))
            yield _Convolution(f"{name}.conv2", f"{name}.bn2", (channels, channels, 3, 3))
            if stride > 1:
                weight_shape = (channels, input_channels, 1, 1)
                yield _Convolution(f"{name}.downsample.0", f"{name}.downsample.1", weight_shape)


def _get_buffer_names(convolution_name: str) -> tuple[str, str]:
    prefix = convolution_name.replace(".", "_")
    return f"{prefix}_weight", f"{prefix}_bias"


def _resolve_weights_path(source: str) -> Path:
    from huggingface_hub import hf_hub_download

    path = Path(source).expanduser()
    if path.is_dir():
        if not (path / WEIGHTS_FILE_NAME).is_file():
            raise ConfigError(f"cameras.weights: the directory {source} has no {WEIGHTS_FILE_NAME}.")
        return path / WEIGHTS_FILE_NAME
    if path.exists():
        return path
    try:
        return Path(hf_hub_download(source, WEIGHTS_FILE_NAME))
    except Exception as error:  # The errors of the hub and of its HTTP client share no narrower base class.
        raise ConfigError(
            f"cameras.weights: {source} is not a directory, and downloading its {WEIGHTS_FILE_NAME} from "
            f"huggingface.co failed ({type(error).__name__}). Check the name, or copy that file into a "
            "directory and set cameras.weights to the directory."
        ) from error
