"""Image replay, and training of the image encoders from every loss that uses their features.

The other networks receive states that are detached from the encoders. Their optimisers accumulate gradients
on those states, and `EncoderTrainer.update_encoders` backpropagates the sum in a single pass.

With `chunks`, the encoders are frozen after cloning. Each image is then encoded once, without augmentation.
"""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from robot_datasets import Key, Observation
from robot_rl.learning.backend.fused_adam import CapturableAdam
from robot_rl.learning.backend.rng import PerSeedRng
from robot_rl.learning.replay.buffer import allocate_lazy_zeros
from robot_rl.learning.replay.disk_array import DiskArray
from robot_rl.learning.vision import augmentation
from robot_rl.networks.image_encoders import ConvEncoder, MultiCameraEncoder, VisionConfig

IMAGE_DIRECTORY_NAME = "frames"  # Subdirectory of the run directory.
BACKBONE_CHUNK_BYTES = 2**19  # Image data per forward pass of the frozen backbone.
MAX_IMAGES_FOR_MEAN = 256
CACHE_BATCH_SIZE = 128  # Images per forward pass of a frozen encoder.


class ImageReplayBuffer(nn.Module):
    """Per camera, the image at each replay buffer index and, with a frozen backbone, its features."""

    def __init__(
        self, encoders: MultiCameraEncoder, capacity: int, directory: Path, caches_outputs: bool
    ) -> None:
        super().__init__()
        if caches_outputs:  # The frozen encoders' outputs for the first `cached_count` images.
            shape = (capacity, len(encoders.cameras), encoders.settings.features)
            self.cached_outputs: Tensor = nn.Buffer(allocate_lazy_zeros(*shape))
            self.cached_count: Tensor = nn.Buffer(torch.zeros((), dtype=torch.int64))
        # For each image, the index of the first image of its episode.
        self.episode_start_index: Tensor = nn.Buffer(allocate_lazy_zeros(capacity, dtype=np.int64))
        self.images: list[DiskArray] = []
        self.features: list[DiskArray] = []
        for index, camera in enumerate(encoders.cameras):
            self.images.append(DiskArray(directory / f"{index}.uint8", camera.shape, np.uint8))
            if encoders.backbone:
                feature_shape = (encoders.backbone.compute_output_size(camera),)
                self.features.append(DiskArray(directory / f"{index}.float16", feature_shape, np.float16))

    @property
    def disk_arrays(self) -> list[DiskArray]:
        return [*self.images, *self.features]

    def get_history_indices(self, indices: Tensor, length: int) -> Tensor:
        """The indices (n, length) of the images that `FrameStack` would hold at `indices` (n,)."""
        history_indices = indices[:, None] + torch.arange(1 - length, 1, device=indices.device)
        return history_indices.maximum(self.episode_start_index[indices][:, None])


class EncoderTrainer(nn.Module):
    """The image encoders of a single seed, with their optimiser and image replay buffer."""

    def __init__(
        self,
        settings: VisionConfig,
        cameras: Sequence[Key],
        capacity: int,
        run_directory: Path,
        learning_rate: float,
        generator: torch.Generator,
        can_freeze: bool = False,
    ) -> None:
        super().__init__()
        self.settings = settings
        self.encoders = MultiCameraEncoder(settings, cameras, generator)
        self.optimizer = CapturableAdam(self.encoders.parameters(), learning_rate)
        image_directory = run_directory / IMAGE_DIRECTORY_NAME
        self.replay = ImageReplayBuffer(self.encoders, capacity, image_directory, can_freeze)
        self.is_frozen = False
        # Since the last update: each encoder output, and the detached copy that collects its gradient.
        self._pending_states: list[tuple[Tensor, Tensor]] = []

    @property
    def input_arrays(self) -> list[DiskArray]:
        """Per camera, the array that training reads: backbone features if stored, otherwise images."""
        return self.replay.features or self.replay.images

    def add_images(self, observations: Observation, indices: range, is_episode: bool) -> None:
        """Store the images of one episode, or of independent success examples.

        A camera that is missing from success examples is stored as black images, which are never encoded.
        """
        episode_starts = indices.start if is_episode else torch.tensor(indices)
        self.replay.episode_start_index[indices.start : indices.stop] = episode_starts
        backbone = self.encoders.backbone
        for camera_index, camera in enumerate(self.encoders.cameras):
            black_images = np.zeros((len(indices), *camera.shape), np.uint8)
            images = torch.from_numpy(observations.get(camera.name, black_images))
            self.replay.images[camera_index].write(indices.start, images)
            if backbone:
                chunks = images.split(1 + BACKBONE_CHUNK_BYTES // camera.size)
                features = torch.cat([backbone(chunk.to(backbone.mean.device)).half() for chunk in chunks])
                self.replay.features[camera_index].write(indices.start, features)
        if self.is_frozen:
            self.freeze(indices.stop)

    @torch.no_grad()
    def freeze(self, frame_count: int) -> None:
        """Use cached outputs from now on, and encode the uncached ones of the first `frame_count` frames."""
        self.is_frozen = True
        cache = self.replay.cached_outputs
        for start in range(int(self.replay.cached_count), frame_count, CACHE_BATCH_SIZE):
            indices = torch.arange(start, min(start + CACHE_BATCH_SIZE, frame_count), device=cache.device)
            for camera_index, encoder in enumerate(self.encoders.camera_encoders):
                cache[indices, camera_index] = encoder(self.input_arrays[camera_index].read(indices))
        self.replay.cached_count.fill_(frame_count)

    def fit_input_mean(self, indices: Tensor) -> None:
        """Set each `ConvEncoder`'s input mean to the mean colour of a subsample of `indices` (n,)."""
        subsample = indices[:: 1 + len(indices) // MAX_IMAGES_FOR_MEAN]
        for encoder, images in zip(self.encoders.camera_encoders, self.replay.images, strict=True):
            if isinstance(encoder, ConvEncoder):
                mean_colours = [images.read(index).float().mean((0, 1, 2)) for index in subsample.split(1)]
                encoder.mean.copy_(torch.stack(mean_colours).mean(0))

    def encode_states(
        self,
        state_vectors: Tensor,
        indices: Tensor,
        rng: PerSeedRng | None,
        camera_names: Collection[str] | None = None,
    ) -> Tensor:
        """Append the image features at `indices` (1, n) to `state_vectors` (1, n, size).

        With `rng`, the images are augmented. With `camera_names`, only the newest image of those cameras is
        encoded, and all other features are zero.
        """
        row_count = indices.shape[1]
        history = self.settings.history if camera_names is None else 1
        history_indices = self.replay.get_history_indices(indices[0], history)
        features_per_camera = self.settings.history * self.settings.features
        columns = [state_vectors[0]]
        for camera_index, camera in enumerate(self.encoders.cameras):
            if camera_names is None or camera.name in camera_names:
                features = self._encode_images(camera_index, history_indices, rng)
            else:
                features = state_vectors.new_zeros(row_count, 0)
            padding = features.new_zeros(row_count, features_per_camera - features.shape[1])
            columns += [padding, features]
        states = torch.cat(columns, 1)[None]
        if not states.requires_grad:
            return states
        detached_states = states.detach().requires_grad_()
        self._pending_states.append((states, detached_states))
        return detached_states

    def read_image_stacks(self, indices: Tensor) -> list[Tensor]:
        """Per camera, the policy's input at `indices` (n,): uint8 (n, [history,] height, width, channels)."""
        history_indices = self.replay.get_history_indices(indices, self.settings.history).squeeze(1)
        return [
            images.read(history_indices.flatten()).unflatten(0, history_indices.shape)
            for images in self.replay.images
        ]

    def update_encoders(self) -> None:
        """Take one step on the gradients accumulated by the states encoded since the previous step."""
        surrogate_losses = [
            (states * detached_states.grad).sum()
            for states, detached_states in self._pending_states
            if detached_states.grad is not None
        ]
        self._pending_states = []
        self.optimizer.backward_and_step(torch.stack(surrogate_losses))

    def _encode_images(self, camera_index: int, indices: Tensor, rng: PerSeedRng | None) -> Tensor:
        """Map indices (n, history) to features (n, history * features)."""
        if self.is_frozen:
            return self.replay.cached_outputs[indices, camera_index].flatten(1)
        inputs = self.input_arrays[camera_index].read(indices.flatten())
        encoder = self.encoders.camera_encoders[camera_index]
        if self.encoders.backbone or rng is None:
            return encoder(inputs).view(len(indices), -1)
        images = augmentation.apply_random_shift(inputs.unflatten(0, indices.shape), self.settings.shift, rng)
        gain = augmentation.sample_lighting_gain(images, self.settings.lighting, rng)
        return encoder(images.flatten(0, 1), gain).view(len(indices), -1)
