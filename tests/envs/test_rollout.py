"""The control loop, and the optional attributes of a policy."""

import numpy as np
import pytest

from robot_datasets import Controller, UserError
from robot_rl import open_task
from robot_rl.control.rollout import (
    Rollout,
    get_policy_version,
    get_stop_after_success,
    get_success_probability,
    reset_policy,
)


class NanPolicy:
    controller = Controller.POLICY

    def __call__(self, observation, rng):
        return np.array([0, np.nan, 0, 0])


def test_nan_action_is_rejected_before_environment_step():
    with open_task("arm/reach") as env:
        with pytest.raises(UserError, match="finite"):
            list(Rollout(env, NanPolicy(), np.random.default_rng(0)))
        assert env.scene.data.time == 0


@pytest.mark.parametrize("policy", [None, NanPolicy()])
def test_optional_policy_attributes_have_defaults(policy):
    reset_policy(policy)
    assert get_success_probability(policy) is None
    assert get_stop_after_success(policy) is None
    assert get_policy_version(policy) == 0
