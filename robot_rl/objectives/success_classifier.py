"""A success classifier, whose output replaces the reward. With z its logit, the loss is

    E_examples[ softplus(-z) ]  +  own_weight * E_online[ softplus(z) ]
    +  E_failures[ softplus(z) ]  +  E_near_misses[ softplus(z) ]

Online states are unlabelled and include some successes, so they have a lower weight than labelled failures.
The classifier must keep training on them, because the agent exploits the errors of a frozen classifier.

A person's demo has only a few solved frames. The frames just before them are its near misses, which locate
the decision boundary. The last frames of an online episode are then left out: the classifier ends an episode
at success, so they are mostly solved.

With only about 20 distinct success states, a network soon rejects every other success state as online data.
The inputs are therefore perturbed by the difference of two random examples. This noise is large along
directions in which the examples vary, such as the object's position on the table, and small along the
directions that define success.
"""

from collections.abc import Collection, Sequence

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import pad, softplus

from robot_rl.config_loading import BoundedCount, NonNegativeFloat, PositiveFloat, StrictModel
from robot_rl.learning.backend.fused_adam import CapturableAdam
from robot_rl.learning.replay.buffer import IndexPool
from robot_rl.learning.replay.sampler import BatchSampler
from robot_rl.networks.mlp import EnsembleMlp, MlpConfig

MAX_NEAR_MISS_STEPS = 10_000


class SuccessClassifierConfig(StrictModel):
    """Architecture and training of the success classifier."""

    network: MlpConfig = Field(default=MlpConfig(), description="Architecture of the success classifier.")
    learning_rate: PositiveFloat = Field(
        default=3e-4, description="Adam learning rate of the success classifier."
    )
    weight_decay: NonNegativeFloat = Field(
        default=1e-4, description="L2 penalty on the success classifier's weights."
    )
    rows: BoundedCount = Field(
        default=64,
        description="States per gradient step from each pool: success examples, online data and failures.",
    )
    own_weight: NonNegativeFloat = Field(
        default=0.1,
        description="Loss weight of unlabelled online states as negatives. Raise it if the policy converges "
        "to near misses.",
    )
    near_miss_steps: int = Field(
        default=0,
        ge=0,
        le=MAX_NEAR_MISS_STEPS,
        description="The demonstrated frames up to this many steps before a success example are near misses, "
        "and as many final frames of an online episode are not negatives.",
    )
    input_noise: NonNegativeFloat = Field(
        default=0.15, description="Standard deviation of the Gaussian noise added to normalised states."
    )
    example_noise: NonNegativeFloat = Field(
        default=1.0,
        description="Scale of the input noise that has the covariance of the success examples, as a multiple "
        "of their standard deviation.",
    )
    temperature: NonNegativeFloat = Field(
        default=0.0,
        description="If above 0, the reward is `sigmoid(logit / temperature)`, which gives near misses "
        "partial credit. At 0, the reward is 0 or 1.",
    )


class MaskedClassifier(nn.Module):
    """A binary classifier of the state columns that are 1 in `input_mask` (state,), or of all columns."""

    def __init__(self, mlp: EnsembleMlp, input_mask: Tensor | None) -> None:
        super().__init__()
        self.mlp = mlp
        self.input_mask: Tensor | None = (
            None if input_mask is None else nn.Buffer(input_mask, persistent=False)
        )

    def forward(self, state: Tensor) -> Tensor:
        """Map states (seeds, batch, state) to logits (seeds, batch)."""
        if self.input_mask is not None:
            state = state * self.input_mask
        return self.mlp(state).flatten(1)


class SuccessClassifier(MaskedClassifier):
    """The classifier with its optimiser. `keys` names the observations that `input_mask` selects."""

    def __init__(
        self,
        settings: SuccessClassifierConfig,
        state_size: int,
        generators: Sequence[torch.Generator],
        input_mask: Tensor | None = None,
        keys: Collection[str] = (),
    ) -> None:
        super().__init__(EnsembleMlp(state_size, 1, settings.network, generators), input_mask)
        self._state_size = state_size
        self.settings = settings
        self.keys = keys
        self.optimizer = CapturableAdam(self.mlp.parameters(), settings.learning_rate, settings.weight_decay)

    @torch.no_grad()
    def predict_reward(self, state: Tensor) -> Tensor:
        """Map states (seeds, batch, state) to rewards (seeds, batch) in [0, 1]. Extra columns are ignored."""
        logits = self(state[..., : self._state_size])
        if self.settings.temperature:
            return (logits / self.settings.temperature).sigmoid()
        return (logits > 0).float()

    def update(self, sampler: BatchSampler, pools: Sequence[IndexPool]) -> Tensor:
        """Take one gradient step on the pools from `ClassifierPools`. Returns the loss, (seeds,)."""
        indices = torch.cat([pool.sample_indices(self.settings.rows, sampler.rng) for pool in pools], 1)
        states = sampler.get_states(indices, self.keys)
        logits = self(self._add_noise(states, sampler, example_pool=pools[0]))
        example_logits, unlabelled_logits, *failure_logits = logits.chunk(len(pools), 1)
        losses = softplus(-example_logits).add(softplus(unlabelled_logits), alpha=self.settings.own_weight)
        for negative_logits in failure_logits:
            losses = losses + softplus(negative_logits)
        loss = losses.mean(1)
        self.optimizer.backward_and_step(loss, inputs=[states])
        return loss.detach()

    def _add_noise(self, states: Tensor, sampler: BatchSampler, example_pool: IndexPool) -> Tensor:
        _, batch_size, state_size = states.shape
        noisy_states = states.add(sampler.rng.normal(batch_size, state_size), alpha=self.settings.input_noise)
        example_indices = example_pool.sample_indices(2 * batch_size, sampler.rng)
        first_examples, second_examples = sampler.get_state_vectors(example_indices).chunk(2, 1)
        # Image features receive none of this noise, because the images are augmented instead.
        image_feature_count = state_size - first_examples.shape[2]
        example_difference = pad(first_examples - second_examples, (0, image_feature_count))
        return noisy_states.add(example_difference, alpha=self.settings.example_noise / 2**0.5)
