"""The learner: the replay buffer and networks of a group of seeds, and one training iteration."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from robot_datasets import Episode, Observation, Spec
from robot_rl.control.rollout import SUCCESS_THRESHOLD
from robot_rl.learning.backend.cuda_graph import capture_cuda_graph
from robot_rl.learning.backend.device import raise_malloc_thresholds, select_device, use_fast_matmul
from robot_rl.learning.backend.rng import PerSeedRng
from robot_rl.learning.flow_cloning import FlowCloner
from robot_rl.learning.replay.batch import Batch
from robot_rl.learning.replay.bc_weights import WeightedBcPool
from robot_rl.learning.replay.buffer import IndexPool
from robot_rl.learning.replay.chunk_sampler import ChunkSampler
from robot_rl.learning.replay.classifier_pools import ClassifierPools
from robot_rl.learning.replay.neighbors import assign_mixup_neighbors
from robot_rl.learning.replay.sampler import BatchSampler
from robot_rl.learning.vision.encoder_trainer import EncoderTrainer
from robot_rl.model_based.strategy import RolloutSchedule
from robot_rl.networks.inference_policy import InferencePolicy
from robot_rl.training.config.observation_keys import get_policy_spec
from robot_rl.training.config.schema import TrainConfig
from robot_rl.training.divergence import check_q_values, check_weights
from robot_rl.training.learner_factory import build_components
from robot_rl.training.phases import Phase, get_phase, trains_encoders
from robot_rl.training.policy_assembly import assemble_policy, get_policy_networks
from robot_rl.training.run.array_names import ACTOR_NETWORK, CLASSIFIER_NETWORK, FLOW_NETWORK, REPLAY_PREFIX

CLASSIFIER_BATCH_SIZE = 8192  # for inference on states without images

TensorMetrics = dict[str, Tensor]  # the first axis of each tensor is the seed


class Learner(nn.Module):
    """Trains several seeds at once, with batched networks.

    An iteration is the training for one environment step: a gradient step of the success classifier, model
    rollouts, and then `updates_per_step` gradient steps of the actor and critic. With `chunks`, its `Phase`
    selects the networks that train.

    A `seed_index` is a position in `seeds`. `capacity` is the size of the replay buffer, in frames. Cameras
    require a single seed, and a `run_directory` to store their images in.
    """

    def __init__(
        self,
        config: TrainConfig,
        spec: Spec,
        seeds: Sequence[int],
        capacity: int,
        run_directory: Path | None = None,
    ) -> None:
        super().__init__()
        self.config = config
        self.spec = spec
        self.policy_spec = get_policy_spec(config, spec)
        self.seeds = tuple(seeds)
        self.device = select_device(config.device)
        self.uses_cuda_graph = self.device.type == "cuda" and config.graph
        self.iteration_count = 0
        raise_malloc_thresholds()

        # These attribute names are the prefixes of the checkpoint's arrays: see run/array_names.py.
        components = build_components(config, self.policy_spec, seeds, capacity, run_directory, self.device)
        self.replay = components.replay
        self.normalizer = components.normalizer
        self.vision = components.vision
        self.bc_pool = components.bc_pool
        self.model_strategy = components.model_strategy
        self.conditioned_objective = components.conditioned_objective
        self.flow_cloner = components.flow_cloner
        self.actor_critic = components.actor_critic
        self.success_classifier = components.success_classifier
        self.weight_ema = components.weight_ema
        self.actor_snapshot = components.actor_snapshot
        self.flow_snapshot = components.flow_snapshot
        self.classifier_snapshot = components.classifier_snapshot
        self.to(self.device)

        self._rng = PerSeedRng(seeds, self.device)
        self._all_rngs = [self._rng]
        if self.model_strategy:
            self._all_rngs.append(self.model_strategy.rng)
        # Cached, and on CUDA captured as a graph, until the composition of a batch changes.
        self._update_functions: dict[Phase, Callable[[], TensorMetrics]] = {}
        self._has_new_frames = True
        self._pool_builder = (
            ClassifierPools(self.replay, config.detector.near_miss_steps) if config.detector else None
        )
        self._classifier_pools: list[IndexPool] = []
        self._rollout_schedule = RolloutSchedule()
        self._latest_metrics: TensorMetrics = {}

    def add_episode(self, episode: Episode, seed_index: int | None = None) -> None:
        """Add an episode for one seed, or for all. Its rewards are dropped unless the objective uses them."""
        if not self.config.uses_rewards:
            episode = replace(episode, rewards=None)
        previously_empty_pools = self.replay.get_empty_pool_flags()
        indices = self.replay.add_episode(episode, seed_index)
        # The first online episode, intervention or failure label changes the composition of a batch.
        if self.replay.get_empty_pool_flags() != previously_empty_pools:
            self._update_functions.clear()
        self._register_frames(episode.observations, indices, is_episode=True)

    def add_examples(self, observations: Observation) -> None:
        """Add success examples for all seeds."""
        indices = self.replay.add_examples(observations)
        if indices:
            self._register_frames(observations, indices, is_episode=False)

    def get_complete_frame_indices(self, seed_index: int) -> Tensor:
        """Return the replay indices of one seed's frames that are certain to have every observation."""
        return self.replay.get_state_indices(seed_index, include_examples=self.config.example_keys is None)

    def run_iteration(self, on_epoch: Callable[[int], None] = lambda epoch: None) -> None:
        """Run one iteration. On a GPU, this returns before the kernels have finished.

        The iteration may begin with a long fit of the dynamics model, which calls `on_epoch`. If that raises,
        the learner is unchanged.
        """
        if self.iteration_count == 0:
            self._fit_statistics()
        phase = get_phase(self.config, self.iteration_count)
        if self.vision and not trains_encoders(self.config, self.iteration_count):
            self._freeze_encoders(self.vision)
        if self._has_new_frames:
            self._update_classifier_pools()
        with use_fast_matmul(self.device, self.config.bfloat16):
            if self.bc_pool and self.iteration_count % self.bc_pool.settings.every == 0:
                self._update_bc_weights(self.bc_pool)
            if self.model_strategy:
                self.model_strategy.model.refit_if_due(
                    self.replay, self.normalizer, self.iteration_count, self.uses_cuda_graph, on_epoch
                )
            schedule = self._compute_rollout_schedule()
            if schedule != self._rollout_schedule:
                self._rollout_schedule = schedule
                self._update_functions.clear()
            if phase:
                self._run_update_function(phase)
        self.iteration_count += 1

    def get_diagnostics(self, seed_index: int) -> dict[str, float]:
        """Return means over the latest batch, and the dynamics model's errors at its latest fit."""
        metrics = dict(self._latest_metrics)
        if self.model_strategy:
            metrics |= self.model_strategy.model.get_metrics()
        return {name: float(values[seed_index].mean()) for name, values in metrics.items()}

    def check_divergence(self) -> None:
        """Raise DivergenceError if a weight is NaN, or if the critic's values are impossibly large."""
        check_weights(self.parameters())
        if self.config.uses_rewards and "utility" in self._latest_metrics:
            rewards = self.replay.reward[: int(self.replay.size)]
            check_q_values(self._latest_metrics["utility"], rewards, len(self.spec.actions), self.config)

    def snapshot_policy(self, seed_index: int) -> None:
        """Copy one seed's current actor, and a classifier that ends episodes, into the `overlap` snapshot."""
        networks = self._get_inference_networks()
        for name, snapshot in self._get_snapshot_networks().items():
            sources = networks[name].state_dict()
            for tensor_name, target in snapshot.state_dict().items():
                target[seed_index] = sources[tensor_name][seed_index]

    def build_policy(self, seed_index: int, use_snapshot: bool = False) -> InferencePolicy:
        """Return a CPU copy of one seed's policy: the current one, or that of `snapshot_policy`."""
        self.check_divergence()
        networks = self._get_inference_networks()
        if use_snapshot:
            networks |= self._get_snapshot_networks()
        return assemble_policy(
            networks,
            seed_index,
            policy_spec=self.policy_spec,
            normalizer=self.normalizer,
            classifier=self.success_classifier,
            vision=self.vision,
            conditioned_objective=self.conditioned_objective,
            actor_critic=self.actor_critic,
        )

    def sample_conditioning(self, seed_index: int, rng: np.random.Generator) -> Iterator[Tensor]:
        """Yield the goal or skill code for each step of one online episode."""
        assert self.conditioned_objective
        return self.conditioned_objective.sample_conditions(self.replay, self.normalizer, seed_index, rng)

    @torch.no_grad()
    def predict_success(self, seed_index: int, indices: Tensor) -> Tensor:
        """Return the success classifier's boolean prediction, (n,), for the replay `indices`, (n,)."""
        assert self.success_classifier
        batch_size = self.config.mix.batch_size if self.vision else CLASSIFIER_BATCH_SIZE
        predictions = []
        for batch_indices in indices.split(batch_size):
            states = self.normalizer.normalize_seed_states(seed_index, self.replay.state[batch_indices])[None]
            if self.vision:
                states = self.vision.encode_states(
                    states, batch_indices[None], None, self.success_classifier.keys
                )
            logits = self.success_classifier(states.expand(len(self.seeds), -1, -1))
            predictions.append(logits[seed_index] > 0)
        return torch.cat(predictions)

    def _register_frames(self, observations: Observation, indices: range, is_episode: bool) -> None:
        self._has_new_frames = True
        if self.vision:
            self.vision.add_images(observations, indices, is_episode)

    def _fit_statistics(self) -> None:
        """Called once: a later change of the statistics would invalidate every learned weight."""
        chunks = self.config.chunks
        if chunks and chunks.mixup:
            assign_mixup_neighbors(self.replay, self.normalizer, chunks.length)
        if self.config.start:
            return
        for seed_index in range(len(self.seeds)):
            indices = self.get_complete_frame_indices(seed_index)
            self.normalizer.fit(seed_index, self.replay.state[indices])
            if self.vision:
                self.vision.fit_input_mean(indices)
            if self.flow_cloner:
                self.flow_cloner.fit_statistics(self.replay, self.normalizer, seed_index)

    def _freeze_encoders(self, vision: EncoderTrainer) -> None:
        if vision.is_frozen:
            return
        # The cached features must be those of the exported encoders. A resumed run has done this already.
        if self.weight_ema and not vision.replay.cached_count:
            self.weight_ema.overwrite_sources()
        vision.freeze(int(self.replay.size))

    def _update_classifier_pools(self) -> None:
        self._has_new_frames = False
        pools = self._pool_builder.update_pools() if self._pool_builder else []
        if pools != self._classifier_pools:
            self._classifier_pools = pools
            self._update_functions.clear()

    def _update_bc_weights(self, bc_pool: WeightedBcPool) -> None:
        was_empty = bc_pool.is_empty()
        has_trained_classifier = self.success_classifier and (self.iteration_count or self.config.start)
        for seed_index in range(len(self.seeds)):
            classify = partial(self.predict_success, seed_index) if has_trained_classifier else None
            bc_pool.update_weights(self.replay, seed_index, classify)
        if was_empty != bc_pool.is_empty():
            self._update_functions.clear()

    def _compute_rollout_schedule(self) -> RolloutSchedule:
        if not self.model_strategy:
            return RolloutSchedule()
        config = self.config
        online_iterations = 0 if config.offline else self.iteration_count + 1 - config.head_start
        return self.model_strategy.get_schedule(
            config.random_steps + online_iterations, is_online=online_iterations > 0
        )

    def _run_update_function(self, phase: Phase) -> None:
        if phase not in self._update_functions:
            self._update_functions[phase] = self._build_update_function(phase)
        for rng in self._all_rngs:
            rng.reseed(self.iteration_count)
        self._latest_metrics = self._update_functions[phase]()

    def _build_update_function(self, phase: Phase) -> Callable[[], TensorMetrics]:
        sampler_config = self.config.mix
        if self.model_strategy:
            sampler_config = self.model_strategy.prepare_sampling(
                self._rollout_schedule, sampler_config, self.replay, self.normalizer
            )
        sampler = BatchSampler(
            sampler_config, self.replay, self.normalizer, self._rng, self.vision, self.bc_pool
        )
        update_function = partial(self._update_networks, sampler, phase)
        if not self.uses_cuda_graph:
            return update_function
        mutated = [tensor for name, tensor in self.state_dict().items() if not name.startswith(REPLAY_PREFIX)]
        generators = [generator for rng in self._all_rngs for generator in rng.generators]
        return capture_cuda_graph(update_function, mutated, generators)

    def _update_networks(self, sampler: BatchSampler, phase: Phase) -> TensorMetrics:
        """Make one iteration's gradient steps. A CUDA graph captures this, so it reads no tensor's value."""
        metrics: TensorMetrics = {}
        if self.success_classifier and Phase.CLASSIFIER in phase:
            metrics["detector_loss"] = self.success_classifier.update(sampler, self._classifier_pools)
        if self.flow_cloner:
            self._train_on_chunks(self.flow_cloner, sampler, phase, metrics)
        elif self.vision:
            # Images are encoded one batch at a time, because each gradient step changes the encoders.
            for _ in range(self.config.updates_per_step):
                self._train_on_batches(sampler, 1, metrics)
                self.vision.update_encoders()
        else:
            self._train_on_batches(sampler, self.config.updates_per_step, metrics)
        if self.weight_ema:
            self.weight_ema.update()
        return metrics

    def _train_on_chunks(
        self, flow_cloner: FlowCloner, sampler: BatchSampler, phase: Phase, metrics: TensorMetrics
    ) -> None:
        config = self.config
        chunk_sampler = ChunkSampler(sampler, flow_cloner.flow, config.mix.batch_size)
        for _ in range(config.updates_per_step):
            if Phase.FLOW in phase:
                metrics["cloning_error"] = flow_cloner.update(chunk_sampler, self._rng)
            if self.vision and not self.vision.is_frozen:
                self.vision.update_encoders()
            if config.objective and Phase.ACTOR_CRITIC in phase:
                batch = chunk_sampler.sample_transitions(
                    config.objective.n_step, config.objective.uses_examples
                )
                self._update_actor_critic(batch, sampler, metrics)

    def _train_on_batches(self, sampler: BatchSampler, batch_count: int, metrics: TensorMetrics) -> None:
        """Sample `batch_count` batches, make a gradient step on each, and add its results to `metrics`."""
        objective = self.config.objective
        if objective:
            batches = sampler.sample_batches(batch_count, objective.n_step, objective.uses_examples)
        else:
            batches = sampler.sample_batches(batch_count)
        strategy = self.model_strategy
        for batch in (
            strategy.extend_batches(batches, self.actor_critic.actor, metrics) if strategy else batches
        ):
            self._update_actor_critic(batch, sampler, metrics)

    def _update_actor_critic(self, batch: Batch, sampler: BatchSampler, metrics: TensorMetrics) -> None:
        if self.conditioned_objective:
            batch = self.conditioned_objective.condition_batch(batch, sampler)
        if self.success_classifier:
            batch = replace(batch, reward=self.success_classifier.predict_reward(batch.bootstrap_state))
            metrics["detected"] = batch.reward
            if self.config.chunks and self.config.stop_after_success:
                # The episode ends at success, so no later state can confirm its value.
                is_success = batch.reward > SUCCESS_THRESHOLD
                batch = replace(batch, terminal=batch.terminal.maximum(is_success.float()))
        model_return = None
        if self.model_strategy:
            model_return = self.model_strategy.estimate_actor_return(
                self.actor_critic.actor, self.config.update.discount
            )
        metrics.update(self.actor_critic.update(batch, self._rng, model_return))

    def _get_inference_networks(self) -> dict[str, nn.Module]:
        if self.weight_ema:
            return dict(self.weight_ema.averaged_modules.items())
        return get_policy_networks(
            self.actor_critic.actor, self.flow_cloner, self.success_classifier, self.vision
        )

    def _get_snapshot_networks(self) -> dict[str, nn.Module]:
        snapshots = {
            ACTOR_NETWORK: self.actor_snapshot,
            FLOW_NETWORK: self.flow_snapshot,
            CLASSIFIER_NETWORK: self.classifier_snapshot,
        }
        return {name: network for name, network in snapshots.items() if network is not None}
