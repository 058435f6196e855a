"""The actor-critic gradient step, after SAC (Haarnoja et al. 2018). The objective supplies the critic loss.

    actor loss = E[ entropy_weight * log pi(a|s) - Q(s, a) ]
                 + bc_weight * E_demos[ |greedy action - demonstrated action|^2 ]
                 + bc_weight * sparsity * sum over inputs of |first-layer weights of the input|
                 - the return predicted by a dynamics model, if any

Only the first term is SAC's. A residual actor, which adds an offset to a chunk a of the cloned policy, has

    actor loss = E[ bc_weight * |offset|^2 - min over critics of (Q(s, a + offset) - Q(s, a)) ]

so it departs from the cloned policy only where both critics predict a gain. All shapes are static and
nothing synchronises with the host, so a CUDA graph can capture the entire step.
"""

import copy
import math
from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor, nn

from robot_rl.config_loading import NonNegativeFloat, PositiveFloat, StrictModel, UnitInterval
from robot_rl.learning.backend.fused_adam import CapturableAdam, split_tensors
from robot_rl.learning.backend.rng import PerSeedRng
from robot_rl.learning.objective import LossContext, Objective
from robot_rl.learning.replay.batch import Batch
from robot_rl.networks.actor import Actor, TanhNormal
from robot_rl.networks.critic import TwinCritic
from robot_rl.networks.flow import ChunkConfig
from robot_rl.networks.mlp import MlpConfig
from robot_rl.networks.residual_actor import ResidualActor

EARLY_BC_HALF_LIFE = 4000  # gradient steps
DEFAULT_RESIDUAL_NOISE = 0.2  # if `max_noise` is null


class ActorCriticConfig(StrictModel):
    """Networks and hyperparameters of the actor-critic update."""

    actor: MlpConfig = Field(
        default=MlpConfig(), description="Architecture of the actor. With `chunks`, that of the flow network."
    )
    critic: MlpConfig = Field(
        default=MlpConfig(),
        description="Architecture of each of the two critics, and with `chunks` of the residual.",
    )
    learning_rate: PositiveFloat = Field(
        default=3e-4, description="Adam learning rate of the actor, the critics and the image encoders."
    )
    discount: float = Field(default=0.99, gt=0, lt=1, description="Discount factor per environment step.")
    polyak: UnitInterval = Field(
        default=0.005, description="Rate at which the target critics track the critics, per gradient step."
    )
    entropy_weight: NonNegativeFloat = Field(
        default=0.0, description="Weight of the entropy bonus. With `target_entropy`, its initial value."
    )
    target_entropy: float | None = Field(
        default=None,
        description="Target entropy per action dimension, in nats. If set, `entropy_weight` is tuned to it.",
    )
    max_noise: float | None = Field(
        default=None,
        ge=0.01,
        description="Upper bound on the actor's standard deviation before tanh. If null, the bound is e^2. "
        "With `chunks`, the standard deviation of the residual's exploration noise, and 0.2 if null.",
    )
    cloning: NonNegativeFloat = Field(
        default=0.0,
        description="Weight of the behaviour cloning (BC) loss. Lower it if the demonstrations are poor. "
        "With `chunks`, the weight of the penalty on the residual.",
    )
    early_cloning: NonNegativeFloat = Field(
        default=0.0,
        description="Raises the BC weight while the critic is undertrained. The BC weight is "
        "`cloning * (1 + early_cloning * 2^(-gradient steps / 4000))`.",
    )
    cloning_noise: NonNegativeFloat = Field(
        default=0.0,
        description="Standard deviation of the noise added to normalised states in the BC loss. "
        "It reduces overfitting to few demonstrations.",
    )
    sparsity: NonNegativeFloat = Field(
        default=0.0,
        description="Weight of a group lasso penalty on the actor's inputs, relative to the BC loss. "
        "It reduces overfitting by suppressing inputs that the actor does not need.",
    )
    actor_decay: NonNegativeFloat = Field(
        default=0.0, description="Decoupled (AdamW) weight decay of the actor. It reduces overfitting."
    )
    max_actor_gradient: PositiveFloat | None = Field(
        default=None, description="Norm to which the actor's gradient is clipped. If null, it is not clipped."
    )


class ActorCritic(nn.Module):
    """The actor, the critics, the target critics and their optimisers. No objective means no critics."""

    objective: Objective | None
    actor: Actor | ResidualActor

    def __init__(
        self,
        settings: ActorCriticConfig,
        objective: Objective | None,
        state_size: int,
        action_size: int,
        generators: Sequence[torch.Generator],
        critic_output_size: int = 1,
        chunks: ChunkConfig | None = None,
    ) -> None:
        super().__init__()
        self.settings = settings
        # Bypass submodule registration: an objective that is a module is checkpointed by its owner.
        vars(self)["objective"] = objective
        if chunks:
            noise_std = settings.max_noise or DEFAULT_RESIDUAL_NOISE
            self.actor = ResidualActor(
                chunks, state_size, action_size, settings.critic, generators, noise_std
            )
            action_size = self.actor.chunk_size
        else:
            self.actor = Actor(state_size, action_size, settings.actor, generators, settings.max_noise)
        log_entropy_weight = math.log(settings.entropy_weight) if settings.entropy_weight else -math.inf
        self.log_entropy_weight = nn.Parameter(torch.full((len(generators), 1), log_entropy_weight))
        actor_parameters = list(self.actor.parameters())
        if settings.target_entropy is not None:
            actor_parameters.append(self.log_entropy_weight)
        self.actor_optimizer = CapturableAdam(
            actor_parameters, settings.learning_rate, settings.actor_decay, decoupled=settings.actor_decay > 0
        )
        if objective is not None:
            self.critic = TwinCritic(state_size, action_size, settings.critic, generators, critic_output_size)
            self.target_critic = copy.deepcopy(self.critic).requires_grad_(False)
            self.critic_optimizer = CapturableAdam(self.critic.parameters(), settings.learning_rate)

    def update(self, batch: Batch, rng: PerSeedRng, model_return: Tensor | None = None) -> dict[str, Tensor]:
        """Take one gradient step. `model_return`, (seeds,), is a differentiable return to maximise.

        Returns metrics, each of shape (seeds, ...).
        """
        if isinstance(self.actor, ResidualActor):
            return self._update_residual(self.actor, batch, rng)
        actor_losses: list[Tensor] = []
        metrics: dict[str, Tensor] = {}
        distribution = None

        if self.objective is not None:
            # Image encoders learn from the critic and BC losses. Maximising Q must not change them.
            state = batch.state.detach()
            distribution = self.actor(state)
            entropy_weight = self.log_entropy_weight.detach().exp()
            critic_loss = self._update_critic(self.objective, batch, entropy_weight, rng)

            action, log_density = distribution.sample_with_log_density(rng.normal(*batch.action.shape[1:]))
            q_value = self.objective.compute_q_value(self.critic(state, action, frozen=True), state)
            actor_losses.append((entropy_weight * log_density - q_value).mean(1))
            if self.settings.target_entropy is not None:
                target_entropy = self.settings.target_entropy * action.shape[-1]
                entropy_deficit = log_density.detach().mean(1) + target_entropy
                actor_losses.append(-self.log_entropy_weight.squeeze(1) * entropy_deficit)
            metrics["critic_loss"] = critic_loss
            metrics["utility"] = q_value
            metrics["log_density"] = log_density
            metrics["entropy_weight"] = entropy_weight

        if self.settings.cloning and batch.bc_row_count:
            bc_error = self._compute_bc_error(batch, distribution, rng)
            actor_losses += self._compute_bc_losses(bc_error)
            metrics["cloning_error"] = bc_error

        if model_return is not None:
            actor_losses.append(-model_return)
            metrics["imagined_return"] = model_return

        actor_loss = sum(actor_losses[1:], start=actor_losses[0])
        self.actor_optimizer.backward_and_step(actor_loss, self.settings.max_actor_gradient, [batch.state])
        return {name: value.detach() for name, value in metrics.items()}

    def _update_residual(self, actor: ResidualActor, batch: Batch, rng: PerSeedRng) -> dict[str, Tensor]:
        assert self.objective is not None
        entropy_weight = self.log_entropy_weight.detach().exp()
        metrics = {"critic_loss": self._update_critic(self.objective, batch, entropy_weight, rng)}
        # A critic that has seen only successes cannot rank actions.
        if batch.bc_row_count < batch.state.shape[1]:
            distribution = actor(batch.state)
            with torch.no_grad():
                base_values = self.critic(batch.state, distribution.base_chunk)
            values = self.critic(batch.state, distribution.greedy(), frozen=True)
            advantage = (values - base_values).amin(1)
            squared_offset = distribution.mean.square().sum(2)
            self.actor_optimizer.backward_and_step(
                (self._compute_bc_weight() * squared_offset - advantage).mean(1),
                self.settings.max_actor_gradient,
            )
            metrics |= {
                "utility": base_values.amin(1),
                "advantage": advantage,
                "residual": squared_offset.sqrt(),
            }
        return {name: value.detach() for name, value in metrics.items()}

    def _update_critic(
        self, objective: Objective, batch: Batch, entropy_weight: Tensor, rng: PerSeedRng
    ) -> Tensor:
        """Update the critics and then the target critics. Returns the loss, (seeds,)."""
        settings = self.settings
        context = LossContext(
            self.actor, self.critic, self.target_critic, entropy_weight, settings.discount, rng
        )
        loss = objective.compute_critic_loss(context, batch)
        self.critic_optimizer.backward_and_step(loss, inputs=[batch.state, batch.example])
        with torch.no_grad():
            target_parameters = split_tensors(list(self.target_critic.parameters()))
            critic_parameters = split_tensors(list(self.critic.parameters()))
            torch._foreach_lerp_(target_parameters, critic_parameters, settings.polyak)
        return loss

    def _compute_bc_error(self, batch: Batch, distribution: TanhNormal | None, rng: PerSeedRng) -> Tensor:
        """Squared action error on the BC rows, (seeds,).

        `distribution`, the actor's output at the detached states, is reused unless the states need noise or
        a gradient.
        """
        row_count = batch.bc_row_count
        noise_std = self.settings.cloning_noise
        if distribution is None or noise_std or batch.state.requires_grad:
            state = batch.state[:, :row_count]
            if noise_std:
                state = state.add(rng.normal(*state.shape[1:]), alpha=noise_std)
            distribution = self.actor(state)
        action_error = distribution.greedy()[:, :row_count] - batch.action[:, :row_count]
        return action_error.square().sum(2).mean(1)

    def _compute_bc_losses(self, bc_error: Tensor) -> list[Tensor]:
        """The terms of the actor loss that scale with the BC weight, each (seeds,)."""
        settings = self.settings
        bc_weight = self._compute_bc_weight()
        losses = [bc_weight * bc_error]
        if settings.sparsity:
            input_norms = torch.linalg.vector_norm(self.actor.mlp.get_parameter("weight0"), dim=2)
            losses.append(bc_weight * settings.sparsity * input_norms.sum(1))
        return losses

    def _compute_bc_weight(self) -> float | Tensor:
        settings = self.settings
        if not settings.early_cloning:
            return settings.cloning
        decay = torch.exp2(self.actor_optimizer.step / -EARLY_BC_HALF_LIFE)
        return settings.cloning * (1 + settings.early_cloning * decay)
