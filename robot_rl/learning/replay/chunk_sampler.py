"""Batches for a policy over action chunks. Any step may start a chunk, which holds the recorded actions."""

from typing import NamedTuple

import torch
from torch import Tensor

from robot_rl.learning.replay.batch import Batch
from robot_rl.learning.replay.buffer import NEIGHBOR_COUNT
from robot_rl.learning.replay.sampler import BatchSampler
from robot_rl.networks.flow import FlowNetwork, append_state_change


class CloningBatch(NamedTuple):
    """Steps to clone. Every tensor is (seeds, batch, ...)."""

    indices: Tensor
    encoded_state: Tensor  # the leaf that collects the gradient of the image encoders
    state: Tensor  # `encoded_state`, followed by the history
    chunk: Tensor  # (seeds, batch, length, actions), in [-1, 1]


class ChunkSampler:
    """Like `BatchSampler`, whose pools it uses, it has static shapes and no host synchronisation."""

    def __init__(self, sampler: BatchSampler, flow: FlowNetwork, batch_size: int) -> None:
        self._sampler = sampler
        self._replay = sampler.replay
        self._flow = flow
        self._settings = flow.settings
        self._batch_size = batch_size

    def sample_cloning_batch(self) -> CloningBatch:
        """Sample steps from the behaviour cloning pool."""
        return self._get_cloning_batch(
            self._sampler.bc_pool.sample_indices(self._batch_size, self._sampler.rng)
        )

    def sample_neighbors(self, batch: CloningBatch) -> CloningBatch:
        """For each step of `batch`, sample a similar step of another demonstration."""
        columns = self._sampler.rng.integers(self._batch_size) % NEIGHBOR_COUNT
        return self._get_cloning_batch(self._replay.neighbor_indices[batch.indices, columns])

    def get_chunk_effects(self, batch: CloningBatch) -> tuple[Tensor, Tensor, Tensor]:
        """Return the state vectors, their change during the executed chunk, and that chunk's mean action.

        The mean is relative to an action of zero in the robot's units.
        """
        executed = self._settings.executed
        normalizer = self._sampler.normalizer
        later_indices = self._replay.get_later_indices(batch.indices, executed)
        state_vector = batch.state[..., : normalizer.output_size].detach()
        state_change = self._sampler.get_state_vectors(later_indices) - state_vector
        zero_action = normalizer.normalize_action(torch.zeros_like(normalizer.low))
        return state_vector, state_change, batch.chunk[:, :, :executed].mean(2) - zero_action

    def sample_transitions(self, n_step: int, include_examples: bool) -> Batch:
        """Sample transitions that span one executed chunk, or `n_step` steps if that is more.

        Each state is followed by the standardised chunk that was recorded there. That chunk stands in for a
        sample of the cloned policy, which would take five passes of the flow network.
        """
        replay = self._replay
        executed = self._settings.executed
        indices = self._sampler.sample_indices(1)
        bootstrap_indices = replay.get_later_indices(indices, max(n_step, executed))
        index_groups = {"state": indices, "n_step_state": bootstrap_indices}
        if n_step > executed:
            index_groups["next_state"] = replay.get_later_indices(indices, executed)
        if include_examples:
            index_groups["example"] = replay.example_pool.sample_indices(self._batch_size, self._sampler.rng)

        all_indices = torch.cat(list(index_groups.values()), 1)
        all_states = self._append_history(self._sampler.get_states(all_indices), all_indices)
        all_chunks = self._flow.standardize_chunk(self._get_chunks(all_indices, executed))
        inputs = torch.cat([all_states, all_chunks], 2).split(self._batch_size, 1)
        states = dict(zip(index_groups, inputs, strict=True))
        return Batch(
            state=states["state"],
            action=all_chunks[:, : self._batch_size],
            reward=replay.reward[indices],
            next_state=states.get("next_state", states["n_step_state"]),
            terminal=replay.terminal[bootstrap_indices - 1],
            bc_row_count=self._sampler.bc_row_count,
            n_step_state=states["n_step_state"],
            n_step_count=(bootstrap_indices - indices).float(),
            example=states.get("example"),
            indices=indices,
        )

    def _get_cloning_batch(self, indices: Tensor) -> CloningBatch:
        encoded_state = self._sampler.get_states(indices)
        state = self._append_history(encoded_state, indices)
        return CloningBatch(indices, encoded_state, state, self._get_chunks(indices, self._settings.length))

    def _append_history(self, state: Tensor, indices: Tensor) -> Tensor:
        if not self._settings.history:
            return state
        previous_indices = self._replay.get_previous_indices(indices, self._settings.history)
        return append_state_change(state, self._sampler.get_state_vectors(previous_indices))

    def _get_chunks(self, indices: Tensor, length: int) -> Tensor:
        return self._sampler.normalizer.normalize_action(self._replay.get_action_chunks(indices, length))
