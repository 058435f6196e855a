"""Policies over action chunks: what they learn, and how the exported file runs."""

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch

from robot_datasets import Controller, UserError
from robot_rl import OnnxPolicy, collect, evaluate, train
from robot_rl.learning.actor_critic import ActorCritic, ActorCriticConfig
from robot_rl.learning.backend.rng import PerSeedRng
from robot_rl.learning.corrective_augmentation import CorrectiveAugmentation
from robot_rl.learning.replay.batch import Batch
from robot_rl.networks.flow import ChunkConfig
from robot_rl.networks.mlp import MlpConfig
from robot_rl.networks.stochastic_policy import StochasticPolicy
from robot_rl.objectives.rce import ClassifierRceObjective
from robot_rl.training.export.onnx_export import StochasticPolicyExporter
from robot_rl.training.run.checkpoint import load_checkpoint
from tests.support.run_comparison import restore_run_learner
from tests.support.synthetic import SMALL_SETTINGS, PointEnv

CPU = torch.device("cpu")
EXECUTED = 2  # at the 10 Hz of PointEnv


class TwoGoalEnv(gymnasium.Env):
    """A point must leave the middle of a line, to either side. The sensor's quaternion flips at random."""

    observation_space = gymnasium.spaces.Dict(
        orientation=gymnasium.spaces.Box(-1, 1, (4,)), position=gymnasium.spaces.Box(-2, 2, (1,))
    )
    action_space = gymnasium.spaces.Box(-0.1, 0.1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0.0
        self.step_count = 0
        return self.get_observation(), {}

    def step(self, action):
        self.position += float(action[0])
        self.step_count += 1
        return (
            self.get_observation(),
            0.0,
            False,
            self.step_count == 12,
            {"success": abs(self.position) > 0.6},
        )

    def get_observation(self):
        orientation = self.np_random.choice([-0.5, 0.5]) * np.ones(4, np.float32)
        return {"orientation": orientation, "position": np.float32([self.position])}


class EitherSidePolicy:
    controller = Controller.SCRIPT

    def __call__(self, observation, rng):
        return [0.08 * (np.sign(observation["position"][0]) or rng.choice([-1, 1]))]


def make_observation(position):
    return {"position": np.float32([position]), "sensor": np.float32([0.7])}


def test_policy_commits_to_one_of_two_demonstrated_ways(tmp_path):
    demos = collect(TwoGoalEnv(), tmp_path / "demos", policy=EitherSidePolicy(), episodes=30)
    path = train("bc", tmp_path / "run", data=demos, steps=1000, settings={"update.actor.hidden": [64, 64]})
    assert load_checkpoint(tmp_path / "run").config.chunks.quaternions == (0,)
    assert evaluate(path, TwoGoalEnv()).success_rate >= 0.95

    policy = OnnxPolicy(path)
    observation, _ = TwoGoalEnv().reset(seed=0)
    first_actions = []
    for seed in range(100):
        policy.reset()
        first_actions.append(policy(observation, np.random.default_rng(seed))[0])
    assert min(first_actions) < -0.05 < 0.05 < max(first_actions)  # a regression would give their mean, 0


def test_chunk_is_executed_in_order_until_it_is_discarded(point_run):
    session = onnxruntime.InferenceSession(point_run / "policy.onnx")

    def predict_chunk(position, previous_position):
        inputs = {f"observation.{name}": value[None] for name, value in make_observation(position).items()}
        inputs["previous_state"] = np.float32([[previous_position, 0.7]])
        return session.run(["chunk"], inputs)[0][0]

    policy = OnnxPolicy(point_run / "policy.onnx")
    actions = [policy(make_observation(position)) for position in (-0.3, 0.1, 0.15)]
    policy.discard_chunk()
    actions.append(policy(make_observation(-0.2)))
    policy.reset()
    actions.append(policy(make_observation(0.05)))
    expected = [
        *predict_chunk(-0.3, -0.3),
        predict_chunk(0.15, -0.3)[0],
        predict_chunk(-0.2, 0.1)[0],
        predict_chunk(0.05, 0.05)[0],
    ]
    np.testing.assert_allclose(actions, expected, atol=1e-7)


def test_actions_are_repeatable_for_a_seed(point_run):
    def compute_actions(seed):
        policy = OnnxPolicy(point_run / "policy.onnx")
        rng = np.random.default_rng(seed)
        return np.array([policy(make_observation(0.01), rng) for _ in range(3 * EXECUTED)])

    np.testing.assert_array_equal(compute_actions(0), compute_actions(0))
    assert not np.array_equal(compute_actions(0), compute_actions(1))


def test_robot_and_simulator_explore_with_same_actions(point_run, tmp_path):
    learner = restore_run_learner(point_run)
    StochasticPolicyExporter(learner).write(1, tmp_path / "online.onnx")
    actions = []
    for policy in (OnnxPolicy(tmp_path / "online.onnx"), StochasticPolicy(learner.build_policy(0))):
        rng = np.random.default_rng(0)
        actions.append([policy(make_observation(position), rng) for position in np.linspace(-0.1, 0.1, 7)])
    np.testing.assert_allclose(*actions, atol=1e-6)


def test_residual_stays_zero_without_online_data(point_demos, tmp_path, no_export):
    train(
        "rce-offline",
        tmp_path,
        data=point_demos,
        steps=40,
        settings=SMALL_SETTINGS | {"chunks.cloning_steps": 20},
    )
    arrays = load_checkpoint(tmp_path).arrays
    assert arrays["actor_critic.critic_optimizer.step"] > 0
    assert not arrays["actor_critic.actor.mlp.weight2"].any()


@pytest.mark.parametrize(("slopes", "expected_offset"), [((1, 3), 0.25), ((-1, -1), -0.25), ((1, -1), 0)])
def test_residual_follows_only_what_both_critics_predict(slopes, expected_offset, monkeypatch):
    """With critics `slope * action`, the loss `2 offset^2 - min(slope * offset)` has a known minimum."""
    settings = ActorCriticConfig(critic=MlpConfig(hidden=(8,)), cloning=2, learning_rate=0.005)
    agent = ActorCritic(
        settings, ClassifierRceObjective(), 1, 1, [torch.Generator()], chunks=ChunkConfig(executed=1)
    )
    slope_column = torch.tensor(slopes)[:, None]
    monkeypatch.setattr(agent.critic, "forward", lambda _, action, frozen=False: slope_column * action.mT)
    monkeypatch.setattr(agent, "_update_critic", lambda *_: torch.zeros(1))
    state = torch.ones(1, 4, 2)
    batch = Batch(state, state[..., 1:], torch.zeros(1, 4), state, torch.zeros(1, 4))
    for _ in range(400):
        agent.update(batch, PerSeedRng([0], CPU))
    assert agent.actor(state).mean.mean().item() == pytest.approx(expected_offset, abs=0.02)


def test_only_relative_actions_are_perturbed():
    generator = torch.Generator().manual_seed(0)
    states, moves = torch.randn(2, 500, 1, generator=generator)
    actions = torch.cat([moves, states + 0.05 * moves], 1)  # a move, and an absolute target
    correction = CorrectiveAugmentation(0.4, 1, 2, [generator])
    correction.detect_relative_actions(0, 0.05 * moves, actions)
    _, action_offsets, _ = correction(states[None], moves[None], actions[None], PerSeedRng([0], CPU))
    assert action_offsets[0].all(0).tolist() == [True, False]
    assert not action_offsets[..., 1].any()


@pytest.mark.parametrize(
    ("preset", "settings", "message"),
    [
        ("sac", {"chunks.length": 4}, "objective.kind=sac"),
        ("rce", {"chunks.executed": 9}, "executed=9 must not exceed length=8"),
        ("rce", {"chunks.quaternions": [0]}, r"quaternions=\[0\].* 2 columns"),
        ("rce", {"chunks.length": 4, "mix.demo_share": 0}, "mix.demo_share"),
    ],
)
def test_invalid_chunk_settings_are_rejected(preset, settings, message, point_demos, tmp_path):
    with pytest.raises(UserError, match=message):
        train(preset, tmp_path / "run", task=PointEnv(), data=point_demos, settings=settings)
    assert not any(tmp_path.iterdir())
