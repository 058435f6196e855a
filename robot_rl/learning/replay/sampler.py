"""Batches that mix demonstrations and online data in a fixed ratio."""

import math
from collections.abc import Collection

import torch
from pydantic import Field
from torch import Tensor

from robot_rl.config_loading import BoundedCount, StrictModel, UnitInterval
from robot_rl.learning.backend.rng import PerSeedRng
from robot_rl.learning.replay.batch import Batch
from robot_rl.learning.replay.bc_weights import SelfImitationConfig, WeightedBcPool
from robot_rl.learning.replay.buffer import ReplayBuffer
from robot_rl.learning.vision.encoder_trainer import EncoderTrainer
from robot_rl.networks.normalizer import Normalizer


class SamplerConfig(StrictModel):
    """The composition of a batch."""

    batch_size: BoundedCount = Field(default=256, description="Transitions per gradient step.")
    demo_share: UnitInterval = Field(
        default=0.5,
        description="Fraction of each batch that is sampled from demonstrations and cloned, if there are "
        "any. At 0, demonstrations supply only their success examples.",
    )
    max_examples: BoundedCount | None = Field(
        default=None, description="Use a random subset of this many success examples. If null, use all."
    )
    imitation: SelfImitationConfig | None = Field(
        default=None,
        description="Weighted behaviour cloning and self-imitation. If null, demonstrated transitions are "
        "cloned with equal weight and no others are cloned.",
    )


class BatchSampler:
    """Samples batches of a static shape, without host synchronisation.

    The constructor fixes the ratio of BC rows to online rows from the pools that are non-empty, so construct
    the sampler after adding data.
    """

    def __init__(
        self,
        settings: SamplerConfig,
        replay: ReplayBuffer,
        normalizer: Normalizer,
        rng: PerSeedRng,
        encoder_trainer: EncoderTrainer | None = None,
        bc_pool: WeightedBcPool | None = None,
    ) -> None:
        self.replay = replay
        self.rng = rng
        self.normalizer = normalizer
        self._encoder_trainer = encoder_trainer
        self.bc_pool = bc_pool or replay.demo_pool
        self._batch_size = settings.batch_size
        if self.bc_pool.is_empty():
            self.bc_row_count = 0
        elif replay.online_pool.is_empty():
            self.bc_row_count = settings.batch_size
        else:
            self.bc_row_count = round(settings.demo_share * settings.batch_size)

    def sample_batches(
        self, batch_count: int, n_step: int = 1, include_examples: bool = False
    ) -> list[Batch]:
        """Sample `batch_count` batches, with as many kernel launches as a single batch takes."""
        replay = self.replay
        indices = self.sample_indices(batch_count)
        fields = {
            "state": self.get_states(indices),
            "action": self.normalizer.normalize_action(replay.action[indices]),
            "reward": replay.reward[indices],
            "next_state": self._get_target_states(indices + 1),
            "indices": indices,
        }
        if n_step > 1:
            n_step_indices = replay.get_later_indices(indices, n_step)
            fields["n_step_state"] = self._get_target_states(n_step_indices)
            fields["n_step_count"] = (n_step_indices - indices).float()
            fields["terminal"] = replay.terminal[n_step_indices - 1]
        else:
            fields["terminal"] = replay.terminal[indices]
        if include_examples:
            example_indices = replay.example_pool.sample_indices(batch_count * self._batch_size, self.rng)
            fields["example"] = self.get_states(example_indices)
        return self._split_into_batches(fields, batch_count)

    def sample_indices(self, batch_count: int) -> Tensor:
        """(seeds, batch_count * batch_size), with the BC rows first within each batch."""
        online_row_count = self._batch_size - self.bc_row_count
        index_groups = []
        for pool, row_count in (
            (self.bc_pool, self.bc_row_count),
            (self.replay.online_pool, online_row_count),
        ):
            if row_count:
                indices = pool.sample_indices(batch_count * row_count, self.rng)
                index_groups.append(indices.view(-1, batch_count, row_count))
        return torch.cat(index_groups, 2).flatten(1)

    def sample_future_states(self, indices: Tensor, discount: float) -> Tensor:
        """The states k >= 1 steps after `indices`, with probability (1 - discount) * discount^(k - 1).

        k is clipped at the end of the episode. Maps (seeds, batch) to (seeds, batch, state).
        """
        log_uniform = self.rng.uniform(indices.shape[1]).neg().log1p()
        offsets = (log_uniform / math.log(discount)).long() + 1
        return self._get_target_states(self.replay.get_later_indices(indices, offsets))

    def get_state_vectors(self, indices: Tensor) -> Tensor:
        """The normalised non-image observations at `indices` (seeds, batch)."""
        return self.normalizer(self.replay.state[indices])

    def get_states(self, indices: Tensor, camera_names: Collection[str] | None = None) -> Tensor:
        """State vectors and the features of augmented images. See `EncoderTrainer.encode_states`."""
        state_vectors = self.get_state_vectors(indices)
        if self._encoder_trainer is None:
            return state_vectors
        return self._encoder_trainer.encode_states(state_vectors, indices, self.rng, camera_names)

    @torch.no_grad()
    def _get_target_states(self, indices: Tensor) -> Tensor:
        return self.get_states(indices)

    def _split_into_batches(self, fields: dict[str, Tensor], batch_count: int) -> list[Batch]:
        if batch_count == 1:
            # `chunk` would return views, and only leaf tensors collect the image encoders' gradients.
            return [Batch(bc_row_count=self.bc_row_count, **fields)]
        chunks = {name: tensor.chunk(batch_count, 1) for name, tensor in fields.items()}
        return [
            Batch(bc_row_count=self.bc_row_count, **{name: chunks[name][index] for name in fields})
            for index in range(batch_count)
        ]
