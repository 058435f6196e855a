"""The fast step against robosuite's own."""

import numpy as np
import pytest

from robot_rl.envs.robosuite.arguments import get_make_arguments

pytest.importorskip("robosuite", reason="not available for this version of Python")

from robot_rl.envs.robosuite.scene import RobosuiteSimulator

OSC_POSE = {
    "type": "OSC_POSE",
    "kp": 100,
    "damping_ratio": 1,
    "uncouple_pos_ori": False,
    "interpolation": None,
}


def create_simulator(controller):
    recorded = {"env_name": "Lift", "robots": "Panda", "controller_configs": controller}
    return RobosuiteSimulator(get_make_arguments(recorded, "test"))


@pytest.mark.parametrize("controller", [None, OSC_POSE], ids=["base frame", "world frame and coupled"])
def test_trajectory_matches_robosuite(controller):
    simulator = create_simulator(controller)
    assert simulator.uses_fast_step
    actions = np.random.default_rng(0).uniform(-1, 1, (15, 7))
    outcomes = []
    for simulator.uses_fast_step in (True, False):
        simulator.reset(0)
        for action in actions:
            simulator.step(action)
        outcomes.append(np.concatenate(list(simulator.read_sensors({}).values()), axis=None))
    np.testing.assert_allclose(*outcomes, atol=1e-4)


def test_interpolated_goals_use_robosuite_step():
    assert not create_simulator(OSC_POSE | {"interpolation": "linear", "ramp_ratio": 0.2}).uses_fast_step
