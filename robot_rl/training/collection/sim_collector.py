"""Online collection in a simulator."""

from concurrent.futures import Future
from functools import partial
from pathlib import Path
from threading import Event

from robot_rl.control.random_policy import RandomPolicy
from robot_rl.control.rollout import Environment, Policy, SeedStream, create_episode_rng
from robot_rl.networks.inference_policy import InferencePolicy
from robot_rl.networks.stochastic_policy import StochasticPolicy
from robot_rl.training.collection.episode_source import COLLECTING, READY_TO_TRAIN, CollectionResult
from robot_rl.training.collection.rollout_workers import RolloutResult, RolloutWorkerPool, run_episode
from robot_rl.training.config.schema import TrainConfig
from robot_rl.training.learner import Learner
from robot_rl.training.run.checkpoint import TrainingProgress


class SimCollector:
    """An EpisodeSource that collects one episode whenever no iteration is pending.

    A checkpoint never holds a partial episode, and each episode and iteration is seeded by its index, so a
    resumed run continues exactly. With `overlap`, an episode uses a snapshot of the actor from one episode
    earlier, which the checkpoint also holds. With `workers`, the episodes of several seeds run in parallel.
    """

    def __init__(
        self, env: Environment, seed_index: int = 0, workers: RolloutWorkerPool | None = None
    ) -> None:
        self.env = env
        self.spec = env.spec
        self.max_episode_steps = env.max_episode_steps
        self._seed_index = seed_index
        self._workers = workers
        self._running_episode: Future[RolloutResult | None] | None = None

    def open(self, run_directory: Path, config: TrainConfig, progress: TrainingProgress) -> int:
        # In the worst case every episode has one step, and therefore two frames.
        return 2 * (config.steps - progress.steps)

    def build_policy(self, learner: Learner, progress: TrainingProgress) -> Policy:
        """Return the policy for the next episode that runs in this process."""
        network, is_trained = self._build_network(learner, progress)
        if not is_trained:
            return RandomPolicy(self.spec)
        sample_conditioning = partial(learner.sample_conditioning, self._seed_index)
        return StochasticPolicy(network, learner.config.stop_after_success, sample_conditioning)

    def collect_episode(
        self, learner: Learner, progress: TrainingProgress, pending_iterations: int, stop: Event
    ) -> CollectionResult:
        config = learner.config
        remaining_steps = config.steps - progress.steps
        can_start_early = _uses_snapshot(config, progress) and not self._running_episode
        if not remaining_steps or (pending_iterations and not can_start_early):
            return READY_TO_TRAIN
        rng = create_episode_rng(
            SeedStream.ONLINE_TRAINING, learner.seeds[self._seed_index], progress.episodes
        )
        if self._workers and not self._running_episode:
            network, is_trained = self._build_network(learner, progress)
            self._running_episode = self._workers.submit_episode(
                network, not is_trained, rng, remaining_steps, config.stop_after_success
            )
            return COLLECTING
        if pending_iterations:
            return READY_TO_TRAIN

        if self._running_episode:
            result = self._running_episode.result()
            self._running_episode = None
        else:
            result = run_episode(self.env, self.build_policy(learner, progress), rng, remaining_steps, stop)
        if result is None:
            return COLLECTING  # stopped: the resumed run repeats this episode
        return self._add_episode(learner, progress, result)

    def _add_episode(
        self, learner: Learner, progress: TrainingProgress, result: RolloutResult
    ) -> CollectionResult:
        config = learner.config
        learner.add_episode(result.episode, self._seed_index)
        progress.steps += len(result.episode)
        progress.episodes += 1
        if config.overlap:
            learner.snapshot_policy(self._seed_index)
            progress.is_snapshot_trained = _is_trained(learner)
        # An episode that pursues a sampled goal or skill does not measure performance on the task.
        if config.is_conditioned or not result.metrics:
            return COLLECTING
        return CollectionResult(
            is_ready_to_train=False, metrics={"episode": progress.episodes, **result.metrics}
        )

    def _build_network(self, learner: Learner, progress: TrainingProgress) -> tuple[InferencePolicy, bool]:
        """Return the network for the next episode, and whether it has been trained."""
        use_snapshot = _uses_snapshot(learner.config, progress)
        is_trained = progress.is_snapshot_trained if use_snapshot else _is_trained(learner)
        return learner.build_policy(self._seed_index, use_snapshot), is_trained


def _uses_snapshot(config: TrainConfig, progress: TrainingProgress) -> bool:
    return config.overlap and progress.episodes > 0


def _is_trained(learner: Learner) -> bool:
    return bool(learner.iteration_count or learner.config.start)
