"""Behaviour cloning of action chunks by flow matching. With a the chunk, z noise and t uniform in [0, 1]:

    loss = E[ |f(s, z + t (a - z), t) - a|^2 ] + sparsity * sum over inputs of |first-layer weights|

The second term is a group lasso. It suppresses inputs that identify a demonstration but do not matter to the
task, such as the yaw of a round object.

Mixup (Zhang et al. 2018) interpolates or extrapolates the states and chunks of similar steps of different
demonstrations. This yields demonstrations for object positions between the recorded ones, and averages out
the operator's jitter.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from robot_rl.learning.actor_critic import ActorCriticConfig
from robot_rl.learning.backend.fused_adam import CapturableAdam
from robot_rl.learning.backend.rng import PerSeedRng
from robot_rl.learning.corrective_augmentation import MAX_STATE_SIZE, CorrectiveAugmentation
from robot_rl.learning.replay.buffer import ReplayBuffer
from robot_rl.learning.replay.chunk_sampler import ChunkSampler, CloningBatch
from robot_rl.networks.flow import ChunkConfig, FlowNetwork
from robot_rl.networks.normalizer import Normalizer

MEAN_MIXUP_WEIGHT = 0.25
MAX_SWITCH_PRODUCT = -0.99  # of two actions in [-1, 1] that are at opposite bounds
# A policy that relies on its velocity copies its own last action, and cannot start from rest.
HISTORY_DROPOUT = 0.5
# The success classifier also trains the image encoders, and its gradient would otherwise dominate.
ENCODER_GRADIENT_SCALE = 100


class FlowCloner(nn.Module):
    """The flow network, with its augmentations and its optimiser."""

    def __init__(
        self,
        settings: ActorCriticConfig,
        chunks: ChunkConfig,
        normalizer: Normalizer,
        input_size: int,
        generators: Sequence[torch.Generator],
    ) -> None:
        super().__init__()
        self._settings = settings
        self._chunks = chunks
        action_size = len(normalizer.low)
        self.flow = FlowNetwork(chunks, input_size, action_size, settings.actor, generators)
        self.correction = None
        if chunks.correction and 0 < normalizer.output_size <= MAX_STATE_SIZE:
            self.correction = CorrectiveAugmentation(
                chunks.correction, normalizer.output_size, action_size, generators
            )
        self.optimizer = CapturableAdam(
            self.parameters(), settings.learning_rate, settings.actor_decay, decoupled=True
        )

    def fit_statistics(self, replay: ReplayBuffer, normalizer: Normalizer, seed_index: int) -> None:
        """Find the scale of each action, and whether it is relative, from one seed's demonstrations."""
        indices = replay.demo_pool.get_indices(seed_index)
        executed = self._chunks.executed
        chunks = normalizer.normalize_action(replay.get_action_chunks(indices, executed))
        self.flow.fit_action_scale(seed_index, chunks[:, 0])
        if self.correction:
            later_indices = replay.get_later_indices(indices, executed)
            states = normalizer.compute_features(replay.state[indices])
            later_states = normalizer.compute_features(replay.state[later_indices])
            self.correction.detect_relative_actions(seed_index, later_states - states, chunks.mean(1))

    def update(self, sampler: ChunkSampler, rng: PerSeedRng) -> Tensor:
        """Take one gradient step. Returns the mean squared error of the standardised chunk, (seeds,)."""
        batch = sampler.sample_cloning_batch()
        state, chunk = batch.state, batch.chunk
        correction_loss: Tensor | float = 0.0
        if self._chunks.mixup:
            state, chunk = self._apply_mixup(batch, sampler.sample_neighbors(batch), rng)
        if self.correction:
            action_scale = self.flow.action_scale
            state_vector, state_change, mean_action = sampler.get_chunk_effects(batch)
            state_offset, action_offset, correction_loss = self.correction(
                state_vector, state_change, mean_action / action_scale[:, 0], rng
            )
            state = state + pad(state_offset, (0, state.shape[2] - state_offset.shape[2]))
            chunk = chunk + action_scale * action_offset[:, :, None]
        state = self._add_state_noise(state, batch.encoded_state.shape[2], rng)

        error = self._compute_flow_error(state, chunk, rng)
        loss = error + correction_loss
        if self._settings.sparsity:
            state_weights = self.flow.mlp.get_parameter("weight0")[:, : state.shape[2]]
            loss = loss + self._settings.sparsity * torch.linalg.vector_norm(state_weights, dim=2).sum(1)
        self.optimizer.backward_and_step(loss, inputs=[batch.encoded_state])
        if batch.encoded_state.grad is not None:
            batch.encoded_state.grad *= ENCODER_GRADIENT_SCALE
        return error.detach()

    def _compute_flow_error(self, state: Tensor, chunk: Tensor, rng: PerSeedRng) -> Tensor:
        target = self.flow.standardize_chunk(chunk)
        noise = rng.normal(*target.shape[1:])
        time = rng.uniform(target.shape[1])[..., None]
        return (self.flow(state, noise.lerp(target, time), time) - target).square().mean((1, 2))

    def _apply_mixup(
        self, batch: CloningBatch, neighbors: CloningBatch, rng: PerSeedRng
    ) -> tuple[Tensor, Tensor]:
        weight = MEAN_MIXUP_WEIGHT + self._chunks.mixup * rng.normal(batch.state.shape[1], 1)
        # A switch between the two bounds, such as a gripper's, has no meaningful intermediate value.
        is_continuous = batch.chunk * neighbors.chunk > MAX_SWITCH_PRODUCT
        chunk = batch.chunk.lerp(neighbors.chunk, weight[..., None] * is_continuous)
        return batch.state.lerp(neighbors.state, weight), chunk

    def _add_state_noise(self, state: Tensor, current_size: int, rng: PerSeedRng) -> Tensor:
        """The columns after `current_size` are the history."""
        state = state.add(rng.normal(*state.shape[1:]), alpha=self._settings.cloning_noise)
        keeps_history = rng.uniform(state.shape[1])[..., None] > HISTORY_DROPOUT
        return torch.cat([state[..., :current_size], state[..., current_size:] * keeps_history], 2)
