"""The dynamics ensemble: predictions, training, error metrics and termination."""

import gymnasium
import numpy as np
import pytest
import torch

from robot_datasets import Action, Controller, Ending, Episode, Frame, Key, Spec, Step
from robot_rl.config_loading import apply_overrides
from robot_rl.envs.factory import open_task
from robot_rl.errors import ConfigError
from robot_rl.learning.backend.device import use_fast_matmul
from robot_rl.learning.replay.buffer import ReplayBuffer
from robot_rl.model_based.dynamics.ensemble import DynamicsEnsemble, GaussianPrediction
from robot_rl.model_based.dynamics.model import DynamicsModel, DynamicsModelConfig, build_transition_set
from robot_rl.model_based.dynamics.prediction_error import compute_rollout_errors
from robot_rl.model_based.dynamics.termination import HealthyRange, TerminationFunction
from robot_rl.model_based.dynamics.trainer import (
    EnsembleTrainer,
    ModelTrainingConfig,
    TransitionSet,
    split_holdout,
)
from robot_rl.networks.normalizer import Normalizer
from robot_rl.training.config.resolution import build_config
from tests.support.analytic_models import create_rng

SPEC = Spec((Key("state", (2,)),), (Action("push", -1, 1),), 10.0)
A = np.array([[0.9, 0.2], [-0.2, 0.9]])
B = np.array([0.0, 0.3])
NOISE_STD = np.array([0.02, 0.1])
EPISODE_STEPS = 15
SETTINGS = {"network.hidden": [32, 32], "members": 4, "elites": 3, "fitting.learning_rate": 0.01}


def simulate_episode(rng, terminal_threshold):
    """Linear Gaussian dynamics. The reward is the action. It terminates at state[0] > terminal_threshold."""
    state = rng.uniform(-1, 1, 2)
    first_frame = Frame({"state": np.float32(state)}, 0)
    steps = []
    end_reason = None
    while end_reason is None:
        action = np.float32(rng.uniform(-1, 1, 1))
        state = A @ state + B * action + NOISE_STD * rng.standard_normal(2)
        if state[0] > terminal_threshold:
            end_reason = Ending.TERMINATED
        elif len(steps) == EPISODE_STEPS - 1:
            end_reason = Ending.TRUNCATED
        frame = Frame({"state": np.float32(state)}, 0)
        steps.append(Step(action, action, Controller.RANDOM, frame, float(action[0]), end_reason))
    return Episode.from_steps(first_frame, steps)


def fit_model(episode_count, terminal_threshold=np.inf, **overrides) -> tuple[DynamicsModel, TransitionSet]:
    """A model fitted with the identity normaliser, and its transitions."""
    rng = np.random.default_rng(0)
    replay = ReplayBuffer(SPEC, 1, (EPISODE_STEPS + 1) * episode_count)
    for _ in range(episode_count):
        replay.add_episode(simulate_episode(rng, terminal_threshold))
    normalizer = Normalizer(SPEC, 1)
    model = DynamicsModel(
        apply_overrides(DynamicsModelConfig(), SETTINGS | overrides, "test"), SPEC, [0], normalizer
    )
    model.refit_if_due(replay, normalizer, 0)
    return model, build_transition_set(replay, normalizer, 0)


def predict_step(model: DynamicsModel, state, action, row_count=4000, with_disagreement=False):
    states = torch.tensor(state).expand(1, row_count, -1)
    actions = torch.tensor(action).expand(1, row_count, -1)
    return model.model_env(states, actions, create_rng(), with_disagreement)


@pytest.fixture(scope="module")
def model_and_transitions():
    return fit_model(250)


@pytest.fixture
def model(model_and_transitions):
    return model_and_transitions[0]


@pytest.fixture
def transitions(model_and_transitions):
    return model_and_transitions[1]


@pytest.mark.parametrize("with_disagreement", [False, True])
def test_model_recovers_mean_and_noise_of_linear_dynamics(model, with_disagreement):
    result = predict_step(model, [0.3, -0.2], [0.5], with_disagreement=with_disagreement)
    np.testing.assert_allclose(result.next_state[0].mean(0), A @ [0.3, -0.2] + B * 0.5, atol=0.02)
    np.testing.assert_allclose(result.next_state[0].std(0), NOISE_STD, rtol=0.2)
    assert result.reward.mean() == pytest.approx(0.5, abs=0.02)
    assert not result.terminal.any()


def test_disagreement_is_larger_out_of_distribution(model: DynamicsModel):
    in_distribution = predict_step(model, [0.1, 0.1], [0.0], 1, with_disagreement=True).disagreement.item()
    out_of_distribution = predict_step(
        model, [8.0, 8.0], [0.0], 1, with_disagreement=True
    ).disagreement.item()
    assert 0 < 5 * in_distribution < out_of_distribution
    assert in_distribution < model.disagreement_percentiles[0, 100] < out_of_distribution


def test_predicted_rewards_are_clamped_to_the_observed_range(model, transitions):
    rewards = predict_step(model, [0.0, 0.0], [5.0]).reward
    assert rewards.max() == transitions.targets[:, 0].max()


@pytest.mark.parametrize("with_disagreement", [False, True])
def test_each_row_is_predicted_by_one_uniformly_sampled_elite(model: DynamicsModel, with_disagreement):
    model_env = model.model_env
    predict = model_env._predict_all_elites if with_disagreement else model_env._predict_random_elite
    rng = create_rng()
    inputs = 5 * rng.normal(7, 3)
    outputs_by_elite = model_env.elites(inputs[:, None])[0]
    sampled_outputs = torch.stack([predict(inputs, rng)[0] for _ in range(600)])
    matches = (sampled_outputs - outputs_by_elite).abs().amax(3) < 1e-4
    assert (matches.sum(1) == 1).all()
    np.testing.assert_allclose(matches.float().mean(0), 1 / 3, atol=0.07)


def test_members_train_on_independent_bootstrap_resamples():
    indices = torch.arange(300)
    training_set = TransitionSet(indices[:, None].float(), indices[:, None], indices, indices)
    sampled_indices = []

    class SpyEnsemble(torch.nn.PReLU):
        member_count = 2

        def compute_loss(self, inputs, targets, terminal, termination_weight):
            sampled_indices.append(terminal[0])
            return self.weight

    trainer = EnsembleTrainer(SpyEnsemble(), ModelTrainingConfig())
    train_step = trainer._build_train_step(training_set, create_rng())
    for _ in range(30):
        train_step()
    first_resample, second_resample = (set(member.tolist()) for member in torch.cat(sampled_indices, 1))
    expected_coverage = 1 - np.exp(-1)
    assert len(first_resample) / 300 == pytest.approx(expected_coverage, abs=0.06)
    assert len(first_resample & second_resample) / 300 == pytest.approx(expected_coverage**2, abs=0.08)


def test_training_transitions_never_enter_a_later_holdout_set():
    all_training_indices = set()
    for count in (50, 777, 3000, 25_000, 40_000, 40_001):
        indices = torch.arange(count)
        training_set, holdout = split_holdout(TransitionSet(indices, indices, indices, indices))
        training_indices = set(training_set.indices.tolist())
        holdout_indices = set(holdout.indices.tolist())
        all_training_indices |= training_indices
        assert not all_training_indices & holdout_indices
        assert len(training_indices) + len(holdout_indices) == count
        assert len(holdout_indices) == pytest.approx(min(count / 5, 5000), abs=20)
    # With 100-step episodes, both sets cover every time step.
    assert {index % 100 for index in holdout_indices} == set(range(100))
    assert {index % 100 for index in training_indices} == set(range(100))


def test_early_stopping_restores_the_best_epoch_of_each_elite(monkeypatch):
    error_history = []
    original_compute_error = DynamicsEnsemble.compute_error

    def record_error(*args):
        errors = original_compute_error(*args)
        error_history.append(errors[0])
        return errors

    with monkeypatch.context() as patch:
        patch.setattr(DynamicsEnsemble, "compute_error", record_error)
        model, transitions = fit_model(5, **{"fitting.max_epochs": 500})
    errors = torch.stack(error_history)
    assert 6 < model.epoch_count < 500
    assert model.epoch_count == len(errors) - 1
    _, holdout = split_holdout(transitions)
    elites = model.model_env.elites
    elite_errors = elites.compute_error(holdout.inputs[None, None], holdout.targets, holdout.terminal)[0]
    np.testing.assert_allclose(elite_errors, errors.amin(0).sort().values[:3], rtol=0.011)
    assert elite_errors.mean() < errors[-1].sort().values[:3].mean()
    assert model.holdout_error.item() == pytest.approx(elite_errors.mean().item())


def test_rollout_errors_match_a_stepwise_reference(model: DynamicsModel, transitions):
    elites = model.model_env.elites
    subset = transitions[torch.tensor([0, 1, 2, 13, 14, 15, 16])]
    segments = ([0, 1, 2], [3, 4], [5, 6])  # Separated by omitted transitions, then by an episode boundary.
    squared_errors = [[], [], []]
    for segment in segments:
        for start in range(len(segment)):
            state = subset.inputs[segment[start], :2]
            for step, index in enumerate(segment[start:]):
                inputs = torch.cat([state, subset.inputs[index, 2:]])[None, None, None]
                standardised_mean = GaussianPrediction.from_outputs(elites(inputs)).mean.mean(1)
                mean = standardised_mean * elites.target_scale + elites.target_mean
                state = state + mean.flatten()[1:]
                true_state = subset.inputs[index, :2] + subset.targets[index, 1:]
                squared_errors[step].append((state - true_state).square().mean())
    expected = [np.sqrt(np.mean(step_errors)) for step_errors in squared_errors]
    np.testing.assert_allclose(compute_rollout_errors(elites, subset, 4), [*expected, np.nan], rtol=1e-4)


def test_termination_is_learned_without_a_termination_function():
    model, transitions = fit_model(250, terminal_threshold=0.5)
    _, holdout = split_holdout(transitions)
    states, actions = holdout.inputs[None].split(2, 2)
    probability = model.model_env(states, actions, create_rng()).terminal[0]
    margin = states[0].numpy() @ A[0] - 0.5  # Within about 0.05, the noise determines termination.
    assert probability[margin > 0.05].mean() > 0.9
    assert probability[margin < -0.05].mean() < 0.02


def test_termination_function_uses_unnormalised_states(model):
    normalizer = Normalizer(SPEC, 1)
    normalizer.mean[:] = 10
    normalizer.scale[:] = 2
    settings = model.settings.model_copy(update={"alive": (HealthyRange(index=0, high=10.5),)})
    bounded_model = DynamicsModel(settings, SPEC, [0], normalizer)
    bounded_model.load_state_dict(model.state_dict())
    result = predict_step(bounded_model, [0.28, 0.0], [0.0])
    assert 0.1 < result.terminal.mean() < 0.9
    np.testing.assert_array_equal(result.terminal, result.next_state[..., 0] * 2 + 10 > 10.5)


@pytest.mark.filterwarnings("ignore:.*out of date")
@pytest.mark.parametrize("version", ["v4", "v5"])
@pytest.mark.parametrize("name", ["InvertedPendulum", "Hopper", "Walker2d", "Ant", "Humanoid"])
def test_default_termination_functions_match_gymnasium(name, version):
    task = f"gym/{name}-{version}"
    with open_task(task) as adapter:
        termination_function = TerminationFunction(
            build_config("mve", {"task": task}).model.alive, adapter.spec
        )
    with gymnasium.make(f"{name}-{version}") as env:
        env.reset(seed=0)
        env.action_space.seed(0)
        termination_count = 0
        while termination_count < 4:
            state, _, terminated, truncated, _ = env.step(env.action_space.sample())
            assert termination_function(torch.tensor(state)) == terminated
            termination_count += terminated
            if terminated or truncated:
                env.reset()


def test_out_of_range_healthy_index_raises_config_error():
    with pytest.raises(ConfigError, match=r"index 2.*'state'.*0 to 1"):
        TerminationFunction([HealthyRange(index=2, low=0)], SPEC)


def test_bfloat16_error_is_negligible_compared_with_holdout_error(model: DynamicsModel, transitions):
    elites = model.model_env.elites
    inputs = transitions.inputs[None, None]
    with use_fast_matmul(torch.device("cpu"), bfloat16=True):
        bfloat16_mean = GaussianPrediction.from_outputs(elites(inputs)).mean
    float32_mean = GaussianPrediction.from_outputs(elites(inputs)).mean
    assert bfloat16_mean.dtype == torch.float32
    assert (bfloat16_mean - float32_mean).square().mean() < 1e-3 * model.holdout_error
