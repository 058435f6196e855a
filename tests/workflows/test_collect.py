"""robot-rl collect."""

import json

import numpy as np
import pytest

from robot_datasets import Controller, Dataset, Mark
from robot_rl import collect
from robot_rl.errors import PolicyError
from tests.support.synthetic import PointEnv, PointScriptedPolicy


def test_collect_appends_distinct_episodes_labeled_only_if_scripted(cli, tmp_path):
    for policy in ("scripted", "scripted", "random"):
        assert cli("collect", "arm/lift", "--out", tmp_path, "--episodes", 1, "--policy", policy)[0] == 0
    first, second, random = Dataset(tmp_path).episodes()
    assert not np.array_equal(first.observations["object_pos"][0], second.observations["object_pos"][0])
    np.testing.assert_array_equal(first.marks[1:], first.observations["object_pos"][1:, 2] > 0.07)
    assert set(random.marks) == {Mark.UNKNOWN}
    assert set(random.controllers) == {Controller.RANDOM}

    info = json.loads(cli("data", "info", tmp_path, "--json")[1])
    assert info["episodes"] == 3
    assert info["transitions"] == 300
    assert info["examples"] == np.sum(first.marks == Mark.YES) + np.sum(second.marks == Mark.YES)
    assert info["spec"]["rate_hz"] == 20
    assert "object_pos  float32 [3]" in cli("data", "info", tmp_path)[1]


def test_failed_scripted_episodes_are_discarded(tmp_path):
    class SlowScript(PointScriptedPolicy):
        def __call__(self, observation, rng):
            return super().__call__(observation, rng).clip(-0.005, 0.005)

    collect(PointEnv(), tmp_path, policy=SlowScript(), episodes=5)
    assert [episode.marks[-1] for episode in Dataset(tmp_path).episodes()] == [Mark.YES] * 5
    assert len(list(tmp_path.iterdir())) == 5


def test_collect_aborts_after_consecutive_failures(tmp_path):
    class FailingScript(PointScriptedPolicy):
        def __call__(self, observation, rng):
            return [0.05]

    with pytest.raises(PolicyError, match="100"):
        collect(PointEnv(), tmp_path, policy=FailingScript())
    assert not list(tmp_path.iterdir())
