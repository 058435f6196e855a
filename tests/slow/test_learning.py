"""The documented learning results, with default settings."""

import pytest

from benchmarks import transfer
from robot_rl import collect, demo, evaluate, train

pytestmark = pytest.mark.slow


def test_demo_reaches_90_percent_success(tmp_path):
    result = demo(tmp_path)
    print(result)
    assert result.success_rate >= 0.9


def test_rce_paper_learns_reach_without_demos(tmp_path):
    examples = collect("arm/reach", tmp_path / "examples", episodes=200, examples_only=True)
    policy = train("rce-paper", tmp_path / "run", task="arm/reach", data=examples)
    assert evaluate(policy, "arm/reach").success_rate >= 0.8


@pytest.mark.parametrize(
    ("task", "steps", "min_success_rate"),
    [("robosuite/Lift", 9000, 0.95), ("metaworld/box-close-v3", 30_000, 0.85)],
)
def test_rce_learns_task_without_reward(tmp_path, task, steps, min_success_rate):
    pytest.importorskip(task.partition("/")[0], reason="not available for this version of Python")
    demos = collect(task, tmp_path / "demos", episodes=20)
    policy = train("rce", tmp_path / "run", task=task, data=demos, steps=steps)
    result = evaluate(policy, task)
    print(result)
    assert result.success_rate >= min_success_rate


def test_sac_learns_pendulum(tmp_path):
    policy = train("sac", tmp_path, task="gym/Pendulum-v1", steps=10_000)
    assert evaluate(policy, "gym/Pendulum-v1").mean_return > -220


def test_mbpo_learns_inverted_pendulum(tmp_path):
    task = "gym/InvertedPendulum-v5"
    policy = train("mbpo", tmp_path, task=task, steps=10_000)
    assert evaluate(policy, task).mean_return >= 950


def test_rce_mbpo_learns_reach_without_demos_in_2400_steps(tmp_path):
    examples = collect("arm/reach", tmp_path / "examples", episodes=100, examples_only=True)
    policy = train("rce-mbpo", tmp_path / "run", task="arm/reach", data=examples, steps=2400)
    assert evaluate(policy, "arm/reach").success_rate >= 0.9


def test_gpi_solves_targets_that_base_policies_fail(tmp_path):
    results = transfer.measure_gpi(tmp_path, seed=0)
    print(results)
    assert results["gpi_success"] >= 0.8
    assert results["best_base_success"] < 0.8


def test_c_learning_reaches_new_goals(tmp_path):
    assert transfer.measure_reach_goals(tmp_path, seed=0)["goal_success"] >= 0.9
