"""The policy of online episodes in a simulator, which runs in torch."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from robot_datasets import Controller, Observation
from robot_rl.control.chunk_buffer import ChunkBuffer
from robot_rl.control.frame_stack import FrameStack
from robot_rl.networks.inference_policy import InferencePolicy
from robot_rl.networks.normalizer import flatten_observations


class StochasticPolicy:
    """Samples actions for online data collection.

    For a conditioned actor, `sample_conditions` is called once per episode and yields a condition per step.
    With `stop_after_success`, it reports the success classifier's probability, which ends the episode.
    """

    controller = Controller.POLICY
    success: float | None = None

    def __init__(
        self,
        network: InferencePolicy,
        stop_after_success: int | None = None,
        sample_conditions: Callable[[np.random.Generator], Iterator[Tensor]] | None = None,
    ) -> None:
        self.stop_after_success = stop_after_success
        self._network = network
        self._frame_stack = FrameStack(network.policy_spec, network.history_length)
        self._chunk_buffer = ChunkBuffer(network.state_history)
        self._sample_conditions = sample_conditions
        self._conditions: Iterator[Tensor] | None = None

    def reset(self) -> None:
        self._frame_stack.reset()
        self._chunk_buffer.reset()
        self._conditions = None
        self.success = None

    @torch.inference_mode()
    def __call__(self, observation: Observation, rng: np.random.Generator) -> np.ndarray:
        network = self._network
        arrays = [torch.from_numpy(array[None]) for array in self._frame_stack(observation).values()]
        raw_state = flatten_observations(network.policy_spec, arrays).numpy()
        previous_state = torch.from_numpy(self._chunk_buffer.exchange_state(raw_state))
        pending_actions = self._chunk_buffer.actions
        if self.stop_after_success or not pending_actions:
            state = network.encode_state(*arrays)
            if self.stop_after_success and network.success_classifier:
                self.success = network.success_classifier(state).sigmoid().item()
            if not pending_actions:
                pending_actions.extend(self._sample_actions(state, previous_state, rng).numpy())
        return pending_actions.popleft()

    def _sample_actions(self, state: Tensor, previous_state: Tensor, rng: np.random.Generator) -> Tensor:
        """Return a chunk or a single action, (steps, actions)."""
        network = self._network
        noise = torch.from_numpy(rng.standard_normal(network.get_noise_size(explores=True), np.float32))
        if network.flow:
            return network.compute_chunk(state, previous_state, noise)[0]
        if network.conditioning and self._sample_conditions:
            if self._conditions is None:
                self._conditions = self._sample_conditions(rng)
            network.conditioning.default_condition = next(self._conditions)
        return network.compute_action(state, noise)
