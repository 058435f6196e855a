"""The elite members of every seed's ensemble, as a simulator of normalised states."""

import torch
from torch import Tensor, nn

from robot_rl.learning.backend.rng import PerSeedRng
from robot_rl.model_based.dynamics.ensemble import DynamicsEnsemble, GaussianPrediction, compute_disagreement
from robot_rl.model_based.dynamics.termination import TerminationFunction
from robot_rl.model_based.dynamics.trainer import TransitionSet
from robot_rl.model_based.model_rollout import ModelStepResult
from robot_rl.networks.normalizer import Normalizer


class ModelEnv(nn.Module):
    """Predicts each row with a random elite. Without `termination_function`, elites predict termination."""

    def __init__(
        self,
        elites: DynamicsEnsemble,
        termination_function: TerminationFunction | None,
        normalizer: Normalizer,
    ) -> None:
        super().__init__()
        self.elites = elites.requires_grad_(False)
        self.termination_function = termination_function
        # Only the method is stored, so that the normaliser does not become a submodule.
        self._denormalize_states = normalizer.denormalize_states
        # Statistics of the training data.
        seed_count = len(elites.input_mean)
        self.min_reward: Tensor = nn.Buffer(torch.zeros(seed_count, 1))
        self.max_reward: Tensor = nn.Buffer(torch.zeros(seed_count, 1))
        self.has_terminals: Tensor = nn.Buffer(torch.zeros(seed_count, 1))  # 1 if any transition is terminal.

    def set_elites(
        self, seed_index: int, ensemble: DynamicsEnsemble, elite_indices: Tensor, transitions: TransitionSet
    ) -> None:
        """Replace one seed's elites with members of `ensemble`, which was fitted to `transitions`."""
        self.elites.copy_members(seed_index, ensemble, elite_indices)
        rewards = transitions.targets[:, 0]
        self.min_reward[seed_index] = rewards.min()
        self.max_reward[seed_index] = rewards.max()
        self.has_terminals[seed_index] = transitions.terminal.max()

    def forward(
        self, state: Tensor, action: Tensor, rng: PerSeedRng, with_disagreement: bool = False
    ) -> ModelStepResult:
        """Sample one step from `state` (seeds, batch, state) and `action` (seeds, batch, actions).

        `with_disagreement` evaluates every elite on every row.
        """
        predict = self._predict_all_elites if with_disagreement else self._predict_random_elite
        outputs, disagreement = predict(torch.cat([state, action], -1), rng)
        mean, log_variance, termination_logit = GaussianPrediction.from_outputs(outputs)
        sample = mean.addcmul((log_variance / 2).exp(), rng.normal(*mean.shape[1:]))
        reward, state_delta = self.elites.decode_targets(sample)
        next_state = state + state_delta
        # A policy would exploit states where the model extrapolates beyond the observed rewards.
        reward = reward.clamp(self.min_reward, self.max_reward)
        if self.termination_function:
            terminal = self.termination_function(self._denormalize_states(next_state))
        else:
            terminal = termination_logit.sigmoid() * self.has_terminals
        return ModelStepResult(next_state, reward, terminal, disagreement)

    def _predict_all_elites(self, inputs: Tensor, rng: PerSeedRng) -> tuple[Tensor, Tensor]:
        """A random elite's outputs (seeds, batch, outputs), and the disagreement (seeds, batch)."""
        outputs = self.elites(inputs[:, None])
        elite_indices = rng.integers(inputs.shape[1]) % self.elites.member_count
        selected_outputs = outputs.take_along_dim(elite_indices[:, None, :, None], 1).squeeze(1)
        return selected_outputs, compute_disagreement(outputs)

    def _predict_random_elite(self, inputs: Tensor, rng: PerSeedRng) -> tuple[Tensor, Tensor]:
        """Rotate the rows by a random offset and give each elite an equal chunk. The disagreement is zero."""
        batch_size = inputs.shape[1]
        elite_count = self.elites.member_count
        padded_size = batch_size + -batch_size % elite_count
        indices = torch.arange(padded_size, device=inputs.device)
        offset = rng.integers(1) % padded_size
        input_indices = (indices + offset) % padded_size % batch_size
        rotated_inputs = inputs.take_along_dim(input_indices[..., None], 1)
        rotated_outputs = self.elites(rotated_inputs.unflatten(1, (elite_count, -1))).flatten(1, 2)
        output_indices = (indices[:batch_size] - offset) % padded_size
        outputs = rotated_outputs.take_along_dim(output_indices[..., None], 1)
        return outputs, torch.zeros_like(inputs[..., 0])
