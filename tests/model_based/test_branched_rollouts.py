"""Branched rollouts and the model replay buffer."""

import numpy as np
import pytest
import torch

from robot_rl.learning.backend.rng import PerSeedRng
from robot_rl.learning.replay.batch import Batch
from robot_rl.model_based.branched_rollouts import (
    BranchedRolloutConfig,
    HorizonSchedule,
    ModelReplayBuffer,
    generate_rollouts,
)
from robot_rl.model_based.dynamics.model import DynamicsModel, DynamicsModelConfig
from robot_rl.networks.mlp import MlpConfig
from robot_rl.networks.normalizer import Normalizer
from tests.support.analytic_models import (
    create_batch,
    create_linear_actor,
    create_rng,
    step_counter,
    train_small_learner,
)
from tests.support.synthetic import SPEC

RECORDED_ACTION = 0.7


def roll_out_counter(initial_counts, horizon, apply_penalty=False, **settings):
    """The valid transitions of counter rollouts with a zero-action policy, as a Batch of (n,) tensors."""
    model_config = DynamicsModelConfig(network=MlpConfig(hidden=()))
    model = DynamicsModel(model_config, SPEC, [0], Normalizer(SPEC, 1))
    model.model_env.forward = step_counter
    model.model_env.min_reward[:] = -20
    model.model_env.max_reward[:] = 5
    model.disagreement_percentiles[:] = torch.linspace(0, 0.1, 101)
    state = torch.tensor(initial_counts)[None, :, None]
    start_batch = create_batch(state, torch.full_like(state, RECORDED_ACTION), step_counter)
    actor = create_linear_actor(torch.zeros(1, 1))
    transitions, is_valid = generate_rollouts(
        BranchedRolloutConfig(**settings), model, actor, start_batch, horizon, apply_penalty, create_rng()
    )
    states = transitions.state[is_valid][:, 0]
    actions = transitions.action[is_valid][:, 0]
    return Batch(states, actions, transitions.reward[is_valid], next_state=None, terminal=None)


@pytest.mark.parametrize("preset", ["dyna", "mba", "mbpo"])
def test_zero_model_share_equals_sac(preset):
    def train_weights(preset, **overrides):
        agent = train_small_learner(preset, updates_per_step=2, **overrides).actor_critic
        return {name: tensor.numpy() for name, tensor in agent.state_dict().items()}

    sac_weights = train_weights("sac")
    np.testing.assert_equal(train_weights(preset, **{"imagination.share": 0}), sac_weights)
    model_based_weights = train_weights(preset)
    assert not np.array_equal(model_based_weights["critic.mlp.weight0"], sac_weights["critic.mlp.weight0"])


def test_rollout_ends_at_a_terminal():
    assert sorted(roll_out_counter([1.0, 9.0], 4).state.tolist()) == [1, 2, 9, 10, 11, 12]


def test_rollout_is_truncated_above_the_disagreement_percentile():
    assert sorted(roll_out_counter([1.0, 9.0], 4, cut_percentile=90).state.tolist()) == [1, 2, 9, 10]


def test_penalty_scales_with_disagreement_and_reward_magnitude():
    rewards = roll_out_counter([10.0], 2, apply_penalty=True, penalty=2).reward
    np.testing.assert_allclose(rewards, [10 - 2 * 20 * 0.01, 11 - 2 * 20 * 0.5])


def test_recorded_first_replays_only_the_first_action():
    np.testing.assert_allclose(roll_out_counter([5.0], 2, recorded_first=True).action, [RECORDED_ACTION, 0])


def test_action_noise_has_the_configured_std():
    assert roll_out_counter([5.0] * 2000, 1, action_noise=0.3).action.std() == pytest.approx(0.3, rel=0.05)


def test_horizon_follows_a_linear_schedule():
    settings = BranchedRolloutConfig(growth=HorizonSchedule(to=15, start=20_000, end=150_000))
    horizons = [settings.compute_horizon(step) for step in (0, 20_000, 85_000, 150_000, 10**6)]
    assert horizons == [1, 1, 8, 15, 15]


def test_model_replay_buffer_holds_the_newest_valid_rows_of_each_seed():
    rng = np.random.default_rng(0)
    capacity = 20
    replay = ModelReplayBuffer(2, capacity, 1, 1)
    valid_ids_by_seed = [[], []]
    for iteration in range(12):
        # Every field is a multiple of the row's unique ID.
        ids = torch.arange(8.0).repeat(2, 1) + 8 * iteration + torch.tensor([[1], [1001]])
        batch = Batch(ids[..., None], -ids[..., None], 2 * ids, 3 * ids[..., None], 4 * ids, bc_row_count=3)
        is_valid = torch.tensor(rng.random((2, 8)) < [[0.9], [0.3]]) | (ids % 1000 == 1)
        replay.add_transitions(batch, is_valid)
        (extended,) = replay.extend_batches([batch], 500, PerSeedRng([0, 1], torch.device("cpu")))

        sampled_ids = extended.state[..., 0]
        for seed_index, valid_ids in enumerate(valid_ids_by_seed):
            valid_ids.extend(ids[seed_index, is_valid[seed_index]].tolist())
            assert set(sampled_ids[seed_index, 8:].tolist()) == set(valid_ids[-capacity:])
        assert torch.equal(extended.action[..., 0], -sampled_ids)
        assert torch.equal(extended.reward, 2 * sampled_ids)
        assert torch.equal(extended.next_state[..., 0], 3 * sampled_ids)
        assert torch.equal(extended.terminal, 4 * sampled_ids)
        assert extended.bc_row_count == 3
        assert torch.equal(extended.reward[:, :8], batch.reward)
