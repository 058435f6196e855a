"""Image encoders, which map uint8 images to features in [-1, 1] that are appended to the state."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from robot_datasets import Key
from robot_rl.config_loading import BoundedCount, StrictModel, UnitInterval
from robot_rl.control.frame_stack import MAX_STACK_LENGTH
from robot_rl.networks.mlp import get_hidden_dtype
from robot_rl.networks.resnet import FrozenResNet18

PATCH_SIZE = 4
CONV_CHANNELS = 32
MAX_GRID_SIZE = 4  # Maximum height and width of the final feature map.
PIXEL_SCALE = 64  # Divisor of the centred pixel values.


class VisionConfig(StrictModel):
    """Image encoders and augmentation."""

    encoder: Literal["small", "resnet18"] = Field(
        default="small",
        description="`small` is a CNN trained from scratch. `resnet18` is the first three stages of a frozen "
        "ImageNet ResNet-18 with one trained layer, and uses no augmentation.",
    )
    weights: str = Field(
        default="timm/resnet18.a1_in1k",
        description="Weights for `resnet18`: a directory with a model.safetensors file, that file, or a "
        "repository on huggingface.co.",
    )
    features: BoundedCount = Field(default=50, description="Number of features per image.")
    history: int = Field(
        default=1,
        ge=1,
        le=MAX_STACK_LENGTH,
        description="Number of stacked images per camera in the policy's input, including the newest.",
    )
    shift: float = Field(
        default=0.06, ge=0, le=0.25, description="Maximum random shift, as a fraction of each image side."
    )
    lighting: UnitInterval = Field(
        default=0.1,
        description="Standard deviation of the random change in log brightness. Lower it if the task depends "
        "on brightness.",
    )


def _create_layer(generator: torch.Generator, output_size: int, *input_shape: int) -> nn.ParameterList:
    """A He-initialised weight (output_size, *input_shape) and a zero bias."""
    std = (2 / math.prod(input_shape)) ** 0.5
    weight = torch.randn(output_size, *input_shape, generator=generator) * std
    return nn.ParameterList([weight, torch.zeros(output_size)])


class ProjectionHead(nn.Module):
    """Linear layer, layer norm and tanh, as in DrQ (Kostrikov, Yarats and Fergus 2021)."""

    def __init__(self, input_size: int, feature_count: int, generator: torch.Generator) -> None:
        super().__init__()
        self.layer = _create_layer(generator, feature_count, input_size)

    def forward(self, inputs: Tensor) -> Tensor:
        """Map (n, inputs) to (n, features)."""
        weight, bias = self.layer
        x = functional.linear(inputs.to(weight.dtype), weight, bias)
        return functional.layer_norm(x, x.shape[-1:]).tanh()


class ConvEncoder(nn.Module):
    """A patch embedding followed by stride-2 convolutions. The patches make it cheap enough for a CPU."""

    def __init__(self, camera: Key, feature_count: int, generator: torch.Generator) -> None:
        super().__init__()
        height, width, channels = camera.shape
        patch_size = min(PATCH_SIZE, height, width)
        self.mean: Tensor = nn.Buffer(torch.zeros(channels))
        patch_embedding = _create_layer(generator, CONV_CHANNELS, channels, patch_size, patch_size)
        self.layers = nn.ModuleList([patch_embedding])
        height //= patch_size
        width //= patch_size
        while max(height, width) > MAX_GRID_SIZE:
            self.layers.append(_create_layer(generator, CONV_CHANNELS, CONV_CHANNELS, 3, 3))
            height = (height + 1) // 2
            width = (width + 1) // 2
        self.projection = ProjectionHead(CONV_CHANNELS * height * width, feature_count, generator)

    def forward(self, images: Tensor, gain: Tensor | float = 1.0) -> Tensor:
        """Map uint8 (n, height, width, channels) to (n, features). `gain` is (n, 1, width * channels)."""
        dtype = get_hidden_dtype(self.mean.dtype)
        # Normalise flattened image rows: broadcasting along an axis of size 3 is several times slower.
        offset = (self.mean / -PIXEL_SCALE).repeat(images.shape[2]).to(dtype)
        scale = (torch.ones_like(offset) * gain / PIXEL_SCALE).to(dtype)
        x = offset.addcmul(images.flatten(2).to(dtype), scale)
        x = x.unflatten(2, images.shape[2:]).movedim(3, 1)
        for index, layer in enumerate(self.layers):
            weight, bias = (parameter.to(dtype) for parameter in layer.parameters())
            if index == 0:
                x = functional.conv2d(x, weight, bias, stride=weight.shape[-1])
            else:
                x = functional.conv2d(x, weight, bias, stride=2, padding=1)
            x = x.relu_()
        return self.projection(x.movedim(1, 3).flatten(1))


class MultiCameraEncoder(nn.Module):
    """One encoder per camera, with an optional shared frozen backbone. The weights have no seed axis."""

    def __init__(self, settings: VisionConfig, cameras: Sequence[Key], generator: torch.Generator) -> None:
        super().__init__()
        self.settings = settings
        self.cameras = tuple(cameras)
        self.backbone = FrozenResNet18(MAX_GRID_SIZE) if settings.encoder == "resnet18" else None
        self.camera_encoders = nn.ModuleList(self._build_encoder(camera, generator) for camera in cameras)

    @property
    def output_size(self) -> int:
        """The total number of output features."""
        return len(self.cameras) * self.settings.history * self.settings.features

    def forward(self, image_stacks: Sequence[Tensor]) -> Tensor:
        """Map each camera's images (batch, [history,] height, width, channels) to features (batch, size).

        Each camera's features are contiguous, oldest image first.
        """
        features = []
        for camera, encoder, image_stack in zip(
            self.cameras, self.camera_encoders, image_stacks, strict=True
        ):
            inputs = image_stack.reshape(-1, *camera.shape)
            if self.backbone:
                inputs = self.backbone(inputs)
            features.append(encoder(inputs).reshape(-1, self.output_size // len(self.cameras)))
        return torch.cat(features, 1)

    def _build_encoder(self, camera: Key, generator: torch.Generator) -> nn.Module:
        if self.backbone:
            return ProjectionHead(
                self.backbone.compute_output_size(camera), self.settings.features, generator
            )
        return ConvEncoder(camera, self.settings.features, generator)
